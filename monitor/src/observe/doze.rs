//! On a quiet host the probes wake the daemon for any record, so that it need not keep looking for one.

use std::time::Duration;

use aya::maps::{Array, MapData};

use crate::clock;
use crate::model::identity::Moment;

/// A lull of this length makes a host quiet. It is also far longer than any run of a probe.
const LULL: Duration = Duration::from_millis(500);

pub struct Doze {
    flag: Array<MapData, u32>,
    last_record: Moment,
    flag_raised: Option<Moment>,
    is_dozing: bool,
}

impl Doze {
    pub fn new(flag: Array<MapData, u32>) -> Doze {
        Doze { flag, last_record: clock::now(), flag_raised: None, is_dozing: false }
    }

    /// Takes note of a reading of the ring buffer that `began` then.
    pub fn drained(&mut self, began: Moment, found_records: bool) {
        if found_records {
            self.last_record = began;
            self.flag_raised.take_if(|_| self.flag.set(0, 0, 0).is_ok());
        } else if self.flag_raised.is_none() && began.since(self.last_record) >= LULL {
            self.flag_raised = self.flag.set(0, 1, 0).ok().map(|()| clock::now());
        }
        // A probe that read the flag just before it was raised has left a record without a wake-up.
        self.is_dozing = !found_records && self.flag_raised.is_some_and(|raised| began.since(raised) >= LULL);
    }

    /// The ring buffer was empty, and the next record will wake the daemon.
    pub fn is_dozing(&self) -> bool {
        self.is_dozing
    }
}
