//! What etcd's database says of its members and of auth, read without etcd.

use membership::{ClusterId, MemberList};
use prost::Message;

use super::Disk;
use crate::etcd::api::JsonMember;
use crate::names::Names;

/// One of etcd's users.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct User {
    #[prost(bytes, tag = "2")]
    pub password_hash: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    options: Option<UserOptions>,
}

#[derive(Clone, Message)]
struct UserOptions {
    #[prost(bool, tag = "1")]
    no_password: bool,
}

impl User {
    /// It was made with `--no-password`, and no password that is set later has any effect.
    pub fn takes_no_password(&self) -> bool {
        self.options.as_ref().is_some_and(|it| it.no_password)
    }
}

impl Disk {
    fn stored(&self, bucket: &str, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let mut pairs = backup::read_bucket(&self.database(), bucket)?.into_iter();
        Ok(pairs.find_map(|(name, value)| (name == key.as_bytes()).then_some(value)))
    }

    pub fn has_auth_on(&self) -> anyhow::Result<bool> {
        Ok(self
            .stored("auth", "authEnabled")?
            .is_some_and(|it| it == [1]))
    }

    pub fn root_user(&self) -> anyhow::Result<Option<User>> {
        let stored = self.stored("authUsers", "root")?;
        Ok(stored.map(|bytes| User::decode(&bytes[..])).transpose()?)
    }

    pub(crate) fn members(&self, cluster: ClusterId, names: &Names) -> Option<MemberList> {
        let stored = backup::read_bucket(&self.database(), "members").ok()?;
        let members = stored.iter().map(|(_, json)| {
            let member: JsonMember = serde_json::from_slice(json).ok()?;
            Some(member.named_by(names))
        });
        let members = members.collect::<Option<_>>()?;
        Some(MemberList { cluster, members })
    }
}
