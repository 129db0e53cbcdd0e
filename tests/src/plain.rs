//! Three members in a plain StatefulSet, bootstrapped statically by DNS name: the benchmarks'
//! baseline, and the source of a move.

use crate::prelude::*;

/// It has the volumes, pod policy and probe period of a managed cluster, and no TLS.
pub fn manifest(cluster: &Cluster) -> Value {
    let name = &cluster.name;
    let (service, labels) = (format!("{name}-members"), json!({"app": name}));
    let host = format!(
        "$(POD).{service}.{}.svc.{}",
        cluster.namespace,
        lab::domain()
    );
    let peers: Vec<_> = (0..3)
        .map(|it| format!("{}=http://{}:2380", cluster.pod_name(it), cluster.fqdn(it)))
        .collect();
    let container = json!({
        "name": "etcd",
        "image": lab::etcd_image(lab::DEFAULT_ETCD),
        "command": [
            "etcd",
            "--name=$(POD)",
            "--data-dir=/var/lib/etcd/data",
            "--listen-client-urls=http://0.0.0.0:2379",
            "--listen-peer-urls=http://0.0.0.0:2380",
            "--listen-metrics-urls=http://0.0.0.0:2381",
            format!("--advertise-client-urls=http://{host}:2379"),
            format!("--initial-advertise-peer-urls=http://{host}:2380"),
            format!("--initial-cluster={}", peers.join(",")),
        ],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2381}, "periodSeconds": 1, "timeoutSeconds": 2},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/etcd"}],
    });
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": 65532,
        "fsGroup": 65532,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": service},
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": true,
                "selector": labels,
                "ports": [{"name": "peer", "port": 2380}],
            },
        },
        {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": name},
            "spec": {
                "replicas": 3,
                "serviceName": service,
                "podManagementPolicy": "Parallel",
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {"enableServiceLinks": false, "securityContext": security, "containers": [container]},
                },
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            },
        },
    ]})
}

pub const PASSWORD: &str = "the chart's own: £1";

impl Test {
    /// The etcd `old`, with the Service, labels, probe and tokens of Bitnami's chart. Auth is off.
    pub async fn as_bitnami(
        &self,
        version: &str,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Cluster> {
        let old = self.cluster("old").without_tls();
        let key = lab::run("openssl", &["genrsa", "2048"]).await?;
        self.secret("old-jwt-token", json!({"jwt-token.pem": key}))
            .await?;
        self.secret("old", json!({"etcd-root-password": PASSWORD}))
            .await?;
        let labels = json!({"app.kubernetes.io/name": "etcd", "app.kubernetes.io/instance": "old"});
        let ports = json!([
            {"name": "client", "port": 2379, "targetPort": "client"},
            {"name": "peer", "port": 2380, "targetPort": "peer"},
        ]);
        let mut list = manifest(&old);
        list["items"][0]["spec"]["selector"] = labels.clone();
        let set = &mut list["items"][1]["spec"];
        set["selector"]["matchLabels"] = labels.clone();
        set["template"]["metadata"]["labels"] = labels.clone();
        let pod = &mut set["template"]["spec"];
        pod["volumes"] = json!([{"name": "jwt", "secret": {"secretName": "old-jwt-token"}}]);
        let etcd = &mut pod["containers"][0];
        let push = |list: &mut Value, item| list.as_array_mut().map(|it| it.push(item));
        let urls = etcd["command"][6].as_str().context("no client URL")?;
        etcd["command"][6] = json!(format!("{urls},http://{}:2379", old.service_host()));
        push(
            &mut etcd["command"],
            json!("--auth-token=jwt,priv-key=/jwt/jwt-token.pem,sign-method=RS256,ttl=10m"),
        );
        push(
            &mut etcd["volumeMounts"],
            json!({"name": "jwt", "mountPath": "/jwt"}),
        );
        push(
            &mut etcd["env"],
            json!({"name": "ETCDCTL_USER", "value": format!("root:{PASSWORD}")}),
        );
        // At the default, 24 clients that log in at once starve the lab's two cores until etcd times out.
        push(&mut etcd["command"], json!("--bcrypt-cost=4"));
        etcd["image"] = lab::etcd_image(version).into();
        etcd["ports"] = json!([{"name": "client", "containerPort": 2379}, {"name": "peer", "containerPort": 2380}]);
        // The chart's takes 50 s to turn a fenced pod unready.
        etcd["readinessProbe"] = json!({
            "exec": {"command": ["etcdctl", "endpoint", "health"]},
            "periodSeconds": 3, "timeoutSeconds": 5, "failureThreshold": 5,
        });
        edit(etcd);
        let spec = json!({"selector": labels, "ports": ports});
        push(
            &mut list["items"],
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "old"}, "spec": spec}),
        );
        self.apply(list).await?;
        old.wait_voters(3).await.map(|_| old)
    }
}
