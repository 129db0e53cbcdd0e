//! The users that EtcdUsers ask for, and the steward's changes that give etcd those.
//!
//! A name is ours while etcd has an empty role that marks it. The mark is made first and deleted last,
//! and only where no user or role has the name. So it is in every backup that has the user, and
//! what was made by hand is never touched.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::format::{self, FormatError, FormatVersion};

/// The file's name, beside the roster.
pub const FILE: &str = "users.json";
const MARK: &str = "etcdlauncher.io/user/";
const ROOT: &str = "root";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users {
    #[serde(default)]
    pub version: FormatVersion,
    /// It rises with each change, so that a steward knows when its own file is out of date.
    pub generation: u64,
    pub users: BTreeMap<String, User>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct User {
    /// The generation that last changed this entry.
    pub since: u64,
    /// Its credentials are out, so the name is ours even in restored data from before that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub issued: bool,
    /// bcrypt. Unset for a user who logs in by certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_hash: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, Access>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prefixes: BTreeMap<String, Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

/// A key and the end of its range, which is empty for a single key.
pub type Range = (Vec<u8>, Vec<u8>);

/// In a report: how far the pod is with the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub mounted: Option<u64>,
    /// From the leader's pod: the generation that etcd was last found to match.
    pub applied: Option<u64>,
    /// The names in it that a user or role made by hand has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taken: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// What etcd has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub users: BTreeMap<String, StoredUser>,
    pub roles: BTreeMap<String, Vec<(Range, Access)>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredUser {
    /// Unset if it was made to take no password.
    pub password_hash: Option<Vec<u8>>,
    pub roles: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    AddRole(String),
    DeleteRole(String),
    Grant(String, Range, Access),
    Revoke(String, Range),
    /// One that takes a password gets a random one at first.
    AddUser {
        name: String,
        takes_password: bool,
    },
    DeleteUser(String),
    SetPasswordHash {
        name: String,
        hash: String,
    },
    GrantRole {
        name: String,
        role: String,
    },
    RevokeRole {
        name: String,
        role: String,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In order. After any first part of them, a new plan goes on from there.
    pub changes: Vec<Change>,
    pub taken: Vec<String>,
}

impl Users {
    pub fn parse(bytes: &[u8]) -> Result<Users, FormatError> {
        serde_json::from_slice(bytes).map_err(|error| FormatError(error.to_string()))
    }

    pub fn render(&self) -> String {
        format::render(self)
    }

    pub fn plan(&self, stored: &Stored) -> Plan {
        let mut plan = Plan::default();
        for mark in stored.roles.keys() {
            let name = mark.strip_prefix(MARK).filter(|it| *it != ROOT);
            if let Some(name) = name.filter(|it| !self.users.contains_key(*it)) {
                let user =
                    (stored.users.contains_key(name)).then(|| Change::DeleteUser(name.into()));
                let role =
                    (stored.roles.contains_key(name)).then(|| Change::DeleteRole(name.into()));
                plan.changes.extend(user.into_iter().chain(role));
                plan.changes.push(Change::DeleteRole(mark.clone()));
            }
        }
        for (name, user) in &self.users {
            let mark = format!("{MARK}{name}");
            let is_marked = stored.roles.contains_key(&mark);
            let exists = stored.users.contains_key(name) || stored.roles.contains_key(name);
            if name == ROOT || (exists && !is_marked && !user.issued) {
                plan.taken.push(name.clone());
                continue;
            }
            (plan.changes).extend((!is_marked).then_some(Change::AddRole(mark)));
            user.mend_role(name, stored.roles.get(name), &mut plan.changes);
            user.mend(name, stored.users.get(name), &mut plan.changes);
        }
        plan
    }
}

impl Stored {
    pub fn has_passwords_besides_roots(&self) -> bool {
        (self.users.iter()).any(|(name, user)| name != ROOT && user.password_hash.is_some())
    }
}

impl User {
    fn ranges(&self) -> BTreeMap<Range, Access> {
        let keys = (self.keys.iter()).map(|(key, it)| ((key.clone().into(), Vec::new()), *it));
        let prefixes = self.prefixes.iter().map(|(prefix, access)| {
            let mut end = prefix.clone().into_bytes();
            // UTF-8 has no byte 0xff.
            match end.last_mut() {
                Some(last) => *last += 1,
                None => return ((vec![0], vec![0]), *access),
            }
            ((prefix.clone().into(), end), *access)
        });
        keys.chain(prefixes).collect()
    }

    fn mend_role(&self, name: &str, held: Option<&Vec<(Range, Access)>>, all: &mut Vec<Change>) {
        all.extend(held.is_none().then(|| Change::AddRole(name.into())));
        let (wanted, mut granted) = (self.ranges(), BTreeMap::<_, Vec<_>>::new());
        for (range, access) in held.into_iter().flatten() {
            granted.entry(range).or_default().push(*access);
        }
        for (range, access) in &wanted {
            if !granted.get(range).is_some_and(|it| it.contains(access)) {
                all.push(Change::Grant(name.into(), range.clone(), *access));
            }
        }
        // Beside another range that starts at the same key, a grant may add an entry and not change
        // the old one (etcd 3.5 to 3.7). Revoking removes both, and the next plan grants it again.
        for (range, entries) in granted {
            if entries.len() > 1 || !wanted.contains_key(range) {
                all.push(Change::Revoke(name.into(), range.clone()));
            }
        }
    }

    fn mend(&self, name: &str, mut held: Option<&StoredUser>, all: &mut Vec<Change>) {
        let (owned, takes_password) = (|| name.to_owned(), self.password_hash.is_some());
        if (held.take_if(|it| it.password_hash.is_some() != takes_password)).is_some() {
            all.push(Change::DeleteUser(owned()));
        }
        all.extend(held.is_none().then(|| Change::AddUser {
            name: owned(),
            takes_password,
        }));
        let held = held.cloned().unwrap_or_default();
        if let Some(hash) = &self.password_hash
            && held.password_hash.as_deref() != Some(hash.as_bytes())
        {
            let (name, hash) = (owned(), hash.clone());
            all.push(Change::SetPasswordHash { name, hash });
        }
        let roles =
            BTreeSet::from_iter(self.root.then(|| ROOT.into()).into_iter().chain([owned()]));
        for role in held.roles.difference(&roles).cloned() {
            let name = owned();
            all.push(Change::RevokeRole { name, role });
        }
        for role in roles.difference(&held.roles).cloned() {
            let name = owned();
            all.push(Change::GrantRole { name, role });
        }
    }
}
