//! What the launcher reads from disk: etcd's log, the volume, and the resolver's files.

mod disk;
mod log;
mod netconf;
mod tail;
mod wal;
