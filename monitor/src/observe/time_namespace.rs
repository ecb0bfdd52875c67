//! A time namespace can shift the boot clock, by which every process gets its id and its age.
//!
//! The probes read the host's clock, and so does a daemon outside, so one process would have two ids and could lose its
//! keep mark. The shift cannot be undone exactly: procfs adds it in nanoseconds and then cuts the sum to ticks, and on
//! Linux 5.10 it adds nothing although the clock does.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};

const OFFSETS: &str = "/proc/self/timens_offsets";

pub fn ensure_hosts_boot_clock() -> Result<()> {
    let offsets = match fs::read_to_string(OFFSETS) {
        // The kernel has no time namespaces.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.with_context(|| format!("cannot read {OFFSETS}"))?,
    };
    let shift = boot_clock_shift(&offsets).with_context(|| format!("cannot parse {OFFSETS}"))?;
    ensure!(
        shift == 0.0,
        "this time namespace shifts the boot clock by {shift} s, so processes would get wrong ids and ages: \
         run procwarden in the host's time namespace, as `nsenter --time --target 1` does on the host"
    );
    Ok(())
}

/// In seconds, from a line such as `boottime  -2  500000000`.
fn boot_clock_shift(offsets: &str) -> Option<f64> {
    offsets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["boottime", seconds, nanos] => Some(seconds.parse::<f64>().ok()? + nanos.parse::<f64>().ok()? / 1e9),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::boot_clock_shift;

    #[test]
    fn any_shift_of_the_boot_clock_counts_and_none_of_the_monotonic_clock() {
        assert_eq!(boot_clock_shift("monotonic        1000         0\nboottime            0         0\n"), Some(0.0));
        assert_eq!(boot_clock_shift("monotonic           0         0\nboottime           -2 500000000\n"), Some(-1.5));
        assert_eq!(boot_clock_shift("monotonic           0         0\nboottime            0         1\n"), Some(1e-9));
        assert_eq!(boot_clock_shift("monotonic           0         0\n"), None);
    }
}
