//! What the commands that look into a backup print.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;

#[derive(Debug, clap::Args)]
pub struct Form {
    /// Print one line of JSON, which has the usual text under `text`.
    #[arg(long)]
    json: bool,
}

impl Form {
    /// It is printed here, since keys have no place in a pod's termination message.
    pub fn print(&self, text: String, mut details: Value) -> Result<String> {
        details["text"] = text.as_str().into();
        let answer = if self.json { details.to_string() } else { text };
        // A reader that has seen enough, such as `head`, is no failure.
        let _ = writeln!(std::io::stdout(), "{}", answer.trim_end());
        Ok(String::new())
    }
}

/// A key can hold any bytes, and none of them may steer a terminal.
pub fn shown(key: &[u8]) -> String {
    const LONGEST: usize = 300;
    let mut text = String::new();
    for part in key[..key.len().min(LONGEST)].utf8_chunks() {
        text.extend(part.valid().escape_debug());
        text += &part.invalid().escape_ascii().to_string();
    }
    text + if key.len() > LONGEST { "..." } else { "" }
}

/// `titles` are separated by spaces.
pub fn table(titles: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let titles = Vec::from_iter(titles.split(' ').map(str::to_owned));
    let rows = Vec::from_iter([titles].into_iter().chain(rows));
    let width = |column: usize| rows.iter().fold(0, |most, row| row[column].len().max(most));
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let padded =
            cells.map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.len())));
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_cannot_steer_a_terminal() {
        let key = [&b"/a\x1b[2J\n\xff"[..], "\u{202e}\u{9b}ü".as_bytes()].concat();
        assert_eq!(super::shown(&key), r"/a\u{1b}[2J\n\xff\u{202e}\u{9b}ü");
    }
}
