//! Running cargo for the GPU target, from inside a build for the host.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use simt_module::TIERS;

use crate::{Result, WHOLE_CRATE, variable};

const TARGET: &str = "nvptx64-nvidia-cuda";

/// Registers have no addresses, so an array stays in them only if every index is a constant. These
/// settings inline every call and unroll every loop of constant length, which makes it so; loops
/// whose length is known only at run time stay as they are written.
const LLVM_SETTINGS: &str = "-Cllvm-args=-inline-threshold=1000000 -unroll-threshold=1000000 \
    -unroll-runtime=false -unroll-allow-partial=false -unroll-allow-peeling=false";

/// Between two tests of one condition, rustc would give each outcome its own copy of the code. A barrier
/// there becomes two, and a warp whose lanes wait at both never goes on.
const KEEP_BARRIERS_WHOLE: &str = "-Zmir-enable-passes=-JumpThreading";

/// Kernels use very little of `core`. With this, a function of a dependency is compiled only where it is used.
const ONLY_WHAT_IS_USED: &str = "-Zhint-mostly-unused";

/// These are flags, because a workspace's settings for single packages would override a profile's. Those
/// are meant for the host, and must not make a GPU's code slow.
const OPTIMIZED: [&str; 5] = [
    "-Copt-level=3",
    "-Ccodegen-units=1",
    "-Cdebuginfo=0",
    "-Cdebug-assertions=off",
    "-Coverflow-checks=off",
];

const NO_STD_HINT: &str = "hint: a GPU has only `core`, whose floats lack `sqrt`, `exp`, `round` and the like. \
    See `simt::approx`; to round, add 0.5 and cast.";

/// What the outer build tells its build scripts, and the inner one must not inherit.
const OUTER_VARIABLES: [&str; 8] = [
    "RUSTFLAGS",
    "RUSTC_WRAPPER",
    "RUSTC_WORKSPACE_WRAPPER",
    "CLIPPY_ARGS",
    "CARGO_BUILD_",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_PROFILE_",
];

/// Cargo, set up to build one crate for the GPU.
pub struct GpuCargo<'a> {
    root: &'a Path,
    library: &'a Path,
    /// Kernels that need a tier past this one are left out.
    highest_tier: &'static str,
    target_dir: PathBuf,
    /// The files that the builds so far have read.
    sources: BTreeSet<String>,
}

impl<'a> GpuCargo<'a> {
    /// `root` is the kernel crate's folder, and `library` the one that holds `core`'s source.
    pub fn new(root: &'a Path, library: &'a Path, highest_tier: usize) -> Result<Self> {
        // `OUT_DIR` is `TARGET/PROFILE/build/PACKAGE/out`. Building beside the profiles lets debug, release
        // and clippy builds share the work, and all kernel crates share `core`.
        let out_dir = PathBuf::from(variable("OUT_DIR")?);
        let build = out_dir.ancestors().take(4).find(|folder| folder.ends_with("build"));
        let target_dir = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(&out_dir);
        let (target_dir, highest_tier) = (target_dir.join("simt"), TIERS[highest_tier].0);
        Ok(Self { root, library, highest_tier, target_dir, sources: BTreeSet::new() })
    }

    /// The file of assembly for the crate with one feature, or with its default ones.
    pub fn compile(&mut self, feature: Option<&str>) -> Result<PathBuf> {
        // Cargo writes the file only when it compiles, so no two builds that it tells apart may share one.
        let mut build = DefaultHasher::new();
        (self.root, self.highest_tier, flags(), self.library).hash(&mut build);
        let (package, family) = (variable("CARGO_PKG_NAME")?, feature.unwrap_or(WHOLE_CRATE));
        let assembly = self.target_dir.join(format!("{package}.{family}.{:x}.s", build.finish()));
        let mut cargo = self.command("rustc")?;
        if let Some(feature) = feature {
            cargo.args(["--no-default-features", "--features", feature]);
        }
        // With fat LTO a static library is one LLVM module, whose assembly needs no linker.
        cargo
            .args(["--crate-type=staticlib", "--"])
            .arg(format!("--cfg=simt_tier=\"{}\"", self.highest_tier))
            .arg(format!("--emit=asm={}", assembly.display()));
        run(&mut cargo)?;
        self.note_sources();
        Ok(assembly)
    }

    /// Lints the crate and its local dependencies as the GPU sees them.
    pub fn clippy(&self) -> Result<()> {
        run(self.command("clippy")?.args(["--", "-Dwarnings"]))
    }

    fn command(&self, subcommand: &str) -> Result<Command> {
        let mut cargo = Command::new(variable("CARGO")?);
        for (name, _) in env::vars_os() {
            if OUTER_VARIABLES.iter().any(|outer| name.to_string_lossy().starts_with(outer)) {
                cargo.env_remove(name);
            }
        }
        cargo
            .current_dir(self.root)
            .args([subcommand, "--lib", "--release", "--target", TARGET, "-Zbuild-std=core"])
            .arg("--target-dir")
            .arg(&self.target_dir)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", self.library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags().join("\x1f"))
            .env("CARGO_PROFILE_RELEASE_LTO", "fat")
            .env("CARGO_INCREMENTAL", "0");
        if crate::rust_src::cargo_is_offline() {
            cargo.arg("--offline");
        }
        Ok(cargo)
    }

    /// Has the outer build rerun when a source changes, even one that only the GPU compiles.
    ///
    /// Call it last: if the script fails, cargo shows all that it has printed before the error.
    pub fn watch_sources(&self) {
        println!("cargo::rerun-if-changed=src");
        self.sources.iter().for_each(|path| println!("cargo::rerun-if-changed={path}"));
    }

    fn note_sources(&mut self) {
        let outputs = fs::read_dir(self.target_dir.join(TARGET).join("release"));
        let paths = outputs.into_iter().flatten().flatten().map(|entry| entry.path());
        let root = self.root.to_string_lossy();
        for dep_info in
            paths.filter(|path| path.extension().is_some_and(|extension| extension == "d"))
        {
            // A Makefile rule, in which a backslash escapes the spaces of a path.
            let rule = fs::read_to_string(dep_info).unwrap_or_default().replace("\\ ", "\0");
            let sources = rule.split_whitespace().skip(1).map(|path| path.replace('\0', " "));
            let sources: Vec<_> = sources.filter(|path| Path::new(path).is_file()).collect();
            if sources.iter().any(|path| path.starts_with(&*root)) {
                self.sources.extend(sources);
            }
        }
    }
}

/// LLVM compiles for the oldest tier. All that the newer ones add is in `simt`'s own assembly.
fn flags() -> Vec<String> {
    let (oldest, ptx_version) = TIERS[0];
    let mut flags = vec![
        format!("-Ctarget-cpu={oldest}"),
        format!("-Ctarget-feature=+ptx{}", ptx_version.replace('.', "")),
        "-Zunstable-options".into(),
        "-Cpanic=immediate-abort".into(),
        LLVM_SETTINGS.into(),
        KEEP_BARRIERS_WHOLE.into(),
        ONLY_WHAT_IS_USED.into(),
    ];
    flags.extend(OPTIMIZED.map(String::from));
    flags
}

fn run(cargo: &mut Command) -> Result<()> {
    let output = cargo.output().map_err(|error| format!("can't run cargo: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    let messages = String::from_utf8_lossy(&output.stderr);
    let hint = if messages.contains("found for type `f") { NO_STD_HINT } else { "" };
    Err(format!("the kernels don't compile for the GPU:\n{messages}{hint}").into())
}
