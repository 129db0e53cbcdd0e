//! Buckets that lock, keep versions or demand encryption, and Secrets as editors save them.

use super::*;

const KEY: &str = "b3Blbi1zZXNhbWUtb3Blbi1zZXNhbWUtb3Blbi1zZXNhbWU=";
const LOCK: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
    <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

/// Credentials that may do everything but what `denied` says, each saved with a byte order mark.
async fn credentials(s3: &S3, denied: Value) -> Result<Value> {
    let all = json!({"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]});
    let policy = format!(
        "Policy={}",
        json!({"Version": "2012-10-17", "Statement": [all, denied]})
    );
    let form = [
        "-d",
        "Action=AssumeRole&Version=2011-06-15",
        "--data-urlencode",
        &policy,
    ];
    let answer = s3.ask("sts", "", &form).await?;
    let field = |name| {
        Some(format!(
            "\u{feff}{} \r\n",
            answer
                .split(&format!("<{name}>"))
                .nth(1)?
                .split('<')
                .next()?
        ))
    };
    Ok(json!({
        "AWS_ACCESS_KEY_ID": field("AccessKeyId"),
        "AWS_SECRET_ACCESS_KEY": field("SecretAccessKey"),
        "AWS_SESSION_TOKEN": field("SessionToken"),
    }))
}

#[test]
fn a_locked_bucket_that_demands_encryption_is_pruned_past_what_cannot_be_read() {
    e2e::shared(async |test| {
        let (demo, s3) = (
            test.create(json!({"clusterSize": 1})).await?,
            test.s3().await?,
        );
        s3.ask(
            "s3",
            "locked",
            &["-XPUT", "-Hx-amz-bucket-object-lock-enabled: true"],
        )
        .await?;
        s3.ask("s3", "locked?object-lock=", &["-XPUT", "-d", LOCK])
            .await?;
        let unencrypted = json!({
            "Effect": "Deny", "Action": ["s3:PutObject"], "Resource": ["arn:aws:s3:::locked/*.json"],
            "Condition": {"Null": {"s3:x-amz-server-side-encryption": ["true"]}},
        });
        let mut secret = credentials(&s3, unencrypted).await?;
        test.secret("s3", secret.clone()).await?;
        test.secret("key", json!({"key": format!("\u{feff}{KEY} \r\n")}))
            .await?;
        let key = json!({"name": "key", "key": "key"});
        let store = with(
            &s3.store(),
            json!({"url": "s3://locked/etcd", "encryptionKeySecretRef": key}),
        );
        demo.ready().await?;
        // Enough for an upload in parts.
        for number in 0..6 {
            let value: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..))
                .take(1 << 20)
                .collect();
            call(
                demo.client(0)
                    .await?
                    .put(format!("ballast/{number}"), value, None),
            )
            .await?;
        }
        mark(&demo, "locked away").await?;
        test.request(BACKUP, "plain", json!({"store": store}))
            .await?;
        wait_backup(test, "plain", "Failed", "BackupFailed", "AccessDenied").await?;

        secret["AWS_SERVER_SIDE_ENCRYPTION"] = "aes256".into();
        test.secret("s3", secret).await?;
        let url = text(&test.backup("first", &store).await?, "url")?.to_owned();
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, KEY)?;
        let flag = format!("--encryption-key={}", file.path().display());
        ensure_holds(&s3, &url, "locked away", &[&flag]).await?;
        let head = s3
            .ask("s3", &url["s3://".len()..], &["--head"])
            .await?
            .to_lowercase();
        ensure!(
            head.contains("lock-mode: compliance") && head.contains("encryption: aes256"),
            "{head}"
        );

        let metadata = url
            .replace("s3://", "arn:aws:s3:::")
            .replace(".backup", ".json");
        let hidden = json!({"Effect": "Deny", "Action": ["s3:GetObject"], "Resource": [metadata]});
        test.secret("s3", credentials(&s3, hidden).await?).await?;
        let retention = json!({"count": 1, "maxAge": "30d"});
        test.request(
            SCHEDULE,
            "often",
            json!({"schedule": "@every 1s", "retention": retention, "store": store}),
        )
        .await?;
        let has_pruned = |it: &Value| {
            it["notFreed"]
                .as_str()
                .is_some_and(|it| it.contains("keeps versions"))
        };
        let status = test
            .wait_resource(SCHEDULE, "often", "to prune", has_pruned)
            .await?;
        ensure!(says(&status, "Degraded", "PruneFailed", &url), "{status}");
        Ok(())
    });
}
