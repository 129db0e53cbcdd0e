//! This pod's name, and the names of its siblings.

use std::net::IpAddr;

use anyhow::{Context, Result};
use membership::Ordinal;

use crate::netconf::{HOSTS_FILE, RESOLV_CONF, ResolvConf, parse_hosts, parse_resolv_conf};

/// A name of such letters needs no escape in a URL or in etcd's lists.
pub fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-._".contains(letter)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub me: Ordinal,
    /// This pod's address in its primary IP family.
    pub address: Option<IpAddr>,
    /// The StatefulSet, such as `demo`.
    set: String,
    /// Such as `demo-members.default.svc.cluster.local`.
    subdomain: String,
}

impl Names {
    /// Also gives the files that they were found in.
    pub fn of_this_pod(service: Option<&str>) -> Result<(Names, String, ResolvConf)> {
        let read =
            |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let (hosts, resolv) = (read(HOSTS_FILE), parse_resolv_conf(&read(RESOLV_CONF)));
        let uname = rustix::system::uname();
        let names = Names::find(
            &uname.nodename().to_string_lossy(),
            &hosts,
            &resolv,
            service,
        )?;
        Ok((names, hosts, resolv))
    }

    /// Asks no server: the kubelet has put all of it into the pod's files.
    pub fn find(
        hostname: &str,
        hosts: &str,
        resolv: &ResolvConf,
        service: Option<&str>,
    ) -> Result<Names> {
        let pod = hostname.split('.').next().unwrap_or(hostname);
        let (set, me) = pod
            .rsplit_once('-')
            .and_then(|(set, _)| Some((set, Ordinal::in_name(pod, set)?)))
            .with_context(|| {
                format!("the hostname {pod:?} is not that of a StatefulSet's pod, such as etcd-0")
            })?;

        let subdomain_in = |name: &str| Some(name.strip_prefix(pod)?.strip_prefix('.')?.to_owned());
        let own: Vec<_> = parse_hosts(hosts)
            .filter(|entry| {
                entry
                    .names
                    .iter()
                    .any(|name| name.split('.').next() == Some(pod))
            })
            .collect();
        let from_search = || {
            let domain = resolv
                .search
                .iter()
                .find(|domain| domain.split('.').nth(1) == Some("svc"))?;
            Some(format!("{}.{domain}", service?))
        };
        let subdomain = (own.iter().flat_map(|entry| &entry.names).find_map(|name| subdomain_in(name)))
            .or_else(|| subdomain_in(hostname))
            .or_else(from_search)
            .with_context(|| {
                format!("/etc/hosts has no full name for {pod}; set the StatefulSet's serviceName, or pass --service")
            })?;
        let address = own
            .iter()
            .map(|entry| entry.address)
            .find(|address| !address.is_loopback());
        Ok(Names {
            me,
            address,
            set: set.to_owned(),
            subdomain,
        })
    }

    pub fn pod(&self, pod: Ordinal) -> String {
        format!("{}-{pod}", self.set)
    }

    pub fn fqdn(&self, pod: Ordinal) -> String {
        format!("{}-{pod}.{}", self.set, self.subdomain)
    }

    /// The sibling that a host name means. Shorter forms than the FQDN count, since a member made
    /// by other means may have `etcd-0.etcd` in its peer URL.
    pub fn ordinal_of(&self, host: &str) -> Option<Ordinal> {
        let host = host.trim_end_matches('.');
        let pod = Ordinal::in_name(host.split('.').next()?, &self.set)?;
        let fqdn = self.fqdn(pod);
        let rest = fqdn.strip_prefix(host)?;
        (rest.is_empty() || rest.starts_with('.')).then_some(pod)
    }

    pub fn ordinal_of_url(&self, url: &str) -> Option<Ordinal> {
        self.ordinal_of(url.parse::<http::Uri>().ok()?.host()?)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::netconf::parse_resolv_conf;

    const HOSTS: &str = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n\
        fd00::5\tmy-db-1.members.prod.svc.corp.test\tmy-db-1\n\
        10.0.0.5\tmy-db-1.members.prod.svc.corp.test\tmy-db-1\n\
        10.0.0.9 my-db-10.members.prod.svc.corp.test\n";

    pub(crate) fn names() -> Names {
        Names::find("my-db-1", HOSTS, &ResolvConf::default(), None).unwrap()
    }

    #[test]
    fn the_name_and_primary_address_come_from_the_hosts_file() {
        let names = names();
        assert_eq!(names.me, Ordinal(1));
        assert_eq!(names.fqdn(Ordinal(0)), "my-db-0.members.prod.svc.corp.test");
        assert_eq!(names.address, "fd00::5".parse().ok());
    }

    #[test]
    fn the_search_path_and_the_service_stand_in_for_the_hosts_file() {
        let resolv = parse_resolv_conf("search example.org prod.svc.corp.test svc.corp.test\n");
        let found = Names::find("my-db-1", "", &resolv, Some("members")).unwrap();
        assert_eq!(found.fqdn(found.me), "my-db-1.members.prod.svc.corp.test");
        let error = Names::find("my-db-1", "", &resolv, None).unwrap_err();
        assert!(error.to_string().contains("--service"));
    }

    #[test]
    fn a_hostname_without_an_ordinal_is_refused() {
        for hostname in ["etcd", "etcd-7d9f-x2", "etcd-01"] {
            assert!(Names::find(hostname, HOSTS, &ResolvConf::default(), None).is_err());
        }
    }

    #[test]
    fn only_urls_of_siblings_have_an_ordinal() {
        let of = |url| names().ordinal_of_url(url);
        assert_eq!(
            of("https://my-db-2.members.prod.svc.corp.test:2380"),
            Some(Ordinal(2))
        );
        assert_eq!(of("http://my-db-2.members:2380"), Some(Ordinal(2)));
        assert_eq!(of("http://my-db-2.members.test.svc.corp.test:2380"), None);
        assert_eq!(of("http://my-db-2.members.pro:2380"), None);
        assert_eq!(of("http://[fd00::7]:2380"), None);
    }
}
