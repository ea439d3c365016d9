//! Compiles this crate a second time, for the GPU, and lists its source for the profiler.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FAMILIES: [&str; 9] =
    ["attention", "convert", "course", "dp4a", "matmul", "mma", "recurrent", "rowwise", "wgmma"];

fn main() -> io::Result<()> {
    simt_builder::PtxBuilder::new().families(FAMILIES).build();

    // In the build for the GPU, watching `src` would have each edit recompile every family.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "nvptx64") {
        return Ok(());
    }
    // The builder watches `src` only if it compiles PTX, and this list must follow it regardless.
    println!("cargo::rerun-if-changed=src");
    let mut entries = Vec::new();
    list(&env::current_dir()?.join("src"), "", &mut entries)?;
    entries.sort();
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out_dir.join("sources.rs"), format!("&[{}]", entries.join(",")))
}

/// Adds a Rust expression of the short path and the text of each source file under `folder`.
fn list(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() {
            list(&path, &format!("{name}/"), entries)?;
        } else if name.ends_with(".rs") {
            // The simulator would run such a kernel, and only a GPU would miss its PTX.
            let is_in_a_family = prefix.split('/').any(|folder| FAMILIES.contains(&folder));
            let has_a_kernel = fs::read_to_string(&path)?.contains("\n#[kernel");
            assert!(
                is_in_a_family || !has_a_kernel,
                "{name} has a kernel, but is in no family's folder"
            );
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    Ok(())
}
