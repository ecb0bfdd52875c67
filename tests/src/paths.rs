//! Where things are, outside a test's namespace and inside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::mount::{MsFlags, mount};

/// Programs that every user in the namespace can run, wherever the checkout is.
pub const BIN: &str = "/run/bin";
/// Logs, configs and state. It is no temporary folder in the daemon's eyes.
pub const WORK: &str = "/run/work";
pub const HOME: &str = "/run/home";
/// The ordinary user of the tests.
pub const NOBODY: u32 = 65534;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `procwarden` that cargo built. To run it, use [`crate::procwarden`].
pub fn built_procwarden() -> PathBuf {
    built("PROCWARDEN_BIN", "procwarden")
}

pub fn built_stand_in() -> PathBuf {
    built("PROCWARDEN_STAND_IN", "stand-in")
}

fn built(variable: &str, name: &str) -> PathBuf {
    let beside = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap_or(Path::new("/")).join(name);
    let path = std::env::var_os(variable).map_or_else(beside, PathBuf::from);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}; run `cargo build --workspace` or set {variable}", path.display()))
}

/// The stand-in, copied under `name`: the catalogue goes by the executable's base name, so a link would not do.
pub fn stand_in(name: &str) -> String {
    install(&built_stand_in(), name)
}

/// Copies `program` into [`BIN`], unless `name` is there already.
pub fn install(program: &Path, name: &str) -> String {
    crate::assert_isolated();
    let path = format!("{BIN}/{name}");
    if !Path::new(&path).exists() {
        fs::copy(program, &path).unwrap_or_else(|error| panic!("cannot copy {}: {error}", program.display()));
    }
    path
}

/// Like [`install`], but by a mount: copying a large program is slow in an emulated machine.
pub fn expose(program: &Path, name: &str) -> String {
    crate::assert_isolated();
    let path = format!("{BIN}/{name}");
    if fs::File::create_new(&path).is_ok() {
        mount(Some(program), path.as_str(), None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    }
    path
}

/// A number that this test has not had before.
pub fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A new, empty directory under [`WORK`].
pub fn scratch(purpose: &str) -> PathBuf {
    crate::assert_isolated();
    let path = Path::new(WORK).join(format!("{purpose}-{}", serial()));
    fs::create_dir(&path).unwrap();
    path
}
