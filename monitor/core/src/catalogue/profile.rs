//! What the path of a browser's profile says about it.

use serde::de::Error;

use crate::catalogue::globs::is_specific;
use crate::catalogue::{Catalogue, Entry, Program};
use crate::prelude::*;

pub const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Who can have chosen the name of a directory in a temporary folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    /// Only a launcher. It is a throwaway profile, if its owner and age agree.
    Launcher,
    /// A launcher or a person. It must also be as that launcher makes it: unused, and with mode 0700 if `private`.
    Ambiguous { private: bool },
    /// `mkdtemp`, for a purpose that the name does not tell. It is never removed.
    Bare,
}

/// The shape of a name that a launcher generates and that a person might also type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GeneratedName {
    #[serde(deserialize_with = "specific_prefix")]
    prefix: String,
    /// Those that can follow the prefix.
    characters: String,
    /// The fewest and the most of them.
    #[serde(deserialize_with = "ordered_bounds")]
    length: (usize, usize),
    private: bool,
}

/// Without a prefix, any short name in a temporary folder would be a throwaway profile.
fn specific_prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Some(String::deserialize(deserializer)?).filter(|prefix| is_specific(prefix)).ok_or_else(|| {
        Error::custom("`prefix` must be the start of a name, such as \"my-profile-\", and no absolute path")
    })
}

fn ordered_bounds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(usize, usize), D::Error> {
    Some(<(usize, usize)>::deserialize(deserializer)?)
        .filter(|(fewest, most)| fewest <= most)
        .ok_or_else(|| Error::custom("`length` must be the fewest characters and then the most, such as [4, 8]"))
}

impl GeneratedName {
    fn matches(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).is_some_and(|random| {
            (self.length.0..=self.length.1).contains(&random.len())
                && random.chars().all(|character| self.characters.contains(character))
        })
    }
}

/// None unless the whole command line names exactly one directory: browsers differ on which of two wins.
pub fn argument<'a>(entry: &Entry, program: Program<'a>) -> Option<&'a [u8]> {
    let arguments: Vec<_> = program.arguments().take_while(|argument| *argument != b"--").collect();
    let mut named = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        for flag in entry.profile_args.iter() {
            if flag.ends_with('=') {
                named.extend(argument.strip_prefix(flag.as_bytes()));
            } else if *argument == flag.as_bytes() {
                named.extend(arguments.get(index + 1));
            }
        }
    }
    named.dedup();
    (named.len() == 1 && !program.args_cut).then(|| named[0])
}

/// None unless it is in a temporary folder, or its launcher's own, under a name that the catalogue knows.
pub fn temporary(catalogue: &Catalogue, path: &[u8], own_folder: &str) -> Option<(TemporaryPath, Naming)> {
    let path = core::str::from_utf8(path).ok()?.trim_end_matches('/');
    // The ledger stores this path as it is, so it must be one that redaction would leave alone.
    let is_plain = Text::new(path).as_str() == path
        && path.strip_prefix('/')?.split('/').all(|part| !matches!(part, "" | "." | ".."));
    let split =
        |folder: &str, relative: &str| TemporaryPath { folder: folder.to_owned(), relative: relative.to_owned() };
    let in_temporary_folder = |folder: &str| {
        let relative = path.strip_prefix(folder)?.strip_prefix('/')?;
        Some((split(folder, relative), naming(catalogue, relative)?))
    };
    let in_any_folder = || {
        let mut ends = path.match_indices('/').skip(1).map(|(slash, _)| (&path[..slash], &path[slash + 1..]));
        let (folder, relative) = ends.find(|(_, relative)| catalogue.profiles_in_any_folder.matches_path(relative))?;
        (!catalogue.shared_profiles.matches_path(relative)).then(|| (split(folder, relative), Naming::Launcher))
    };
    let mut folders = TEMPORARY_FOLDERS.into_iter().chain([own_folder]).filter(|folder| !folder.is_empty());
    folders.find_map(in_temporary_folder).or_else(in_any_folder).filter(|_| is_plain)
}

fn naming(catalogue: &Catalogue, relative: &str) -> Option<Naming> {
    if catalogue.shared_profiles.matches_path(relative) {
        None
    } else if catalogue.profiles.matches_path(relative) {
        Some(Naming::Launcher)
    } else if let Some(shape) = catalogue.generated_profiles.iter().find(|shape| shape.matches(relative)) {
        Some(Naming::Ambiguous { private: shape.private })
    } else {
        catalogue.bare_profiles.matches_path(relative).then_some(Naming::Bare)
    }
}
