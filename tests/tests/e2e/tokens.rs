//! The tokens of clients that log in by password.
