//! Finding the source of `core`, which is compiled for the GPU along with the kernels.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use crate::{Result, variable};

/// What to tell a user for whom the source can't be had.
pub const MISSING: &str = "the source of Rust's core library is missing; run `rustup component add rust-src` and build again";

/// Where the source lies in a toolchain, and in a conda environment.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The `library` folder for the running compiler: its own, one fetched earlier, or one fetched now.
pub fn find_or_fetch() -> Result<Option<PathBuf>> {
    let rustc = variable("RUSTC")?;
    let ask_rustc = |question| stdout(Command::new(&rustc).arg(question)).ok_or("can't run rustc");
    let sysroot = PathBuf::from(ask_rustc("--print=sysroot")?);
    let version = ask_rustc("--version")?.split(' ').nth(1).unwrap_or_default().to_owned();
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    let cargo_home = cargo_home.unwrap_or(variable("OUT_DIR")?.into());
    let cache = cargo_home.join("simt").join(format!("rust-src-{version}"));

    let find = || {
        [&sysroot, &cache]
            .map(|root| root.join(LIBRARY))
            .into_iter()
            .find(|dir| dir.join("core").is_dir())
    };
    if let Some(library) = find() {
        return Ok(Some(library));
    }
    if !cargo_is_offline() {
        if stdout(Command::new("rustup").args(["component", "add", "rust-src"])).is_some() {
            println!("cargo::warning=added rustup's rust-src component, to compile for the GPU");
        } else if fetch_with_micromamba(&version, &cache) {
            println!(
                "cargo::warning=fetched rust-src into {}, to compile for the GPU",
                cache.display()
            );
        }
    }
    // rustup rewrites this list when the user adds the component.
    let components = sysroot.join("lib/rustlib/components");
    if components.exists() {
        println!("cargo::rerun-if-changed={}", components.display());
    }
    Ok(find())
}

fn fetch_with_micromamba(version: &str, cache: &Path) -> bool {
    // Another build may be fetching too, and must never see half a folder.
    let partial = cache.with_file_name(format!("partial-{}", process::id()));
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
    create.arg(&partial).arg(format!("rust-src={version}"));
    let fetched = stdout(&mut create).is_some() && fs::rename(&partial, cache).is_ok();
    _ = fs::remove_dir_all(partial);
    fetched
}

/// Cargo doesn't tell build scripts, so this asks its configuration and, where the system shows it,
/// reads its command line.
pub fn cargo_is_offline() -> bool {
    let mut ask = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    ask.env("RUSTC_BOOTSTRAP", "1").args(["-Zunstable-options", "config", "get", "net.offline"]);
    let configured = stdout(&mut ask).is_some_and(|answer| answer.contains("true"));
    configured
        || parent_arguments().split('\0').any(|flag| flag == "--offline" || flag == "--frozen")
}

fn parent_arguments() -> String {
    #[cfg(unix)]
    if let Ok(arguments) =
        fs::read_to_string(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()))
    {
        return arguments;
    }
    String::new()
}

/// What `command` prints, if it runs and succeeds.
fn stdout(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
