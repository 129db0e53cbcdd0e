//! Pods with IPv6 addresses only. Needs a lab started with `LAB_IP=ipv6`.

use e2e::prelude::*;

use crate::support::flavour;

#[test]
fn a_managed_cluster_works() {
    e2e::shared(async |test| {
        flavour::ensure_family("ipv6")?;
        let demo = flavour::managed_life(test).await?;
        ensure!(demo.ip(0).await?.is_ipv6());
        Ok(())
    });
}

#[test]
fn a_standalone_cluster_works() {
    e2e::shared(async |test| {
        flavour::ensure_family("ipv6")?;
        flavour::standalone_forms(test).await
    });
}
