//! The container's CPU and memory limits, told to Go's runtime, which otherwise sizes itself to
//! the node: it gets throttled, or is killed with garbage still uncollected.

use std::fs::read_to_string;

/// cgroup v1 shows "no limit" as a number near 2^63.
const UNLIMITED_FROM: u64 = 1 << 60;

fn read(path: &str) -> Option<String> {
    read_to_string(format!("/sys/fs/cgroup/{path}")).ok()
}

/// The container's memory limit.
pub fn memory() -> Option<u64> {
    bytes(&read("memory.max").or_else(|| read("memory/memory.limit_in_bytes"))?)
}

fn bytes(limit: &str) -> Option<u64> {
    (limit.trim().parse().ok()).filter(|bytes| *bytes < UNLIMITED_FROM)
}

/// Variables for etcd. One that the pod sets already is left as it is.
pub fn go_environment() -> Vec<(&'static str, String)> {
    let cpu = read("cpu.max").or_else(|| {
        Some(format!(
            "{} {}",
            read("cpu/cpu.cfs_quota_us")?,
            read("cpu/cpu.cfs_period_us")?
        ))
    });
    let mut variables = from_limits(&cpu.unwrap_or_default(), memory());
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    variables
}

fn from_limits(cpu: &str, memory: Option<u64>) -> Vec<(&'static str, String)> {
    let mut numbers = cpu.split_whitespace().map(|word| word.parse::<u64>().ok());
    let cores = numbers
        .next()
        .flatten()
        .zip(numbers.next().flatten().filter(|period| *period > 0));
    // With one thread, a long request would hold up raft's heartbeats.
    let threads =
        cores.map(|(quota, period)| ("GOMAXPROCS", quota.div_ceil(period).max(2).to_string()));
    // The rest is for the launcher and the pages of the mapped database.
    threads
        .into_iter()
        .chain(memory.map(|bytes| ("GOMEMLIMIT", (bytes / 5 * 4).to_string())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_followed_and_their_absence_sets_nothing() {
        let expected = [
            ("GOMAXPROCS", "3".to_owned()),
            ("GOMEMLIMIT", "800".to_owned()),
        ];
        assert_eq!(from_limits("250000 100000\n", bytes("1000\n")), expected);
        assert_eq!(from_limits("max 100000\n", bytes("max\n")), []);
        assert_eq!(
            from_limits("-1\n 100000\n", bytes("9223372036854771712\n")),
            []
        );
    }
}
