//! Objects that are lost, damaged or someone else's; and the root password.

use k8s_openapi::ByteString;

use super::*;
use crate::tls::objects::ROOT_PASSWORD;
use api::SecretKey;

#[test]
fn a_deleted_view_comes_back_as_it_was() {
    for name in ["demo-members", "demo-client"] {
        let mut world = World::new().started();
        let before = (world.secrets.clone(), world.config_map.take());
        world.secrets.remove(name);
        world.pass();
        assert!((world.secrets, world.config_map) == before);
        assert_eq!(world.events, ["SecretRestored"]);
    }
}

#[test]
fn a_lost_or_damaged_ledger_becomes_a_rotation_that_keeps_password_and_token_key() {
    let losses: [fn(&mut World); 2] = [
        |world| drop(world.secrets.remove("demo-ca")),
        |world| {
            world.secrets.get_mut("demo-ca").unwrap().data =
                Some([("ledger.json".into(), ByteString(b"{".into()))].into())
        },
    ];
    for lose in losses {
        let mut world = World::new().started();
        let before = world.secret("members");
        lose(&mut world);
        world.settle_cut_at(1);
        assert_eq!(world.events[..2], ["SecretRestored", "CARotationStarted"]);
        assert_eq!(
            (world.stage().as_deref(), world.peer_cas().len()),
            (Some("Overlap"), 2)
        );
        for key in [ROOT_PASSWORD, "auth.token.key"] {
            assert_eq!(
                objects::value(&world.secret("members"), key),
                objects::value(&before, key)
            );
        }
    }
}

#[test]
fn with_only_the_client_secret_left_clients_stay_trusted_and_nothing_waits_for_reports() {
    let mut world = World::new().started();
    let client = world.secret("client");
    world.secrets.retain(|name, _| name == "demo-client");
    world.pods.iter_mut().for_each(|pod| pod.silent = true);
    assert!(world.pass().pods_may_start);
    assert!(
        pair(&client, "")
            .verify(
                &bundle(&world.secret("members"), "client.ca.crt"),
                world.now
            )
            .is_ok()
    );
}

#[test]
fn a_ca_put_into_the_config_map_is_never_trusted() {
    let mut world = World::new().started();
    let planted = bundle(&world.secret("client"), "ca.crt");
    world.secrets.clear();
    world.pass();
    assert!(!bundle(&world.secret("members"), "client.ca.crt").contains(&planted[0]));
}

#[test]
fn an_unlabelled_secret_is_named_and_never_written() {
    for (name, pods_may_start) in [
        ("demo-ca", false),
        ("demo-members", false),
        ("demo-client", true),
    ] {
        let mut world = World::new();
        let mut foreign = Secret::default();
        foreign.metadata.name = Some(name.into());
        world.secrets.insert(name.into(), foreign.clone());
        let outcome = world.pass();
        let problem = outcome.problem.unwrap();
        assert!(problem.reason == api::Reason::NameTaken && problem.message.contains(name));
        assert_eq!(
            (outcome.pods_may_start, &world.secrets[name]),
            (pods_may_start, &foreign)
        );
    }
}

#[test]
fn a_pause_or_a_later_format_stops_all_writes_but_not_the_reports() {
    let mut world = World::new().started();
    world.tls.ca_revision = Some(1);
    world.paused = true;
    assert!(world.plan().writes.is_empty());
    world.paused = false;
    world
        .secrets
        .get_mut("demo-ca")
        .unwrap()
        .annotations_mut()
        .insert(objects::FORMAT_ANNOTATION.into(), "2".into());
    let plan = world.plan();
    assert!(plan.writes.is_empty() && world.can_fetch_reports());
    assert_eq!(
        plan.outcome.problem.unwrap().reason,
        api::Reason::UnknownFormat
    );
}

#[test]
fn only_a_generated_password_is_published_and_a_bad_one_changes_nothing() {
    let mut world = World::new().started();
    let password =
        |world: &World| objects::value(&world.secret("members"), ROOT_PASSWORD).map(<[u8]>::to_vec);
    let published =
        |world: &World| objects::value(&world.secret("client"), "password").map(<[u8]>::to_vec);
    let generated = password(&world);
    assert_eq!(published(&world), None);
    world.auth = Some(Auth {
        enabled: Some(true),
        root_password_secret_ref: None,
    });
    world.pass();
    assert_eq!(
        (published(&world), generated.as_ref().unwrap().len()),
        (generated.clone(), 32)
    );

    world.auth.as_mut().unwrap().root_password_secret_ref = Some(SecretKey {
        name: "mine".into(),
        key: "pw".into(),
    });
    let holding = |text: &[u8]| {
        Some(Secret {
            data: Some([("pw".into(), ByteString(text.into()))].into()),
            ..Default::default()
        })
    };
    for (source, fault) in [
        (None, "does not exist"),
        (holding(b""), "pw is missing or empty"),
        (holding(b"hunter2\nx"), "line break"),
        (holding(b"\xff"), "not UTF-8"),
        (holding(&[b'x'; 73]), "longer than 72"),
    ] {
        world.sources.password = source;
        let message = world.pass().problem.unwrap().message;
        assert!(
            message.contains(fault) && !message.contains("hunter2"),
            "{message}"
        );
        assert_eq!(password(&world), generated);
    }
    world.sources.password = holding(b"a $b 'c'\r\n");
    world.pass();
    assert_eq!(
        (password(&world).unwrap(), published(&world)),
        (b"a $b 'c'".into(), None)
    );
}

#[test]
fn the_token_key_is_replaced_only_when_ca_revision_changes() {
    let mut world = World::new();
    world.tls.ca_revision = Some(3);
    let mut world = world.started();
    let key = |world: &World| {
        objects::wanted(&world.secret("members"))
            .digests
            .loaded_token_key
    };
    let first = key(&world);
    // A rebuilt ledger, like one of an earlier release, does not say which revision the key answers.
    world.secrets.remove("demo-ca");
    world.settle();
    assert_eq!(key(&world), first);

    world.tls.ca_revision = Some(4);
    world.settle();
    assert_ne!(key(&world), first);
    let has_it = |pod: &Pod| World::report(pod).loaded_token_key == key(&world);
    assert!(world.pods.iter().all(has_it));
}
