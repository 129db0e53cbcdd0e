//! Everything that knows etcd as a program: its flags, its process, its log and its API.

pub mod api;
pub mod auth;
pub mod binary;
pub mod channel;
pub mod defaults;
pub mod diagnosis;
pub mod error;
pub mod flags;
pub mod isolated;
pub mod limits;
pub mod liveness;
pub mod process;
pub mod proto;
pub mod session;

mod oom;
