//! Certificates that the user brings.

use k8s_openapi::ByteString;

use super::*;
use crate::tls::{certificate::Subject, subjects};
use api::TlsMode;

fn secret(ca: &str, certificate: &str, key: &str) -> Option<Secret> {
    let data = [("ca.crt", ca), ("tls.crt", certificate), ("tls.key", key)];
    Some(Secret {
        data: Some(
            data.map(|(key, text)| (key.into(), ByteString(text.into())))
                .into(),
        ),
        ..Default::default()
    })
}

fn new_ca(world: &World) -> Pair {
    Pair::new_ca("theirs", world.now, DAY * 1000).unwrap()
}

fn leaf(world: &World, ca: &Pair) -> Pair {
    ca.issue(
        Subject::Members(&subjects::managed(Side::Peer, &world.names)),
        world.now,
        DAY * 90,
    )
    .unwrap()
}

fn provide(world: &mut World, ca: &Pair) -> Certificate {
    let leaf = leaf(world, ca);
    world.sources.peer = secret(&ca.chain_pem(), &leaf.chain_pem(), &leaf.key);
    leaf.certificate
}

fn waiting() -> World {
    let mut world = World::new();
    world.tls.peer.mode = TlsMode::Provided;
    world.tls.peer.secret_name = Some("theirs".into());
    world
}

fn running() -> (World, Pair) {
    let mut world = waiting();
    let ca = new_ca(&world);
    provide(&mut world, &ca);
    (world.started(), ca)
}

#[test]
fn pods_wait_for_a_missing_secret() {
    let mut world = waiting();
    let outcome = world.pass();
    assert!(!outcome.pods_may_start && world.plan().writes.is_empty());
    assert_eq!(
        outcome.problem.unwrap().message,
        "spec.tls.peer.secretName: the Secret theirs is not usable: it does not exist"
    );
}

#[test]
fn a_faulty_secret_is_named_and_never_rolled_out() {
    let (mut world, ca) = running();
    let (good, unknown) = (leaf(&world, &ca), new_ca(&world));
    let of = |leaf: Pair| secret(&ca.chain_pem(), &leaf.chain_pem(), &leaf.key);
    let names = subjects::managed(Side::Peer, &world.names);
    let two_names = [world.names.fqdn(0), world.names.fqdn(2)].into();
    let issue = |subject, start| of(ca.issue(subject, after(world.now, start), DAY).unwrap());
    let cases = [
        (
            secret("", &good.chain_pem(), &good.key),
            "ca.crt is missing",
        ),
        (
            secret(&ca.chain_pem(), "hello", &good.key),
            "tls.crt holds no PEM certificate",
        ),
        (
            secret(&ca.chain_pem(), &good.chain_pem(), "hello"),
            "tls.key holds no unencrypted",
        ),
        (
            secret(&ca.chain_pem(), &good.chain_pem(), &unknown.key),
            "tls.key is not the key",
        ),
        (
            secret(&unknown.chain_pem(), &good.chain_pem(), &good.key),
            "not signed by",
        ),
        (
            issue(Subject::Members(&names), -DAY * 2),
            "tls.crt expired at 2029-12-31",
        ),
        (issue(Subject::Members(&names), DAY), "not valid before"),
        (
            issue(Subject::Members(&two_names), jiff::SignedDuration::ZERO),
            "lacks the name demo-1.demo-members.apps.svc.corp.test",
        ),
        (
            issue(Subject::Client(Some("root")), jiff::SignedDuration::ZERO),
            "the key usage server auth",
        ),
    ];
    for (source, fault) in cases {
        world.sources.peer = source;
        let plan = world.plan();
        let message = plan.outcome.problem.unwrap().message;
        assert!(message.contains(fault), "{message}");
        assert!(plan.writes.is_empty() && plan.outcome.pods_may_start && world.can_fetch_reports());
    }
}

#[test]
fn an_untidy_chain_is_written_out_tidily_with_the_leaf_first() {
    let (mut world, root) = running();
    let intermediate = new_ca(&world);
    let link = root.vouch_for(&intermediate, "theirs", world.now).unwrap();
    let leaf = leaf(&world, &intermediate);
    let untidy = |pem: String| format!("\u{feff}{pem}# a comment\n").replace('\n', " \r\n");
    world.sources.peer = secret(
        &untidy(root.chain_pem()),
        &untidy(link.pem() + &leaf.chain_pem()),
        &untidy(leaf.key.clone()),
    );
    world.settle();
    let members = world.secret("members");
    assert_eq!(
        objects::value(&members, "peer.tls.crt").unwrap(),
        (leaf.chain_pem() + &link.pem()).as_bytes()
    );
    assert_eq!(
        objects::value(&members, "peer.tls.key").unwrap(),
        leaf.key.as_bytes()
    );
}

#[test]
fn a_renewal_under_the_same_ca_waits_for_no_one() {
    let (mut world, ca) = running();
    world.pods[0].silent = true;
    let renewed = provide(&mut world, &ca);
    world.pass();
    assert_eq!((world.peer_leaf(), world.stage()), (renewed, None));
}

#[test]
fn a_changed_ca_is_staged_and_so_is_a_change_back() {
    let (mut world, first) = running();
    for ca in [new_ca(&world), first] {
        let (before, wanted) = (world.peer_leaf(), provide(&mut world, &ca));
        world.pass();
        assert_eq!(
            (world.peer_leaf(), world.stage().as_deref()),
            (before, Some("TrustingBoth"))
        );
        world.settle_cut_at(1);
        assert_eq!(
            (world.peer_leaf(), world.stage().as_deref()),
            (wanted, Some("Overlap"))
        );
        world.wait(DAY * 7);
        world.settle();
        assert_eq!(world.peer_cas(), [ca.certificate]);
    }
}

#[test]
fn a_new_ca_replaces_an_expired_certificate_at_once() {
    let (mut world, _) = running();
    world.pods.iter_mut().for_each(|pod| pod.silent = true);
    world.wait(DAY * 91);
    let ca = new_ca(&world);
    let wanted = provide(&mut world, &ca);
    world.pass();
    assert_eq!(world.peer_leaf(), wanted);
}

#[test]
fn many_cas_of_one_name_are_refused_without_trying_every_path() {
    let (world, ca) = running();
    let unknown = new_ca(&world);
    let mut leaf = leaf(&world, &unknown);
    let link = |_| unknown.vouch_for(&unknown, "theirs", world.now).unwrap();
    leaf.chain = (0..40).map(link).collect();
    let fault = leaf.verify([&ca.certificate], world.now).unwrap_err();
    assert!(fault.contains("not signed by"), "{fault}");
}
