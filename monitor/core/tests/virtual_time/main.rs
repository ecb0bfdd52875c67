//! The core in virtual time, against a made-up kernel.

mod conduct;
mod daemons;
mod dry_run;
mod job_clients;
mod limits;
mod listeners;
mod live_limits;
mod looks;
mod orphans;
mod preset;
mod procfs;
mod relays;
mod replay;
mod runner;
mod scopes;
mod simulation;
mod timing;
mod verdicts;
mod world;
