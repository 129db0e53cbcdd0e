//! `recover`: creates an EtcdRestore from a survivor's data.

use anyhow::{Result, bail, ensure};
use api::{MemberStatus, Reason, Role};
use serde_json::json;

use crate::change::Change;
use crate::cluster::{Cluster, Which};
use crate::kubectl::Kubectl;
use crate::output::Format;
use crate::restore::{self, Plan};
use crate::text::{listed, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Use this pod's data, instead of that of the voter with the latest log
    #[arg(long, value_name = "POD")]
    member: Option<String>,
    #[command(flatten)]
    change: Change,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let (cluster, member) = (args.which.find(kubectl)?, args.member.as_deref());
    let agreed = plan(&cluster, member)?;
    let still_holds = || plan(&cluster.again(kubectl)?, member).map(drop);
    restore::carry_out(
        &cluster,
        &agreed,
        &args.change,
        kubectl,
        format,
        still_holds,
    )
}

/// What a cluster without a quorum has left.
pub struct Survivors<'a> {
    /// The voters that report their own, intact data, the latest first.
    pub survivors: Vec<&'a MemberStatus>,
    /// The voters whose data may yet come back.
    pub absent: Vec<&'a MemberStatus>,
    voters: usize,
}

impl<'a> Survivors<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        // A role is unknown if the status was lost while there was no quorum.
        let voters = (cluster.status().members.iter()).filter(|it| it.role != Some(Role::Learner));
        let having = |volumes: &[Option<&str>]| -> Vec<_> {
            let own = (voters.clone()).filter(|it| it.reason() != Some(Reason::ForeignData));
            own.filter(|it| volumes.contains(&it.volume.as_deref()))
                .collect()
        };
        let mut survivors = having(&[Some("Member")]);
        survivors.sort_by_key(|it| std::cmp::Reverse(it.last_index));
        Self {
            survivors,
            absent: having(&[None, Some("Unusable")]),
            voters: voters.count(),
        }
    }

    /// Whether a quorum could return with no write lost.
    pub fn may_resume(&self) -> bool {
        self.survivors.len() + self.absent.len() > self.voters / 2
    }
}

fn names(members: &[&MemberStatus]) -> String {
    listed(members.iter().map(|it| &it.name))
}

fn plan(cluster: &Cluster, wanted: Option<&str>) -> Result<Plan> {
    cluster.ensure_awake()?;
    let status = cluster.plugin("status", "");
    ensure!(
        !cluster.status().is("Available"),
        "{cluster} has a quorum, so there is nothing to recover. See:\n  {status}"
    );
    let left = Survivors::of(cluster);
    let Some(best) = left.survivors.first() else {
        bail!("no member of {cluster} reports intact data to recover from. See:\n  {status}");
    };
    let index = |member: &MemberStatus| or_dash(member.last_index);
    let mut source = json!({"type": "Survivor"});
    let mut text = format!("{cluster} will be rebuilt from the data of one member");
    if let Some(wanted) = wanted {
        let Some(chosen) = left.survivors.iter().find(|it| it.name == wanted) else {
            let names = names(&left.survivors);
            bail!("{wanted:?} is no voter with intact data; these are: {names}");
        };
        source["member"] = wanted.into();
        text += &format!(": {wanted}, at raft index {}.", index(chosen));
        if chosen.last_index < best.last_index {
            text += &format!("\n{} has LATER data, at {}.", best.name, index(best));
        }
    } else {
        let (name, index) = (&best.name, index(best));
        text += &format!(": the one with the latest log, now {name} at raft index {index}.");
    }
    text += "\nWrites that it had not received will be lost.";
    if cluster.reason("Available") == Some(Reason::Copied) {
        text += "\nThis copy becomes a cluster of its own. The original is not touched.";
        return Ok(Plan { source, text });
    }
    if !left.absent.is_empty() {
        let absent = names(&left.absent);
        text += &format!("\nThere may be later data on {absent}, which cannot be read now.");
        text += "\nMembers that are only cut off may go on serving on their side: power them off first.";
    }
    if left.may_resume() {
        text +=
            "\nIf you can bring a majority back instead, it resumes by itself and loses nothing.";
    }
    Ok(Plan { source, text })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{copied, healthy, member, without_quorum};

    fn refusal(cluster: &Cluster, wanted: Option<&str>) -> String {
        plan(cluster, wanted).unwrap_err().to_string()
    }

    #[test]
    fn the_controller_chooses_unless_a_member_is_named() {
        let lost = without_quorum(["Empty", "40", "Empty"]);
        let best = plan(&lost, None).unwrap();
        assert_eq!(best.source, json!({"type": "Survivor"}));
        assert!(best.text.contains("demo-1 at raft index 40"));
        assert!(!best.text.contains("majority"));
        let named = plan(&lost, Some("demo-1")).unwrap();
        assert_eq!(named.source["member"], "demo-1");
    }

    #[test]
    fn later_data_and_a_way_without_loss_are_pointed_out() {
        let lost = without_quorum(["38", "40", ""]);
        let text = plan(&lost, Some("demo-0")).unwrap().text;
        for words in ["demo-1 has LATER data", "later data on demo-2", "majority"] {
            assert!(text.contains(words), "{text}");
        }
    }

    #[test]
    fn a_copy_is_recovered_with_no_word_of_a_majority_that_could_return() {
        let plan = plan(&copied(), None).unwrap();
        assert_eq!(plan.source, json!({"type": "Survivor"}));
        assert!(plan.text.contains("a cluster of its own") && !plan.text.contains("majority"));
    }

    #[test]
    fn it_needs_a_lost_quorum_and_a_survivor() {
        assert!(refusal(&healthy(), None).contains("has a quorum"));
        let mut lost = without_quorum(["Empty", "40", ""]);
        assert!(refusal(&lost, Some("demo-0")).ends_with("these are: demo-1"));
        member(&mut lost, 1).reason = Some("ForeignData".into());
        assert!(refusal(&lost, None).starts_with("no member"));
    }
}
