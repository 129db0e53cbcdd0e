//! What the tests of several topics share.

pub mod disk;
pub mod edits;
pub mod flavour;
pub mod load;
pub mod member;
pub mod placement;
