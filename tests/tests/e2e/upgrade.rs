//! What the last release made, under this one.
