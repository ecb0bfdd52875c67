//! The core's inputs are plain data, and nothing else decides what it does.

use monitor_core::domain::{Moment, Port};
use monitor_core::{Core, Inheritance, Input, Outputs, Policy};

use crate::driver::{Driver, MINUTE, Observer, defaults, with_preset};
use crate::world::{FAILED, INIT};

#[derive(Default)]
struct Transcript {
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Observer for Transcript {
    fn input(&mut self, at: Moment, input: &Input) {
        self.inputs.push(serde_json::to_string(&(at, input)).unwrap());
    }

    fn outputs(&mut self, outputs: &Outputs) {
        self.outputs.push(format!("{:?} {:?}", outputs.events, outputs.orders));
    }
}

#[test]
fn inputs_that_are_read_back_from_json_give_the_same_events_and_orders() {
    let mut driver = Driver::observed(defaults(), Transcript::default());
    let mut fresh = Core::new(defaults(), driver.mode.clone(), Inheritance::default(), driver.world.now);
    driver.start();
    let [(first, orphan), (second, kept), (_, aged)] = [(); 3].map(|()| driver.script_with_browser());
    driver.world.ports.insert(aged, Port { namespace: 1, number: 9222 });
    driver.world.is_full = true;
    let stray = driver.world.spawn(INIT, "node puppeteer.js");
    driver.world.is_full = false;
    driver.run_for(MINUTE);
    driver.world.connect(stray, aged);
    assert_eq!(driver.give(Input::Keep { workload: kept, keep: true }).refusal, None);
    driver.world.exit(first, FAILED);
    driver.world.kill(second, INIT);
    driver.run_for(MINUTE);
    driver.reload(Policy { max_age: Some(MINUTE), ..with_preset() });
    driver.run_for(MINUTE);
    assert_eq!((driver.signalled, driver.removed), (vec![orphan, aged, stray], vec![orphan]));

    let mut replayed = Transcript::default();
    for line in &driver.observer.inputs {
        let (at, input) = serde_json::from_str(line).unwrap();
        replayed.outputs(&fresh.step(at, input));
    }
    assert_eq!(replayed.outputs, driver.observer.outputs);
}
