//! What all rules share: their guards, named so that the model check can show that each is needed.

macro_rules! guards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A condition that a rule checks before it takes a step.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Guard { $($(#[$doc])* $name,)* }

        impl Guard {
            pub const ALL: &[Guard] = &[$(Guard::$name,)*];
        }
    };
}

guards! {
    /// Under a pin, no other cluster's data runs.
    RunOnlyPinnedCluster,
    /// Only the seed founds.
    OnlySeedFounds,
    /// Nobody founds while an ID is pinned.
    FoundOnlyUnpinned,
    /// Founding needs an order: the controller's in the roster, or one that a user has just given.
    FoundOnlyOnOrder,
    /// Founding needs every other pod to report empty.
    FoundOnlyIfAllEmpty,
    /// Under a pin, an empty volume joins no other cluster.
    JoinOnlyPinnedCluster,
    /// An empty volume starts only as a learner that has never started.
    JoinOnlyVacantLearner,
    /// Every peer that answers must show the same learner.
    JoinOnlyIfPeersAgree,
    /// Data is set aside only when the list lacks its member.
    SetAsideOnlyIfUnlisted,
    /// Data is set aside only on the word of its own cluster.
    SetAsideOnlyOwnCluster,
    /// Under a controller, data that no longer names its cluster is set aside only after the pin.
    SetAsideAwaitsPin,
    /// The steward acts only on a roster that a majority of the voters report.
    MajorityRoster,
    /// Under a controller, the steward waits for the pin.
    StewardAwaitsPin,
    /// The steward leaves a cluster alone that the pin excludes.
    StewardOnlyPinnedCluster,
    /// An add or a promotion must leave a healthy quorum.
    JoinKeepsQuorum,
    /// A removal must leave a healthy quorum.
    RemovalKeepsQuorum,
    /// A member that etcd blames goes only if a majority of the voters' hashes bears that out.
    BlameNeedsMajority,
    /// No member is added or promoted, and no intact one leaves, while the voters' hashes differ.
    ResizeAwaitsHashes,
    /// A pod whose etcd is older than the data is added only after a downgrade.
    JoinAwaitsDowngrade,
    /// No downgrade stays enabled while a learner has yet to start.
    JoinCancelsDowngrade,
    /// Only a learner that answers and has caught up is promoted.
    PromoteOnlyLive,
    /// Only a pod that reports empty is added.
    AddOnlyEmpty,
    /// A pod that a dead member's replacement names is not added or promoted.
    DeadMemberStaysOut,
    /// The StatefulSet takes the new roster's tag before the roster grows.
    TagBeforeGrowing,
    /// Replicas do not fall while the StatefulSet's tag is ahead of the roster.
    ShrinkRespectsTag,
    /// Replicas fall only once a majority of the voters report the roster.
    ShrinkAwaitsRoster,
    /// Over earlier claims, replicas do not fall before the pin.
    ShrinkAwaitsPin,
    /// Replicas cover every member.
    ReplicasCoverMembers,
    /// On creation, replicas and the seed order cover every existing claim.
    ReplicasCoverClaims,
    /// A cluster is pinned only if no pod reports another's data.
    PinOnlyUncontested,
    /// A cluster of one is pinned only once the pods of all earlier claims have reported.
    PinAwaitsClaims,
    /// Replacements of dead members go by the list of the pinned cluster alone.
    DeadMemberOnlyPinnedCluster,
    /// A dead member's replacement is ordered only if the removal would leave a healthy quorum.
    DeadMemberKeepsQuorum,
    /// A dead member's replacement is withdrawn if its pod has become a voter under another ID.
    WithdrawIfRejoined,
    /// A claim is deleted only after a majority of the voters report the replacement.
    DeleteAwaitsRoster,
    /// A claim is deleted only after its member has left the list.
    DeleteOnlyIfOut,
    /// A member is moved to another volume only while the cluster has a spare.
    MoveAwaitsSpare,
    /// It is moved only while every other pod is a healthy voter.
    MoveAwaitsOthers,
    /// No pod is replaced while another is terminating.
    RestartAwaitsTermination,
    /// Only a pod that serves nobody is replaced out of turn.
    RestartOutOfTurnOnlyIdle,
    /// A healthy pod is replaced only while the members are the wanted voters.
    RestartAwaitsResize,
    /// Replacing a pod must leave a healthy quorum.
    RestartKeepsQuorum,
    /// A pod whose data goes with it is replaced only if the other healthy voters are a quorum.
    RestartKeepsData,
    /// For that count, a learner is a voter already: the steward may promote it at any moment.
    RestartCountsLearner,
    /// A cluster hibernates only if the voters on claims that will stay are a quorum.
    HibernationKeepsData,
    /// A cluster shrinks only if the pods that stay have a quorum on claims that will stay.
    ShrinkKeepsData,
    /// A cluster that is to start from a backup is not founded empty.
    FoundOnlyWithoutBackup,
    /// It starts from the backup only if every pod reports empty.
    BootstrapOnlyIfAllEmpty,
    /// A restore replaces only the cluster that it names.
    ReplaceOnlyNamedCluster,
    /// A restore's seed is no pod that a shrink or a dead member's replacement may take away.
    SeedIsWanted,
    /// Prepared data takes the place of the volume's only once its cluster is pinned.
    AdoptOnlyPinned,
    /// The new cluster starts only once every pod that answers has stopped the old one.
    AdoptAwaitsStop,
    /// A replaced cluster's data is set aside only once the pinned cluster has a quorum.
    KeepAwaitsQuorum,
    /// No cluster is recovered from a survivor while it has a quorum.
    RecoverOnlyWithoutQuorum,
    /// Unless the user names one, the survivor has the latest log of the pods that answer.
    SurvivorHasLatestLog,
    /// A survivor's etcd stays stopped once its data is copied.
    SurvivorStaysDown,
    /// An unasked recovery needs a majority of the voters to report their data as lost.
    AutomaticNeedsLostMajority,
    /// An unasked recovery needs a report from every pod.
    AutomaticHearsEveryPod,
    /// A fenced move switches only while its data is vouched for.
    SwitchOnlyVouched,
    /// Data is vouched for only while the fence that it was taken under stands.
    FenceStillStands,
    /// Data is vouched for only while the source's revision has not moved.
    SourceIsUnchanged,
    /// A Job's pod lifts its own fence only if the seed cannot have its snapshot.
    OwnFenceOnlyUnsent,
    /// A request's fences are lifted only once it has failed or been deleted.
    LiftOnlyIfOver,
    /// They are not lifted if it has switched, or may have.
    LiftOnlyUnswitched,
    /// They are lifted only once no pod is left that could raise another.
    LiftAwaitsJob,
}

/// The rules, as methods that the modules of this crate add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rules {
    waived: Option<Guard>,
}

impl Rules {
    /// The rules that the launcher and the controller follow.
    pub const STRICT: Rules = Rules { waived: None };

    /// Unsafe rules, for showing that a check notices when a guard is missing.
    #[cfg(feature = "waive-guards")]
    pub fn without(guard: Guard) -> Rules {
        Rules {
            waived: Some(guard),
        }
    }

    pub(crate) fn passes(self, guard: Guard, condition: bool) -> bool {
        condition || self.waives(guard)
    }

    pub(crate) fn waives(self, guard: Guard) -> bool {
        self.waived == Some(guard)
    }
}

/// The first step that its guards allow, or else the first refusal.
pub(crate) fn first_allowed<Step, Wait>(
    mut verdicts: impl Iterator<Item = Result<Step, Wait>>,
) -> Option<Result<Step, Wait>> {
    let first = verdicts.next()?;
    Some(first.or_else(|wait| verdicts.find_map(Result::ok).ok_or(wait)))
}
