//! Where backups are kept. The doc comments here are what `kubectl explain` prints.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{LABEL, Rule, lasts, matches, object_name, rule};
use super::{SecretKey, Span};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const CLAIM_SCHEME: &str = "pvc://";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    /// s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or pvc://claim/prefix.
    #[schemars(length(max = 1024))]
    pub url: String,
    /// A Secret with the credentials. Unset: the workload identity of the Job's service account.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// The server's URL, if it is not the cloud's own, such as https://minio.example.com:9000.
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// S3's region. Unset: us-east-1.
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// Whether S3 requests name the bucket in the Path or in the Host. Unset: Path.
    pub addressing: Option<Addressing>,
    /// The CA of the server's certificate, in PEM. Unset: the public CAs.
    pub ca_secret_ref: Option<SecretKey>,
    /// The key that backups are encrypted with. Unset: they are not encrypted.
    pub encryption_key_secret_ref: Option<SecretKey>,
    /// How long writing or reading one backup may take, at least 5s. Unset: 1h.
    pub timeout: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Addressing {
    Path,
    Host,
}

impl Store {
    pub fn timeout(&self) -> Duration {
        (self.timeout.as_ref().and_then(Span::duration)).unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The claim that a `pvc://` URL names.
    pub fn claim(&self) -> Option<&str> {
        self.url.strip_prefix(CLAIM_SCHEME)?.split('/').next()
    }

    /// The same store, at the directory that holds one cluster's backups.
    pub fn of_cluster(&self, namespace: &str, cluster: &str) -> Store {
        Store {
            url: format!("{}/{namespace}/{cluster}/", self.url.trim_end_matches('/')),
            ..self.clone()
        }
    }
}

/// The rules for the store at the dotted path `at`.
pub(super) fn rules(at: &str) -> Vec<Rule> {
    let mut rules = [url_rules(at), server_rules(at)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    rules.push(lasts(&format!("{at}.timeout"), 5, "30m"));
    rules.push(object_name(&format!("{at}.secretName")));
    for field in ["caSecretRef", "encryptionKeySecretRef"] {
        rules.push(object_name(&format!("{at}.{field}.name")));
        rules.push(rule(
            &format!("{at}.{field}.key"),
            format!(
                "{} && self != '.' && !self.startsWith('..')",
                matches("self", "[-._a-zA-Z0-9]+")
            ),
            format!("store.{field}.key must be a Secret's key: letters, digits, '-', '_' and '.'"),
        ));
    }
    rules
}

/// As [`rules`], for a store that is read from.
pub(super) fn source_rules(at: &str) -> Vec<Rule> {
    let mut rules = rules(at);
    rules.push(rule(
        &format!("{at}.url"),
        format!("!{}", matches("self", "[a-z0-9]+://[^/]+")),
        "store.url must name a backup, or end in / for the newest backup under it",
    ));
    rules
}

fn url_rules(at: &str) -> Vec<Rule> {
    let url = format!("{at}.url");
    // A URL that is wrong in one way gets one message.
    let given = |shape: &str, holds: String| format!("!self.matches('^{shape}') || {holds}");
    vec![
        rule(
            &url,
            "self.matches('^(s3|gs|az|pvc)://[^/]')",
            "store.url must start with s3://, gs://, az:// or pvc://, and name a bucket or a claim",
        ),
        rule(
            &url,
            given(
                "(s3|gs|az)://[^/]",
                "self.matches('^[a-z0-9]+://[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/|$)')".into(),
            ),
            "store.url must name a bucket of a-z, 0-9, '-', '_' and '.'; the server goes into store.endpoint, and credentials into store.secretName",
        ),
        rule(
            &url,
            given(
                "pvc://[^/]",
                format!(
                    "self.matches('^pvc://{LABEL}([.]{LABEL})*(/|$)') && !self.matches('^pvc://[^/]{{254}}')"
                ),
            ),
            "store.url must name a claim after pvc://: up to 253 of a-z, 0-9, '-' and '.'",
        ),
        rule(
            &url,
            given(
                "[a-z0-9]+://[^/]+/",
                matches("self", "[a-z0-9]+://[^/]+/[-/._=+:@,a-zA-Z0-9]*"),
            ),
            "the path in store.url may hold only letters, digits and / - . _ = + : @ ,",
        ),
        rule(
            &url,
            "!self.matches('^[a-z0-9]+://[^/].*/([.]{0,2}/|[.]{1,2}$)')",
            "the path in store.url cannot have a part that is empty, '.' or '..'",
        ),
    ]
}

fn server_rules(at: &str) -> Vec<Rule> {
    let host = "([a-zA-Z0-9]([-._a-zA-Z0-9]*)|[[][0-9a-fA-F:.]+[]])";
    let port =
        "([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])";
    let mut rules = vec![
        rule(
            &format!("{at}.endpoint"),
            matches(
                "self",
                &format!("https?://{host}(:{port})?(/[-._a-zA-Z0-9]+)*/?"),
            ),
            "store.endpoint must be http:// or https://, a host, and optionally a port and a path, such as https://minio.example.com:9000",
        ),
        rule(
            &format!("{at}.region"),
            matches("self", "[a-zA-Z0-9][-_.a-zA-Z0-9]*"),
            "store.region must be a region's name, such as eu-west-1",
        ),
        rule(
            at,
            "!has(self.caSecretRef) || !has(self.endpoint) || !self.endpoint.startsWith('http://')",
            "store.caSecretRef needs an endpoint with https://",
        ),
    ];
    rules.extend(["region", "addressing"].map(|field| {
        rule(
            at,
            format!("!has(self.{field}) || self.url.startsWith('s3://')"),
            format!("store.{field} can be set only with an s3:// URL"),
        )
    }));
    rules.extend(["secretName", "endpoint", "caSecretRef"].map(|field| {
        rule(
            at,
            format!("!has(self.{field}) || !self.url.startsWith('{CLAIM_SCHEME}')"),
            format!("store.{field} cannot be set with a {CLAIM_SCHEME} URL"),
        )
    }));
    rules
}
