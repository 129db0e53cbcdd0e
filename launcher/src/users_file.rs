//! The mounted list of users. It can be large, so it is parsed only when the file is another.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use membership::users::{FILE, Users};

pub struct UsersFile {
    path: PathBuf,
    stamp: Option<(u64, i64, i64)>,
    /// Unset while the file is missing or unreadable, which is not a list of no users.
    pub users: Option<Arc<Users>>,
}

impl UsersFile {
    pub fn beside(roster: &Path) -> UsersFile {
        UsersFile {
            path: roster.with_file_name(FILE),
            stamp: None,
            users: None,
        }
    }

    /// Says whether the list has changed.
    pub fn refresh(&mut self) -> bool {
        let found = std::fs::metadata(&self.path).ok();
        let stamp = found.map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
        if stamp == self.stamp {
            return false;
        }
        let bytes = std::fs::read(&self.path).ok();
        self.stamp = bytes.as_ref().and(stamp);
        let users = bytes.and_then(|bytes| {
            let parsed = Users::parse(&bytes);
            (parsed.inspect_err(|cause| tracing::warn!(%cause, "cannot use {FILE}"))).ok()
        });
        let before = std::mem::replace(&mut self.users, users.map(Arc::new));
        before != self.users
    }
}
