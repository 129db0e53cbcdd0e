//! Makes the next list of users for the steward.

use api::{EtcdUser, UserReason as Reason};
use jiff::Timestamp;
use kube::ResourceExt;
use membership::users::{Access, User, Users};

use super::status::Refusal;

/// Half of what a ConfigMap holds, and room for some thousands of usual users.
const MOST_BYTES: usize = 512 << 10;

pub struct Next {
    before: Option<Users>,
    list: Users,
    bytes: usize,
}

impl Next {
    pub fn after(before: Option<Users>) -> Next {
        Next {
            before,
            list: Users::default(),
            bytes: 0,
        }
    }

    fn entry(&self, name: &str) -> Option<&User> {
        self.before.as_ref()?.users.get(name)
    }

    /// Leaves its entry as it is.
    pub fn keep(&mut self, user: &EtcdUser) {
        let name = user.name_any();
        let entry = self.entry(&name).cloned();
        self.list.users.extend(entry.map(|it| (name, it)));
    }

    pub fn add(&mut self, user: &EtcdUser, password_hash: Option<String>) -> Result<(), Refusal> {
        let name = user.name_any();
        let mut entry = User {
            since: self.entry(&name).map_or(0, |it| it.since),
            password_hash,
            root: user.spec.root,
            issued: user.issued_secret().is_some(),
            ..User::default()
        };
        for permission in &user.spec.permissions {
            entry.root |= permission.root == Some(true);
            let access = match permission.access {
                Some(api::Access::Read) => Access::Read,
                Some(api::Access::Write) => Access::Write,
                Some(api::Access::ReadWrite) => Access::ReadWrite,
                None => continue,
            };
            for (text, ranges) in [
                (&permission.key, &mut entry.keys),
                (&permission.prefix, &mut entry.prefixes),
            ] {
                if let Some(text) = text {
                    let held = ranges.entry(text.clone()).or_insert(access);
                    *held = if *held == access {
                        access
                    } else {
                        Access::ReadWrite
                    };
                }
            }
        }
        self.bytes += serde_json::json!({&name: User { since: u64::MAX, ..entry.clone() }})
            .to_string()
            .len();
        if self.bytes > MOST_BYTES {
            self.keep(user);
            let message = format!(
                "with those made before it, this cluster's users and permissions take over {} KiB",
                MOST_BYTES >> 10
            );
            return Err((Reason::TooManyUsers, message));
        }
        self.list.users.insert(name, entry);
        Ok(())
    }

    /// The generation follows the clock, so that it rises even after the list was lost.
    pub fn finish(self, now: Timestamp) -> Users {
        let (mut list, is_lost) = (self.list, self.before.is_none());
        let before = self.before.unwrap_or_default();
        if list.users == before.users && !is_lost {
            return before;
        }
        list.generation = (before.generation + 1).max(now.as_millisecond().unsigned_abs());
        for (name, user) in &mut list.users {
            let issued = user.issued;
            if before
                .users
                .get(name)
                .map(|it| User {
                    issued,
                    ..it.clone()
                })
                .as_ref()
                != Some(user)
            {
                user.since = list.generation;
            }
        }
        list
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn user(name: &str, permissions: Value) -> EtcdUser {
        let spec = json!({"clusterName": "demo", "permissions": permissions});
        EtcdUser::new(name, serde_json::from_value(spec).unwrap())
    }

    fn next(before: Option<&Users>, users: &[&EtcdUser]) -> Users {
        let mut next = Next::after(before.cloned());
        users.iter().for_each(|it| next.add(it, None).unwrap());
        next.finish(Timestamp::from_second(1).unwrap())
    }

    #[test]
    fn only_a_change_moves_a_generation() {
        let shop = user(
            "shop",
            json!([{"prefix": "/s", "access": "Read"}, {"prefix": "/s", "access": "Write"}]),
        );
        let admin = user("admin", json!([{"root": true}]));
        let first = next(None, &[&shop]);
        assert_eq!(first.users["shop"].prefixes["/s"], Access::ReadWrite);
        assert_eq!(next(Some(&first), &[&shop]), first);
        let second = next(Some(&first), &[&shop, &admin]);
        assert!(second.users["admin"].root && !second.users["shop"].root);
        assert_eq!(
            [second.users["shop"].since, second.users["admin"].since],
            [1000, 1001]
        );
    }

    #[test]
    fn the_newest_users_are_refused_once_the_list_is_full() {
        let wide =
            Vec::from_iter((0..64).map(|it| json!({"key": format!("{it:512}"), "access": "Read"})));
        let mut list = Next::after(None);
        let added =
            (0..20).filter(|it| list.add(&user(&it.to_string(), json!(wide)), None).is_ok());
        assert_eq!(added.count(), 15);
        assert!(list.finish(Timestamp::UNIX_EPOCH).render().len() < MOST_BYTES);
    }
}
