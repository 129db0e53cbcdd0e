//! The rules of a fenced move, which takes over the data of another etcd, the *source*.
//!
//! The *fence* is a CORRUPT alarm under an ID that no member has. While it stands, the source refuses
//! writes. Each attempt raises its own, so that lifting one never lifts another's. The seed reports
//! its data as *vouched for* only while a Job keeps confirming that nothing has changed at the source,
//! and only then does the restore rule switch.

use serde::{Deserialize, Serialize};

use crate::alarms::{Alarm, AlarmKind};
use crate::{Guard, MemberId, Rules};

/// The first 24 bits of a fence's ID. The next 24 are its request's, and the rest its attempt's.
const RESERVED: u64 = 0xfe_2ce0;
/// A report has this among its alarms, in place of `CORRUPT`.
pub const REPORTED: &str = "fence";

fn of_request(request: &str) -> u64 {
    let hash = (request.bytes()).fold(0x811c_9dc5_u32, |sum, byte| {
        (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    RESERVED << 24 | u64::from(hash >> 8)
}

impl Alarm {
    pub fn fence(request: &str, attempt: u16) -> Alarm {
        Alarm {
            member: MemberId(of_request(request) << 16 | u64::from(attempt)),
            kind: AlarmKind::Corrupt,
        }
    }

    pub fn is_fence(&self) -> bool {
        self.kind == AlarmKind::Corrupt && self.member.0 >> 40 == RESERVED
    }

    pub fn is_fence_of(&self, request: &str) -> bool {
        self.is_fence() && self.member.0 >> 16 == of_request(request)
    }
}

/// What the source was like when its snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fenced {
    pub fence: MemberId,
    pub revision: i64,
    /// A fence does not stop changes of users. etcd 3.4 does not say.
    pub auth_revision: Option<u64>,
}

/// The source, read linearizably.
#[derive(Clone, Copy, Debug)]
pub struct SourceState<'a> {
    pub alarms: &'a [Alarm],
    pub revision: i64,
    pub auth_revision: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Breach {
    #[error("someone has lifted the fence at the source")]
    Lifted,
    #[error("the source has gone from revision {0} to {1} in spite of the fence")]
    Written(i64, i64),
    #[error("users or roles were changed at the source during the move")]
    UsersChanged,
    #[error("the source has the alarm {0}; on etcd 3.4 and 3.5, that can undo a fence")]
    Alarm(AlarmKind),
    #[error(
        "another move has fenced the source, so its data may be in use elsewhere; \
         if it is not, run `etcdctl alarm disarm` there"
    )]
    Taken,
}

/// Whether this request may fence a source with these alarms.
pub fn may_raise(alarms: &[Alarm], request: &str) -> Result<(), Breach> {
    match alarms.iter().find(|it| !it.is_fence_of(request)) {
        Some(other) if other.is_fence() => Err(Breach::Taken),
        Some(other) => Err(Breach::Alarm(other.kind)),
        None => Ok(()),
    }
}

/// What the EtcdRestore records of its switch. It is written before the roster is, and only while the
/// request is open, so no delayed write can switch a request that is over and has [`Switch::NotBegun`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Switch {
    NotBegun,
    Begun,
    Done,
}

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// It has neither ended nor been deleted.
    pub is_open: bool,
    pub switch: Switch,
    /// The roster has an order for it.
    pub is_ordered: bool,
    /// A pod of its Job may be running.
    pub has_pod: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// The data has moved, and the source must stay as it is.
    Stays,
    Lift,
    /// It may have switched. Only a person can tell.
    Unknown,
}

impl Rules {
    /// Whether the source is still as it was when its snapshot was taken.
    pub fn vouch(self, request: &str, then: Fenced, now: &SourceState<'_>) -> Result<(), Breach> {
        let stands = now.alarms.iter().any(|it| it.member == then.fence);
        if !self.passes(Guard::FenceStillStands, stands) {
            return Err(Breach::Lifted);
        }
        if !self.passes(Guard::SourceIsUnchanged, now.revision == then.revision) {
            return Err(Breach::Written(then.revision, now.revision));
        }
        if now.auth_revision != then.auth_revision {
            return Err(Breach::UsersChanged);
        }
        may_raise(now.alarms, request)
    }

    /// Whether an attempt that has failed lifts its fence by itself. Once the seed may have its whole
    /// snapshot, another pod may be vouching for that.
    pub fn lifts_own_fence(self, has_sent_all: bool) -> bool {
        self.passes(Guard::OwnFenceOnlyUnsent, !has_sent_all)
    }

    /// What becomes of a request's fences. `None` while that is not settled.
    pub fn fence_ending(self, seen: Observation) -> Option<Ending> {
        let is_over = self.passes(Guard::LiftOnlyIfOver, !seen.is_open);
        match seen.switch {
            _ if !is_over => None,
            Switch::Done if !self.waives(Guard::LiftOnlyUnswitched) => Some(Ending::Stays),
            // The order's withdrawal will show that it has not switched.
            Switch::Begun if !self.waives(Guard::LiftOnlyUnswitched) => {
                (!seen.is_ordered).then_some(Ending::Unknown)
            }
            _ => (self.passes(Guard::LiftAwaitsJob, !seen.has_pod)).then_some(Ending::Lift),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_requests_own_fences_let_it_go_on() {
        let (own, other) = (Alarm::fence("a", 7), Alarm::fence("b", 7));
        let full = Alarm {
            member: MemberId(1),
            kind: AlarmKind::NoSpace,
        };
        assert_eq!(may_raise(&[own, Alarm::fence("a", 8)], "a"), Ok(()));
        assert_eq!(may_raise(&[own, other], "a"), Err(Breach::Taken));
        assert_eq!(
            may_raise(&[full], "a"),
            Err(Breach::Alarm(AlarmKind::NoSpace))
        );
        let then = Fenced {
            fence: own.member,
            revision: 5,
            auth_revision: Some(1),
        };
        let now = SourceState {
            alarms: &[own],
            revision: 5,
            auth_revision: Some(2),
        };
        assert_eq!(
            Rules::STRICT.vouch("a", then, &now),
            Err(Breach::UsersChanged)
        );
    }
}
