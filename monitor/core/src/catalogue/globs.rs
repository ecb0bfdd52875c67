//! Lists of patterns with `*` and `?`.

use wildmatch::WildMatch;

use crate::prelude::*;

/// Patterns that each match a whole name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Globs(Vec<Glob>);

#[derive(Clone, Debug, PartialEq)]
struct Glob {
    text: String,
    /// The first and last bytes of `text`, where they are no wildcards.
    first: Option<u8>,
    last: Option<u8>,
    /// How much of `text` comes before its first wildcard.
    literal: usize,
    pattern: WildMatch,
}

impl From<Vec<String>> for Globs {
    fn from(texts: Vec<String>) -> Globs {
        let compile = |text: String| {
            let unless_wild = |byte: Option<u8>| byte.filter(|byte| !b"*?".contains(byte));
            let (first, last) = (unless_wild(text.bytes().next()), unless_wild(text.bytes().next_back()));
            let literal = text.find(['*', '?']).unwrap_or(text.len());
            Glob { first, last, literal, pattern: WildMatch::new(&text), text }
        };
        Globs(texts.into_iter().map(compile).collect())
    }
}

impl Serialize for Globs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.texts())
    }
}

impl Globs {
    pub fn of(texts: &[&str]) -> Globs {
        Globs::from(texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|glob| glob.has_ends_of(name) && glob.matches(name))
    }

    pub fn extend(&mut self, more: Globs) {
        self.0.extend(more.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|glob| glob.text.as_str())
    }

    /// Like `matches`, but a wildcard does not cross a slash.
    pub fn matches_path(&self, path: &str) -> bool {
        let depth = path.matches('/').count();
        self.0.iter().any(|glob| glob.text.matches('/').count() == depth && glob.matches(path.as_bytes()))
    }
}

impl Glob {
    /// Every exec meets every glob, and the first and last bytes reject nearly all.
    fn has_ends_of(&self, name: &[u8]) -> bool {
        self.first.is_none_or(|byte| name.first() == Some(&byte))
            && self.last.is_none_or(|byte| name.last() == Some(&byte))
    }

    fn matches(&self, name: &[u8]) -> bool {
        if self.literal == self.text.len() {
            return name == self.text.as_bytes();
        }
        name.starts_with(&self.text.as_bytes()[..self.literal]) && self.pattern.matches(&String::from_utf8_lossy(name))
    }
}

/// Neither an absolute path, nor wildcards and punctuation alone.
pub fn is_specific(text: &str) -> bool {
    !text.starts_with('/') && text.contains(char::is_alphanumeric)
}

/// Refuses a pattern that would make every program a workload, or every directory a throwaway profile.
pub fn specific<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    let globs = Globs::deserialize(deserializer)?;
    let vague = globs.texts().find(|text| !is_specific(text));
    match vague {
        Some(text) => Err(serde::de::Error::custom(format!(
            "{text:?} cannot be used: give a name such as \"my-browser*\", not an absolute path or wildcards alone"
        ))),
        None => Ok(globs),
    }
}
