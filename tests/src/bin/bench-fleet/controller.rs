//! The controller under measurement, as a child process.

use std::net::Ipv4Addr;

use e2e::Process;
use e2e::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use transport::Target;

use crate::server::{Server, spawn};

const PORT: u16 = 8081;

pub struct Controller {
    pub process: Process,
    child: Child,
}

impl Controller {
    pub fn start(server: &Server, namespace: Option<&str>) -> Result<Controller> {
        let scope = namespace.map(|it| format!("--namespace={it}"));
        let line = format!(
            "etcd-controller --cluster-domain=cluster.local --lease-namespace=default --probe-port={PORT} {}",
            scope.unwrap_or_default()
        );
        let child = spawn(&server.work, &line)?;
        let pid = child.id().context("the controller has ended")?.try_into()?;
        Ok(Controller {
            process: Process { pid },
            child,
        })
    }

    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        Ok(self.process.kib(field)? as f64 / 1024.0)
    }

    /// As Prometheus would: the answer grows with the number of clusters.
    pub async fn scrape(&self) -> Result<()> {
        let target = Target {
            address: (Ipv4Addr::LOCALHOST, PORT).into(),
            name: "localhost".into(),
            tls: None,
        };
        let deadline = Duration::from_secs(10);
        let mut stream = transport::connect(&target, &[], deadline).await?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        let mut text = String::new();
        tokio::time::timeout(deadline, stream.read_to_string(&mut text)).await??;
        ensure!(text.contains("cluster_condition{"), "{text:.200}");
        Ok(())
    }

    /// It releases the Lease, so the next one starts at once.
    pub async fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        let status = tokio::time::timeout(e2e::PATIENCE, self.child.wait()).await??;
        ensure!(status.success(), "the controller ended with {status}");
        Ok(())
    }
}
