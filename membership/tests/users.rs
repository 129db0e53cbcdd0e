//! The steward's changes to etcd's users, played against a table that refuses what etcd refuses.

use std::collections::BTreeMap;

use membership::users::{Access, Change, Stored, StoredUser, User, Users};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn apply(stored: &mut Stored, change: Change) {
    let Stored { users, roles } = stored;
    match change {
        Change::AddRole(name) => assert!(roles.insert(name, Vec::new()).is_none()),
        Change::DeleteRole(name) => {
            roles.remove(&name).unwrap();
            for user in users.values_mut() {
                user.roles.remove(&name);
            }
        }
        Change::Grant(name, range, access) => {
            let role = roles.get_mut(&name).unwrap();
            // etcd looks only at the first entry with that key.
            match role.iter_mut().find(|(it, _)| it.0 == range.0) {
                Some(entry) if entry.0 == range => entry.1 = access,
                _ => role.push((range, access)),
            }
        }
        Change::Revoke(name, range) => roles.get_mut(&name).unwrap().retain(|it| it.0 != range),
        Change::AddUser {
            name,
            takes_password,
        } => {
            let user = StoredUser {
                password_hash: takes_password.then(|| b"random".into()),
                ..Default::default()
            };
            assert!(users.insert(name, user).is_none());
        }
        Change::DeleteUser(name) => drop(users.remove(&name).unwrap()),
        Change::SetPasswordHash { name, hash } => {
            *users
                .get_mut(&name)
                .unwrap()
                .password_hash
                .as_mut()
                .unwrap() = hash.into();
        }
        Change::GrantRole { name, role } => {
            assert!(role == "root" || roles.contains_key(&role));
            users.get_mut(&name).unwrap().roles.insert(role);
        }
        Change::RevokeRole { name, role } => {
            assert!(users.get_mut(&name).unwrap().roles.remove(&role));
        }
    }
}

/// Makes at most `most` changes.
fn follow(stored: &mut Stored, wanted: &Users, most: usize) {
    for _ in 0..most {
        match wanted.plan(stored).changes.into_iter().next() {
            Some(change) => apply(stored, change),
            None => return,
        }
    }
}

fn by_hand() -> Stored {
    Stored {
        users: ["root", "bank"]
            .map(|it| (it.into(), StoredUser::default()))
            .into(),
        roles: [("audit".into(), Vec::new())].into(),
    }
}

fn users() -> impl Strategy<Value = Users> {
    let access = prop::sample::select(&[Access::Read, Access::Write, Access::ReadWrite][..]);
    let ranges = |form: &'static str| prop::collection::btree_map(form, access.clone(), 0..3);
    let user = (
        prop::option::of("[xy]"),
        any::<bool>(),
        ranges("/[aé]"),
        ranges("(/[aé])?"),
    );
    let user = user.prop_map(|(password_hash, root, keys, prefixes)| User {
        since: 1,
        issued: false,
        password_hash,
        root,
        keys,
        prefixes,
    });
    prop::collection::btree_map("root|bank|audit|shop|mail", user, 0..5).prop_map(|users| Users {
        users,
        ..Users::default()
    })
}

fn sorted(mut stored: Stored) -> Stored {
    (stored.roles.values_mut()).for_each(|it| it.sort_by(|a, b| a.0.cmp(&b.0)));
    stored
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_was_cut_off_before_the_result_is_the_same(
        earlier in prop::collection::vec((users(), 0..30_usize), 0..4),
        wanted in users(),
    ) {
        let (mut stored, mut direct) = (by_hand(), by_hand());
        for (users, changes) in &earlier {
            follow(&mut stored, users, *changes);
        }
        follow(&mut stored, &wanted, 200);
        follow(&mut direct, &wanted, 200);
        let plan = wanted.plan(&stored);
        prop_assert_eq!(plan.changes, []);
        let theirs = wanted.users.keys().filter(|it| ["root", "bank", "audit"].contains(&it.as_str()));
        prop_assert_eq!(plan.taken, Vec::from_iter(theirs.cloned()));
        prop_assert_eq!(sorted(stored.clone()), sorted(direct));

        follow(&mut stored, &Users::default(), 200);
        prop_assert_eq!(stored, by_hand());
    }

    #[test]
    fn the_file_reads_back(users in users()) {
        prop_assert_eq!(Users::parse(users.render().as_bytes()), Ok(users));
    }
}

#[test]
fn a_prefix_covers_its_keys_and_the_empty_one_covers_all() {
    let file = r#"{"version":1,"generation":7,"users":{"shop":{"since":7,"later":1,
        "keys":{"/a":"Write"},"prefixes":{"":"Read","/shop/":"ReadWrite"}}}}"#;
    let mut stored = Stored::default();
    follow(&mut stored, &Users::parse(file.as_bytes()).unwrap(), 20);
    let range = |key: &str, end: &str| (key.into(), end.into());
    let shop = vec![
        (range("\0", "\0"), Access::Read),
        (range("/a", ""), Access::Write),
        (range("/shop/", "/shop0"), Access::ReadWrite),
    ];
    let roles = [
        ("etcdlauncher.io/user/shop".into(), Vec::new()),
        ("shop".into(), shop),
    ];
    assert_eq!(stored.roles, BTreeMap::from(roles));
    assert!(Users::parse(file.replace("\"version\":1", "\"version\":2").as_bytes()).is_err());
}

#[test]
fn a_name_whose_credentials_are_out_is_taken_back_from_restored_data() {
    let mut stored = by_hand();
    (stored.users.get_mut("bank").unwrap().roles).insert("audit".into());
    let issued = User {
        issued: true,
        ..User::default()
    };
    let wanted = Users {
        users: [("bank".into(), issued)].into(),
        ..Users::default()
    };
    follow(&mut stored, &wanted, 200);
    assert_eq!(stored.users["bank"].roles, ["bank".into()].into());
    follow(&mut stored, &Users::default(), 200);
    assert!(!stored.users.contains_key("bank"));
}
