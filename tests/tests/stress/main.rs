//! Trials under abuse, in a quick form. `PROCWARDEN_STRESS=full` runs them at full size, and `PROCWARDEN_SEED`
//! chooses other random moments.

mod churn;
mod crashes;
mod flood;
mod overflow;
mod reuse;
mod scarcity;

use procwarden_tests::{Browser, Puppet, Running};

fn size(quick: usize, full: usize) -> usize {
    match std::env::var("PROCWARDEN_STRESS").as_deref() {
        Ok("full") => full,
        Ok(other) => panic!("PROCWARDEN_STRESS is {other:?}: set it to `full`, or leave it unset"),
        Err(_) => quick,
    }
}

fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("PROCWARDEN_SEED").map_or(1, |seed| seed.parse().expect("a number")))
}

/// An owner that is connected to its browser.
fn pair() -> (Puppet, Running) {
    let mut owner = Puppet::start("script");
    let browser = owner.open(&Browser::new());
    owner.connect(browser.port);
    (owner, browser)
}
