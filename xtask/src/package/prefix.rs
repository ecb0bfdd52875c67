//! What every package holds, laid out like /usr.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::package::packaging;

const DOCS: &str = "share/doc/procwarden";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    Dynamic,
    Static,
}

/// The manual pages and completions, laid out like /usr/share. They are the same for every architecture.
pub struct Manuals(TempDir);

impl Manuals {
    pub fn write() -> Result<Manuals> {
        let (share, program) = (tempfile::tempdir()?, compile(Architecture::HOST, Linking::Dynamic)?);
        let pages = share.path().join("man");
        Command::new(&program).arg("man").arg(pages.join("man1")).run()?;
        Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(pages).run()?;
        for (shell, folder, file) in [
            ("bash", "bash-completion/completions", "procwarden"),
            ("fish", "fish/vendor_completions.d", "procwarden.fish"),
            ("zsh", "zsh/site-functions", "_procwarden"),
        ] {
            let folder = share.path().join(folder);
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(file), Command::new(&program).args(["completions", shell]).read()? + "\n")?;
        }
        Ok(Manuals(share))
    }
}

pub fn fill(prefix: &Path, architecture: Architecture, linking: Linking, manuals: &Manuals) -> Result<()> {
    host::place(&compile(architecture, linking)?, &prefix.join("bin/procwarden"))?;
    host::place(&packaging("procwarden.service"), &prefix.join("lib/systemd/system/procwarden.service"))?;
    Command::new("cp").arg("--recursive").arg(manuals.0.path()).arg(prefix.join("share")).run()?;
    let docs = prefix.join(DOCS);
    host::place(&packaging("config.toml"), &docs.join("examples/config.toml"))?;
    Command::new("cp")
        .args(["--recursive", "README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"])
        .arg(&docs)
        .current_dir(host::checkout())
        .run()?;
    Ok(fs::write(docs.join("copyright"), copyright(architecture)?)?)
}

/// The next build for the same architecture replaces the file.
fn compile(architecture: Architecture, linking: Linking) -> Result<PathBuf> {
    // The flag reaches only main.rs, so both binaries share every other step, and no other file may test it in a `cfg`.
    architecture
        .cargo("rustc")?
        .args(["--locked", "--release", "--package", "monitor", "--bin", "procwarden", "--"])
        .args((linking == Linking::Static).then_some("-Ctarget-feature=+crt-static"))
        .run()?;
    Ok(architecture.output_dir("release")?.join("procwarden"))
}

fn copyright(architecture: Architecture) -> Result<String> {
    let listing = host::cargo()
        .args(["tree", "--locked", "--package=monitor", "--edges=normal,no-proc-macro", "--prefix=none"])
        .args(["--format={p}: {l}", "--target", &architecture.rust_target()])
        .read()?;
    // Brackets mark the project's own crates, by their path, and repeats.
    let is_third_party = |line: &&str| !line.contains(" (/") && !line.ends_with("(*)");
    let crates: BTreeSet<_> = listing.lines().filter(is_third_party).collect();
    Ok(format!(
        "procwarden is under {}: see LICENSE-MIT and LICENSE-APACHE. Its probes are under MIT or GPL-2.0.\n\
         The binary of the tarball, the RPM and the image also contains the GNU C Library, under LGPL-2.1-or-later.\n\n\
         Crates in the binary, with their licences:\n{}\n",
        env!("CARGO_PKG_LICENSE"),
        Vec::from_iter(crates).join("\n")
    ))
}
