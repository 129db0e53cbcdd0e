//! Issuing, renewing and rotating under our own CAs.

use std::time::Duration;

use super::*;
use api::{Span, TlsMode};

#[test]
fn a_new_cluster_gets_four_objects_and_then_no_more_writes() {
    let world = World::new();
    assert_eq!(world.plan().writes.len(), 4);
    let world = world.started();
    let plan = world.plan();
    assert!(plan.writes.is_empty() && world.events.is_empty());
    assert!(world.can_fetch_reports());
    let status = plan.outcome.status.unwrap();
    assert_eq!(
        status.next_expiry.unwrap().0.to_string(),
        "2031-01-01T00:00:00Z"
    );
    assert_eq!(status.rotation, None);
}

#[test]
fn a_client_cannot_pass_for_a_peer_and_no_view_holds_a_ca_key() {
    let world = World::new().started();
    let (members, client) = (world.secret("members"), world.secret("client"));
    assert!(
        pair(&client, "")
            .verify(&bundle(&members, "client.ca.crt"), world.now)
            .is_ok()
    );
    assert!(
        pair(&client, "")
            .verify(&world.peer_cas(), world.now)
            .is_err()
    );
    assert!(
        pair(&members, "client.")
            .verify(&world.peer_cas(), world.now)
            .is_err()
    );

    let ledger = objects::read_ledger(&world.secret("ca")).unwrap();
    for key in [
        ledger.client.signer.unwrap().key,
        ledger.peer.signer.unwrap().key,
    ] {
        let mut values = members.data.iter().chain(&client.data).flatten();
        assert!(values.all(|(_, value)| !String::from_utf8_lossy(&value.0).contains(&key)));
    }
}

#[test]
fn the_server_certificate_has_every_name_that_a_client_may_use() {
    let mut world = World::new();
    world.tls.client.extra_sans = [
        "Etcd.Example.com.",
        "*.example.org",
        "192.0.2.7",
        "2001:DB8:0::1",
    ]
    .map(String::from)
    .into();
    let world = world.started();
    let certificate = pair(&world.secret("members"), "client.").certificate;
    let inside = [
        "demo",
        "demo-members",
        "demo-0.demo-members",
        "demo-8.demo-members",
    ]
    .into_iter()
    .flat_map(|host| {
        ["", ".apps", ".apps.svc", ".apps.svc.corp.test"].map(|suffix| format!("{host}{suffix}"))
    });
    let others = [
        "localhost",
        "127.0.0.1",
        "::1",
        "etcd.example.com",
        "a.example.org",
        "192.0.2.7",
        "2001:db8::1",
    ];
    for name in inside.chain(others.map(String::from)) {
        assert!(certificate.is_valid_for(&name), "{name}");
    }
    assert!(!certificate.is_valid_for("other.apps.svc"));
    assert!(world.peer_leaf().is_valid_for(&world.names.fqdn(8)));
    assert!(world.plan().writes.is_empty());
}

#[test]
fn a_bad_extra_name_is_reported_and_costs_neither_a_name_nor_a_renewal() {
    let mut world = World::new();
    world.tls.client.extra_sans = vec!["good.example.com".into()];
    let mut world = world.started();
    world.tls.client.extra_sans = vec!["https://good.example.com".into()];
    assert!(world.plan().writes.is_empty());
    world.wait(DAY * 300);
    assert!(
        world
            .pass()
            .problem
            .unwrap()
            .message
            .contains("extraSANs: \"https://good.example.com\"")
    );
    let certificate = pair(&world.secret("members"), "client.").certificate;
    assert!(certificate.is_valid_for("good.example.com") && certificate.renew_at() > world.now);
}

#[test]
fn leaves_renew_after_two_thirds_of_their_life_without_a_restart() {
    let mut world = World::new();
    world.tls.certificate_lifetime = Some(Span("90s".into()));
    let mut world = world.started();
    assert_eq!(
        world.plan().outcome.look_again,
        Duration::from_millis(59_500)
    );
    let (leaf, client) = (world.peer_leaf(), world.secret("client"));
    world.wait(SignedDuration::from_secs(59));
    assert!(world.plan().writes.is_empty());
    world.wait(SignedDuration::from_secs(1));
    world.settle();
    assert!(world.peer_leaf() != leaf && world.secret("client") != client);
    assert!(
        world
            .pods
            .iter()
            .all(|pod| pair(&pod.loaded, "peer.").certificate == leaf)
    );
}

#[test]
fn a_changed_lifetime_reissues_at_once() {
    let mut world = World::new().started();
    world.tls.certificate_lifetime = Some(Span("24h".into()));
    world.settle();
    assert_eq!(world.peer_leaf().lifetime(), DAY);
}

#[test]
fn expired_leaves_renew_although_every_member_is_silent() {
    let mut world = World::new().started();
    world.pods.iter_mut().for_each(|pod| pod.silent = true);
    world.wait(DAY * 400);
    assert!(!world.all_accept_each_other());
    world.pass();
    let secret = world.secret("members");
    world
        .pods
        .iter_mut()
        .for_each(|pod| pod.mounted = secret.clone());
    assert!(world.all_accept_each_other());
}

#[test]
fn a_rotation_keeps_the_members_together_wherever_the_controller_crashes() {
    for writes in 1..=4 {
        let mut world = World::new().started();
        let old = world.peer_cas();
        world.tls.ca_revision = Some(1);
        world.settle_cut_at(writes);
        assert_eq!(world.stage().as_deref(), Some("Overlap"));
        assert_eq!(world.peer_cas().len(), 2);
        assert!(
            pair(&world.secret("members"), "peer.")
                .verify(&old, world.now)
                .is_err()
        );
        world.wait(DAY * 7);
        world.settle_cut_at(writes);
        assert_eq!(world.stage(), None);
        assert!(world.peer_cas().len() == 1 && world.peer_cas() != old);
    }
}

#[test]
fn a_silent_member_holds_up_both_the_reissue_and_the_drop() {
    let mut world = World::new().started();
    let leaf = world.peer_leaf();
    world.pods[2].silent = true;
    world.tls.ca_revision = Some(1);
    world.settle();
    assert_eq!(
        (world.stage().as_deref(), world.peer_leaf()),
        (Some("TrustingBoth"), leaf)
    );

    world.pods[2].silent = false;
    while world.tend_one_pod() {}
    world.pass();
    world.pods[2].silent = true;
    world.wait(DAY * 8);
    world.settle();
    assert_eq!(
        (world.stage().as_deref(), world.peer_cas().len()),
        (Some("Overlap"), 2)
    );
}

#[test]
fn a_client_with_old_files_works_through_the_overlap_of_two_rotations_and_no_longer() {
    let mut world = World::new().started();
    let old = world.secret("client");
    let works = |world: &World| {
        let members = world.secret("members");
        let accepts_server = pair(&members, "client.")
            .verify(&bundle(&old, "ca.crt"), world.now)
            .is_ok();
        (
            accepts_server,
            pair(&old, "")
                .verify(&bundle(&members, "client.ca.crt"), world.now)
                .is_ok(),
        )
    };
    for revision in [1, 2] {
        world.tls.ca_revision = Some(revision);
        world.settle();
        assert_eq!(works(&world), (true, true));
    }
    world.wait(DAY * 7);
    world.settle();
    assert_eq!(works(&world), (false, false));
}

#[test]
fn an_ageing_ca_is_replaced_with_nobody_asking() {
    let mut world = World::new();
    world.tls.ca_lifetime = Some(Span("720h".into()));
    let mut world = world.started();
    for _ in 0..35 {
        world.wait(DAY * 2);
        world.settle();
    }
    let count = |reason| {
        world
            .events
            .iter()
            .filter(|event| **event == reason)
            .count()
    };
    assert_eq!((count("CARotationStarted"), count("CARetired")), (6, 6));
}

#[test]
fn a_ca_that_has_expired_or_is_about_to_is_replaced_without_waiting_for_reports() {
    for age in [DAY * 3650 - SignedDuration::from_mins(30), DAY * 4000] {
        let mut world = World::new().started();
        world.pods.iter_mut().for_each(|pod| pod.silent = true);
        world.wait(age);
        world.pass();
        let next_month = after(world.now, DAY * 30);
        assert!(
            pair(&world.secret("members"), "peer.")
                .verify(&world.peer_cas(), next_month)
                .is_ok()
        );
        assert!(world.plan().writes.is_empty());
    }
}

#[test]
fn each_side_can_be_disabled_alone_and_pods_mount_only_keys_that_exist() {
    use TlsMode::{Disabled, Managed};
    for (client, peer) in [
        (Disabled, Managed),
        (Managed, Disabled),
        (Disabled, Disabled),
    ] {
        let mut world = World::new();
        (world.tls.client.mode, world.tls.peer.mode) = (client, peer);
        let world = world.started();
        let plan = world.plan();
        assert!(plan.writes.is_empty());
        assert_eq!(world.can_fetch_reports(), peer == Managed);
        assert_eq!(world.secret("client").data.is_some(), client == Managed);

        let needs = crate::tls::pod_needs(&world.names, &world.tls, None);
        let mut mounted: Vec<_> = needs
            .volume
            .secret
            .unwrap()
            .items
            .unwrap()
            .into_iter()
            .map(|item| item.key)
            .collect();
        mounted.sort();
        assert_eq!(
            mounted,
            Vec::from_iter(world.secret("members").data.unwrap().into_keys())
        );
        assert_eq!(
            needs
                .flags
                .iter()
                .any(|flag| flag.starts_with("--client-tls")),
            client == Managed
        );
    }
}
