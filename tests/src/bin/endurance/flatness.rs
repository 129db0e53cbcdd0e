//! Whether a launcher's use of something stays flat. The run is cut into sixths. The first is the
//! warm-up, and the median of the last may exceed that of the second only by a small margin.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::usage::{Measure, Sample};

pub const PARTS: u32 = 6;
const EARLY: u32 = 1;
const LATE: u32 = PARTS - 1;
/// With fewer, one outlier would be the median.
const FEWEST_SAMPLES: usize = 3;

pub fn margin(measure: Measure) -> u64 {
    match measure {
        // It also counts the binary's pages, which the kernel maps and drops as it sees fit.
        Measure::Resident => 1024,
        // The allocator keeps some of what a burst of connections has freed.
        Measure::Anonymous => 512,
        // The runtime keeps a thread for 10 s after a blocking read.
        Measure::Threads => 1,
        Measure::Files => 1,
    }
}

/// The values within one sixth of a run, in ascending order.
pub struct Window(Vec<u64>);

impl Window {
    /// The fault that is under way when the time is up belongs to the last part.
    pub fn of(samples: &[Sample], length: Duration, part: u32, measure: Measure) -> Window {
        let part_of = |at: Duration| (at * PARTS).as_millis() / length.as_millis();
        let within = |sample: &&Sample| part_of(sample.at).min(LATE.into()) == part.into();
        let values = samples.iter().filter(within).map(|it| it.get(measure));
        let mut values: Vec<_> = values.collect();
        values.sort();
        Window(values)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> Option<u64> {
        self.0.get(self.count() / 2).copied()
    }

    pub fn highest(&self) -> Option<u64> {
        self.0.last().copied()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub early: u64,
    pub late: u64,
    pub is_flat: bool,
}

pub fn judge(samples: &[Sample], length: Duration, measure: Measure) -> Result<Verdict> {
    let median = |part| {
        let window = Window::of(samples, length, part, measure);
        let count = window.count();
        ensure!(
            count >= FEWEST_SAMPLES,
            "the run is too short to judge: a sixth needs {FEWEST_SAMPLES} faults, and one has {count}"
        );
        Ok(window.median().unwrap_or_default())
    };
    let (early, late) = (median(EARLY)?, median(LATE)?);
    Ok(Verdict {
        early,
        late,
        is_flat: late <= early + margin(measure),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// 360 faults, with the value that `after` gives for each.
    fn hour(after: impl Fn(u64) -> u64) -> Vec<Sample> {
        let sample = |fault| Sample {
            at: Duration::from_secs(10 * fault),
            values: [after(fault); 4],
        };
        (0..360).map(sample).collect()
    }

    fn is_flat(measure: Measure, after: impl Fn(u64) -> u64) -> bool {
        judge(&hour(after), HOUR, measure).unwrap().is_flat
    }

    #[test]
    fn a_thread_or_a_file_that_leaks_once_in_a_hundred_faults_is_rejected() {
        assert!(!is_flat(Measure::Threads, |fault| 2 + fault / 100));
        assert!(!is_flat(Measure::Files, |fault| 12 + fault / 100));
    }

    #[test]
    fn a_few_kib_that_leak_with_each_fault_are_rejected() {
        assert!(!is_flat(Measure::Anonymous, |fault| 1000 + 3 * fault));
        assert!(!is_flat(Measure::Resident, |fault| 6000 + 5 * fault));
    }

    #[test]
    fn warming_up_and_passing_peaks_are_no_leak() {
        for measure in Measure::ALL {
            assert!(is_flat(measure, |fault| 100 * fault.min(59)));
            assert!(is_flat(measure, |fault| match fault {
                300.. if fault % 3 == 0 => 9000,
                _ => 10,
            }));
        }
    }

    #[test]
    fn a_late_step_passes_up_to_the_margin_and_no_further() {
        for measure in Measure::ALL {
            let step = |by| move |fault| if fault < 300 { 10 } else { 10 + by };
            assert!(is_flat(measure, step(margin(measure))));
            assert!(!is_flat(measure, step(margin(measure) + 1)));
        }
    }

    #[test]
    fn a_run_without_enough_late_samples_is_not_called_flat() {
        let samples = hour(|_| 10);
        assert!(judge(&samples[..302], HOUR, Measure::Files).is_err());
        assert!(judge(&samples[..303], HOUR, Measure::Files).is_ok());
    }
}
