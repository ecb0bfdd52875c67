//! Browsers come and go without end. `cargo xtask bench soak` does this with real ones, and measures memory too.

use procwarden_tests::{Daemon, isolated, load, usage, wait_until};
use serde_json::Value;

use crate::{pair, size};

#[test]
fn reap_after_reap_leaves_no_descriptor_and_nothing_in_the_ledger() {
    isolated(|| {
        let daemon = Daemon::start();
        let at_rest = usage::descriptors(daemon.pid()).len();
        let (_owner, in_use) = pair();
        load::orphans(size(30, 1200));

        wait_until("the daemon's descriptors to close", || usage::descriptors(daemon.pid()).len() <= at_rest);
        wait_until("only the browser in use to be in the ledger", || {
            let ledger: Value = serde_json::from_str(&daemon.ledger()).unwrap_or_default();
            ["workloads", "litter"].map(|list| ledger[list].as_array().map(Vec::len)) == [Some(1), Some(0)]
        });
        daemon.expect_spared(&in_use);
    });
}
