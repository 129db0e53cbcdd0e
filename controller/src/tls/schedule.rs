//! What a ledger means for status, and when it next needs attention.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    Input,
    advance::password_ref,
    certificate::after,
    ledger::{Ledger, Trust},
    rotation::Lifetimes,
    subjects::Side,
};
use api::{TlsMode, TlsStatus};

/// How often we look at what we do not watch: other people's Secrets.
const POLL: Duration = Duration::from_secs(10);
/// Timers stand still while a machine sleeps, but certificates age.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub fn status(ledger: &Ledger) -> Option<TlsStatus> {
    let sides = Side::BOTH.map(|side| ledger.side(side));
    let expiries = sides.iter().flat_map(|trust| {
        let chains = trust
            .leaf
            .iter()
            .chain(&trust.root)
            .flat_map(|pair| pair.chain.iter().chain([&pair.certificate]));
        let last_ca = trust.cas().map(|ca| ca.not_after).max();
        chains
            .map(|certificate| certificate.not_after)
            .chain(last_ca)
    });
    let rotation = sides
        .into_iter()
        .filter_map(stage)
        .min()
        .map(|stage| match stage {
            Stage::TrustingBoth => "TrustingBoth".to_owned(),
            Stage::Overlap => "Overlap".to_owned(),
        });
    Some(TlsStatus {
        next_expiry: Some(Time(expiries.min()?)),
        rotation,
    })
}

pub fn look_again(ledger: &Ledger, input: Input, has_problem: bool) -> Duration {
    let sides = Side::BOTH.map(|side| ledger.side(side));
    let polls = has_problem
        || password_ref(input).is_some()
        || Side::BOTH
            .iter()
            .any(|side| side.mode(input.tls) == TlsMode::Provided)
        || sides
            .into_iter()
            .any(|trust| stage(trust) == Some(Stage::TrustingBoth));
    let deadlines = sides
        .into_iter()
        .flat_map(|trust| deadlines(trust, Lifetimes::of(input.tls)));
    deadlines
        .filter(|deadline| *deadline > input.now)
        .map(|deadline| deadline.duration_since(input.now).unsigned_abs())
        .fold(if polls { POLL } else { LONGEST_WAIT }, Duration::min)
}

/// The stage of a rotation, for status.
fn stage(trust: &Trust) -> Option<Stage> {
    if trust.successor.is_some()
        || trust
            .anchors
            .iter()
            .any(|anchor| !anchor.loaded && anchor.retired.is_none())
    {
        Some(Stage::TrustingBoth)
    } else {
        trust
            .anchors
            .iter()
            .any(|anchor| anchor.retired.is_some())
            .then_some(Stage::Overlap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The new CA is in the bundle, but some member has yet to load it.
    TrustingBoth,
    /// The new CA signs, and the old one is still trusted.
    Overlap,
}

/// The times at which a step may have something to do although no report has changed.
fn deadlines(trust: &Trust, lifetimes: Lifetimes) -> impl Iterator<Item = Timestamp> {
    let pairs = [&trust.signer, &trust.leaf, &trust.root]
        .into_iter()
        .flatten();
    let overlaps = trust
        .anchors
        .iter()
        .filter_map(move |anchor| Some(after(anchor.retired?, lifetimes.overlap)));
    pairs
        .flat_map(|pair| [pair.certificate.renew_at(), pair.certificate.not_after])
        .chain(overlaps)
        .chain(trust.cas().map(|ca| ca.not_after))
}
