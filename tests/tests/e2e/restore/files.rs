//! Snapshots as other programs leave them.

use e2e::prelude::*;

use super::*;

/// Into a pipe, a zip file has the length after the data, as Go writes it for k3s and RKE2.
const PACK: &str = r#"set -e; cd "$0"
python3 -m zipfile -c by-hand.zip plain.db
python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.stdout.buffer, "w", zipfile.ZIP_DEFLATED).write("plain.db")' | cat >k3s.zip
python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))' <plain.db >gardener.Z
python3 -c 'import sys, lzma; sys.stdout.buffer.write(lzma.compress(sys.stdin.buffer.read()))' <plain.db >plain.xz
chmod a+r ./*"#;

async fn snapshot(cluster: &Cluster) -> Result<Vec<u8>> {
    let (mut stream, mut bytes) = (call(cluster.client(0).await?.snapshot()).await?, Vec::new());
    while let Some(chunk) = call(stream.message()).await? {
        bytes.extend(chunk.blob());
    }
    Ok(bytes)
}

#[test]
#[ignore = "long: make test-long"]
fn each_restores_or_is_refused_with_the_way_on() {
    e2e::shared(async |test| {
        let small = json!({"clusterSize": 1, "config": {"quota-backend-bytes": "16777216"}});
        let old = test.create_named("old", json!({"clusterSize": 1})).await?;
        let (demo, store) = (test.ready_cluster(small).await?, test.claim_store().await?);
        test.backup("makes-the-volume", &store).await?;
        let directory = test.claim_directory().await?;
        old.ready().await?;
        let record = write_some(&old).await?;
        std::fs::write(directory.join("plain.db"), snapshot(&old).await?)?;
        let database = old.volume(0).await?.join("data/member/snap/db");
        std::fs::copy(database, directory.join("db"))?;
        old.fill(20 << 20).await?;
        std::fs::write(directory.join("large.db"), snapshot(&old).await?)?;
        let all = etcd_client::DeleteOptions::new().with_prefix();
        call(old.client(0).await?.delete("fill/", Some(all))).await?;
        std::fs::write(directory.join("history.db"), snapshot(&old).await?)?;
        lab::run("sh", &["-c", PACK, &directory.to_string_lossy()]).await?;

        let from = |file: &str| from_url(&store, &format!("pvc://backups/{file}"));
        for (file, words) in [
            ("db", "bareDatabase: true"),
            ("plain.xz", "compressed with xz; unpack it first"),
            ("large.db", "raise quota-backend-bytes"),
        ] {
            ask(test, file, from(file)).await?;
            failed(test, file, "DeliveryFailed", words).await?;
        }
        let mut bare = from("db");
        bare["backup"]["bareDatabase"] = true.into();
        let files = ["by-hand.zip", "k3s.zip", "gardener.Z", "history.db"].map(from);
        let mut later = write_some(&demo).await?;
        for (number, source) in files.into_iter().chain([bare]).enumerate() {
            let name = &format!("file-{number}");
            ask(test, name, source).await?;
            succeeded(test, name).await?;
            later = holds_exactly(&demo, &[&record], &[&later]).await?;
        }
        Ok(())
    });
}
