//! Breaking the lab. Each fault is mended when the test ends, if the test has not mended it.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use crate::lab::{self, SCRIPT};
use crate::{Access, Test, wait};

const FORWARDED: &str = "forwarded { type filter hook forward priority filter";
const CONTROLLER: [&str; 3] = ["kubectl", "-n", "etcd-system"];

/// What happens to blocked traffic.
#[derive(Clone, Copy, Debug)]
pub enum Block {
    /// It vanishes.
    Drop,
    /// TCP gets a reset.
    Refuse,
}

async fn run_all(commands: &[&[&str]]) -> Result<()> {
    for command in commands {
        lab::run(command[0], &command[1..]).await?;
    }
    Ok(())
}

impl Test {
    async fn break_lab(&self, fault: &[&str], mend: &[&[&str]]) -> Result<()> {
        ensure!(
            self.access == Access::Exclusive,
            "{fault:?} would disturb other tests: use e2e::exclusive"
        );
        self.undo.push(mend)?;
        run_all(&[fault]).await
    }

    async fn break_node(&self, what: &str, [off, on]: [&str; 2], node: usize) -> Result<()> {
        let (number, name) = (node.to_string(), format!("node/node{node}"));
        let ready = [
            "kubectl",
            "wait",
            "--for=condition=Ready",
            "--timeout=90s",
            &name,
        ];
        self.break_lab(
            &[SCRIPT, what, off, &number],
            &[&[SCRIPT, what, on, &number], &ready],
        )
        .await
    }

    /// Kills every process of a node, from 1 to 3. Exclusive.
    pub async fn power_off(&self, node: usize) -> Result<()> {
        self.break_node("power", ["off", "on"], node).await
    }

    pub async fn power_on(&self, node: usize) -> Result<()> {
        run_all(&[&[SCRIPT, "power", "on", &node.to_string()]]).await
    }

    /// Cuts a node off from everything, the test included. Exclusive.
    pub async fn link_down(&self, node: usize) -> Result<()> {
        self.break_node("link", ["down", "up"], node).await
    }

    pub async fn link_up(&self, node: usize) -> Result<()> {
        run_all(&[&[SCRIPT, "link", "up", &node.to_string()]]).await
    }

    /// Keeps new pods off a node. Exclusive.
    pub async fn cordon(&self, node: usize) -> Result<()> {
        let name = format!("node{node}");
        self.break_lab(
            &["kubectl", "cordon", &name],
            &[&["kubectl", "uncordon", &name]],
        )
        .await
    }

    pub async fn uncordon(&self, node: usize) -> Result<()> {
        run_all(&[&["kubectl", "uncordon", &format!("node{node}")]]).await
    }

    /// Cordons a node and evicts its pods. Exclusive.
    pub async fn drain(&self, node: usize) -> Result<()> {
        self.cordon(node).await?;
        let name = format!("node{node}");
        // --force: other tests' bare pods may still be on their way out.
        run_all(&[&[
            "kubectl",
            "drain",
            &name,
            "--delete-emptydir-data",
            "--force",
            "--timeout=120s",
        ]])
        .await
    }

    /// Kills kube-apiserver. Exclusive.
    pub async fn stop_api(&self) -> Result<()> {
        self.break_lab(&[SCRIPT, "api", "stop"], &[&[SCRIPT, "api", "start"]])
            .await
    }

    pub async fn start_api(&self) -> Result<()> {
        run_all(&[&[SCRIPT, "api", "start"]]).await
    }

    /// Stops the controller, and waits until its pod is gone. Exclusive.
    pub async fn stop_controller(&self) -> Result<()> {
        let [start, started] = start_controller();
        self.break_lab(&scale_controller("--replicas=0"), &[&start, &started])
            .await?;
        wait("the controller to stop", async || {
            let pods = lab::kubectl(&["-n", "etcd-system", "get", "pods", "-o", "name"]).await?;
            ensure!(pods.is_empty(), "these remain: {pods}");
            Ok(())
        })
        .await
    }

    pub async fn start_controller(&self) -> Result<()> {
        let [start, started] = start_controller();
        run_all(&[&start, &started]).await
    }

    /// Makes DNS answer "no such name" for every name in this test's namespace.
    pub async fn deny_dns(&self) -> Result<()> {
        self.afterwards(&[SCRIPT, "dns", "allow", &self.namespace])?;
        run_all(&[&[SCRIPT, "dns", "deny", &self.namespace]]).await
    }

    pub async fn allow_dns(&self) -> Result<()> {
        run_all(&[&[SCRIPT, "dns", "allow", &self.namespace]]).await
    }

    /// Makes every reverse lookup fail until the test ends. Exclusive.
    pub async fn break_reverse_dns(&self) -> Result<()> {
        self.break_lab(
            &[SCRIPT, "dns", "reverse", "off"],
            &[&[SCRIPT, "dns", "reverse", "on"]],
        )
        .await
    }

    /// Bypasses the DNS cache until the test ends. Exclusive.
    pub async fn disable_dns_cache(&self) -> Result<()> {
        self.break_lab(
            &[SCRIPT, "dns", "cache", "off"],
            &[&[SCRIPT, "dns", "cache", "on"]],
        )
        .await
    }

    pub async fn enable_dns_cache(&self) -> Result<()> {
        run_all(&[&[SCRIPT, "dns", "cache", "on"]]).await
    }

    /// Blocks traffic both ways between two groups of pods. Probes and the test still reach them.
    pub async fn block(&self, these: &[IpAddr], those: &[IpAddr], how: Block) -> Result<()> {
        let verdict = match how {
            Block::Drop => "drop",
            Block::Refuse => "meta l4proto tcp reject with tcp reset",
        };
        let ip = if these.iter().all(IpAddr::is_ipv4) {
            "ip"
        } else {
            "ip6"
        };
        let [these, those] = [these, those].map(|group| {
            group
                .iter()
                .map(IpAddr::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        });
        let rule = |from, to| format!("{ip} saddr {{ {from} }} {ip} daddr {{ {to} }} {verdict}");
        self.filter(&[rule(&these, &those), rule(&those, &these)].join("\n"))
            .await
    }

    /// Adds nftables rules, one on each line, to the `forward` hook of every node that is on. In a
    /// shared test they must name the test's own pods.
    pub async fn filter(&self, rules: &str) -> Result<()> {
        self.add_rules(FORWARDED, rules).await
    }

    /// As [`Self::filter`], for `dnat` rules.
    pub async fn redirect(&self, rules: &str) -> Result<()> {
        self.add_rules(
            "redirected { type nat hook prerouting priority dstnat",
            rules,
        )
        .await
    }

    /// Replaces all of this test's rules with these [`Self::filter`] rules, in one step.
    pub async fn refilter(&self, rules: &str) -> Result<()> {
        let table = self.table(FORWARDED, rules);
        run_all(&[&[SCRIPT, "nft", &format!("{}\n{table}", self.remove_table())]]).await
    }

    /// Removes all of this test's rules.
    pub async fn unblock(&self) -> Result<()> {
        run_all(&[&[SCRIPT, "nft", &self.remove_table()]]).await
    }

    async fn add_rules(&self, chain: &str, rules: &str) -> Result<()> {
        self.afterwards(&[SCRIPT, "nft", &self.remove_table()])?;
        run_all(&[&[SCRIPT, "nft", &self.table(chain, rules)]]).await
    }

    fn table(&self, chain: &str, rules: &str) -> String {
        format!(
            "table inet test-{} {{\nchain {chain};\n{rules}\n}}\n}}",
            self.namespace
        )
    }

    fn remove_table(&self) -> String {
        format!(
            "add table inet test-{0}; delete table inet test-{0}",
            self.namespace
        )
    }
}

fn scale_controller(replicas: &'static str) -> Vec<&'static str> {
    [
        &CONTROLLER[..],
        &["scale", "deployment/etcd-controller", replicas],
    ]
    .concat()
}

fn start_controller() -> [Vec<&'static str>; 2] {
    let started = [
        "rollout",
        "status",
        "deployment/etcd-controller",
        "--timeout=90s",
    ];
    [
        scale_controller("--replicas=2"),
        [&CONTROLLER[..], &started].concat(),
    ]
}
