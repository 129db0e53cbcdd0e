//! Members whose data differs, whoever leads and whoever starts.
