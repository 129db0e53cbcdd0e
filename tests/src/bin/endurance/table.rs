//! The results, as Markdown tables. `samples` has a series for each pod.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::flatness::{self, PARTS, Window};
use crate::pod;
use crate::schedule::Kind;
use crate::usage::{Measure, Sample};

pub fn faults(counts: &BTreeMap<Kind, u32>) {
    println!("| Fault | Times |\n|---|--:|");
    for (kind, count) in counts {
        println!("| {kind} | {count} |");
    }
    println!("| all | {} |\n", counts.values().sum::<u32>());
}

pub fn usage(samples: &[Vec<Sample>], length: Duration) {
    println!("Each launcher's median, and in brackets the highest sample of any:\n");
    let headings = Measure::ALL.map(|measure| measure.to_string()).join(" | ");
    println!("| Until minute | Faults | {headings} |\n|--:|--:|--:|--:|--:|--:|");
    for part in 0..PARTS {
        let window = |series, measure| Window::of(series, length, part, measure);
        let cells = Measure::ALL.map(|measure| {
            let windows = samples.iter().map(|series| window(series, measure));
            let medians: Vec<_> = windows.clone().map(|it| figure(it.median())).collect();
            let highest = windows.filter_map(|it| it.highest()).max();
            format!("{} ({})", medians.join(", "), figure(highest))
        });
        let end = (length * (part + 1) / PARTS).as_secs_f64() / 60.0;
        let count = window(&samples[0], Measure::Files).count();
        println!("| {end:.1} | {count} | {} |", cells.join(" | "));
    }
    println!();
}

fn figure(value: Option<u64>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Fails unless everything is flat.
pub fn verdicts(samples: &[Vec<Sample>], length: Duration) -> Result<()> {
    let (mut rows, mut grown) = (Vec::new(), Vec::new());
    for measure in Measure::ALL {
        let mut changes = Vec::new();
        for (pod, series) in pod::ordinals().zip(samples) {
            let verdict = flatness::judge(series, length, measure)?;
            let change = i128::from(verdict.late) - i128::from(verdict.early);
            changes.push(format!("{change:+}"));
            if !verdict.is_flat {
                grown.push(format!("{measure} of {}", pod::name(pod)));
            }
        }
        let margin = flatness::margin(measure);
        rows.push(format!(
            "| {measure} | {} | +{margin} |",
            changes.join(", ")
        ));
    }
    println!("| Median | Last sixth less the second | Allowed |\n|---|--:|--:|");
    println!("{}\n", rows.join("\n"));
    ensure!(grown.is_empty(), "not flat: {}", grown.join(", "));
    println!("Flat.");
    Ok(())
}
