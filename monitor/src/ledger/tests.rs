use std::os::unix::fs::PermissionsExt;

use monitor_core::domain::State;
use serde_json::Value;

use super::*;

/// As the first release wrote it. Every later one has to open it whole.
const VERSION_1: &[u8] = include_bytes!("version-1.json");

fn ledger_in(directory: &Path) -> Ledger {
    let header = Header { version: VERSION, ..serde_json::from_slice(VERSION_1).unwrap() };
    Ledger { header, ..Ledger::in_directory(directory).unwrap() }
}

#[test]
fn version_1_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    let ledger = ledger_in(directory.path());
    let contents = ledger.parse(VERSION_1).unwrap();
    let marks: Vec<_> = contents.workloads.iter().map(|it| (it.state, it.kept)).collect();
    assert!(marks.len() == 3 && marks.contains(&(State::Owned, true)) && marks.contains(&(State::Detached, false)));

    ledger.write(&contents).unwrap();
    let written: Value = serde_json::from_slice(&fs::read(&ledger.path).unwrap()).unwrap();
    assert_eq!(written, serde_json::from_slice::<Value>(VERSION_1).unwrap());
}

#[test]
fn a_ledger_that_others_could_write_is_set_aside_and_a_private_one_is_not() {
    let directory = tempfile::tempdir().unwrap();
    let ledger = ledger_in(directory.path());
    ledger.write(&ledger.parse(VERSION_1).unwrap()).unwrap();
    assert_eq!(ledger.read_or_set_aside().unwrap().removals.len(), 1);

    fs::set_permissions(&ledger.path, fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!(ledger.read_or_set_aside(), None);
    assert!(directory.path().join("ledger.json.damaged").exists() && !ledger.path.exists());
}

proptest::proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn whatever_is_read_from_a_ledger_with_one_value_changed_can_be_written_and_read_again(
        place: proptest::sample::Index,
        value in r#"null|true|-1|[0-9]{1,21}|\[\]|"[0-9]{1,11}-[0-9]{1,21}"|"(\\u001b|--token |://|[ -!#-Z]){0,8}""#,
    ) {
        let mut lines: Vec<String> = str::from_utf8(VERSION_1).unwrap().lines().map(str::to_owned).collect();
        let mut fields: Vec<_> = lines.iter_mut().filter(|line| line.contains("\": ") && line.ends_with(',')).collect();
        let line = place.get_mut(&mut fields);
        **line = format!("{}\": {value},", line.split_once("\": ").unwrap().0);
        if let Ok(contents) = ledger_in(Path::new("/nowhere")).parse(lines.concat().as_bytes()) {
            assert_eq!(serde_json::from_value::<LedgerContents>(serde_json::to_value(&contents).unwrap()).unwrap(), contents);
        }
    }
}
