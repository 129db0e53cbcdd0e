//! A cluster domain other than cluster.local. Needs a lab started with `LAB_DOMAIN=corp.test`.

use e2e::prelude::*;

use crate::support::flavour;

#[test]
fn a_managed_cluster_needs_no_setting() {
    e2e::shared(async |test| {
        ensure!(
            lab::domain() != "cluster.local",
            "this lab has the usual domain"
        );
        flavour::managed_life(test).await.map(drop)
    });
}

#[test]
fn a_standalone_cluster_needs_no_setting() {
    e2e::shared(async |test| {
        ensure!(
            lab::domain() != "cluster.local",
            "this lab has the usual domain"
        );
        flavour::standalone_forms(test).await
    });
}
