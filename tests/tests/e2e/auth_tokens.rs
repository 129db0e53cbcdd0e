//! The tokens of clients that log in by password. etcdctl stands for the official Go client.
//!
//! Tests start in the order of their names, and this module's puts the longest of all near the front.

use std::net::SocketAddr;
use std::process::Stdio;

use e2e::prelude::*;
use k8s_openapi::ByteString;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use crate::config::binary;
use crate::support::member::wait_auth;

const PASSWORD: &str = "the-password";

pub async fn cluster(test: &Test, mut config: Value) -> Result<Cluster> {
    test.secret("root", json!({"password": PASSWORD})).await?;
    // On a busy host, one login at the usual cost outlasts the 2 s that etcdctl allows.
    config["bcrypt-cost"] = 4.into();
    let spec = json!({
        "clusterSize": 1,
        "config": config,
        "tls": {"client": {"mode": "Disabled"}},
        "auth": {"enabled": true, "rootPasswordSecretRef": {"name": "root", "key": "password"}},
    });
    let demo = test.create(spec).await?.with_login("root", PASSWORD);
    demo.ready().await?;
    wait_auth(&demo, true).await?;
    Ok(demo)
}

async fn endpoint(demo: &Cluster) -> Result<String> {
    let address = SocketAddr::new(demo.ip(0).await?, transport::CLIENT_PORT);
    Ok(format!("http://{address}"))
}

/// The JSON gateway's answer.
async fn post(demo: &Cluster, path: &str, body: Value, token: &str) -> Result<String> {
    let url = format!("{}/v3/{path}", endpoint(demo).await?);
    let (body, header) = (body.to_string(), format!("Authorization: {token}"));
    let args = [
        "-sS",
        "--max-time",
        "10",
        "--noproxy",
        "*",
        &url,
        "-d",
        &body,
        "-H",
        &header,
    ];
    lab::run("curl", &args).await
}

async fn log_in(demo: &Cluster) -> Result<String> {
    let login = json!({"name": "root", "password": PASSWORD});
    let answer: Value = serde_json::from_str(&post(demo, "auth/authenticate", login, "").await?)?;
    let token = answer["token"].as_str().map(String::from);
    token.with_context(|| format!("the gateway said {answer}"))
}

fn seconds_left(token: &str) -> Result<i64> {
    let claims = token.split('.').nth(1).context("it is no JWT")?;
    let padding = "=".repeat(claims.len().next_multiple_of(4) - claims.len());
    let claims = claims.replace('-', "+").replace('_', "/") + &padding;
    let ByteString(claims) = serde_json::from_value(claims.into())?;
    let expiry = serde_json::from_slice::<Value>(&claims)?["exp"].as_i64();
    Ok(expiry.context("it has no expiry")? - jiff::Timestamp::now().as_second())
}

/// Waits until a request with this token gets an answer with these words.
async fn wait_answer(demo: &Cluster, path: &str, token: &str, words: &str) -> Result<()> {
    wait(&format!("{path} to answer {words:?}"), async || {
        let answer = post(demo, path, json!({"key": "Zm9v"}), token).await?;
        ensure!(answer.contains(words), "it answers {answer}");
        Ok(())
    })
    .await
}

/// `etcdctl watch -i`, which puts all its watches on one stream.
pub struct Stream {
    _process: Child,
    commands: ChildStdin,
    events: Lines<BufReader<ChildStdout>>,
    errors: Lines<BufReader<ChildStderr>>,
}

impl Stream {
    /// The stream is opened by its first watch.
    async fn open(demo: &Cluster) -> Result<Self> {
        Self::open_as(demo, &format!("root:{PASSWORD}")).await
    }

    pub async fn open_as(demo: &Cluster, login: &str) -> Result<Self> {
        let mut process = binary::command(lab::DEFAULT_ETCD, "etcdctl")?
            .env("ETCDCTL_USER", login)
            .args([
                "--endpoints",
                &endpoint(demo).await?,
                "--dial-timeout=20s",
                "watch",
                "-i",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut stream = Self {
            commands: process.stdin.take().context("no stdin")?,
            events: BufReader::new(process.stdout.take().context("no stdout")?).lines(),
            errors: BufReader::new(process.stderr.take().context("no stderr")?).lines(),
            _process: process,
        };
        stream.add_watch(demo, "first").await?;
        Ok(stream)
    }

    pub async fn add_watch(&mut self, demo: &Cluster, key: &str) -> Result<()> {
        let command = format!("watch --rev=1 {key}\n");
        self.commands.write_all(command.as_bytes()).await?;
        self.sees_write(demo, key).await
    }

    pub async fn sees_write(&mut self, demo: &Cluster, key: &str) -> Result<()> {
        let value = fastrand::u64(..).to_string();
        call(demo.client(0).await?.put(key, &*value, None)).await?;
        loop {
            tokio::select! {
                line = self.events.next_line() => if line?.context("etcdctl ended")? == value {
                    return Ok(());
                },
                line = self.errors.next_line() => {
                    let line = line?.context("etcdctl ended")?;
                    ensure!(!line.contains("watch was canceled"), "{line}");
                }
            }
        }
    }
}

#[test]
#[ignore = "long: make test-long"]
fn auth_token_ttl_sets_how_long_a_token_lasts() {
    e2e::shared(async |test| {
        let demo = cluster(test, json!({"auth-token-ttl": 10})).await?;
        let mut stream = Stream::open(&demo).await?;
        let token = log_in(&demo).await?;
        let left = seconds_left(&token)?;
        ensure!((1..=10).contains(&left), "the token lasts {left} s");
        wait_answer(&demo, "kv/range", &token, "invalid auth token").await?;

        stream.sees_write(&demo, "first").await?;
        let refusal = stream.add_watch(&demo, "second").await.err();
        let refusal = refusal
            .context("an expired token added a watch")?
            .to_string();
        ensure!(refusal.contains("invalid auth token"), "{refusal}");
        Ok(())
    });
}

#[test]
fn a_token_lasts_for_years_until_it_is_revoked() {
    e2e::shared(async |test| {
        let demo = cluster(test, json!({})).await?;
        let (token, mut stream) = (log_in(&demo).await?, Stream::open(&demo).await?);
        let left = seconds_left(&token)?;
        ensure!(left > 9 * 365 * 24 * 3600, "the token lasts {left} s");
        stream.add_watch(&demo, "second").await?;

        // A change of users voids it for keys and new watches, but not for administration.
        call(demo.client(0).await?.user_add("other", "secret", None)).await?;
        wait_answer(&demo, "kv/range", &token, "revision of auth store is old").await?;
        wait_answer(&demo, "auth/user/list", &token, "other").await?;
        stream.sees_write(&demo, "first").await?;
        let added = stream.add_watch(&demo, "third").await;
        ensure!(added.is_err(), "a void token added a watch");

        demo.patch(json!({"tls": {"caRevision": 1}})).await?;
        wait_answer(&demo, "auth/user/list", &token, "invalid auth token").await?;
        let token = wait("a new login", async || log_in(&demo).await).await?;
        wait_answer(&demo, "auth/user/list", &token, "other").await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_watch_is_added_to_a_stream_that_is_eleven_minutes_old() {
    let period = Duration::from_secs(11 * 60);
    e2e::shared_waiting(period, async |test| {
        let demo = cluster(test, json!({})).await?;
        let (etcd, mut stream) = (demo.etcd(0).await?, Stream::open(&demo).await?);
        // A restart would give the client a new stream, and with it a new token.
        holds(period, "etcd runs", async || {
            ensure!(etcd.is_alive(), "it has exited");
            Ok(())
        })
        .await?;
        stream.add_watch(&demo, "second").await
    });
}
