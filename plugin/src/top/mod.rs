//! `top`: what fills the database, who writes, and how quick the disks are. Each launcher measures its
//! own member, and one follower's counts the keys.

mod page;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Context, Result};
use api::usage::{Keys, Traffic, Usage};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use crate::cluster::{Cluster, Which, name, namespace};
use crate::kubectl::{self, Kubectl};
use crate::members::{self, CONTAINER};
use crate::output::{self, Format};
use crate::parallel;

const CLEAR: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Count only the keys that start with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// How many parts of a key, between slashes, count beyond the prefix
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    depth: u8,
    /// How many prefixes and clients are shown
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Go on until interrupted
    #[arg(short, long)]
    watch: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Top {
    members: Vec<Member>,
    keys: Option<Keys>,
    /// The member whose keys were counted.
    keys_from: String,
    clients: Vec<Client>,
    last_no_space: Option<api::LastNoSpace>,
}

#[derive(Debug, Serialize)]
struct Member {
    name: String,
    #[serde(flatten)]
    usage: Option<Usage>,
    failure: Option<String>,
}

#[derive(Debug, Serialize)]
struct Client {
    /// As namespace/name.
    pod: Option<String>,
    #[serde(flatten)]
    traffic: Traffic,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let mut cluster = args.which.find(kubectl)?;
    loop {
        let start = Instant::now();
        let top = look(args, &cluster, kubectl)?;
        if args.watch && format.is_none() && io::stdout().is_terminal() {
            print!("{CLEAR}");
        }
        output::result(
            format,
            &top,
            &page::page(&cluster, &args.prefix, &top, jiff::Timestamp::now()),
        )?;
        if !args.watch {
            anyhow::ensure!(top.keys.is_some(), "the keys could not be counted");
            return Ok(());
        }
        // A large database is left alone for as long as it took to read.
        std::thread::sleep(start.elapsed());
        cluster = cluster.again(kubectl)?;
    }
}

fn look(args: &Args, cluster: &Cluster, kubectl: &Kubectl) -> Result<Top> {
    let mut pods = cluster.pods(kubectl)?;
    pods.retain(members::is_running);
    let leader = cluster.status().leader.as_deref();
    let reader =
        (pods.iter()).max_by_key(|it| (members::is_ready(it), Some(name(&it.metadata)) != leader));
    let no_pod = || {
        format!(
            "no pod of {cluster} runs. See:\n  {}",
            cluster.plugin("status", "")
        )
    };
    let keys_from = name(&reader.with_context(no_pod)?.metadata).to_owned();
    let mut members = parallel::each(&pods, |pod| {
        let name = name(&pod.metadata).to_owned();
        let usage = measure(args, pod, name == keys_from, kubectl).map_err(|error| {
            match format!("{error:#}") {
                cause if cause.contains("unrecognized subcommand") => {
                    format!(
                        "its launcher is too old; run `{}`",
                        cluster.plugin("restart", "")
                    )
                }
                cause => cause.replace('\n', "; "),
            }
        });
        Member {
            name,
            failure: usage.as_ref().err().cloned(),
            usage: usage.ok(),
        }
    });
    let (mut keys, mut clients) = (None, BTreeMap::<_, Traffic>::new());
    for usage in members.iter_mut().filter_map(|it| it.usage.as_mut()) {
        keys = keys.or(usage.keys.take());
        for one in usage.clients.take().into_iter().flatten() {
            let add = |sum: &mut Traffic| {
                sum.connections += one.connections;
                sum.sent_bytes_per_second += one.sent_bytes_per_second;
                sum.received_bytes_per_second += one.received_bytes_per_second;
            };
            clients.entry(one.address).and_modify(add).or_insert(one);
        }
    }
    let mut clients = Vec::from_iter(clients.into_values());
    clients.sort_by_key(|it| std::cmp::Reverse(page::bytes_per_second(it)));
    clients.truncate(args.limit.into());
    let named = |some| {
        parallel::each(some, |it: &Traffic| Client {
            pod: pod_at(it, kubectl),
            traffic: it.clone(),
        })
    };
    Ok(Top {
        members,
        keys,
        keys_from,
        clients: clients.chunks(10).flat_map(named).collect(),
        last_no_space: cluster.status().last_no_space.clone(),
    })
}

fn measure(args: &Args, pod: &Pod, counts_keys: bool, kubectl: &Kubectl) -> Result<Usage> {
    let (limit, depth) = (
        format!("--limit={}", args.limit),
        format!("--depth={}", args.depth),
    );
    let prefix = format!("--prefix={}", args.prefix);
    let mut words = members::exec(
        name(&pod.metadata),
        &["/launcher/etcd-launcher", "usage", &limit],
    );
    if !counts_keys {
        return kubectl::parse(&kubectl.run(&words)?);
    }
    let etcd = pod
        .spec
        .iter()
        .flat_map(|it| &it.containers)
        .filter(|it| it.name == CONTAINER);
    let own = etcd
        .flat_map(|it| it.args.iter().flatten())
        .map(String::as_str);
    words.extend(own.filter(|it| it.starts_with("--client-tls=") || it.starts_with("--auth=")));
    words.extend([&*depth, &prefix]);
    kubectl::parse(&kubectl.run_with_progress(&words)?)
}

/// Pods on the host's network all have their node's address, which is also where outside clients come from.
fn pod_at(client: &Traffic, kubectl: &Kubectl) -> Option<String> {
    let selector = format!(
        "--field-selector=status.podIP={},status.phase=Running",
        client.address
    );
    let list = |all| {
        kubectl::items::<Pod>(&kubectl.run_briefly(&[
            "get",
            "pods",
            "--output=json",
            &selector,
            all,
        ])?)
    };
    let found = list("--all-namespaces=true")
        .or_else(|_| list("--all-namespaces=false"))
        .ok()?;
    let pod = (found.iter()).find(|it| it.spec.iter().all(|it| it.host_network != Some(true)))?;
    Some(format!(
        "{}/{}",
        namespace(&pod.metadata),
        name(&pod.metadata)
    ))
}
