//! The flags that every command with a store takes.

use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// The store's server, if it is not the cloud's own.
    #[arg(long, value_name = "URL")]
    pub endpoint: Option<String>,

    /// S3's region [default: us-east-1]
    #[arg(long)]
    pub region: Option<String>,

    /// Where S3 requests name the bucket [default: path]
    #[arg(long, value_enum, ignore_case = true)]
    pub addressing: Option<Addressing>,

    /// A CA to trust for the store's certificate, in PEM, besides the public ones.
    #[arg(long, value_name = "FILE")]
    pub store_ca: Option<PathBuf>,

    /// A directory with a file for each credential, such as AWS_ACCESS_KEY_ID. Without it, they
    /// come from the environment or from workload identity.
    #[arg(long, value_name = "DIR")]
    pub credentials: Option<PathBuf>,

    /// Encrypt with the key in this file, and accept only what was encrypted with it.
    #[arg(long, value_name = "FILE")]
    pub encryption_key: Option<PathBuf>,

    /// How long the whole command may take.
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub timeout: Duration,

    /// How long the store or etcd may take over one request, or stay silent within a stream.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Addressing {
    Path,
    Host,
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    (Some(api::parse_duration(text)?).filter(|it| !it.is_zero())).ok_or("it must be above zero")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_positive_and_have_a_unit() {
        for (text, seconds) in [("2592000s", 2_592_000), ("1h30m", 5400), ("2d", 172_800)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)));
        }
        for text in ["", "10", "0s", "-1h", "1M", "99999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
