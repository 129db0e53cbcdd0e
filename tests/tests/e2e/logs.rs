//! Values so large that etcd's log would outgrow the disk or the memory.
