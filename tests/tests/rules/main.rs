//! The rules and the daemon's own conduct, with stand-ins for browsers and launchers.

mod catalogue;
mod clients;
mod conditions;
mod containers;
mod displays;
mod drivers;
mod handoffs;
mod hung_reads;
mod ledger;
mod log;
mod marks;
mod mass_deaths;
mod old_launchers;
mod preset;
mod profile_makers;
mod profiles;
mod profiles_out_of_sight;
mod recent_use;
mod shells;
mod sweep;
mod wrappers;
