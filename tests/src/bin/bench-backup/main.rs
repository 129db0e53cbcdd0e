//! Backups and restores against etcd's own tools. The cases take turns within each round, so that
//! a change in the machine's load falls on all of them.

mod continuous;
mod servers;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use e2e::figures::Samples;
use servers::Servers;

/// Measures backups and restores on loopback, without the lab. Run it with `scripts/bench-backup`.
#[derive(Parser)]
struct Arguments {
    /// How often each case runs.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,

    /// The sizes of the database, in MB.
    #[arg(long, value_delimiter = ',', default_value = "100,1000", value_parser = clap::value_parser!(u64).range(1..=7000))]
    sizes: Vec<u64>,

    /// Instead: continuous backup, and a restore of this many changes.
    #[arg(long, value_name = "CHANGES", num_args = 0..=1, default_missing_value = "1000000")]
    continuous: Option<usize>,
}

const SAVE: &str = "etcdctl snapshot save";
const FROM_S3: &str = "curl from S3, then etcdutl";
const FROM_FILE: &str = "cp, then etcdutl";

struct Case {
    label: String,
    baseline: Option<&'static str>,
    commands: Vec<String>,
}

#[derive(Default)]
struct Figures {
    millis: Samples,
    cpu_seconds: Samples,
    peak_mib: f64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments {
        rounds,
        mut sizes,
        continuous,
    } = Arguments::parse();
    sizes.sort();
    tokio::select! {
        outcome = run(rounds, &sizes, continuous) => outcome,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}

async fn run(rounds: u32, sizes: &[u64], continuous: Option<usize>) -> Result<()> {
    // Not /tmp, which may be in memory.
    let work = tempfile::tempdir_in("dist")?;
    let work = &work.path().canonicalize()?;
    let servers = Servers::start(work).await?;
    if let Some(changes) = continuous {
        return continuous::run(work, &servers, rounds, changes).await;
    }
    let cores = std::thread::available_parallelism()?;
    for size in sizes {
        values::fill(&servers.etcd, size * 1_000_000).await?;
        let stored = prepare(work, &servers)?;
        let mut cases = cases(&servers);
        let mut figures = BTreeMap::<String, Figures>::new();
        for _ in 0..rounds {
            for case in &cases {
                measure(work, case, figures.entry(case.label.clone()).or_default())?;
                tokio::task::yield_now().await;
            }
            cases.rotate_left(1);
        }
        let plain = std::fs::metadata(work.join("plain.db"))?.len();
        println!(
            "\nA snapshot of {} MB, stored in {} MB; S3 is MinIO; {rounds} rounds, {cores} cores",
            plain / 1_000_000,
            stored / 1_000_000
        );
        report(&self::cases(&servers), &figures);
    }
    println!("\nGoals: 1.25 of the baseline, 1.1 from a directory; a backup under 64 MiB");
    Ok(())
}

/// The label, the directory's URL without its last part, and the flags.
fn stores(servers: &Servers) -> [(&'static str, &'static str, String); 3] {
    let s3 = format!("--endpoint={} --credentials=credentials", servers.s3);
    let encrypted = format!("{s3} --encryption-key=key");
    [
        ("S3", "s3://bucket/plain-", s3),
        ("S3, encrypted", "s3://bucket/encrypted-", encrypted),
        ("a directory", "directory-", String::new()),
    ]
}

/// Stores what the restores read. Returns the size of a backup.
fn prepare(work: &Path, servers: &Servers) -> Result<u64> {
    let (etcd, curl) = (&servers.etcd, servers.curl("plain.db"));
    execute(
        work,
        &format!("etcdctl --endpoints={etcd} snapshot save plain.db"),
    )?;
    execute(work, &format!("{curl} --upload-file plain.db"))?;
    let mut size = None;
    for (_, url, flags) in stores(servers) {
        let line = format!("etcd-launcher backup --endpoints={etcd} --to={url}kept {flags}");
        size = serde_json::from_slice::<serde_json::Value>(&execute(work, &line)?)?["sizeBytes"]
            .as_u64();
    }
    size.context("the backup has no size")
}

fn cases(servers: &Servers) -> Vec<Case> {
    let case = |label: &str, baseline, commands: &[&str]| Case {
        label: label.to_owned(),
        baseline,
        commands: commands.iter().map(|line| line.to_string()).collect(),
    };
    let etcd = &servers.etcd;
    let save = format!("etcdctl --endpoints={etcd} snapshot save out/db");
    let download = format!("{} --output out/db", servers.curl("plain.db"));
    let etcdutl = "etcdutl snapshot restore out/db --data-dir=out/data";
    let mut backups = vec![case(SAVE, None, &[&save])];
    let mut restores = vec![
        case(FROM_S3, None, &[&download, etcdutl]),
        case(
            FROM_FILE,
            None,
            &["cp --reflink=never plain.db out/db", etcdutl],
        ),
    ];
    for (store, url, flags) in stores(servers) {
        let line = format!("etcd-launcher backup --endpoints={etcd} --to={url}new {flags}");
        backups.push(case(&format!("backup to {store}"), Some(SAVE), &[&line]));
        let line = format!("etcd-launcher restore --from={url}kept/ --data-dir=out/data {flags}");
        let baseline = if flags.is_empty() { FROM_FILE } else { FROM_S3 };
        restores.push(case(
            &format!("restore from {store}"),
            Some(baseline),
            &[&line],
        ));
    }
    backups.into_iter().chain(restores).collect()
}

/// Each case starts with nothing waiting to be written to disk.
fn measure(work: &Path, case: &Case, figures: &mut Figures) -> Result<()> {
    let out = work.join("out");
    std::fs::create_dir(&out)?;
    execute(work, "sync --file-system .")?;
    let (start, mut cpu) = (Instant::now(), 0.0);
    for line in &case.commands {
        execute(
            work,
            &format!("time --output=usage --format=%U,%S,%M {line}"),
        )?;
        let usage = std::fs::read_to_string(work.join("usage"))?;
        let usage: Result<Vec<f64>, _> = usage.trim().split(',').map(str::parse).collect();
        let [user, system, kib] = usage?[..] else {
            anyhow::bail!("`time` is not GNU's");
        };
        cpu += user + system;
        figures.peak_mib = figures.peak_mib.max(kib / 1024.0);
    }
    figures.millis.add(start.elapsed().as_secs_f64() * 1000.0);
    figures.cpu_seconds.add(cpu);
    Ok(std::fs::remove_dir_all(out)?)
}

fn command(work: &Path, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(work).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

fn execute(work: &Path, line: &str) -> Result<Vec<u8>> {
    let output = command(work, line).output().context(line.to_owned())?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{line}: {log}");
    Ok(output.stdout)
}

fn report(cases: &[Case], figures: &BTreeMap<String, Figures>) {
    println!("{:<46}median      range", "");
    for Case {
        label, baseline, ..
    } in cases
    {
        let of = &figures[label];
        of.millis.print(label, "ms");
        let ratio = baseline.map_or(String::new(), |baseline| {
            let ratio = of.millis.median() / figures[baseline].millis.median();
            format!("{ratio:.2} of `{baseline}`; ")
        });
        // A restore's memory is etcdutl's, which maps the whole database.
        let memory = match *baseline == Some(SAVE) {
            true => format!("; at most {:.1} MiB", of.peak_mib),
            false => String::new(),
        };
        println!("    {ratio}{:.2} s of CPU{memory}", of.cpu_seconds.median());
    }
}
