//! Every example in the manual and under `manifests/` is checked, most by the API server.
//! CONTRIBUTING.md says how to write one.

mod find;

use std::path::PathBuf;

use e2e::prelude::*;

use find::{CLUSTER_ID, Example, all_examples, in_page};

const API_VERSION: &str = "etcdlauncher.io/v1alpha1";

/// The smallest valid object, for a fragment to be merged over.
fn minimal(kind: &str) -> Result<Value> {
    let (name, store) = ("demo", json!({"url": "s3://bucket/etcd"}));
    let spec = match kind {
        "EtcdCluster" => json!({}),
        "EtcdUser" => json!({"clusterName": name}),
        "EtcdBackup" => json!({"clusterName": name, "store": store}),
        "EtcdBackupSchedule" => json!({"clusterName": name, "store": store, "schedule": "@daily"}),
        "EtcdRestore" => {
            json!({"clusterName": name, "replaces": CLUSTER_ID, "source": {"type": "Empty"}})
        }
        _ => bail!("part of a {kind:?} cannot be completed"),
    };
    Ok(json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

fn merge(base: &mut Value, patch: &Value) {
    match patch.as_object().filter(|_| base.is_object()) {
        Some(fields) => (fields.iter()).for_each(|(name, field)| merge(&mut base[name], field)),
        None => *base = patch.clone(),
    }
}

/// `accepted` spares the API server the definitions, which several files hold.
async fn apply(test: &Test, accepted: &mut Vec<Value>, kind: &str, text: &str) -> Result<()> {
    let written: Vec<Value> = serde_saphyr::from_multiple(text)?;
    ensure!(!written.is_empty(), "it holds no object");
    let mut objects = written.clone();
    for object in &mut objects {
        if object.get("apiVersion").is_none() {
            ensure!(
                object.get("spec").is_some(),
                "this is no object, and has no spec"
            );
            let fragment = std::mem::replace(object, minimal(kind)?);
            merge(object, &fragment);
        }
        if let Some(namespace) = object.pointer_mut("/metadata/namespace") {
            *namespace = test.namespace.clone().into();
        }
    }
    objects.retain(|object| !accepted.contains(object));
    if objects.is_empty() {
        return Ok(());
    }
    // Where it can be, the text is left to kubectl's own parser.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let input = if objects == written { text } else { &list };
    let flags = "apply --server-side --force-conflicts --dry-run=server --validate=strict -f - -n";
    let args: Vec<_> = flags.split(' ').chain([&*test.namespace]).collect();
    lab::run_with_input("kubectl", &args, input).await?;
    accepted.extend(objects);
    Ok(())
}

fn text_of(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

async fn check(test: &Test, accepted: &mut Vec<Value>, example: &Example) -> Result<()> {
    match example {
        Example::Objects { kind, text } => apply(test, accepted, kind, text).await?,
        Example::Json(text) => {
            for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
                value?;
            }
        }
        Example::Roster(text) => {
            // The launcher skips a field that it does not know, so a misspelt one must be looked for.
            let known = json!(membership::Roster::parse(text.as_bytes())?);
            let written: serde_json::Map<String, Value> = serde_saphyr::from_str(text)?;
            let unknown = written.keys().find(|name| known.get(name).is_none());
            ensure!(unknown.is_none(), "a roster has no {unknown:?}");
        }
        Example::Values(text) => {
            let [tools, chart] = ["scripts/tools", "manifests/chart"]
                .map(lab::file)
                .map(text_of);
            let args = [
                "helm",
                "template",
                &chart,
                "--kube-version=1.34.0",
                "--values=-",
            ];
            lab::run_with_input(&tools, &args, text).await?;
        }
        Example::Kustomization(text) => {
            let root = tempfile::tempdir()?;
            let overlay = root.path().join("overlay");
            std::os::unix::fs::symlink(lab::file("manifests"), root.path().join("manifests"))?;
            std::fs::create_dir(&overlay)?;
            std::fs::write(overlay.join("kustomization.yaml"), text)?;
            let built = lab::kubectl(&["kustomize", &text_of(overlay)]).await?;
            apply(test, accepted, "", &built).await?;
        }
        Example::Elsewhere(directory, other) => {
            let is_named = std::fs::read_to_string(lab::file(other))?.contains(directory);
            ensure!(is_named, "{other} no longer covers {directory}");
        }
    }
    Ok(())
}

#[test]
fn every_example_is_accepted() {
    e2e::shared(async |test| {
        // A pod is refused until then.
        let account = ["get", "serviceaccount", "default"];
        wait("the default service account", async || {
            test.kubectl(&account).await
        })
        .await?;
        let examples = all_examples()?;
        for place in ["README.md:", "docs/", "manifests/examples/"] {
            let has_some = examples.iter().any(|(path, _)| path.starts_with(place));
            ensure!(has_some, "no example was found in {place}");
        }
        let (mut accepted, mut wrong, count) = (Vec::new(), Vec::new(), examples.len());
        for (place, example) in examples {
            let outcome = async { check(test, &mut accepted, &example?).await }.await;
            wrong.extend(outcome.err().map(|error| format!("{place}: {error:#}")));
        }
        println!(
            "{count} examples, with {} different objects",
            accepted.len()
        );
        ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
        Ok(())
    });
}

#[test]
fn a_bad_example_is_caught() {
    e2e::shared(async |test| {
        for (block, words) in [
            ("yaml\nspec: {clusterSise: 3}", "clusterSise"),
            ("yaml\nspec: {clusterSize: 10}", "1 to 9"),
            ("yaml\nreplicas: 2", "no object"),
            (
                "yaml EtcdBackup\nspec: {store: {url: ftp://x}}",
                "store.url",
            ),
            ("yaml Pod\nspec: {}", "cannot be completed"),
            ("yaml roster\nsize: 3\nclusterid: a", "clusterid"),
            ("yml\nspec: {}", "cannot be placed"),
            ("text\napiVersion: v1", "cannot be placed"),
            ("sh\nkubectl apply -f - <<EOF\nspec: {sise: 3}\nEOF", "sise"),
            ("sh\nkubectl apply -f - <<EOF\nspec: $x\nEOF", "filled in"),
            (
                "sh\nkubectl patch etcd demo -p '{\"spec\": {\"sise\": 3}}'",
                "sise",
            ),
        ] {
            let found = in_page(&format!("Text.\n```{block}\n```\n")).pop();
            let (_, example) = found.with_context(|| format!("nothing was found in {block}"))?;
            let outcome = async { check(test, &mut Vec::new(), &example?).await }.await;
            let is_caught = (outcome.as_ref()).is_err_and(|it| format!("{it:#}").contains(words));
            ensure!(is_caught, "{block}: {outcome:?}");
        }
        Ok(())
    });
}
