//! What the launcher needs of /etc/hosts and /etc/resolv.conf. Lines that make no sense are skipped, as libc
//! skips them.

use std::net::IpAddr;

pub const HOSTS_FILE: &str = "/etc/hosts";
pub const RESOLV_CONF: &str = "/etc/resolv.conf";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostsEntry<'a> {
    pub address: IpAddr,
    pub names: Vec<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvConf {
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
}

pub fn parse_hosts(text: &str) -> impl Iterator<Item = HostsEntry<'_>> {
    text.lines().filter_map(|line| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        Some(HostsEntry {
            address,
            names: words.map(|name| name.trim_end_matches('.')).collect(),
        })
    })
}

pub fn parse_resolv_conf(text: &str) -> ResolvConf {
    let (conf, _) = resolv_conf::Config::parse_with_errors(text.as_bytes());
    let search = conf.get_last_search_or_domain();
    ResolvConf {
        servers: conf.nameservers.iter().map(IpAddr::from).collect(),
        search: search
            .map(|name| name.trim_end_matches('.').into())
            .collect(),
    }
}
