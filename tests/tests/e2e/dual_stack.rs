//! Pods with an address of each family. Needs a lab started with `LAB_IP=dual`.

use e2e::prelude::*;

use crate::support::flavour;

#[test]
fn a_managed_cluster_serves_on_both_addresses() {
    e2e::shared(async |test| {
        flavour::ensure_family("dual")?;
        let demo = flavour::managed_life(test).await?;
        let addresses = demo
            .pod(0)
            .await?
            .status
            .and_then(|it| it.pod_ips)
            .unwrap_or_default();
        ensure!(addresses.len() == 2, "the pod has {addresses:?}");
        for address in addresses {
            call(
                demo.client_at(0, address.ip.parse()?)
                    .await?
                    .get("key", None),
            )
            .await?;
        }
        Ok(())
    });
}

#[test]
fn a_standalone_cluster_works() {
    e2e::shared(async |test| {
        flavour::ensure_family("dual")?;
        flavour::standalone_forms(test).await
    });
}
