//! The built-in catalogue against command lines as launchers really make them.

use monitor_core::catalogue::{Catalogue, Classifier, Program};

/// The line starts with any variables, and its first other word is the executable. Returns the workload's name, whether
/// it is headless, and what its profile is, or else that it is a browser's child or nothing.
fn classified(classifier: &Classifier, line: &str) -> String {
    let words: Vec<_> = line.split(' ').collect();
    let (variables, words) = words.split_at(words.iter().position(|word| word.starts_with('/')).unwrap());
    let args = words.join("\0") + "\0";
    let program = Program { executable: words[0].as_bytes(), args: args.as_bytes(), args_cut: false };
    let image = classifier.classify(program, variables.join("\0").as_bytes());
    let Some(traits) = &image.traits else {
        let holders = classifier.catalogue.workloads.iter().filter(|entry| image.belongs_in(entry));
        return holders.map(|entry| format!("helper of {}", entry.name)).next().unwrap_or("nothing".to_owned());
    };
    let profile = match (traits.removable_profile(), &traits.temporary_profile) {
        (Some(_), _) => ", throwaway",
        (None, Some(_)) => ", bare",
        (None, None) => "",
    };
    let (headless, piped) =
        (traits.headless.then_some(", headless"), (!traits.control_fds.is_empty()).then_some(", piped"));
    [&traits.entry.name, headless.unwrap_or(""), piped.unwrap_or(""), profile].concat()
}

#[test]
fn each_command_line_of_the_table_is_what_the_table_says() {
    let classifier = Classifier { catalogue: Catalogue::built_in_plus(Catalogue::default()), ..Classifier::default() };
    let rows = include_str!("command-lines.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut seen = String::new();
    for (expected, line) in rows.map(|row| row.split_once(" | ").unwrap()) {
        assert_eq!(classified(&classifier, line), expected, "{line}");
        seen += &format!("{expected},\n");
    }
    for entry in &classifier.catalogue.workloads {
        assert!(seen.lines().any(|it| it.starts_with(&format!("{},", entry.name))), "no line is for {}", entry.name);
    }
}
