//! What etcd's database says of its members and of auth, read without etcd.

use membership::users::{Access, Stored, StoredUser};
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
    #[prost(string, repeated, tag = "3")]
    roles: Vec<String>,
    #[prost(message, optional, tag = "4")]
    options: Option<UserOptions>,
}

#[derive(Clone, Message)]
struct UserOptions {
    #[prost(bool, tag = "1")]
    no_password: bool,
}

#[derive(Clone, Message)]
struct Role {
    #[prost(message, repeated, tag = "2")]
    permissions: Vec<Permission>,
}

#[derive(Clone, Message)]
struct Permission {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(bytes, tag = "2")]
    key: Vec<u8>,
    #[prost(bytes, tag = "3")]
    range_end: Vec<u8>,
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

    /// It rises with each change of a user or a role.
    pub fn auth_revision(&self) -> anyhow::Result<u64> {
        let bytes = self.stored("auth", "authRevision")?.unwrap_or_default();
        Ok(bytes.try_into().map_or(0, u64::from_be_bytes))
    }

    pub fn users_and_roles(&self) -> anyhow::Result<Stored> {
        let mut stored = Stored::default();
        for (name, bytes) in backup::read_bucket(&self.database(), "authUsers")? {
            let user = User::decode(&bytes[..])?;
            let user = StoredUser {
                password_hash: (!user.takes_no_password()).then_some(user.password_hash),
                roles: user.roles.into_iter().collect(),
            };
            stored.users.insert(String::from_utf8(name)?, user);
        }
        for (name, bytes) in backup::read_bucket(&self.database(), "authRoles")? {
            let permissions = Role::decode(&bytes[..])?.permissions.into_iter().map(|it| {
                let access = match it.kind {
                    0 => Access::Read,
                    1 => Access::Write,
                    _ => Access::ReadWrite,
                };
                ((it.key, it.range_end), access)
            });
            (stored.roles).insert(String::from_utf8(name)?, permissions.collect());
        }
        Ok(stored)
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
