# An encrypted backup of the cluster "demo" every night and before each minor upgrade, with every
# change in between and a weekly drill. The bucket and the two Secrets are yours to make: see
# docs/backups.md.
apiVersion: etcdlauncher.io/v1alpha1
kind: EtcdBackupSchedule
metadata:
  name: nightly
spec:
  clusterName: demo
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  beforeUpgrade: true
  retention:
    count: 14
  continuous: {}
  verify: {schedule: "@weekly"}
  store:
    url: s3://example-backups/etcd
    region: eu-central-1
    secretName: s3
    encryptionKeySecretRef:
      name: backup-key
      key: key
