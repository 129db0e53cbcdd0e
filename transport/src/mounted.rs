//! Credentials in a directory whose files can be replaced at any time.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{Credentials, Error};

type Files = [Vec<u8>; 3];

/// `ca.crt`, `tls.crt` and `tls.key`. They are read for each use, and parsed when they have changed.
pub struct Mounted {
    dir: PathBuf,
    last: Mutex<Option<(Files, Credentials)>>,
}

impl Mounted {
    pub fn new(dir: impl Into<PathBuf>) -> Mounted {
        Mounted {
            dir: dir.into(),
            last: Mutex::default(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn load(&self) -> Result<Credentials, Error> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let mut files = self.read();
        if let (Ok(files), Some((known, credentials))) = (&files, &*last)
            && files == known
        {
            return Ok(credentials.clone());
        }
        // The kubelet swaps all files at once, but we open them one by one. Two equal readings in
        // a row cannot have straddled a swap.
        for _ in 0..8 {
            let next = self.read();
            if matches!((&files, &next), (Ok(a), Ok(b)) if a == b) {
                break;
            }
            files = next;
        }
        let files = files?;
        let credentials = Credentials::from_pem(&files[0], &files[1], &files[2])
            .map_err(|e| Error::caused(&format!("loading {}", self.dir.display()), &e))?;
        *last = Some((files, credentials.clone()));
        Ok(credentials)
    }

    fn read(&self) -> Result<Files, Error> {
        let file = |name| {
            let path = self.dir.join(name);
            std::fs::read(&path)
                .map_err(|e| Error::caused(&format!("reading {}", path.display()), &e))
        };
        Ok([file("ca.crt")?, file("tls.crt")?, file("tls.key")?])
    }
}
