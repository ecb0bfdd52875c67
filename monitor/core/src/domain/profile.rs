//! Directories that a browser leaves behind.

use crate::prelude::*;

/// A directory in a temporary folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemporaryPath {
    pub folder: String,
    pub relative: String,
}

impl TemporaryPath {
    pub fn full(&self) -> String {
        format!("{}/{}", self.folder, self.relative)
    }
}

/// Tells a directory from any other that is later put at its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub path: TemporaryPath,
    pub device: u64,
    pub inode: u64,
    /// Nanoseconds since 1970, where the file system records it.
    pub born: Option<u64>,
}

/// A profile that was made for one run of a browser, and may be removed afterwards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throwaway {
    pub profile: Directory,
    pub singleton: Option<Directory>,
    pub singleton_folder: String,
    pub mount_namespace: u64,
    /// Where pid 1 sees the profile's folder, if that is under another path. A snap's `/tmp` outlives its processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outer_folder: Option<String>,
    pub uid: u32,
    pub gid: u32,
}
