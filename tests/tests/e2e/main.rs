//! End-to-end tests, one module for each topic. They run inside the lab: see `make e2e`.
//!
//! The modules `domain`, `ipv6` and `dual_stack` each need a lab of that kind.

mod apiserver;
mod auth;
mod backups;
mod changes;
mod chart;
mod claims;
mod config;
mod confined;
mod controller;
mod copies;
mod corruption;
mod damage;
mod deletion;
mod dns;
mod domain;
mod dual_stack;
mod every_field;
mod everyday;
mod examples;
mod fault_run;
mod growth;
mod harness;
mod healing;
mod ipv6;
mod joining;
mod logs;
mod monitoring;
mod moving_in;
mod networks;
mod nodes;
mod plugin;
mod probes;
mod resize;
mod restarts;
mod restore;
mod standalone;
mod support;
mod termination;
mod tls;
mod tokens;
mod upgrade;
mod upkeep;
mod validation;
mod versions;
