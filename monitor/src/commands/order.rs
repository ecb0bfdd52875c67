//! `procwarden keep` and `procwarden reap`

use anyhow::Result;

use crate::commands::{Subject, leaks, wording};
use crate::control::protocol::Request;
use crate::control::view::Order;

pub fn keep(subject: &Subject, keep: bool) -> Result<()> {
    let order = subject.query.client.ask(Request::Keep { target: subject.target, keep })?;
    show(subject, &order, |name| match order.workload.kept {
        true => format!("Keeping {name}. To undo it: procwarden keep --undo {}", order.workload.id),
        false => format!("No longer keeping {name}."),
    })
}

pub fn reap(subject: &Subject) -> Result<()> {
    let (client, target) = (&subject.query.client, subject.target);
    let refusal = match client.ask(Request::Reap { target }) {
        Ok(order) => {
            return show(subject, &order, |name| match order.dry_run {
                true => format!("The daemon is in a dry run, so {name} will only be logged as reaped."),
                false => format!("Reaping {name}. For the outcome: procwarden explain {}", order.workload.id),
            });
        }
        Err(refusal) => refusal,
    };
    match leaks::reap_unknown_to_daemon(client, target) {
        Ok(Some(order)) => show(subject, &order, |name| match order.dry_run {
            true => format!("The daemon or the config is in a dry run, so {name} is left running."),
            false => format!("Reaped {name}."),
        }),
        Ok(None) if client.is_there() => Err(refusal),
        Ok(None) => Err(anyhow::anyhow!(
            "{refusal}\nWithout one, only what `procwarden leaks` lists can be reaped, and {target} is not in that."
        )),
        Err(error) => Err(error),
    }
}

fn show(subject: &Subject, order: &Order, confirm: impl FnOnce(&str) -> String) -> Result<()> {
    subject.query.style.show(order, |order| vec![confirm(&wording::workload(&order.workload))])
}
