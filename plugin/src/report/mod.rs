//! `report`: one archive for whoever is to help.

mod gather;
mod redact;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::Which;
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use gather::Gathered;
use redact::Redactor;

const MISSING: &str = "missing.txt";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The archive to write, instead of etcd-report-CLUSTER-TIME.tar.gz
    #[arg(long)]
    file: Option<PathBuf>,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let (cluster, now) = (args.which.find(kubectl)?, Timestamp::now());
    let root = format!("etcd-report-{}", cluster.dated_name(now));
    let path = (args.file.clone()).unwrap_or(format!("{root}.tar.gz").into());
    tell(format!(
        "Gathering the objects, events and logs of {cluster}."
    ));
    let files = files(gather::gather(&cluster, kubectl));
    write(&path, &root, &files, now).with_context(|| format!("writing {}", path.display()))?;
    let mut text = format!("Wrote {}, with {} files.", path.display(), files.len());
    if files.contains_key(MISSING) {
        text += &format!(" {MISSING} says what could not be read.");
    }
    let result = json!({"file": path.to_string_lossy(), "contents": Vec::from_iter(files.keys())});
    output::result(format, &result, &text)
}

fn files(Gathered { mut objects, texts }: Gathered) -> BTreeMap<String, String> {
    let mut redactor = Redactor::default();
    for object in objects.iter_mut().flat_map(|(_, object)| object) {
        redactor.object(object);
    }
    let yaml = |mut object| {
        redactor.strings(&mut object);
        Format::Yaml.render(&object)
    };
    let objects = objects
        .into_iter()
        .map(|(path, it)| (path, it.and_then(yaml)));
    let texts = texts
        .into_iter()
        .map(|(path, it)| (path, it.map(|it| redactor.text(&it))));
    let mut files = BTreeMap::<_, String>::new();
    for (path, content) in objects.chain(texts) {
        match content {
            Ok(content) => drop(files.insert(path, content)),
            Err(error) => {
                let line = redactor.text(&format!("{path}: {error:#}\n"));
                files.entry(MISSING.into()).or_default().push_str(&line);
            }
        }
    }
    files
}

fn write(path: &Path, root: &str, files: &BTreeMap<String, String>, now: Timestamp) -> Result<()> {
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now.as_second().unsigned_abs());
        archive.append_data(&mut header, format!("{root}/{name}"), content.as_bytes())?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn what_cannot_be_read_is_listed_and_every_file_is_redacted() {
        let files = files(Gathered {
            objects: vec![
                (
                    "events".into(),
                    Ok(json!([{"message": "bad: planted-value"}])),
                ),
                (
                    "pods".into(),
                    Ok(json!({"env": [{"value": "planted-value"}]})),
                ),
                ("jobs".into(), Err(anyhow!("forbidden: planted-value"))),
            ],
            texts: vec![("log".into(), Ok("saw planted-value".into()))],
        });
        assert_eq!(files[MISSING], "jobs: forbidden: REDACTED\n");
        assert_eq!(files.len(), 4);
        assert!(
            files.values().all(|it| !it.contains("planted")),
            "{files:?}"
        );
    }

    #[test]
    fn an_existing_file_is_never_overwritten() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(write(file.path(), "report", &BTreeMap::new(), Timestamp::now()).is_err());
    }
}
