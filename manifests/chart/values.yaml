image:
  # Where etcd-controller and etcd-launcher are.
  registry: localhost
  # Their tag. Empty: the chart's version.
  tag: ""
  # A whole reference instead, such as one with a digest.
  controller: ""
  # The same, for the launcher of clusters that name none.
  launcher: ""
  # Of the controller's image.
  pullPolicy: IfNotPresent

# For the controller's image. A cluster names its own, in podTemplate.
imagePullSecrets: []

# One acts, and the others stand by.
replicas: 2

# Confine the controller to these, under a Role in each. Not the release's own. Empty: all.
namespaces: []

# Let a confined controller read nodes, which it needs to replace members on dead ones.
readNodes: false

# The cluster's DNS domain. Empty: the one that the pod is given.
clusterDomain: ""

# How many clusters may have healthy pods replaced at the same time. Null: the controller's default.
concurrentRollouts: null

# Let a cluster's serviceTemplate set externalIPs, with which its author can capture others' traffic.
allowExternalIPs: false

crds:
  # Install and upgrade the CRDs, the users' roles and the admission policies. Only one release can own them.
  install: true

# Of the controller's container.
resources:
  requests:
    cpu: 200m
    memory: 64Mi

# Of the controller's container.
securityContext:
  allowPrivilegeEscalation: false
  capabilities:
    drop:
    - ALL
  readOnlyRootFilesystem: true

# Of its pod.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# Of its pod.
podAnnotations: {}

# Of its pod.
nodeSelector: {}

# Of its pod.
affinity: {}

# Of its pod.
topologySpreadConstraints:
- labelSelector:
    matchLabels:
      app.kubernetes.io/name: etcd-controller
  matchLabelKeys:
  - pod-template-hash
  maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway

# Of its pod.
priorityClassName: ""

# Added to the two that move the pod off a dead node early.
tolerations: []

monitoring:
  # PodMonitors for the controller and all members. Needs the Prometheus Operator.
  podMonitors: false
  # A PrometheusRule with the alerts. Needs the Prometheus Operator.
  rules: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  dashboard: false
  # Labels on all three, for a Prometheus that selects by them.
  labels: {}
