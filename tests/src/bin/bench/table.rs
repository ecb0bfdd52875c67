//! Samples, and the rows that sum them up.

/// A figure with a target.
pub fn judged(measure: &str, figure: &str, target: &str, met: bool) {
    println!("| {measure} | {figure} | {target} | {} |", if met { "yes" } else { "**no**" });
}

pub fn reported(measure: &str, figure: &str) {
    println!("| {measure} | {figure} | | |");
}

/// By nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

/// The range that holds the true median with 95% confidence. The count of samples below that median is binomial.
pub fn median_bounds(samples: &[f64]) -> [f64; 2] {
    let reach = (100.0 * 1.96 * 0.5 / (samples.len() as f64).sqrt()).ceil() as usize;
    [50 - reach, 50 + reach].map(|percent| percentile(samples, percent))
}

pub fn mib(kib: u64) -> String {
    format!("{:.2} MiB", kib as f64 / 1024.0)
}
