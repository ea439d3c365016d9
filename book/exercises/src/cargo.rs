//! Having cargo build and run a program of this workspace.

use std::env;
use std::process::Command;

/// `cargo run` with these `options`, ready for the program's own arguments.
pub fn run(options: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["run", "--quiet"]).args(options).arg("--");
    // Cargo set these for this program, and build scripts that saw them change would run again.
    let ours = ["CARGO_PKG_", "CARGO_MANIFEST_", "LD_LIBRARY_PATH"];
    for (name, _) in env::vars_os() {
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}
