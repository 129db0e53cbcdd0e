//! The run happens in a second copy of this program, which is PID 1 of new process, network and mount
//! namespaces. No namespace has a name, so when that copy ends, however it does, the kernel takes
//! every process, link and mount of the run with it.

use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::Options;

/// For the start, the last fault and the checks, each of which has a deadline of its own.
const OVERTIME: Duration = Duration::from_secs(20 * 60);
const COMMAND_DEADLINE: Duration = Duration::from_secs(120);

/// Starts the second copy, and waits for it. This one opens no socket.
pub async fn host(options: &Options) -> Result<ExitCode> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "making namespaces needs root"
    );
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let directory = tempfile::Builder::new().prefix("endurance-").tempdir()?;
    let binaries = directory.path().join("bin");
    copy_binaries(options, &binaries)?;

    let mut child = Command::new("unshare")
        .args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
        // A private copy of the host's mounts would keep those of a stopped lab busy.
        .arg("--propagation=slave")
        .arg(binaries.join("endurance"))
        .args(std::env::args_os().skip(1))
        .arg("--inside")
        .arg(directory.path())
        .stdin(Stdio::piped())
        // Ctrl-C is for this process alone, or a launcher's exit would be taken for a failure.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .context("running unshare")?;
    let lifeline = child.stdin.take();
    let status = tokio::select! {
        status = child.wait() => Some(status?),
        () = tokio::time::sleep(options.length() + OVERTIME) => bail!("the run did not end in time"),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    let Some(status) = status else {
        drop(lifeline);
        child.wait().await?;
        bail!("interrupted");
    };
    if status.success() {
        return Ok(ExitCode::SUCCESS);
    }
    fs::remove_dir_all(binaries)?;
    eprintln!("The pods' logs are in {}", directory.keep().display());
    Ok(ExitCode::FAILURE)
}

/// The run uses copies, so that a build meanwhile changes nothing.
fn copy_binaries(options: &Options, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for (from, name) in [
        (Path::new("/proc/self/exe"), "endurance"),
        (&options.launcher, "etcd-launcher"),
        (&options.etcd, "etcd"),
    ] {
        fs::copy(from, to.join(name)).with_context(|| format!("copying {}", from.display()))?;
    }
    Ok(())
}

/// Makes sure that this is the second copy, and ties its life to that of the first.
pub fn settle_in() -> Result<()> {
    let routes = fs::read_to_string("/proc/net/route")?;
    ensure!(
        std::process::id() == 1 && routes.lines().nth(1).is_none(),
        "--inside is only for the namespaces that this program makes"
    );
    std::thread::spawn(|| {
        // The pipe closes even if the first copy is killed.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    Ok(())
}

/// Runs a command whose words have no spaces, and gives its output.
pub async fn execute(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().context("an empty command")?);
    output_of(command.args(words)).await
}

pub async fn output_of(command: &mut Command) -> Result<String> {
    let doing = format!("running {:?}", command.as_std());
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(COMMAND_DEADLINE, running).await;
    let output = output.context(doing.clone())?.context(doing.clone())?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{doing}: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}
