//! Claims that are deleted while their pods run.
