//! etcd's command line, in each version's spelling.

use std::path::Path;

use anyhow::{Result, bail};
use membership::{Identity, MemberList, OWNED_FLAGS, Ordinal, Version};
use transport::{CLIENT_PORT, ETCD_METRICS_PORT, PEER_PORT};

use super::defaults;
use crate::names::Names;
use crate::options::{ClientCertificates, RunOptions};

/// How etcd is to start if it finds no log.
#[derive(Clone, Copy, Debug)]
pub enum Bootstrap<'a> {
    /// It has a log. Should that vanish at the last moment, etcd fails and founds nothing.
    Never,
    Found {
        token: &'a str,
    },
    Join {
        identity: Identity,
        list: &'a MemberList,
    },
}

/// etcd's comparison of its data with its peers' at start, which stops it if any one differs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartCheck {
    #[default]
    On,
    /// It has failed. etcd runs without it, for no client, so that all voters can be compared.
    Disputed,
    /// A majority has the same data. The corrupt peer may still be there, so it is off for one start.
    Cleared,
}

pub fn check_extra(flags: &[String]) -> Result<()> {
    for flag in flags {
        let Some(text) = flag.strip_prefix('-') else {
            bail!("write each flag for etcd as one word, --name=value; a word has no leading dash");
        };
        let name = text
            .trim_start_matches('-')
            .split('=')
            .next()
            .unwrap_or_default();
        if OWNED_FLAGS.contains(&name) {
            bail!("the launcher sets etcd's --{name} itself; remove it");
        }
    }
    Ok(())
}

fn scheme(tls: bool) -> &'static str {
    if tls { "https" } else { "http" }
}

/// Where etcd itself listens for clients.
pub fn client_port(options: &RunOptions) -> u16 {
    if options.client_gate {
        crate::gate::ETCD_PORT
    } else {
        CLIENT_PORT
    }
}

pub fn peer_url(options: &RunOptions, names: &Names, pod: Ordinal) -> String {
    format!(
        "{}://{}:{PEER_PORT}",
        scheme(options.peer_tls.is_some()),
        names.fqdn(pod)
    )
}

#[derive(Default)]
struct Flags(Vec<String>);

impl Flags {
    fn set(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Flags {
        self.0.push(format!("--{name}={value}"));
        self
    }
}

pub fn render(
    options: &RunOptions,
    names: &Names,
    version: Version,
    data: &Path,
    bootstrap: Bootstrap<'_>,
    check: StartCheck,
) -> Vec<String> {
    let (client, peer) = (
        scheme(options.client_tls.is_some()),
        scheme(options.peer_tls.is_some()),
    );
    let (name, fqdn) = (names.pod(names.me), names.fqdn(names.me));
    let own_url = peer_url(options, names, names.me);
    let before_3_6 = version < Version::new(3, 6, 0);
    let mut flags = Flags::default();
    // Go listens on both IP families for 0.0.0.0.
    let clients = match check {
        StartCheck::On | StartCheck::Cleared if !options.client_gate => "0.0.0.0",
        StartCheck::On | StartCheck::Cleared | StartCheck::Disputed => "127.0.0.1",
    };
    flags
        .set("name", &name)
        .set("data-dir", data.display())
        .set(
            "listen-client-urls",
            format!("{client}://{clients}:{}", client_port(options)),
        )
        .set("listen-peer-urls", format!("{peer}://0.0.0.0:{PEER_PORT}"))
        .set(
            "listen-metrics-urls",
            format!("http://0.0.0.0:{ETCD_METRICS_PORT}"),
        )
        .set(
            "advertise-client-urls",
            format!("{client}://{fqdn}:{CLIENT_PORT}"),
        )
        .set("initial-advertise-peer-urls", &own_url);

    let alone = format!("{name}={own_url}");
    match bootstrap {
        Bootstrap::Never => flags
            .set("initial-cluster-state", "existing")
            .set("initial-cluster", alone),
        Bootstrap::Found { token } => flags
            .set("initial-cluster-state", "new")
            .set("initial-cluster", alone)
            .set("initial-cluster-token", token),
        Bootstrap::Join { identity, list } => {
            // Only the joiner's own name matters; the others just have to differ.
            let others = list
                .members
                .iter()
                .filter(|member| member.id != identity.member);
            let entries = others.flat_map(|member| {
                member
                    .peer_urls
                    .iter()
                    .map(|url| format!("{}={url}", member.id))
            });
            let all: Vec<_> = entries.chain([alone]).collect();
            flags
                .set("initial-cluster-state", "existing")
                .set("initial-cluster", all.join(","))
        }
    };

    if let Some(directory) = &options.client_tls {
        let file = |name| directory.join(name).display().to_string();
        flags
            .set("cert-file", file("tls.crt"))
            .set("key-file", file("tls.key"));
        // A CA file alone already makes etcd demand certificates.
        if options.client_certificates == ClientCertificates::Required {
            flags
                .set("trusted-ca-file", file("ca.crt"))
                .set("client-cert-auth", true);
        }
    }
    if let Some(directory) = &options.peer_tls {
        let file = |name| directory.join(name).display().to_string();
        // etcd would check a caller's certificate against reverse DNS, which lags a pod's restart
        // by up to the DNS cache's time. Instead, it must be valid for this member's own name.
        let prefix = if before_3_6 { "experimental-" } else { "" };
        flags
            .set("peer-cert-file", file("tls.crt"))
            .set("peer-key-file", file("tls.key"))
            .set("peer-trusted-ca-file", file("ca.crt"))
            .set("peer-client-cert-auth", true)
            .set(&format!("{prefix}peer-skip-client-san-verification"), true)
            .set("peer-cert-allowed-hostname", &fqdn);
    }
    if let Some(directory) = &options.auth {
        flags.0.push(auth_token(directory, &options.etcd_flags));
    }

    // The periodic check stays off: under a corrupt leader it raises the alarm on a sound follower.
    if before_3_6 {
        flags
            .set("experimental-initial-corrupt-check", true)
            .set("experimental-compact-hash-check-enabled", true);
    } else {
        flags.set(
            "feature-gates",
            "InitialCorruptCheck=true,CompactHashCheck=true",
        );
    }
    flags.0.extend(options.etcd_flags.iter().cloned());
    match check {
        StartCheck::On => &mut flags,
        _ if before_3_6 => flags.set("experimental-initial-corrupt-check", false),
        _ => flags.set("feature-gates", "InitialCorruptCheck=false"),
    };
    flags.0
}

/// etcd checks each new watch against the token that its stream was opened with, and clients keep a
/// stream for as long as they run. So tokens do not expire, in effect, unless the user says so.
pub fn auth_token(directory: &Path, given: &[String]) -> String {
    let (public, private) = (directory.join("token.pub"), directory.join("token.key"));
    let (public, private) = (public.display(), private.display());
    let seconds = defaults::value(given, "auth-token-ttl").and_then(|it| it.parse::<u32>().ok());
    let ttl = seconds.filter(|it| *it > 0).unwrap_or(10 * 365 * 86_400);
    format!("--auth-token=jwt,pub-key={public},priv-key={private},sign-method=ES256,ttl={ttl}s")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::{Cli, Command};
    use crate::names::tests::names;

    fn rendered(arguments: &[&str], version: &str) -> Vec<String> {
        let Command::Run(options) =
            Cli::parse_from([&["etcd-launcher", "run"], arguments].concat()).command
        else {
            panic!("not the run command");
        };
        render(
            &options,
            &names(),
            version.parse().unwrap(),
            Path::new("/data"),
            Bootstrap::Never,
            StartCheck::On,
        )
    }

    #[test]
    fn every_flag_that_the_launcher_sets_is_refused_from_users_or_a_default() {
        let all = ["--client-tls=/c", "--peer-tls=/p", "--auth=/a"];
        for flag in [rendered(&all, "3.5.36"), rendered(&all, "3.7.4")].concat() {
            let is_default = flag.contains("-check") || flag.starts_with("--feature-gates");
            assert_eq!(
                check_extra(std::slice::from_ref(&flag)).is_ok(),
                is_default,
                "{flag}"
            );
        }
    }

    #[test]
    fn no_experimental_flag_reaches_a_version_that_dropped_them() {
        assert!(
            rendered(&["--peer-tls=/p"], "3.7.4")
                .iter()
                .all(|flag| !flag.contains("experimental"))
        );
    }

    #[test]
    fn optional_client_certificates_leave_the_ca_out() {
        let flags = rendered(
            &["--client-tls=/c", "--client-certificates=not-required"],
            "3.6.17",
        );
        assert!(flags.contains(&"--cert-file=/c/tls.crt".to_owned()));
        assert!(
            flags
                .iter()
                .all(|flag| !flag.starts_with("--trusted-ca-file"))
        );
    }

    #[test]
    fn a_single_dash_or_a_detached_value_does_not_slip_through() {
        assert!(check_extra(&["-force-new-cluster".into()]).is_err());
        assert!(check_extra(&["--snapshot-count".into(), "5".into()]).is_err());
    }
}
