//! Reading /etc/hosts and /etc/resolv.conf.

use std::net::IpAddr;

use etcd_launcher::netconf::{ResolvConf, parse_hosts, parse_resolv_conf};
use proptest::collection::vec;
use proptest::prelude::*;

const NAMES: &str = "[a-z0-9-]{1,8}(\\.[a-z]{1,8}){0,4}";
/// The end of a line, and any lines after it that say nothing.
const NOISE: &str = "[ \t]{0,2}([#;][ -~]{0,12})?\r?\n(\n|#[ -~]{0,12}\n|options ndots:5\n){0,2}";
const GARBAGE: &str = "(10\\.0\\.0\\.1|::1|[ \t\n\r#;.\\x00]|\\PC){0,60}";

proptest! {
    #[test]
    fn a_hosts_file_is_read_rightly(
        lines in vec((any::<IpAddr>(), vec(NAMES, 1..4), "\\.?[ \t]{1,3}", NOISE), 0..6),
    ) {
        let text: String = lines
            .iter()
            .map(|(address, names, gap, noise)| format!("{address}\t{}{noise}", names.join(gap)))
            .collect();
        let entries: Vec<_> = parse_hosts(&text).collect();
        prop_assert_eq!(entries.len(), lines.len());
        for (entry, (address, names, ..)) in entries.iter().zip(&lines) {
            prop_assert_eq!(entry.address, *address);
            prop_assert_eq!(&entry.names, names);
        }
    }

    #[test]
    fn garbage_yields_no_more_than_it_holds(text in GARBAGE) {
        let names: Vec<_> = parse_hosts(&text).flat_map(|entry| entry.names).collect();
        prop_assert!(names.concat().len() <= text.len());
        for name in names {
            prop_assert!(text.contains(name) && !name.contains(['#', ' ', '\n']));
        }
    }
}

#[test]
fn a_resolv_conf_gives_its_servers_and_its_last_search_list_despite_bad_lines() {
    let text = "domain old.test\r\nnameserver none\nnameserver ::1 # here\nsearch a.test. b.test\r\noptions odd\n";
    let servers = vec!["::1".parse().unwrap()];
    let search = vec!["a.test".into(), "b.test".into()];
    assert_eq!(parse_resolv_conf(text), ResolvConf { servers, search });
}
