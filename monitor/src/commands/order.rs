//! `procwarden keep` and `procwarden reap`

use anyhow::Result;

use crate::commands::{Subject, wording};
use crate::control::protocol::Request;
use crate::control::view::Order;

pub fn keep(subject: &Subject, keep: bool) -> Result<()> {
    give(subject, Request::Keep { target: subject.target, keep }, |order, name| {
        if order.workload.kept {
            format!("Keeping {name}. To undo it: procwarden keep --undo {}", order.workload.id)
        } else {
            format!("No longer keeping {name}.")
        }
    })
}

pub fn reap(subject: &Subject) -> Result<()> {
    give(subject, Request::Reap { target: subject.target }, |order, name| {
        if order.dry_run {
            format!("The daemon is in a dry run, so {name} will only be logged as reaped.")
        } else {
            format!("Reaping {name}. For the outcome: procwarden explain {}", order.workload.id)
        }
    })
}

fn give(subject: &Subject, request: Request, confirm: impl FnOnce(&Order, &str) -> String) -> Result<()> {
    let order: Order = subject.query.client.ask(request)?;
    subject.query.style.show(&order, |order| vec![confirm(order, &wording::workload(&order.workload))])
}
