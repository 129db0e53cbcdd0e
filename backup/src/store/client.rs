//! The client for each kind of store.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig};
use reqwest::Url;

use super::credentials::{Credentials, NO_EXTERNAL_ACCOUNT};
use super::location::{Kind, Location, is_name};
use super::options::{Addressing, StoreOptions};

const ENCRYPTION: &str = "AWS_SERVER_SIDE_ENCRYPTION";

type Client = Arc<dyn ObjectStore>;

pub fn open(location: &Location, options: &StoreOptions) -> Result<Client> {
    let bucket = &location.bucket;
    let credentials = || (options.credentials.as_deref().map(Credentials::open)).transpose();
    match location.kind {
        Kind::S3 => s3(bucket, options, credentials()?),
        Kind::Gcs => gcs(bucket, options, credentials()?),
        Kind::Azure => azure(bucket, options, credentials()?),
        Kind::Files => Ok(Arc::new(LocalFileSystem::new().with_fsync(true))),
    }
}

fn s3(bucket: &str, options: &StoreOptions, files: Option<Credentials>) -> Result<Client> {
    let mut builder = match files {
        None => AmazonS3Builder::from_env(),
        Some(files) => {
            let (id, secret) = (files.line("AWS_ACCESS_KEY_ID")?)
                .zip(files.line("AWS_SECRET_ACCESS_KEY")?)
                .with_context(|| files.lack("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))?;
            let mut builder = AmazonS3Builder::new()
                .with_access_key_id(id)
                .with_secret_access_key(secret);
            for name in ["AWS_SESSION_TOKEN", ENCRYPTION, "AWS_SSE_KMS_KEY_ID"] {
                if let Some(value) = files.line(name)? {
                    builder = builder.with_config(name.to_lowercase().parse()?, value);
                }
            }
            builder
        }
    };
    let key = ENCRYPTION.to_lowercase().parse()?;
    if let Some(given) = builder.get_config_value(&key) {
        // The client's own error would quote the value, which is from a Secret.
        let mut kinds = ["AES256", "aws:kms", "aws:kms:dsse", "sse-c"].into_iter();
        let kind = (kinds.find(|it| it.eq_ignore_ascii_case(&given)))
            .with_context(|| format!("{ENCRYPTION} must be AES256, aws:kms or aws:kms:dsse"))?;
        builder = builder.with_config(key, kind);
    }
    if let Some(region) = &options.region {
        ensure!(is_name(region), "{region:?} is not a region's name");
        builder = builder.with_region(region);
    }
    let in_host = options.addressing == Some(Addressing::Host);
    let inherited = (builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint))
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    let mut endpoint = endpoint(options, inherited)?;
    if let Some(url) = &mut endpoint {
        if in_host {
            let domain =
                (url.domain()).context("addressing by host needs an endpoint with a DNS name")?;
            url.set_host(Some(&format!("{bucket}.{domain}")))
                .with_context(|| format!("putting the bucket {bucket} into the host's name"))?;
        }
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, text(url));
    }
    let builder = builder
        .with_bucket_name(bucket)
        .with_virtual_hosted_style_request(in_host)
        .with_http_connector(super::content_md5::Connector)
        // Deleting in bulk takes a checksum header, on which S3's imitations disagree.
        .with_config(AmazonS3ConfigKey::DisableBulkDelete, "true")
        .with_client_options(http(options, endpoint.as_ref())?)
        .with_retry(retries(options));
    Ok(Arc::new(builder.build()?))
}

fn gcs(bucket: &str, options: &StoreOptions, files: Option<Credentials>) -> Result<Client> {
    const KEY: &str = "GOOGLE_SERVICE_ACCOUNT_KEY";
    let mut builder = match files {
        None => GoogleCloudStorageBuilder::from_env(),
        Some(files) => GoogleCloudStorageBuilder::new()
            .with_service_account_key(files.service_account(KEY)?.context(files.lack(KEY))?),
    };
    let endpoint = endpoint(options, builder.get_config_value(&GoogleConfigKey::BaseUrl))?;
    if let Some(url) = &endpoint {
        builder = builder.with_base_url(text(url));
    }
    let builder = builder
        .with_bucket_name(bucket)
        .with_client_options(http(options, endpoint.as_ref())?)
        .with_retry(retries(options));
    match builder.build() {
        Err(error) if error.to_string().contains("`external_account`") => {
            bail!(NO_EXTERNAL_ACCOUNT)
        }
        built => Ok(Arc::new(built?)),
    }
}

fn azure(container: &str, options: &StoreOptions, files: Option<Credentials>) -> Result<Client> {
    const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
    const KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
    const SAS: &str = "AZURE_STORAGE_SAS_KEY";
    let mut builder = match files {
        None => MicrosoftAzureBuilder::from_env(),
        Some(files) => {
            let builder = MicrosoftAzureBuilder::new();
            match (files.line(ACCOUNT)?, files.line(KEY)?, files.line(SAS)?) {
                (Some(account), Some(key), _) => builder.with_account(account).with_access_key(key),
                (Some(account), None, Some(sas)) => {
                    (builder.with_account(account)).with_config(AzureConfigKey::SasKey, sas)
                }
                _ => bail!(files.lack(&format!("{ACCOUNT}, and {KEY} or {SAS}"))),
            }
        }
    };
    let account = builder.get_config_value(&AzureConfigKey::AccountName);
    ensure!(
        account.is_some_and(|account| is_name(&account)),
        "{ACCOUNT} must name the storage account, in the credentials or else in the environment"
    );
    let endpoint = endpoint(options, builder.get_config_value(&AzureConfigKey::Endpoint))?;
    if let Some(url) = &endpoint {
        builder = builder.with_endpoint(text(url).to_owned());
    }
    let builder = builder
        .with_container_name(container)
        .with_client_options(http(options, endpoint.as_ref())?)
        .with_retry(retries(options));
    Ok(Arc::new(builder.build()?))
}

/// The error does not quote the endpoint, in case someone put a password into it.
fn endpoint(options: &StoreOptions, inherited: Option<String>) -> Result<Option<Url>> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password()) == ("", None)
            && (url.query(), url.fragment()) == (None, None)
            && (url.domain()).is_none_or(is_name)
    };
    let parse = |text: String| {
        Url::parse(&text).ok().filter(is_plain).context(
            "the store's endpoint must look like https://host:port, without credentials or a query",
        )
    };
    options
        .endpoint
        .clone()
        .or(inherited)
        .map(parse)
        .transpose()
}

fn text(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// The image has no CA roots, so the public ones are built in.
fn http(options: &StoreOptions, endpoint: Option<&Url>) -> Result<ClientOptions> {
    // It fails only if a provider is there already.
    let _ = Arc::unwrap_or_clone(transport::crypto_provider()).install_default();
    let mut roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec();
    if let Some(path) = &options.store_ca {
        let file = format!("the store's CA {}", path.display());
        let pem = std::fs::read(path).with_context(|| format!("reading {file}"))?;
        roots.extend(transport::certificates_from_pem(&file, &pem)?);
    }
    let mut http = ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|url| url.scheme() == "http"))
        .with_no_system_certificates(true)
        .with_timeout_disabled()
        .with_connect_timeout(options.idle_timeout.min(Duration::from_secs(10)))
        .with_read_timeout(options.idle_timeout);
    for root in roots {
        http = http.with_root_certificate(Certificate::from_der(&root)?);
    }
    Ok(http)
}

/// A refusal is retried for a few seconds, and silence once.
fn retries(options: &StoreOptions) -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig {
            init_backoff: Duration::from_millis(200),
            max_backoff: Duration::from_secs(5),
            base: 2.0,
        },
        max_retries: 8,
        retry_timeout: options.idle_timeout.mul_f32(1.5),
    }
}
