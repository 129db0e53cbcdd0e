//! What a launcher holds, read from /proc.

use std::time::Duration;
use std::{fmt, fs};

use anyhow::Result;
use e2e::Process;

const LOOKS: u32 = 4;
/// Not a divisor of the probes' periods, so that no probe is in flight at every look.
const BETWEEN_LOOKS: Duration = Duration::from_millis(330);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Resident,
    Anonymous,
    Threads,
    Files,
}

impl Measure {
    pub const ALL: [Measure; 4] = [
        Measure::Resident,
        Measure::Anonymous,
        Measure::Threads,
        Measure::Files,
    ];

    fn read(self, process: Process) -> Result<u64> {
        match self {
            Measure::Resident => process.resident_kib(),
            Measure::Anonymous => process.kib("RssAnon"),
            Measure::Threads => Ok(process.status("Threads")?.parse()?),
            Measure::Files => Ok(fs::read_dir(format!("/proc/{}/fd", process.pid))?.count() as u64),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Measure::Resident => "VmRSS (KiB)",
            Measure::Anonymous => "RssAnon (KiB)",
            Measure::Threads => "Threads",
            Measure::Files => "Open files",
        })
    }
}

/// One launcher after one fault.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Since the first fault began.
    pub at: Duration,
    /// In the order of [`Measure::ALL`].
    pub values: [u64; 4],
}

impl Sample {
    /// The least of a few looks, which leaves out the requests that are in flight.
    pub async fn take(process: Process, at: Duration) -> Result<Sample> {
        let mut values = [u64::MAX; 4];
        for _ in 0..LOOKS {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            for (value, measure) in values.iter_mut().zip(Measure::ALL) {
                *value = measure.read(process)?.min(*value);
            }
        }
        Ok(Sample { at, values })
    }

    pub fn get(&self, measure: Measure) -> u64 {
        self.values[measure as usize]
    }
}
