//! Values of the right type that a member would still not run with: out of range, or at odds with
//! another flag, ours included. Most are from `Config.Validate` in etcd's `embed` package.

use std::collections::BTreeMap;

use membership::Version;

use super::{QUOTA, Refusal, refuse};
use api::duration::LONGEST_SECONDS;

use super::value;
use api::{EtcdClusterSpec, TlsMode};

/// The flags of 3.5 that are feature gates from 3.6 on.
const GATE_FLAGS: [(&str, &str); 6] = [
    (
        "experimental-compact-hash-check-enabled",
        "CompactHashCheck",
    ),
    ("experimental-initial-corrupt-check", "InitialCorruptCheck"),
    ("experimental-enable-lease-checkpoint", "LeaseCheckpoint"),
    (
        "experimental-enable-lease-checkpoint-persist",
        "LeaseCheckpointPersist",
    ),
    (
        "experimental-stop-grpc-service-on-defrag",
        "StopGRPCServiceOnDefrag",
    ),
    (
        "experimental-txn-mode-write-with-shared-buffer",
        "TxnModeWriteWithSharedBuffer",
    ),
];
/// The gates that the launcher sets.
const OUR_GATES: [&str; 2] = ["CompactHashCheck", "InitialCorruptCheck"];
const BETA_GATE: &str = "TxnModeWriteWithSharedBuffer";

/// Values that have passed the check of their type.
struct Given<'a>(&'a BTreeMap<&'a str, String>);

impl Given<'_> {
    /// A flag's name as the user has it, with or without the prefix, and its value.
    fn find(&self, name: &str) -> Option<(&str, &str)> {
        let is_it = |key: &str| key == name || key.strip_prefix("experimental-") == Some(name);
        let (key, text) = self.0.iter().find(|(key, _)| is_it(key))?;
        Some((key, text))
    }

    fn text(&self, name: &str) -> Option<&str> {
        Some(self.find(name)?.1).filter(|text| !text.is_empty())
    }

    fn number(&self, name: &str) -> Option<i128> {
        value::integer(self.text(name)?)
    }

    fn is_on(&self, name: &str) -> bool {
        self.text(name).and_then(value::boolean) == Some(true)
    }

    fn gate(&self, gate: &str) -> Option<bool> {
        let gates = value::gates(self.text("feature-gates")?);
        value::boolean(gates.filter(|(name, _)| *name == gate).last()?.1)
    }

    fn within(&self, name: &str, least: i128, most: i128, why: &str) -> Result<(), Refusal> {
        match (self.find(name), self.number(name)) {
            (Some((name, _)), Some(number)) if number < least => {
                refuse(name, format!("must be at least {least}{why}"))
            }
            (Some((name, _)), Some(number)) if number > most => {
                refuse(name, format!("must be at most {most}{why}"))
            }
            _ => Ok(()),
        }
    }
}

pub fn check(
    given: &BTreeMap<&str, String>,
    spec: &EtcdClusterSpec,
    version: Version,
) -> Result<(), Refusal> {
    let given = Given(given);
    pairs(&given)?;
    ranges(&given)?;
    gates(&given, version)?;
    protocols(&given, spec, version)?;
    certificates(&given, spec)
}

fn pairs(given: &Given) -> Result<(), Refusal> {
    for name in given.0.keys() {
        if let Some(twin) = name.strip_prefix("experimental-")
            && given.0.contains_key(twin)
        {
            return refuse(name, format!("cannot be set beside {twin}; remove it"));
        }
    }
    if given.is_on("enable-log-rotation") {
        let cause = "needs a log file, but etcd logs to the container's output; remove it";
        return refuse("enable-log-rotation", cause);
    }
    if given.is_on("enable-v2")
        && given
            .text("v2-deprecation")
            .is_some_and(|it| it != "not-yet")
    {
        return refuse("enable-v2", "needs v2-deprecation to be not-yet");
    }
    let is_set = |part| given.text(&format!("discovery-{part}")).is_some();
    if is_set("proxy")
        && ["cacert", "cert", "key", "password", "user"]
            .into_iter()
            .any(is_set)
    {
        let cause = "cannot be set beside the flags of v3 discovery; remove it";
        return refuse("discovery-proxy", cause);
    }
    Ok(())
}

fn ranges(given: &Given) -> Result<(), Refusal> {
    const ANY: i128 = i128::MAX;
    given.within("heartbeat-interval", 1, 10_000, " (milliseconds)")?;
    given.within("election-timeout", 5, 50_000, " (milliseconds)")?;
    let heartbeat = given.number("heartbeat-interval").unwrap_or(100);
    let election = given.number("election-timeout").unwrap_or(1000);
    if election < 5 * heartbeat {
        let cause = format!(
            "must be at least five times heartbeat-interval, but they are {election} and {heartbeat} ms"
        );
        return refuse("election-timeout", cause);
    }
    given.within("auth-token-ttl", 0, u32::MAX.into(), " (seconds)")?;
    given.within("compaction-batch-limit", 0, ANY, "")?;
    given.within("max-learners", 1, ANY, ", since members join as learners")?;
    given.within(
        "max-request-bytes",
        1024,
        i128::from(i64::MAX) / 2,
        " (bytes)",
    )?;
    given.within(QUOTA, -ANY, 64 << 40, ", since etcd maps that much memory")?;
    if given.is_on("enable-distributed-tracing") {
        given.within("distributed-tracing-sampling-rate", 0, 1_000_000, "")?;
    }

    let duration = |name| {
        let (name, text) = given.find(name)?;
        Some((name, api::duration::seconds(text)?))
    };
    if let Some((name, _)) = duration("compact-hash-check-time").filter(|it| it.1 < 1e-9) {
        return refuse(name, "must be longer than 0");
    }
    if let Some((name, _)) = duration("corrupt-check-time").filter(|it| it.1 < 0.0) {
        return refuse(name, "cannot be negative");
    }
    // So many hours overflow, and etcd may then compact all history without a pause.
    let hours = (given.text("auto-compaction-retention")).and_then(|it| it.parse::<i128>().ok());
    if hours.is_some_and(|hours| hours > i128::from(LONGEST_SECONDS) / 3600)
        && given.text("auto-compaction-mode") != Some("revision")
    {
        let cause =
            "is too many hours; for a number of revisions, set auto-compaction-mode: revision";
        return refuse("auto-compaction-retention", cause);
    }
    Ok(())
}

fn gates(given: &Given, version: Version) -> Result<(), Refusal> {
    let all_alpha = given.gate("AllAlpha");
    for (flag, gate) in GATE_FLAGS {
        let Some(text) = given
            .text(flag)
            .filter(|_| version >= Version::new(3, 6, 0))
        else {
            continue;
        };
        let group = if gate == BETA_GATE {
            given.gate("AllBeta")
        } else {
            all_alpha
        };
        // etcd looks for the name anywhere in the list, so also within a longer one.
        let is_listed = given
            .text("feature-gates")
            .is_some_and(|it| it.contains(gate));
        if OUR_GATES.contains(&gate) || is_listed || group.is_some() {
            let setter = if OUR_GATES.contains(&gate) {
                "the launcher"
            } else {
                "feature-gates"
            };
            let cause = format!(
                "clashes with the feature gate {gate}, which {setter} sets; remove it, or write feature-gates: {gate}={text}"
            );
            return refuse(flag, cause);
        }
    }
    let [checkpoint, persist] = [GATE_FLAGS[2], GATE_FLAGS[3]];
    let is_on = |(flag, gate)| given.gate(gate).or(all_alpha).unwrap_or(given.is_on(flag));
    match (is_on(persist) && !is_on(checkpoint), given.is_on(persist.0)) {
        (true, true) => refuse(persist.0, format!("needs {}", checkpoint.0)),
        (true, false) => refuse(
            "feature-gates",
            format!("has {} without {}", persist.1, checkpoint.1),
        ),
        (false, _) => Ok(()),
    }
}

fn protocols(given: &Given, spec: &EtcdClusterSpec, version: Version) -> Result<(), Refusal> {
    let only_1_2 = given.text("tls-max-version") == Some("TLS1.2");
    let only_1_3 = given.text("tls-min-version") == Some("TLS1.3");
    if only_1_2 && only_1_3 {
        return refuse("tls-min-version", "is above tls-max-version");
    }
    let Some(suites) = given.text("cipher-suites") else {
        return Ok(());
    };
    if only_1_3 {
        let cause = "cannot be set with tls-min-version: TLS1.3, whose suites are fixed; remove it";
        return refuse("cipher-suites", cause);
    }
    let has = |start: &str, parts: &[&str]| {
        let mut suites = suites.split(',').filter(|suite| suite.starts_with(start));
        suites.any(|suite| parts.iter().any(|part| suite.contains(part)))
    };
    let (client, peer) = (spec.tls.client.mode(), spec.tls.peer.mode());
    let needs_http_2_suite = client != TlsMode::Disabled && version < Version::new(3, 7, 0);
    if needs_http_2_suite && !has("TLS_ECDHE_", &["AES_128_GCM"]) {
        let cause = "must have TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 or TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, which HTTP/2 requires";
        return refuse("cipher-suites", cause);
    }
    let family = match [client, peer].contains(&TlsMode::Managed) {
        true => "TLS_ECDHE_ECDSA_",
        false => "TLS_ECDHE_",
    };
    let is_usable = match client {
        TlsMode::Disabled => peer == TlsMode::Disabled || has(family, &[""]),
        // The launcher speaks only these two kinds.
        TlsMode::Managed | TlsMode::Provided => has(family, &["GCM", "CHACHA20"]),
    };
    if only_1_2 && !is_usable {
        let cause = "must have a suite such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 under tls-max-version: TLS1.2; the launcher needs ECDHE, and managed certificates have ECDSA keys";
        return refuse("cipher-suites", cause);
    }
    Ok(())
}

/// With these etcd starts, and then turns the members themselves away.
fn certificates(given: &Given, spec: &EtcdClusterSpec) -> Result<(), Refusal> {
    let client = &spec.tls.client;
    let checks_clients = client.requires_certificates();
    let hostnames = "client-cert-allowed-hostname";
    if checks_clients && client.mode() == TlsMode::Managed && given.0.contains_key(hostnames) {
        let cause = "would shut out root's certificate, which has no host name; remove it";
        return refuse(hostnames, cause);
    }
    let may_have_files =
        spec.pod_template.is_some() || spec.image.is_some() || spec.image_repository.is_some();
    for (name, is_read) in [
        ("client-crl-file", checks_clients),
        ("peer-crl-file", spec.tls.peer.mode() != TlsMode::Disabled),
    ] {
        if is_read && !may_have_files && given.text(name).is_some() {
            return refuse(
                name,
                "names a file that the pods lack; mount it with podTemplate",
            );
        }
    }
    Ok(())
}
