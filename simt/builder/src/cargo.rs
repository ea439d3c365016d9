//! Running cargo for the GPU target, from inside a build for the host.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Result, WHOLE_CRATE, variable};

const TARGET: &str = "nvptx64-nvidia-cuda";

pub struct Tier {
    pub name: &'static str,
    /// The lowest PTX version that has the tier's instructions, since old drivers refuse newer ones.
    ptx_version: &'static str,
}

pub static TIERS: [Tier; 3] = [
    Tier { name: "sm_75", ptx_version: "ptx65" },
    Tier { name: "sm_80", ptx_version: "ptx70" },
    Tier { name: "sm_90a", ptx_version: "ptx83" },
];

/// Registers have no addresses, so an array stays in them only if every index is a constant. These
/// settings inline every call and unroll every loop of constant length, which makes it so; loops
/// whose length is known only at run time stay as they are written.
const LLVM_SETTINGS: &str = "-Cllvm-args=-inline-threshold=1000000 -unroll-threshold=1000000 \
    -unroll-runtime=false -unroll-allow-partial=false -unroll-allow-peeling=false";

/// Between two tests of one condition, rustc would give each outcome its own copy of the code. A barrier
/// there becomes two, and a warp whose lanes wait at both never goes on.
const KEEP_BARRIERS_WHOLE: &str = "-Zmir-enable-passes=-JumpThreading";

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

/// Cargo, set up to build one crate for one tier.
pub struct GpuCargo<'a> {
    root: &'a Path,
    library: &'a Path,
    tier: &'a Tier,
    target_dir: PathBuf,
    /// The files that the builds so far have read.
    sources: RefCell<BTreeSet<String>>,
}

impl<'a> GpuCargo<'a> {
    /// `root` is the kernel crate's folder, and `library` the one that holds `core`'s source.
    pub fn new(root: &'a Path, library: &'a Path, tier: &'a Tier) -> Result<Self> {
        // Building beside the outer profiles lets debug, release and clippy builds share the work.
        let out_dir = PathBuf::from(variable("OUT_DIR")?);
        let outer_target_dir =
            out_dir.ancestors().nth(4).filter(|dir| dir.join(".rustc_info.json").exists());
        let target_dir = outer_target_dir.unwrap_or(&out_dir).join("simt").join(tier.name);
        Ok(Self { root, library, tier, target_dir, sources: RefCell::default() })
    }

    /// The PTX of the crate with one feature, or with its default ones.
    pub fn compile(&self, feature: Option<&str>) -> Result<String> {
        let name = format!("{}.{}.s", variable("CARGO_PKG_NAME")?, feature.unwrap_or(WHOLE_CRATE));
        let assembly = self.target_dir.join(name);
        let mut cargo = self.command("rustc")?;
        if let Some(feature) = feature {
            cargo.args(["--no-default-features", "--features", feature]);
        }
        // With fat LTO a static library is one LLVM module, whose assembly needs no linker.
        cargo
            .args(["--crate-type=staticlib", "--"])
            .arg(format!("--emit=asm={}", assembly.display()));
        self.run(&mut cargo)?;
        self.note_sources();
        Ok(fs::read_to_string(&assembly)
            .map_err(|error| format!("{}: {error}", assembly.display()))?)
    }

    /// Lints the crate and its local dependencies as the GPU sees them.
    pub fn clippy(&self) -> Result<()> {
        self.run(self.command("clippy")?.args(["--", "-Dwarnings"]))
    }

    fn command(&self, subcommand: &str) -> Result<Command> {
        let mut cargo = Command::new(variable("CARGO")?);
        for (name, _) in env::vars_os() {
            if OUTER_VARIABLES.iter().any(|outer| name.to_string_lossy().starts_with(outer)) {
                cargo.env_remove(name);
            }
        }
        let Tier { name, ptx_version } = self.tier;
        let flags = [
            &format!("-Ctarget-cpu={name}"),
            &format!("-Ctarget-feature=+{ptx_version}"),
            &format!("--cfg=simt_tier=\"{name}\""),
            "-Zunstable-options",
            "-Cpanic=immediate-abort",
            LLVM_SETTINGS,
            KEEP_BARRIERS_WHOLE,
        ];
        cargo
            .current_dir(self.root)
            .args([subcommand, "--lib", "--release", "--target", TARGET, "-Zbuild-std=core"])
            .arg("--target-dir")
            .arg(&self.target_dir)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", self.library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3")
            .env("CARGO_PROFILE_RELEASE_LTO", "fat")
            .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
            .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
            .env("CARGO_INCREMENTAL", "0");
        if crate::rust_src::cargo_is_offline() {
            cargo.arg("--offline");
        }
        Ok(cargo)
    }

    fn run(&self, cargo: &mut Command) -> Result<()> {
        let output = cargo.output().map_err(|error| format!("can't run cargo: {error}"))?;
        if output.status.success() {
            return Ok(());
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        let hint = if messages.contains("found for type `f") { NO_STD_HINT } else { "" };
        Err(format!("the kernels don't compile for {}:\n{messages}{hint}", self.tier.name).into())
    }

    /// Has the outer build rerun when a source changes, even one that only the GPU compiles.
    ///
    /// Call it last: if the script fails, cargo shows all that it has printed before the error.
    pub fn watch_sources(&self) {
        println!("cargo::rerun-if-changed=src");
        self.sources.borrow().iter().for_each(|path| println!("cargo::rerun-if-changed={path}"));
    }

    fn note_sources(&self) {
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
                self.sources.borrow_mut().extend(sources);
            }
        }
    }
}
