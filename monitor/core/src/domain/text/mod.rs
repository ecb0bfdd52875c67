//! The one place where other processes' bytes become text that may be shown or stored.

mod credentials;

use crate::prelude::*;

/// Ends text that was cut.
pub const CUT_MARK: &str = "…";
const SHORT_CHARS: usize = 200;
/// U+2400 to U+241F picture the C0 controls, in their order: a line feed is shown as `␊`.
const CONTROL_PICTURES: u32 = 0x2400;

/// Valid UTF-8 with no control character and no credential.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Text(String);

impl Text {
    pub fn new(bytes: impl AsRef<[u8]>) -> Text {
        Text(credentials::redact(visible(bytes.as_ref())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        String::deserialize(deserializer).map(Text::new)
    }
}

/// Controls, line and paragraph separators, and the marks that change the direction of text.
fn steers_a_display(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn visible(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(steers_a_display) {
        return text.into_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..' ' => shown.extend(char::from_u32(CONTROL_PICTURES + u32::from(character))),
            _ if steers_a_display(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// An executable and its arguments, redacted. It displays as its command line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub executable: Text,
    /// From `argv[0]` on.
    pub args: Vec<Text>,
    /// Some arguments are missing from the end.
    pub truncated: bool,
}

impl Command {
    pub fn new<'a>(executable: &[u8], args: impl IntoIterator<Item = &'a [u8]>, truncated: bool) -> Command {
        let mut cleaned = Vec::new();
        let mut follows_secret_flag = false;
        for arg in args {
            let shown = visible(arg);
            let is_secret_flag = credentials::is_secret_flag(&shown);
            cleaned.push(Text(credentials::redact_argument(shown, follows_secret_flag)));
            follows_secret_flag = is_secret_flag;
        }
        Command { executable: Text::new(executable), args: cleaned, truncated }
    }

    pub fn base_name(&self) -> &str {
        self.executable.0.rsplit('/').next().unwrap_or_default()
    }

    /// The executable's base name.
    pub fn name(&self) -> Text {
        Text::new(self.base_name())
    }

    /// The start of the command line, ending in [`CUT_MARK`] if there is more.
    pub fn short(&self) -> Text {
        let line = self.to_string();
        match line.char_indices().nth(SHORT_CHARS) {
            Some((cut, _)) => Text::new(format!("{} {CUT_MARK}", &line[..cut])),
            None => Text::new(line),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.args.first().unwrap_or(&self.executable).as_str())?;
        for arg in self.args.iter().skip(1) {
            formatter.write_str(" ")?;
            formatter.write_str(arg.as_str())?;
        }
        if self.truncated { write!(formatter, " {CUT_MARK}") } else { Ok(()) }
    }
}
