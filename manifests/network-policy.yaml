# Optional: limits who can connect to the members of one cluster. Replace "demo" with the cluster's
# name, and apply this in the cluster's namespace. See docs/security.md.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-members
spec:
  podSelector:
    matchLabels:
      etcdlauncher.io/cluster: demo
      etcdlauncher.io/component: member
  policyTypes: [Ingress]
  ingress:
    # Members reach each other on every port.
    - from:
        - podSelector:
            matchLabels:
              etcdlauncher.io/cluster: demo
              etcdlauncher.io/component: member
    # The controller reads reports. A confined one runs in another namespace than this.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: etcd-system
      ports:
        - port: 2383
    # A restore's Job hands a snapshot to a launcher.
    - from:
        - podSelector:
            matchLabels:
              etcdlauncher.io/cluster: demo
              etcdlauncher.io/component: restore
      ports:
        - port: 2383
    # Clients: labelled pods of this namespace, and every pod of a labelled namespace. The pods that
    # take backups have the label.
    - from:
        - podSelector:
            matchLabels:
              etcdlauncher.io/client-of: demo
        - namespaceSelector:
            matchLabels:
              etcdlauncher.io/client-of: demo
      ports:
        - port: 2379
    # Metrics. The kubelet's probes need no rule: a pod's own node is always let in.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 2381
        - port: 2382
