//! Values in `config` that etcd would reject.
