apiVersion: v2
appVersion: "0.1.0"
description: The controller that runs an etcd cluster for each EtcdCluster resource
name: etcd-launcher
version: "0.1.0"
