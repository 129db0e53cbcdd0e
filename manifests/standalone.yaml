# etcd under the launcher, with no controller. See docs/standalone.md.
#
# To grow, raise the StatefulSet's replicas and then the roster's size. To shrink, lower the size,
# wait until `etcdctl member list` lacks the leaving members, and then lower the replicas.
apiVersion: v1
kind: ConfigMap
metadata:
  name: etcd-roster
data:
  roster.yaml: |
    size: 3
---
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  selector:
    app.kubernetes.io/name: etcd
  ports:
    - {name: client, port: 2379}
---
apiVersion: v1
kind: Service
metadata:
  name: etcd-members
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: etcd
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: reports, port: 2383}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  replicas: 3
  serviceName: etcd-members
  # No pod is ready without a quorum, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etcd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: etcd
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: etcd
      initContainers:
        - name: install-launcher
          image: localhost/etcd-launcher:0.1.0
          args: [install, --to=/launcher]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: launcher, mountPath: /launcher}
      containers:
        - name: etcd
          image: gcr.io/etcd-development/etcd:v3.6.17
          command: [/launcher/etcd-launcher, run]
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: etcd-metrics, containerPort: 2381}
            - {name: launcher, containerPort: 2382}
            - {name: reports, containerPort: 2383}
          readinessProbe:
            httpGet: {path: /readyz, port: launcher}
            periodSeconds: 1
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: launcher}
            periodSeconds: 5
            timeoutSeconds: 15
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: roster, mountPath: /etc/etcd-launcher/roster, readOnly: true}
            - {name: launcher, mountPath: /launcher, readOnly: true}
            # The launcher keeps its peers' addresses here, so that etcd waits for no DNS cache.
            - {name: launcher, mountPath: /etc/hosts, subPath: hosts}
      volumes:
        - {name: launcher, emptyDir: {}}
        - {name: roster, configMap: {name: etcd-roster}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
# Founds the cluster, once. Take it out of your copy of this file afterwards: if it were made again
# after every volume was lost, it would found an empty cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: etcd-found
spec:
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: found
          image: localhost/etcd-launcher:0.1.0
          args: [found, --to=etcd-0.etcd-members]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
