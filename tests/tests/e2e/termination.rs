//! Faults that no retry can cure end the container, with the reason in its termination message.

use e2e::prelude::*;

async fn ensure_ends_saying(cluster: &Cluster, words: &[&str]) -> Result<()> {
    let ended = wait("the container to end", async || {
        let container = cluster.container(0).await?;
        let mut states = [container.state, container.last_state]
            .into_iter()
            .flatten();
        states.find_map(|it| it.terminated).context("it has not")
    })
    .await?;
    let message = ended.message.unwrap_or_default();
    ensure!(ended.exit_code != 0, "it exited with 0: {message}");
    ensure!(
        words.iter().all(|word| message.contains(word)),
        "the message lacks {words:?}: {message}"
    );
    Ok(())
}

#[test]
fn an_image_without_etcd() {
    e2e::shared(async |test| {
        let spec =
            json!({"clusterSize": 1, "version": lab::DEFAULT_ETCD, "image": lab::launcher_image()});
        let demo = test.create(spec).await?;
        ensure_ends_saying(&demo, &["etcd", "No such file"]).await?;
        demo.wait_status_says(&["demo-0", "No such file"]).await?;

        // No state is terminal.
        demo.patch(json!({"image": null})).await?;
        demo.ready().await.map(drop)
    });
}

#[test]
fn an_image_of_another_version() {
    e2e::shared(async |test| {
        let [old, wanted, _] = lab::ETCD_VERSIONS;
        let demo = test
            .create(json!({"clusterSize": 1, "version": wanted, "image": lab::etcd_image(old)}))
            .await?;
        ensure_ends_saying(&demo, &[old, wanted]).await
    });
}

fn with_arguments(extra: &[&str], words: &[&str]) {
    e2e::shared(async |test| {
        let etcd = test
            .standalone(1, |pod| {
                let container = &mut pod["containers"][0];
                let mut arguments = container["args"].as_array().cloned().unwrap_or_default();
                arguments.extend(extra.iter().map(|it| json!(it)));
                container["args"] = arguments.into();
            })
            .await?;
        ensure_ends_saying(&etcd, words).await
    });
}

#[test]
fn a_flag_that_the_launcher_lacks() {
    with_arguments(&["--no-such-flag"], &["no-such-flag"]);
}

#[test]
#[ignore = "long: make test-long"]
fn a_flag_that_etcd_lacks() {
    with_arguments(&["--", "--no-such-flag=1"], &["no-such-flag"]);
}
