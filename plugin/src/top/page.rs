//! `top` as a person reads it.

use std::time::Duration;

use api::usage::{Keys, Prefix, Traffic, Usage};
use jiff::Timestamp;

use super::{Client, Member, Top};
use crate::cluster::Cluster;
use crate::text::{self, bytes, or_dash, table};

const BAR: usize = 20;
const LONGEST_NAME: usize = 100;
/// Mean times in seconds. etcd's docs ask for 10 ms and 25 ms at the 99th percentile.
const SLOW_SYNC: f64 = 0.025;
const SLOW_COMMIT: f64 = 0.1;

pub fn bytes_per_second(client: &Traffic) -> u64 {
    (client.sent_bytes_per_second + client.received_bytes_per_second) as u64
}

/// Each part is drawn with its own letter, and what is left of the whole with dots.
fn bar(parts: &[(u64, char)], whole: u64) -> String {
    let (mut bar, mut sum) = (String::new(), 0);
    for (amount, letter) in parts {
        sum += amount;
        let end = ((sum as f64 / whole.max(1) as f64 * BAR as f64).round() as usize).min(BAR);
        bar.extend(std::iter::repeat_n(letter, end - bar.len()));
    }
    format!("[{bar:.<BAR$}]")
}

pub fn page(cluster: &Cluster, root: &str, top: &Top, now: Timestamp) -> String {
    let mut head = format!("{cluster}\n");
    let reader = top.members.iter().find(|it| it.name == top.keys_from);
    if let Some((usage, keys)) = reader
        .and_then(|it| it.usage.as_ref())
        .zip(top.keys.as_ref())
    {
        head += &database(usage, Some(&keys.total).filter(|_| root.is_empty()));
    }
    if let Some(alarm) = &top.last_no_space {
        head += &format!("NOSPACE   {}\n", text::no_space(alarm, now));
    }
    let keys = top.keys.as_ref().map(|it| prefixes(it, root));
    let parts = [
        head,
        keys.unwrap_or_default(),
        members(&top.members),
        clients(&top.clients),
    ];
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("\n")
}

fn database(usage: &Usage, total: Option<&Prefix>) -> String {
    let (size, quota) = (usage.db_size_bytes, usage.quota_bytes);
    let free = size.saturating_sub(usage.db_in_use_bytes);
    let history = total.map_or(0, |it| it.history_bytes).min(size - free);
    let data = size - free - history;
    let mut parts = format!("# {} in use", bytes(data));
    if total.is_some() {
        parts = format!(
            "# {} of live keys and their pages, + {} of history",
            bytes(data),
            bytes(history)
        );
    }
    format!(
        "Database  {} {}\n          {parts}, - {} free\n",
        bar(&[(data, '#'), (history, '+'), (free, '-')], quota),
        text::of_quota(size, quota),
        bytes(free)
    )
}

fn prefixes(keys: &Keys, root: &str) -> String {
    let total = &keys.total;
    if keys.prefixes.is_empty() {
        return format!("No key starts with {root:?}.\n");
    }
    let row = |name: &str, it: &Prefix| {
        let share = (1000.0 * it.writes_per_second / total.writes_per_second) as u64;
        [
            bar(
                &[(it.live_bytes, '#'), (it.history_bytes, '+')],
                total.bytes(),
            ),
            bytes(it.live_bytes),
            bytes(it.history_bytes),
            it.keys.to_string(),
            format!("{} {:.1}", bar(&[(share, '#')], 1000), it.writes_per_second),
            match name.chars().count() {
                0 => "(other keys)".into(),
                1..=LONGEST_NAME => name.into(),
                _ => format!("{name:.LONGEST_NAME$}..."),
            },
        ]
    };
    let mut rows = Vec::from_iter(keys.prefixes.iter().map(|it| row(&it.prefix, it)));
    if rows.len() > 1 || keys.prefixes[0].bytes() != total.bytes() {
        rows.push(row("(all)", total));
    }
    let text = table(
        ["SIZE", "LIVE", "HISTORY", "KEYS", "WRITES/S", "PREFIX"],
        &rows,
    );
    match keys.overcounts_keys {
        true => text + "There is so much history that some of it counts as live keys.\n",
        false => text,
    }
}

fn members(all: &[Member]) -> String {
    let (mut rows, mut notes) = (Vec::new(), String::new());
    let time = |seconds: Option<f64>| or_dash(seconds.map(|it| format!("{:.1} ms", it * 1000.0)));
    for Member {
        name,
        usage,
        failure,
    } in all
    {
        notes.extend(failure.iter().map(|cause| format!("{name}: {cause}\n")));
        let Some(it) = usage else { continue };
        if it.sync_seconds > Some(SLOW_SYNC) || it.commit_seconds > Some(SLOW_COMMIT) {
            notes += &format!(
                "{name}: its disk is SLOW. See what else uses it, or give the member another volume.\n"
            );
        }
        rows.push([
            name.clone(),
            if it.is_leader { "Leader" } else { "Follower" }.into(),
            bytes(it.db_size_bytes),
            time(it.sync_seconds),
            time(it.commit_seconds),
            format!(
                "{} in {}",
                it.leader_changes,
                text::span(Duration::from_secs(it.uptime_seconds))
            ),
        ]);
    }
    let titles = ["MEMBER", "ROLE", "DB", "SYNC", "COMMIT", "LEADER CHANGES"];
    if rows.is_empty() {
        notes
    } else {
        table(titles, &rows) + &notes
    }
}

fn clients(all: &[Client]) -> String {
    let total = all.iter().map(|it| bytes_per_second(&it.traffic)).sum();
    let row = |Client { pod, traffic }: &Client| {
        [
            bar(&[(bytes_per_second(traffic), '#')], total),
            format!("{}/s", bytes(traffic.sent_bytes_per_second as u64)),
            format!("{}/s", bytes(traffic.received_bytes_per_second as u64)),
            traffic.connections.to_string(),
            pod.clone().unwrap_or(traffic.address.to_string()),
        ]
    };
    let titles = ["TRAFFIC", "SENDS", "RECEIVES", "CONNECTIONS", "CLIENT"];
    let text = table(titles, &Vec::from_iter(all.iter().map(row)))
        .trim_start()
        .to_owned();
    match all.iter().any(|it| it.pod.is_none()) {
        true => {
            text + "A bare address is of no pod that you can see: a node or a proxy may have put in its own.\n"
        }
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_keeps_its_width() {
        assert_eq!(bar(&[(25, '#'), (25, '+')], 100), "[#####+++++..........]");
        assert_eq!(bar(&[(150, '#'), (25, '+')], 100), "[####################]");
        assert_eq!(bar(&[(0, '#')], 0), "[....................]");
    }

    #[test]
    fn only_a_slow_disk_is_called_so() {
        let member = |name: &str, sync| Member {
            name: name.into(),
            usage: Some(Usage {
                sync_seconds: sync,
                ..Usage::default()
            }),
            failure: None,
        };
        let text = members(&[
            member("a", Some(0.002)),
            member("b", Some(0.08)),
            member("c", None),
        ]);
        assert!(
            text.contains("b: its disk is SLOW") && text.matches("SLOW").count() == 1,
            "{text}"
        );
    }
}
