//! Plays the files in `tests/situations`, each a short story told to the rules.
//!
//! A line either changes the world or asks a rule and states its answer after `=>`. `#` starts a
//! comment. An answer is the step, or `wait` and the reason, with its punctuation left out. A step
//! takes effect on what its actor writes (the member list, the roster or the StatefulSet), while
//! pods change only when a line says so. A member that the steward adds in pod 2 is `b2`.
//!
//! | Line | Meaning |
//! |---|---|
//! | `cluster 3` | cluster `c1`, pinned and settled: voters `a0` to `a2`, and pod 0 leads |
//! | `roster size=5 pin=c1 seed=0 evict=2:a2 etcd=3.5.21` | writes the next roster; `none` unsets a field |
//! | `mount 0 1` | these pods, or all, see the latest roster |
//! | `pod 1,2 STATE` | `silent`, `empty`, `unusable`, `holds ID`, `voter ID`, `learner ID APPLIED`, `damaged KIND [ID]`; an ID of another cluster is `c2/a0` |
//! | `etcd 1 STATE` | `starting`, `stopping`, `leading`, `following` or `quorumless` |
//! | `hash 1 77` | the hash of the pod's keys |
//! | `binary 0,1 3.5.21` | the version of etcd in these pods |
//! | `member ID POD ROLE` | lists a `voter`, `learner` or `vacant` learner; POD may be `none` |
//! | `unlist ID` | someone removes the member |
//! | `quorum lost`, `quorum c1` | whether a linearizable list can be read, and of which cluster |
//! | `view lags`, `view current` | a peer's local list stops at its present state, or catches up |
//! | `twin answers`, `twin gone` | whether the steward knows a starting pod's name by an earlier pod |
//! | `node 2 down=600 movable=no claim=u9`, `node 2 up` | where a pod and its data are |
//! | `kubelet 0,1 outdated ready ...` | sets those of `outdated`, `terminating`, `ready`, `ran`, `failing`, `stranded`, `new` and `behind` |
//! | `request Survivor c1 2`, `request none` | the open EtcdRestore: its source, `replaces` and member |
//! | `prepared 1 c2` | the pod has prepared this cluster for the roster's order, until its next `pod` line |
//! | `log 1 90` | without a quorum, the pod reports this last index and the present member list; `commit=80` and `term=3` say more; with `unlisted`, status does not have it as a voter |
//! | `set KEY=VALUE ...` | any other input: see `World::set` |
//! | `start POD`, `steward`, `size`, `dead_member`, `spare`, `rollout`, `hibernate`, `restore`, `ready POD`, `live FACTS` | the questions |

mod questions;
mod world;

use std::fs;
use std::path::Path;

use world::World;

/// The first wrong answer in a transcript, if any. Later ones would only follow from it.
fn play(transcript: &str) -> Result<(), String> {
    let mut world = World::default();
    let mut asked = false;
    for (number, line) in (1..).zip(transcript.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        match line.split_once("=>") {
            None => world.change(&line.split_whitespace().collect::<Vec<_>>()),
            Some((question, expected)) => {
                asked = true;
                let answer = world.ask(&question.split_whitespace().collect::<Vec<_>>());
                if answer != expected.trim() {
                    return Err(format!("{number}: {line}\n    but it answered: {answer}"));
                }
            }
        }
    }
    asked.then_some(()).ok_or_else(|| " asks nothing".into())
}

fn play_all(folder: &str) {
    let folder = Path::new("tests/situations").join(folder);
    let files = fs::read_dir(&folder).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    let mut failures = Vec::new();
    for file in files {
        println!("playing {}", file.display());
        if let Err(failure) = play(&fs::read_to_string(&file).unwrap()) {
            failures.push(format!("{}:{failure}", file.display()));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

macro_rules! folders {
    ($($folder:ident),*) => {$(
        #[test]
        fn $folder() {
            play_all(stringify!($folder));
        }
    )*};
}

folders!(
    start,
    steward,
    size,
    dead_member,
    rollout,
    stopping,
    restore,
    probes
);

#[test]
fn a_wrong_or_missing_answer_fails_a_transcript() {
    assert_eq!(play("cluster 3\nstart 0 => Run"), Ok(()));
    assert!(play("cluster 3\nstart 0 => Found").is_err());
    assert!(play("cluster 3").is_err());
}
