//! A directory of credentials, such as a mounted Secret. Errors name files, never their content.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub const NO_EXTERNAL_ACCOUNT: &str = "Google credentials of the type external_account (Workload Identity Federation) \
    are not supported; use a service account's key, or GKE's Workload Identity";

pub struct Credentials<'a>(&'a Path);

impl Credentials<'_> {
    pub fn open(directory: &Path) -> Result<Credentials<'_>> {
        std::fs::read_dir(directory)
            .with_context(|| format!("reading the credentials in {}", directory.display()))?;
        Ok(Credentials(directory))
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        match std::fs::read(self.0.join(name)) {
            Ok(bytes) => {
                let text = transport::text(&bytes)
                    .with_context(|| format!("the credential {name} is not text in UTF-8"))?;
                Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("reading the credential {name}")),
        }
    }

    /// A value that goes into a request's header.
    pub fn line(&self, name: &str) -> Result<Option<String>> {
        let text = self.text(name)?;
        ensure!(
            !text.iter().any(|text| text.contains(char::is_control)),
            "the credential {name} must be one line of text"
        );
        Ok(text)
    }

    pub fn service_account(&self, name: &str) -> Result<Option<String>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        // The client's own parser would quote the input in its error.
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        ensure!(json["type"] != "external_account", NO_EXTERNAL_ACCOUNT);
        let fields = ["private_key", "private_key_id", "client_email"];
        ensure!(
            fields.iter().all(|field| json[field].is_string()),
            "the credential {name} must be a service account's key file, in JSON, with {}",
            fields.join(", ")
        );
        Ok(Some(text))
    }

    pub fn lack(&self, needed: &str) -> String {
        format!("the credentials in {} need {needed}", self.0.display())
    }
}
