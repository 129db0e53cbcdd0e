//! A cluster whose objects and volumes are copied to another namespace.
