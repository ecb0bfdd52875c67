//! Redaction, and the cleaning of control characters.

use monitor_core::domain::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn command(args: &[&str]) -> Command {
    Command::new(b"/usr/bin/node", args.iter().map(|arg| arg.as_bytes()), false)
}

/// Each holds `hunter2` where a credential goes.
const LEAKS: &[&[&str]] = &[
    &["--password=hunter2"],
    &["--password", "hunter2"],
    &["--password", "-hunter2"],
    &["-token", "hunter2"],
    &["--api-key", "hunter2"],
    &["--key=hunter2"],
    &["--accessKey=hunter2"],
    &["--CLIENT_SECRET", "hunter2"],
    &["--no-auth", "--token", "hunter2"],
    &["--env=AWS_SECRET_ACCESS_KEY=hunter2"],
    &["PGPASSWORD=hunter2"],
    &["-Djavax.net.ssl.keyStorePassword=hunter2"],
    &["--proxy-server=http://bob:hunter2@proxy:3128"],
    &["--proxy-server=bob:hunter2@proxy:3128"],
    &["https://hunter2@example.org/repo.git"],
    &["https://bob:a@hunter2@example.org/"],
    &["https://bob:a/hunter2@example.org/"],
    &["wss://example.org/?page=2&token=hunter2&b=1"],
    &["https://example.org/#access_token=hunter2"],
    &["https://example.org/?X-Amz-Signature=hunter2"],
    &["https://example.org/?next=%2F%3Ftoken%3Dhunter2"],
    &["-H", "Authorization: Bearer hunter2"],
    &["-H", "x-api-key: hunter2"],
    &[r#"{"password":"a hunter2"}"#],
    &["-e", r#"spawn("login",["--token","hunter2","next"])"#],
    &["-c", "run([b'--password', b'a hunter2'])"],
    &["sh", "-c", "login --password 'a hunter2' && go"],
    &["sh", "-c", "login --password=a\\ hunter2"],
    &["sh", "-c", "cd /\nlogin\t--password\thunter2"],
];

#[test]
fn redacts_credentials_in_arguments_and_in_a_joined_line() {
    for args in LEAKS {
        let joined = format!("node {} last", args.join(" "));
        for shown in [command(args).to_string(), command(&[&joined]).to_string(), Text::new(&joined).to_string()] {
            assert!(!shown.contains("hunter2") && shown.contains("[redacted]"), "{args:?} gave {shown}");
        }
        assert!(Text::new(&joined).as_str().ends_with(" last"), "{joined}");
    }
}

#[test]
fn a_secret_argument_is_redacted_to_its_end() {
    let shown = command(&["--password=a b", "--token", "c d", "Cookie: e=1; f=2", "kept"]).to_string();
    assert_eq!(shown, "--password=[redacted] --token [redacted] Cookie: [redacted] kept");
}

#[test]
fn keeps_the_rest_of_a_url() {
    let shown = Text::new("wss://bob:pw@example.org:9222/a?token=abc&page=2");
    assert_eq!(shown.as_str(), "wss://[redacted]@example.org:9222/a?token=[redacted]&page=2");
}

#[test]
fn leaves_harmless_arguments_alone() {
    let line = "chrome --password-store=basic --use-mock-keychain about:blank --disable-password-generation \
        --disable-features=PasswordManager,Translate --proxy-bypass-list=<-loopback> --user-data-dir=/tmp/a \
        http://localhost:3000/@vite/client?page=2 https://example.org/pkg@1.0 git@example.org:a/b.git \
        http://[::1]:80/@a /node_modules/@playwright/mcp/cli.js";
    assert_eq!(Text::new(line).as_str(), line);
    assert_eq!(command(&line.split(' ').collect::<Vec<_>>()).to_string(), line);
}

#[test]
fn shows_controls_overrides_and_bad_bytes() {
    assert_eq!(Text::new(b"a\nb\x1b[2J\xff\xe2\x80\xaec\x7f").as_str(), "a␊b␛[2J\u{fffd}\\u{202e}c\\u{7f}");
}

#[test]
fn stored_text_is_cleaned_when_read() {
    let text: Text = serde_json::from_str(r#""\u001b --token abc""#).unwrap();
    assert_eq!(text.as_str(), "␛ --token [redacted]");
}

#[test]
fn a_short_command_line_marks_its_cut_wherever_it_falls() {
    assert_eq!(command(&["node", "a.js"]).short().as_str(), "node a.js");
    assert_eq!(Command::new(b"/bin/a", [&b"a"[..]], true).short().as_str(), "a …");
    for padding in 170..210 {
        let short = command(&[&"é".repeat(padding), "--token", "abc", &"x".repeat(50)]).short();
        assert!(short.as_str().ends_with(CUT_MARK) && short.as_str().chars().count() < 215, "{short}");
    }
}

fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        ["--token", "key", "=", " ", "://", ":", "@", "?", "&", "'", "\"", "\\", "\n", "/", "%3D", "é", "a", ","];
    let known = prop::sample::select(pieces.to_vec()).prop_map(|piece| piece.as_bytes().to_vec());
    let piece = prop_oneof![5 => known, 1 => prop::collection::vec(any::<u8>(), 1..3)];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn cleaning_twice_changes_nothing_and_leaves_no_control(bytes in awkward_bytes()) {
        let command = Command::new(&bytes, [&bytes[..], &bytes[..]], false);
        for text in command.args.iter().chain([&command.executable, &command.short()]) {
            prop_assert_eq!(&Text::new(text.as_str()), text);
            prop_assert!(!text.as_str().contains(char::is_control));
        }
    }

    #[test]
    fn no_neighbour_uncovers_a_secret_argument(other in awkward_bytes(), leak in prop::sample::select(LEAKS)) {
        let args = [&other[..]].into_iter().chain(leak.iter().map(|arg| arg.as_bytes())).chain([&other[..]]);
        prop_assert!(!Command::new(b"a", args, false).to_string().contains("hunter2"));
    }

    #[test]
    fn a_leak_with_anything_put_into_it_is_cleaned_for_good(
        leak in prop::sample::select(LEAKS),
        at: prop::sample::Index,
        other in awkward_bytes(),
    ) {
        let line = leak.join(" ").into_bytes();
        let (before, after) = line.split_at(at.index(line.len()));
        let text = Text::new([before, &other, after].concat());
        prop_assert!(!text.as_str().contains(char::is_control));
        prop_assert_eq!(Text::new(text.as_str()), text);
    }
}
