//! `qgemm new`: a project for kernels of your own.

mod origin;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::origin::Origin;
use crate::console::Console;
use crate::text::printable;

/// Each file of a project, and its text. Cargo and git would act on some under their true names.
const FILES: [(&str, &str); 10] = [
    (".cargo/config.toml", include_str!("template/config.toml")),
    (".gitignore", include_str!("template/gitignore")),
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("README.md", include_str!("template/README.md")),
    ("kernels/Cargo.toml", include_str!("template/kernels/Cargo.toml.in")),
    ("kernels/build.rs", include_str!("template/kernels/build.rs")),
    ("kernels/src/lib.rs", include_str!("template/kernels/src/lib.rs")),
    ("rust-toolchain.toml", include_str!("template/toolchain.toml")),
    ("src/main.rs", include_str!("template/src/main.rs")),
    ("src/saxpy.rs", include_str!("template/src/saxpy.rs")),
];

/// Cargo puts a program beside folders of these names.
const TAKEN_NAMES: [&str; 4] = ["build", "deps", "examples", "incremental"];

/// The arguments of `qgemm new`.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to create, whose name is also the project's
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

/// Writes the project, or nothing.
pub fn run(args: &Args, console: Console) -> Result<()> {
    let folder = &args.folder;
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.chars().all(is_plain),
        "{}: a project's name starts with a letter, and has only letters, digits, - and _",
        folder.display()
    );
    ensure!(!TAKEN_NAMES.contains(&name), "cargo doesn't allow a program called {name}");

    let origin = Origin::of_this_program();
    fs::create_dir(folder).with_context(|| format!("can't create {}", folder.display()))?;
    write_files(folder, name, &origin)
        .inspect_err(|_| _ = fs::remove_dir_all(folder))
        .with_context(|| format!("can't write into {}", folder.display()))?;
    console.print(&Report {
        folder: folder.display().to_string(),
        files: FILES.map(|(path, _)| path),
        origin: origin.to_string(),
    })
}

fn write_files(folder: &Path, name: &str, origin: &Origin) -> io::Result<()> {
    FILES.iter().try_for_each(|(path, template)| {
        let text = template.replace("{name}", name).replace("{version}", env!("CARGO_PKG_VERSION"));
        let path = folder.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text.replace("{patch}", &origin.patch()))
    })
}

#[derive(Serialize)]
struct Report {
    folder: String,
    files: [&'static str; FILES.len()],
    origin: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [folder, origin] = [&self.folder, &self.origin].map(|text| printable(text));
        writeln!(f, "Created {folder}, which takes qgemm's crates from {origin}.")?;
        writeln!(f, "Its kernel is in kernels/src/lib.rs. In its folder:\n")?;
        writeln!(f, "   cargo test    on the simulator, and on the GPU if there is one")?;
        writeln!(f, "   cargo run     runs the kernel, and profiles it")
    }
}
