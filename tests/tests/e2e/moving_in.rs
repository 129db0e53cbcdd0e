//! A plain etcd StatefulSet switches to the launcher, by the steps in docs/standalone.md.

use e2e::prelude::*;

use crate::support::edits::uids;

#[test]
#[ignore = "long: make test-long"]
fn a_plain_stateful_set_keeps_its_data_and_member_ids() {
    e2e::shared(async |test| {
        let etcd = test.cluster("etcd").without_tls();
        let mut plain = e2e::plain::manifest(&etcd);
        let command = "/items/1/spec/template/spec/containers/0/command/2";
        *plain.pointer_mut(command).context("no command")? =
            json!("--data-dir=/var/lib/etcd/default.etcd");
        test.apply(&plain).await?;
        let (members, pods) = (etcd.wait_voters(3).await?, uids(&etcd).await?);
        let writer = etcd.writer().await?;

        let text = std::fs::read_to_string(lab::file("manifests/standalone.yaml"))?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        let find = |kind: &str| {
            objects
                .iter()
                .find(|it| it["kind"] == kind)
                .context("not there")
        };
        test.apply(find("ConfigMap")?).await?;
        let mut pod = find("StatefulSet")?["spec"]["template"]["spec"].clone();
        pod["containers"][0]["command"] = json!(["/launcher/etcd-launcher", "run", "--move-in"]);
        plain["items"][1]["spec"]["template"]["spec"] = pod;
        // While a plain pod is left, members find each other's new addresses only through DNS.
        plain["items"][1]["spec"]["minReadySeconds"] = json!(35);
        test.apply(&plain).await?;

        let moved = wait_within(
            2 * e2e::PATIENCE,
            "every pod to run the launcher",
            async || {
                let now = uids(&etcd).await?;
                ensure!(
                    now.len() == 3 && now.iter().all(|it| !pods.contains(it)),
                    "old pods remain"
                );
                Ok(())
            },
        );
        let quorum = holds(2 * e2e::PATIENCE, "two members serve", async || {
            ensure!(etcd.serving().len() >= 2, "{:?} serve", etcd.serving());
            Ok(())
        });
        tokio::select! {
            outcome = moved => outcome?,
            outcome = quorum => bail!("the move did not end well: {outcome:?}"),
        }
        ensure!(etcd.wait_voters(3).await? == members, "the members changed");
        for ordinal in 0..3 {
            ensure!(etcd.logs(ordinal).await?.contains("took over etcd's data"));
        }
        etcd.verify(writer).await
    });
}
