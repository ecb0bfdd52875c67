//! Finds credentials in text whose control characters are already pictures. It runs for every exec, so it looks
//! closer only at the few characters that can introduce one.

use core::ops::Range;

use super::CUT_MARK;
use crate::prelude::*;

const REDACTED: &str = "[redacted]";

/// A name that holds one of these anywhere names a secret.
const SECRET_PARTS: [&str; 7] = ["password", "passwd", "passphrase", "secret", "token", "credential", "apikey"];
/// These count only as a whole word of a name: `--use-mock-keychain` and `--proxy-bypass-list` are harmless.
const SECRET_WORDS: [&str; 9] = ["key", "keys", "pass", "pw", "pwd", "auth", "authorization", "cookie", "jwt"];
/// In a URL's query, these carry a grant too.
const SECRET_PARAMETERS: [&str; 7] = ["code", "sig", "signature", "session", "sessionid", "sid", "ticket"];
/// Every launcher passes this to Chrome. Its value names a key ring.
const HARMLESS_FLAG: &str = "--password-store";
/// In `Authorization: Bearer abc`, the secret is the second word.
const AUTHORIZATION_SCHEMES: [&str; 5] = ["bearer ", "basic ", "token ", "splunk ", "apikey "];

/// A space, or the picture of a NUL, tab, line feed or carriage return.
fn is_gap(character: char) -> bool {
    matches!(character, ' ' | '␀' | '␉' | '␊' | '␍')
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

fn is_any_of(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

fn starts_like(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

fn is_secret_name(name: &str) -> bool {
    let bytes = name.as_bytes();
    let has_part = (0..bytes.len()).any(|at| SECRET_PARTS.iter().any(|part| starts_like(&bytes[at..], part)));
    // `accessKey`, `SSHPASS`: the last word of a name that has no separators.
    let has_ending =
        ["key", "pass"].iter().any(|end| starts_like(&bytes[bytes.len().saturating_sub(end.len())..], end));
    let has_word = bytes.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| is_any_of(word, &SECRET_WORDS));
    (has_part || has_ending || has_word) && name != HARMLESS_FLAG
}

/// Whether the word after this one is a secret, as after `--password`.
pub fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && word.bytes().all(is_name_byte) && is_secret_name(word)
}

/// After a switch such as `--disable-password-generation` comes the next flag, not a value.
fn is_value(word: &str) -> bool {
    !word.is_empty() && !word.starts_with("--") && word != CUT_MARK
}

/// An argument has known bounds, so a secret in it runs to its end, spaces and all.
pub fn redact_argument(mut argument: String, follows_secret_flag: bool) -> String {
    if follows_secret_flag && is_value(&argument) {
        return REDACTED.to_owned();
    }
    let (name, rest) = argument.split_at(argument.bytes().take_while(|b| is_name_byte(*b)).count());
    let separator = ["=", ": "].into_iter().find(|separator| rest.starts_with(separator));
    if let Some(separator) = separator.filter(|separator| rest.len() > separator.len() && is_secret_name(name)) {
        argument.replace_range(name.len() + separator.len().., REDACTED);
    }
    redact(argument)
}

/// Repeats until nothing changes, which makes it idempotent. Each change leaves less of the original, so it ends.
pub fn redact(mut text: String) -> String {
    while let Some(changed) = redact_once(&text) {
        text = changed;
    }
    text
}

fn redact_once(text: &str) -> Option<String> {
    let mut result = String::new();
    let mut copied = 0;
    // What comes before this has been searched for the start of a secret.
    let mut floor = 0;
    for (at, character) in text.char_indices() {
        if at < floor {
            continue;
        }
        let secret = match character {
            '=' => assigned_secret(text, at, at + 1),
            '%' if starts_like(&text.as_bytes()[at..], "%3d") => assigned_secret(text, at, at + 3),
            ':' if text[at..].starts_with("://") => url_user_info(text, at + 3),
            ':' => labelled_secret(text, at).or_else(|| bare_password(text, at + 1)),
            ',' => listed_secret(text, at),
            _ if is_gap(character) => flagged_secret(text, at),
            _ => None,
        };
        let Some(secret) = secret.filter(|secret| !secret.is_empty()) else { continue };
        floor = secret.end;
        if &text[secret.clone()] != REDACTED {
            result.push_str(&text[copied..secret.start]);
            result.push_str(REDACTED);
            copied = secret.end;
        }
    }
    (copied > 0).then(|| result + &text[copied..])
}

/// Splits the name off the end of `text`.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.len() - text.bytes().rev().take_while(|byte| is_name_byte(*byte)).count())
}

fn span(text: &str, start: usize, ends_at: impl Fn(char) -> bool) -> Range<usize> {
    start..text[start..].find(ends_at).map_or(text.len(), |length| start + length)
}

/// One word as a shell reads it: quotes and backslashes keep spaces inside.
fn shell_word(text: &str, start: usize) -> Range<usize> {
    let mut quote = None;
    let mut escaped = false;
    for (length, character) in text[start..].char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if length == 0 => quote = Some(character),
            _ if quote.is_none() && is_gap(character) => return start..start + length,
            _ => {}
        }
    }
    start..text.len()
}

/// `--token=abc`, `API_KEY=abc`, `?token=abc&page=2`
fn assigned_secret(text: &str, sign: usize, value: usize) -> Option<Range<usize>> {
    let (before, name) = split_name(&text[..sign]);
    if before.ends_with(['?', '&', '#']) {
        let last_word = name.rsplit(['-', '_']).next().unwrap_or(name);
        let is_secret = is_secret_name(name) || is_any_of(last_word.as_bytes(), &SECRET_PARAMETERS);
        return is_secret.then(|| span(text, value, |character| character == '&' || is_gap(character)));
    }
    is_secret_name(name).then(|| shell_word(text, value))
}

/// `--token abc`
fn flagged_secret(text: &str, gap: usize) -> Option<Range<usize>> {
    if !is_secret_flag(split_name(&text[..gap]).1) {
        return None;
    }
    let value = shell_word(text, span(text, gap, |character| !is_gap(character)).end);
    is_value(&text[value.clone()]).then_some(value)
}

/// `["--token", "abc"]`, as in JSON or in the script of a `node -e`
fn listed_secret(text: &str, comma: usize) -> Option<Range<usize>> {
    const QUOTES: [char; 2] = ['"', '\''];
    if !is_secret_flag(split_name(text[..comma].strip_suffix(QUOTES)?).1) {
        return None;
    }
    // Python may have a letter before the quote.
    let opening = span(text, comma + 1, |next| !is_gap(next) && !next.is_ascii_lowercase()).end;
    let quote = text[opening..].chars().next().filter(|next| QUOTES.contains(next))?;
    let value = span(text, opening + 1, |next| next == quote);
    is_value(&text[value.clone()]).then_some(value)
}

/// `Authorization: Bearer abc`, `X-Api-Key: abc`, `"password":"abc"`; but not prose, as in `bad token: too short`.
fn labelled_secret(text: &str, colon: usize) -> Option<Range<usize>> {
    let label = text[..colon].trim_end_matches(['"', '\'']);
    let (before, name) = split_name(label);
    let is_header = name.starts_with(|first: char| first.is_ascii_uppercase()) || name.contains('-');
    let is_label = label.len() < colon || is_header || name == "authorization";
    if !is_label || before.ends_with('/') || !is_secret_name(name) {
        return None;
    }
    let start = span(text, colon + 1, |character| !is_gap(character)).end;
    let scheme = AUTHORIZATION_SCHEMES.into_iter().find(|scheme| starts_like(&text.as_bytes()[start..], scheme));
    Some(shell_word(text, start + scheme.map_or(0, str::len)))
}

/// `ws://user:abc@host`, also with a `/` that should have been escaped; but not `http://host:80/@vite`.
fn url_user_info(text: &str, start: usize) -> Option<Range<usize>> {
    let authority = &text[span(text, start, |c| matches!(c, '/' | '?' | '#') || is_gap(c))];
    let has_no_port =
        !authority.starts_with('[') && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let searched = if has_no_port && !authority.contains('@') { &text[span(text, start, is_gap)] } else { authority };
    searched.rfind('@').map(|length| start..start + length)
}

/// `--proxy-server=user:abc@host:3128`
fn bare_password(text: &str, start: usize) -> Option<Range<usize>> {
    let rest = &text[span(text, start, |character| matches!(character, '/' | ':') || is_gap(character))];
    rest.rfind('@').map(|length| start..start + length)
}
