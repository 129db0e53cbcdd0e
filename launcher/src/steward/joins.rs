//! The steward's only memory: whether the learner is moving, and which pods failed to join.
//!
//! Losing it, as a change of leader does, costs time but never safety.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use membership::steward::{Removal, Step};
use membership::{Etcd, MemberId, MemberList, Ordinal, Report};

use crate::pace::Pace;

/// Longer than the 30 s that a joining etcd can spend on a peer's name that does not resolve.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// A learner that has received a database makes no visible progress while it loads it.
const SLOWEST_LOAD_BYTES_PER_SECOND: u64 = 5_000_000;

#[derive(Default)]
pub struct Joins {
    learner: Option<Progress>,
    failures: BTreeMap<Ordinal, (Pace, Instant)>,
}

struct Progress {
    member: MemberId,
    /// The most that it has applied, and the most that it has stored.
    best: (u64, u64),
    at: Instant,
}

impl Joins {
    pub fn stalled(
        &mut self,
        list: &MemberList,
        reports: &BTreeMap<Ordinal, Report>,
        now: Instant,
    ) -> Option<MemberId> {
        let learner = list.learners().next()?;
        let (applied, stored) =
            learner
                .pod
                .and_then(|pod| reports.get(&pod))
                .map_or((0, 0), |report| {
                    let applied = if let Etcd::Learner { applied } = report.pod.etcd {
                        applied
                    } else {
                        0
                    };
                    (applied, report.details.data_bytes)
                });
        self.learner
            .take_if(|progress| progress.member != learner.id);
        let progress = self.learner.get_or_insert(Progress {
            member: learner.id,
            best: (0, 0),
            at: now,
        });
        let best = (progress.best.0.max(applied), progress.best.1.max(stored));
        if best != progress.best {
            (progress.best, progress.at) = (best, now);
        }
        let patience =
            STALLED_AFTER.max(Duration::from_secs(stored / SLOWEST_LOAD_BYTES_PER_SECOND));
        (now.duration_since(progress.at) > patience).then_some(learner.id)
    }

    pub fn resting(&self, now: Instant) -> Vec<Ordinal> {
        self.failures
            .iter()
            .filter(|(_, (_, until))| now < *until)
            .map(|(pod, _)| *pod)
            .collect()
    }

    pub fn record(&mut self, step: Step, list: &MemberList, now: Instant) {
        let learner_pod = |id| {
            list.get(id)
                .filter(|member| member.learner)
                .and_then(|member| member.pod)
        };
        match step {
            Step::Promote(member) => {
                if let Some(pod) = learner_pod(member) {
                    self.failures.remove(&pod);
                }
            }
            Step::Remove {
                member,
                why: Removal::Emptied | Removal::Damaged(_) | Removal::Stalled,
            } => {
                if let Some(pod) = learner_pod(member) {
                    let fresh = || {
                        (
                            Pace::new(Duration::from_secs(2), Duration::from_secs(300)),
                            now,
                        )
                    };
                    let (pace, until) = self.failures.entry(pod).or_insert_with(fresh);
                    *until = now + pace.pause();
                }
            }
            Step::Remove { .. } | Step::Add(_) | Step::HandOver { .. } | Step::Downgrade(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use membership::{ClusterId, Details, Member, Pod, Volume};

    use super::*;

    const POD: Ordinal = Ordinal(1);
    const LEARNER: MemberId = MemberId(7);

    fn list() -> MemberList {
        let learner = Member {
            id: LEARNER,
            pod: Some(POD),
            learner: true,
            started: false,
            peer_urls: Vec::new(),
        };
        MemberList {
            cluster: ClusterId(1),
            members: vec![learner],
        }
    }

    fn storing(data_bytes: u64) -> BTreeMap<Ordinal, Report> {
        let pod = Pod {
            volume: Volume::Empty,
            etcd: Etcd::Starting,
            roster: None,
            prepared: None,
        };
        [(
            POD,
            Report::new(
                String::new(),
                pod,
                Details {
                    data_bytes,
                    ..Details::default()
                },
            ),
        )]
        .into()
    }

    #[test]
    fn a_slow_learner_is_left_to_finish_and_a_still_one_is_not() {
        let (mut joins, start) = (Joins::default(), Instant::now());
        let at = |minutes: u64| start + Duration::from_secs(61 * minutes);
        for minute in 0..10 {
            assert_eq!(
                joins.stalled(&list(), &storing(minute + 1), at(minute)),
                None
            );
        }
        assert_eq!(joins.stalled(&list(), &storing(10), at(10)), Some(LEARNER));
    }

    #[test]
    fn each_failed_join_doubles_the_pause_until_one_succeeds() {
        let (mut joins, now) = (Joins::default(), Instant::now());
        let failure = Step::Remove {
            member: LEARNER,
            why: Removal::Stalled,
        };
        for seconds in [2, 4, 8] {
            joins.record(failure, &list(), now);
            assert_eq!(joins.resting(now + Duration::from_secs(seconds - 1)), [POD]);
            assert_eq!(joins.resting(now + Duration::from_secs(seconds)), []);
        }
        joins.record(Step::Promote(LEARNER), &list(), now);
        assert_eq!(joins.resting(now), []);
    }
}
