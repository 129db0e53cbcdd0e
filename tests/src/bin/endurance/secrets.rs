//! The members' Secret, as the controller fills it and the kubelet mounts it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use transport::{Credentials, Mounted};

use crate::pod::SUBDOMAIN;

type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct Secrets {
    directory: PathBuf,
    client_ca: Authority,
    peer_ca: Authority,
    token_key: KeyPair,
}

/// The certificates of one renewal.
pub struct Issued {
    pub client: Credentials,
    pub peer: Credentials,
}

impl Secrets {
    pub fn new(directory: &Path) -> Result<Secrets> {
        Ok(Secrets {
            directory: directory.to_owned(),
            client_ca: authority("client CA")?,
            peer_ca: authority("peer CA")?,
            token_key: new_key()?,
        })
    }

    /// Mounts new certificates, by swapping one link for all files.
    pub fn renew(&self) -> Result<Issued> {
        let mut builder = tempfile::Builder::new();
        let files = builder.prefix("secrets-").tempdir_in(&self.directory)?;
        let files = files.keep();
        let members = format!("*.{SUBDOMAIN}");
        let local = [&members, "localhost", "127.0.0.1", "::1"];
        let issued = Issued {
            client: issue(&self.client_ca, &local, &files.join("client"))?,
            peer: issue(&self.peer_ca, &[&members], &files.join("peer"))?,
        };
        let auth = files.join("auth");
        fs::create_dir(&auth)?;
        fs::write(auth.join("token.key"), self.token_key.serialize_pem())?;
        fs::write(auth.join("token.pub"), self.token_key.public_key_pem())?;

        let (link, next) = (self.directory.join("secrets"), self.directory.join("next"));
        let old = fs::read_link(&link).ok();
        symlink(files, &next)?;
        fs::rename(next, link)?;
        old.map(fs::remove_dir_all).transpose()?;
        Ok(issued)
    }
}

/// The controller's kind of key, and the only kind that serves for tokens.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn authority(name: &str) -> Result<Authority> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, new_key()?)?)
}

fn issue(ca: &Authority, names: &[&str], directory: &Path) -> Result<Credentials> {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    let mut params = CertificateParams::new(names)?;
    // etcd would take a common name for a user.
    params.distinguished_name.remove(DnType::CommonName);
    (params.distinguished_name).push(DnType::OrganizationName, "etcd-launcher");
    params.extended_key_usages = vec![ClientAuth, ServerAuth];
    let key = new_key()?;
    fs::create_dir(directory)?;
    fs::write(directory.join("ca.crt"), ca.pem())?;
    fs::write(directory.join("tls.crt"), params.signed_by(&key, ca)?.pem())?;
    fs::write(directory.join("tls.key"), key.serialize_pem())?;
    Ok(Mounted::new(directory).load()?)
}
