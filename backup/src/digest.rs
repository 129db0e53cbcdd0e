//! A digest of a cluster's keys at one revision. Unlike etcd's HashKV, it leaves history out.

use ring::hmac;

use crate::format::{Key, hex};
use crate::{KeyValue, Store};

pub struct Digest {
    context: hmac::Context,
    keys: u64,
}

impl Digest {
    /// It is stored in the clear, so under encryption it depends on the key.
    pub fn new(store: &Store) -> Digest {
        let secret = store.key.as_ref().map(Key::for_digests).unwrap_or_default();
        Digest {
            context: hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &secret)),
            keys: 0,
        }
    }

    /// In the order of the keys.
    pub fn add(&mut self, it: &KeyValue) {
        let lengths = [it.key.len() as i64, it.value.len() as i64];
        let facts = [it.create_revision, it.mod_revision, it.version, it.lease];
        for number in lengths.into_iter().chain(facts) {
            self.context.update(&number.to_be_bytes());
        }
        self.context.update(&it.key);
        self.context.update(&it.value);
        self.keys += 1;
    }

    pub fn finish(self) -> String {
        format!("{} keys, {}", self.keys, hex(self.context.sign().as_ref()))
    }
}
