//! The log file, the forwarders and the metrics, against real rsyslog and promtool and a scripted HTTP collector.

mod certificates;
mod collector;
mod file;
mod full_disk;
mod health;
mod host_name;
mod http;
mod metrics;
mod pins;
mod proxy;
mod receiver;
mod rotation;
mod shippers;
mod syslog;
mod warden;
mod webhook;
