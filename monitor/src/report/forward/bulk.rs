//! The bulk API of Elasticsearch and OpenSearch.

use monitor_core::domain::Text;
use serde::Deserialize;
use serde_json::json;

use super::http::{Client, Reply, complete};
use super::record::Record;
use super::sink::{Fate, Fault, Sink};
use crate::report::settings::{Endpoint, ForwardSettings};

/// Elasticsearch's built-in template makes a data stream of a name of this form.
const DEFAULT_INDEX: &str = "logs-procwarden-default";
/// A closed index and a missing pipeline give each item status 400 too. Only these are surely about the event.
const EVENT_ERRORS: [&str; 3] =
    ["mapper_parsing_exception", "document_parsing_exception", "strict_dynamic_mapping_exception"];
const LONGEST_REASON: usize = 300;

pub struct Bulk {
    client: Client,
    index: String,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Cause,
    /// `used` comes with status 201. `not_enabled` and `failed` come with the status and the error of the rejection.
    failure_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    r#type: String,
    reason: Option<String>,
}

impl Bulk {
    pub fn new(settings: &ForwardSettings, url: &Endpoint) -> anyhow::Result<Bulk> {
        let index = settings.index.clone().unwrap_or_else(|| DEFAULT_INDEX.to_owned());
        let url = complete(&without_filter(url)?, "/_bulk", "/_bulk")?;
        Ok(Bulk { client: Client::new(settings, url, "ApiKey")?, index })
    }
}

/// `filter_path` takes fields out of the reply, and could hide a refusal.
fn without_filter(url: &Endpoint) -> anyhow::Result<Endpoint> {
    let pairs = url.0.query().into_iter().flat_map(|query| query.split('&'));
    let kept: Vec<_> = pairs.filter(|pair| !pair.starts_with("filter_path=")).collect();
    let separator = if kept.is_empty() { "" } else { "?" };
    format!("{}{}{separator}{}", url.origin(), url.0.path(), kept.join("&")).try_into()
}

impl Sink for Bulk {
    fn send(&mut self, records: &[Record]) -> Result<Vec<Fate>, Fault> {
        let body: String = records.iter().map(|record| operation(record, &self.index)).collect();
        fates(&self.client.post("application/x-ndjson", &body)?, records.len())
    }
}

/// `create` is the one operation that a data stream takes, and with an id it makes a repeat harmless.
fn operation(record: &Record, index: &str) -> String {
    let action = json!({"create": {"_index": index, "_id": record.id}});
    if record.is_ecs {
        return format!("{action}\n{}\n", record.json);
    }
    // A data stream needs this field, which OCSF lacks.
    format!("{action}\n{{\"@timestamp\":\"{}\",{}\n", humantime::format_rfc3339_millis(record.time), &record.json[1..])
}

fn fates(reply: &Reply, count: usize) -> Result<Vec<Fate>, Fault> {
    if !reply.is_success() {
        return Err(reply.fault(""));
    }
    match serde_json::from_slice::<Answer>(&reply.body) {
        Ok(answer) if answer.items.len() == count => {
            let index_works = answer.items.iter().any(|item| item.create.is_stored());
            Ok(answer.items.iter().map(|item| item.create.fate(index_works)).collect())
        }
        _ => Err(reply.fault("the reply does not give a result for each event; check the `url`")),
    }
}

impl Outcome {
    /// It was rejected, and is kept where no search of the data stream finds it.
    fn is_in_failure_store(&self) -> bool {
        self.failure_store.as_deref() == Some("used")
    }

    /// 409: an earlier attempt got through, and its reply did not.
    fn is_stored(&self) -> bool {
        matches!(self.status, 200..=299 | 409) && !self.is_in_failure_store()
    }

    fn fate(&self, index_works: bool) -> Fate {
        if self.is_stored() {
            return Fate::Taken;
        }
        if self.is_in_failure_store() {
            return Fate::Refused(Text::new("it went to the failure store; search INDEX::failures for the cause"));
        }
        let detail = format!("{} ({})", self.error.r#type, self.error.reason.as_deref().unwrap_or_default());
        let fault = Fault::of_status(self.status, None, &detail[..detail.floor_char_boundary(LONGEST_REASON)]);
        let is_to_blame = index_works || EVENT_ERRORS.contains(&self.error.r#type.as_str());
        if matches!(self.status, 400 | 413) && is_to_blame { Fate::Refused(fault.text) } else { Fate::Failed(fault) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::sink::FaultKind;
    use super::*;

    fn reply(items: &[(u16, &str)]) -> Reply {
        let item = |(status, kind): &(u16, &str)| json!({"create": {"status": status, "error": {"type": kind}}});
        let body = json!({"errors": true, "items": items.iter().map(item).collect::<Vec<_>>()});
        Reply { status: 200, retry_after: None, body: body.to_string().into() }
    }

    #[test]
    fn each_item_has_its_own_fate() {
        let items = [
            (201, ""),
            (409, "version_conflict_engine_exception"),
            (400, "document_parsing_exception"),
            (429, "es_rejected_execution_exception"),
            (500, "exception"),
            (403, "cluster_block_exception"),
        ];
        let fates = fates(&reply(&items), 6).unwrap();
        assert!(matches!(fates[..3], [Fate::Taken, Fate::Taken, Fate::Refused(_)]), "{fates:?}");
        assert!(matches!(&fates[3], Fate::Failed(Fault { kind: FaultKind::Busy { .. }, .. })));
        assert!(fates[4..].iter().all(|fate| matches!(fate, Fate::Failed(Fault { kind: FaultKind::Other, .. }))));
    }

    #[test]
    fn a_400_that_may_be_about_the_set_up_costs_an_event_only_if_another_was_stored() {
        for kind in ["illegal_argument_exception", "index_closed_exception"] {
            assert!(matches!(fates(&reply(&[(400, kind); 2]), 2).unwrap()[..], [Fate::Failed(_), Fate::Failed(_)]));
            assert!(matches!(
                fates(&reply(&[(400, kind), (201, "")]), 2).unwrap()[..],
                [Fate::Refused(_), Fate::Taken]
            ));
        }
        assert!(matches!(fates(&reply(&[(400, "mapper_parsing_exception")]), 1).unwrap()[..], [Fate::Refused(_)]));
    }

    #[test]
    fn an_event_in_the_failure_store_is_refused_and_does_not_show_that_the_index_works() {
        let failure =
            |status: u16, kind, store| json!({"status": status, "error": {"type": kind}, "failure_store": store});
        let items = [
            json!({"status": 201, "result": "created", "failure_store": "used"}),
            failure(400, "document_parsing_exception", "not_enabled"),
            failure(400, "document_parsing_exception", "failed"),
            failure(400, "illegal_argument_exception", "failed"),
        ];
        let body = json!({"items": items.map(|item| json!({"create": item}))}).to_string().into();
        let fates = fates(&Reply { status: 200, retry_after: None, body }, 4).unwrap();
        assert!(
            matches!(fates[..], [Fate::Refused(_), Fate::Refused(_), Fate::Refused(_), Fate::Failed(_)]),
            "{fates:?}"
        );
    }

    #[test]
    fn a_query_is_kept_but_for_a_filter_on_the_reply() {
        for (given, wanted) in
            [("?filter_path=items.*.status", ""), ("?a=b&filter_path=took&c=d", "?a=b&c=d"), ("", "")]
        {
            let url = without_filter(&Endpoint(format!("https://a/es{given}").parse().unwrap())).unwrap();
            assert_eq!(url.0.to_string(), format!("https://a/es{wanted}"));
        }
    }

    #[test]
    fn a_reply_that_leaves_an_event_out_delivers_nothing() {
        assert!(fates(&reply(&[(201, "")]), 2).is_err());
        assert!(fates(&Reply { status: 200, retry_after: None, body: b"OK".into() }, 1).is_err());
    }
}
