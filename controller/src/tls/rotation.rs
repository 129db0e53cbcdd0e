//! Moves one side's certificates a step towards what is wanted, without cutting a member off.
//!
//! etcd rereads its certificate for each connection, but loads its CA bundle only when it starts.
//! So a new CA, managed or provided, goes through three stages: it joins the bundle; once every
//! member has loaded that bundle, certificates under it are handed out; after an overlap, the old
//! CA leaves the bundle.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use membership::TlsDigests;

use super::{
    Input,
    certificate::{Certificate, Pair, Subject, after},
    ledger::Trust,
    provided::{Provided, loadable},
    subjects::Side,
};
use crate::runtime::Event;
use api::{Span, Tls};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy)]
pub struct Lifetimes {
    pub ca: SignedDuration,
    pub leaf: SignedDuration,
    pub overlap: SignedDuration,
}

impl Lifetimes {
    pub fn of(tls: &Tls) -> Self {
        let get = |span: &Option<Span>, default_hours: i32| {
            let given = span
                .as_ref()
                .and_then(Span::duration)
                .and_then(|d| SignedDuration::try_from(d).ok());
            given.unwrap_or(HOUR * default_hours).min(HOUR * 876_000)
        };
        // Whatever the schema lets through, a certificate must not be due as soon as it is made.
        let shortest = SignedDuration::from_secs(10);
        Self {
            ca: get(&tls.ca_lifetime, 87_600).max(shortest),
            leaf: get(&tls.certificate_lifetime, 8_760).max(shortest),
            overlap: get(&tls.ca_overlap, Tls::DEFAULT_OVERLAP_HOURS),
        }
    }
}

/// One side's step. It changes `trust` in place and says what it did in `events`.
pub struct Step<'a> {
    pub side: Side,
    pub input: Input<'a>,
    pub trust: &'a mut Trust,
    pub events: &'a mut Vec<Event>,
}

impl Step<'_> {
    pub fn managed(&mut self, names: &BTreeSet<String>) -> Result<(), rcgen::Error> {
        let (now, title) = (self.input.now, format!("etcd {} CA", self.side));
        for ca in [&mut self.trust.signer, &mut self.trust.successor] {
            ca.take_if(|ca| ca.certificate.not_after <= now);
        }
        if let Some(cause) = self.cause_for_a_new_ca() {
            self.trust.successor =
                Some(Pair::new_ca(&title, now, Lifetimes::of(self.input.tls).ca)?);
            self.trust.revision = self.input.tls.ca_revision.unwrap_or(0);
            self.announce(
                "CARotationStarted",
                format!("Made a new {} CA because {cause}", self.side),
            );
        }
        let newest = self.trust.successor.as_ref().or(self.trust.signer.as_ref());
        let wanted = Vec::from_iter(newest.map(|ca| ca.certificate.clone()));
        self.trust_also(&wanted);

        let loaded = self
            .trust
            .anchors
            .iter()
            .any(|anchor| anchor.loaded && wanted.contains(&anchor.certificate));
        let may_switch = loaded || self.cannot_wait(Certificate::lifetime);
        if let Some(successor) = self.trust.successor.take_if(|_| may_switch) {
            match &self.trust.signer {
                Some(old) if self.side == Side::Client => self
                    .trust
                    .bridges
                    .insert(0, old.vouch_for(&successor, &title, now)?),
                _ => {}
            }
            self.trust.signer = Some(successor);
        }
        self.renew(names)?;
        if self.trust.successor.is_none() {
            self.retire_all_but(&wanted);
        }
        Ok(())
    }

    pub fn provided(&mut self, provided: Provided) {
        let Provided { cas, leaf } = provided;
        (self.trust.signer, self.trust.successor, self.trust.root) = (None, None, None);
        // A CA that keeps the members from starting gets no overlap.
        (self.trust.anchors).retain(|anchor| loadable(&anchor.certificate).is_ok());
        let before = self.trust.anchors.len();
        if cas
            .iter()
            .any(|ca| !self.trust.cas().any(|known| known == ca))
            && before > 0
        {
            self.announce(
                "CARotationStarted",
                format!("The provided {} Secret has a new CA", self.side),
            );
        }
        self.trust_also(&cas);

        if self.trust.leaf.as_ref() != Some(&leaf) {
            let loaded = self
                .trust
                .anchors
                .iter()
                .filter(|anchor| anchor.loaded)
                .map(|anchor| &anchor.certificate);
            if leaf.verify(loaded, self.input.now).is_err()
                && !self.cannot_wait(|c| c.not_after.duration_since(c.not_before))
            {
                // The certificate in use may be one that an earlier edit retired the CA of.
                self.trust
                    .anchors
                    .iter_mut()
                    .for_each(|anchor| anchor.retired = None);
                return;
            }
            self.announce_leaf(&leaf);
            self.trust.leaf = Some(leaf);
        }
        self.retire_all_but(&cas);
    }

    fn cause_for_a_new_ca(&self) -> Option<&'static str> {
        match self.trust.successor.as_ref().or(self.trust.signer.as_ref()) {
            None => Some("the old one has expired or its key is lost"),
            Some(_) if self.trust.revision != self.input.tls.ca_revision.unwrap_or(0) => {
                Some("spec.tls.caRevision changed")
            }
            Some(ca)
                if self.trust.successor.is_none()
                    && ca.certificate.renew_at() <= self.input.now =>
            {
                Some("the old one is near its expiry")
            }
            Some(_) => None,
        }
    }

    /// Brings the bundle up to date, and notes whether every member has loaded it.
    fn trust_also(&mut self, wanted: &[Certificate]) {
        let now = self.input.now;
        self.trust
            .anchors
            .retain(|anchor| anchor.certificate.not_after > now);
        self.trust.bridges.retain(|bridge| bridge.not_after > now);
        // The first bundle is loaded by whoever starts: there is no other.
        let first = self.trust.leaf.is_none() && self.trust.anchors.is_empty();
        wanted.iter().for_each(|ca| self.trust.add(ca));
        let loaded = first
            || self.all_report(&self.trust.bundle(), |member| match self.side {
                Side::Client => &member.loaded_client_ca,
                Side::Peer => &member.loaded_peer_ca,
            });
        for anchor in &mut self.trust.anchors {
            anchor.loaded |= loaded;
            anchor
                .retired
                .take_if(|_| wanted.contains(&anchor.certificate));
        }
    }

    /// Whether the members' certificate is about to stop working and cannot be renewed under its
    /// CA. Waiting for reports would then be waiting for ever, since they travel under it.
    fn cannot_wait(&self, lifetime: fn(&Certificate) -> SignedDuration) -> bool {
        // Enough for a new certificate to reach the pods, yet little of the time for a rollout.
        let ending = self.trust.signer.as_ref().or(self.trust.leaf.as_ref());
        let margin = ending.map_or(HOUR, |pair| (lifetime(&pair.certificate) / 20).min(HOUR));
        let soon = after(self.input.now, margin);
        match (&self.trust.signer, &self.trust.leaf) {
            (Some(signer), _) => signer.certificate.not_after <= soon,
            (None, Some(leaf)) => leaf.verify(self.trust.cas(), soon).is_err(),
            (None, None) => true,
        }
    }

    fn renew(&mut self, names: &BTreeSet<String>) -> Result<(), rcgen::Error> {
        let Some(signer) = self.trust.signer.clone() else {
            return Ok(());
        };
        let (now, lifetime) = (self.input.now, Lifetimes::of(self.input.tls).leaf);
        let stands = |pair: &Pair| {
            pair.certificate
                .is_current(&signer.certificate, lifetime, now)
                && pair.verify([&signer.certificate], now).is_ok()
        };
        if !self
            .trust
            .leaf
            .as_ref()
            .is_some_and(|leaf| stands(leaf) && leaf.certificate.names == *names)
        {
            let leaf = signer.issue(Subject::Members(names), now, lifetime)?;
            self.announce_leaf(&leaf);
            self.trust.leaf = Some(leaf);
        }
        if self.side == Side::Client && !self.trust.root.as_ref().is_some_and(stands) {
            self.trust.root = Some(signer.issue(Subject::Client(Some("root")), now, lifetime)?);
        }
        Ok(())
    }

    /// Starts the overlap of the other CAs, and drops those whose overlap is over.
    fn retire_all_but(&mut self, wanted: &[Certificate]) {
        let (now, overlap) = (self.input.now, Lifetimes::of(self.input.tls).overlap);
        for anchor in self
            .trust
            .anchors
            .iter_mut()
            .filter(|anchor| !wanted.contains(&anchor.certificate))
        {
            anchor.retired.get_or_insert(now);
        }
        let all_switched = self.all_report(&self.trust.presented(), |member| match self.side {
            Side::Client => &member.client_cert,
            Side::Peer => &member.peer_cert,
        });
        let before = self.trust.anchors.len();
        self.trust.anchors.retain(|anchor| {
            !(all_switched
                && anchor
                    .retired
                    .is_some_and(|since| after(since, overlap) <= now))
        });
        if self.trust.anchors.len() < before {
            self.announce(
                "CARetired",
                format!("Dropped the old {} CA from the bundle", self.side),
            );
        }
        if self
            .trust
            .anchors
            .iter()
            .all(|anchor| anchor.retired.is_none())
        {
            self.trust.bridges.clear();
        }
    }

    fn all_report(&self, content: &str, field: impl Fn(&TlsDigests) -> &Option<String>) -> bool {
        let digest = Some(transport::digest(content.as_bytes()));
        self.input.members.iter().all(|member| {
            member
                .as_ref()
                .is_some_and(|member| *field(member) == digest)
        })
    }

    fn announce_leaf(&mut self, leaf: &Pair) {
        let (side, until) = (self.side, leaf.certificate.not_after);
        self.announce(
            "CertificateRenewed",
            format!("The members' new {side} certificate is valid until {until}"),
        );
    }

    /// A new cluster's first certificates are no news.
    fn announce(&mut self, reason: &'static str, message: String) {
        if self.trust.leaf.is_some() {
            self.events.push(Event::normal(reason, message));
        }
    }
}
