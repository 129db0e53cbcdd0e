//! The figures that a benchmark has measured.

use std::fmt;

/// The values of one case, in rising order.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        let place = self.0.partition_point(|it| *it < value);
        self.0.insert(place, value);
    }

    pub fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }

    pub fn print(&self, label: &str, unit: &str) {
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        let digits = if most < 100.0 { 2 } else { 0 };
        println!(
            "{label:<58}{:8.digits$} {unit:<5} {least:.digits$} to {most:.digits$}",
            self.median()
        );
    }
}

/// Samples by label and unit, in the order in which they were first measured.
#[derive(Default)]
pub struct Figures(Vec<(String, &'static str, Samples)>);

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

impl Figures {
    pub fn add(&mut self, label: &str, unit: &'static str, value: f64) {
        let known = self.0.iter().position(|(it, ..)| it == label);
        let place = known.unwrap_or_else(|| {
            self.0.push((label.into(), unit, Samples::default()));
            self.0.len() - 1
        });
        self.0[place].2.add(value);
    }

    pub fn median(&self, label: &str) -> Option<f64> {
        let found = self.0.iter().find(|(it, ..)| it == label);
        found.map(|(.., samples)| samples.median())
    }

    pub fn ratio(&self, label: &str, baseline: &str) -> Option<f64> {
        Some(self.median(label)? / self.median(baseline)?)
    }

    pub fn print(&self) {
        println!("{:<60}median       range", "");
        for (label, unit, samples) in &self.0 {
            samples.print(label, unit);
        }
        println!();
    }
}

impl Goal {
    /// Prints the verdict, if the figure was measured.
    pub fn judge(self, label: &str, figure: Option<f64>) {
        let Some(figure) = figure else { return };
        let holds = match self {
            Goal::AtMost(limit) => figure <= limit,
            Goal::AtLeast(limit) => figure >= limit,
        };
        let verdict = if holds { "holds" } else { "MISSED" };
        println!("{label:<58}{figure:8.3} {self}: {verdict}");
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Goal::AtMost(limit) => write!(f, "at most {limit}"),
            Goal::AtLeast(limit) => write!(f, "at least {limit}"),
        }
    }
}
