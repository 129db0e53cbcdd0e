//! etcd's errors, classified. gRPC's codes are too coarse for that, so this file matches their text.

use std::error::Error as _;

/// Displays etcd's own words, without gRPC's wrapping.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Option<Kind>,
    message: String,
}

/// The errors that a caller acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Compacted,
    /// The member that was asked has not been connected to enough of its peers for long enough.
    UnhealthyCluster,
    AuthIsOff,
    WrongPassword,
    NoPasswordUser,
    NoSuchUser,
    RoleExists,
    /// It has expired, or users have changed since it was issued.
    OldToken,
    LeaseExists,
    /// The answer is larger than we take.
    TooLarge,
}

/// From `api/v3rpc/rpctypes/error.go` and `server/auth/store.go`, in etcd 3.5 to 3.7. The first match counts.
const WORDS: [(&str, Kind); 11] = [
    ("required revision has been compacted", Kind::Compacted),
    ("unhealthy cluster", Kind::UnhealthyCluster),
    ("authentication is not enabled", Kind::AuthIsOff),
    ("no password user", Kind::NoPasswordUser),
    ("authentication failed", Kind::WrongPassword),
    ("user name not found", Kind::NoSuchUser),
    ("role name already exists", Kind::RoleExists),
    ("revision of auth store is old", Kind::OldToken),
    ("invalid auth token", Kind::OldToken),
    ("lease already exists", Kind::LeaseExists),
    // This one is tonic's.
    ("decoded message length too large", Kind::TooLarge),
];

impl Kind {
    pub fn of(error: &anyhow::Error) -> Option<Kind> {
        error.downcast_ref::<Error>()?.kind
    }

    /// Takes an error of this kind for a success.
    pub fn ignore<T>(self, outcome: anyhow::Result<T>) -> anyhow::Result<()> {
        match outcome {
            Err(error) if Kind::of(&error) == Some(self) => Ok(()),
            other => other.map(drop),
        }
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Error {
        let cause = std::iter::successors(status.source(), |&cause| cause.source()).last();
        let message = cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
        let known = WORDS.iter().find(|(words, _)| message.contains(words));
        let kind = known.map(|(_, kind)| *kind);
        Error { kind, message }
    }
}
