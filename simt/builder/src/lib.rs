//! Compiles a kernel crate to PTX, from that crate's own build script:
//!
//! ```no_run
//! // build.rs
//! simt_builder::PtxBuilder::new().families(["matmul", "norm"]).build();
//! ```
//!
//! The crate then calls `simt::include_ptx!()` at its root. No CUDA toolkit is needed, only the
//! source of Rust's `core` library, which the builder fetches if it is missing.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SIMT_TIERS` | Compiles only these tiers, such as `sm_90a` or `sm_75,sm_80`; `none` for the simulator alone. |
//! | `SIMT_EXPORT_PTX` | Also writes each module to `CRATE/FAMILY.TIER.ptx` in this folder. |
//! | `SIMT_CLIPPY` | Also runs clippy for the GPU target, with warnings denied. |

mod cargo;
mod launch_bounds;
mod rust_src;

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

use cargo::{GpuCargo, TIERS, Tier};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The name of the one module of a crate that has no families.
const WHOLE_CRATE: &str = "all";

/// Builds a PTX module for each family of kernels and each tier of GPUs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PtxBuilder {
    families: Vec<String>,
}

struct Module {
    family: String,
    tier: &'static str,
    ptx: String,
}

impl PtxBuilder {
    /// A builder for the crate whose build script is running, as one module per tier.
    pub fn new() -> Self {
        Self::default()
    }

    /// Splits the crate into families, each of which is recompiled only when its own source changes.
    ///
    /// A family is a top-level module behind a cargo feature of the same name.
    pub fn families<'a>(mut self, families: impl IntoIterator<Item = &'a str>) -> Self {
        self.families.extend(families.into_iter().map(String::from));
        self
    }

    /// Compiles the PTX. If a kernel doesn't compile, this prints why and fails the build.
    pub fn build(self) {
        println!("cargo::rerun-if-changed=build.rs");
        println!("cargo::rustc-check-cfg=cfg(simt_tier, values(any()))");
        // The build for the GPU runs this script too.
        if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "nvptx64") {
            return;
        }
        if let Err(error) = self.try_build() {
            eprintln!("{error}");
            process::exit(1);
        }
    }

    fn try_build(&self) -> Result<()> {
        let root = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
        let tiers = chosen_tiers()?;
        // Only a published package has this file; in a checkout, PTX lying around could be stale.
        let published = root.join("Cargo.toml.orig").exists() && root.join("ptx").is_dir();
        let mut why_missing =
            String::from("SIMT_TIERS left it out; unset that variable and build again");
        let modules = if published || tiers.is_empty() {
            self.read_published(&root.join("ptx"), &tiers)?
        } else {
            match rust_src::find_or_fetch()? {
                Some(library) => self.compile(&root, &library, &tiers)?,
                None => {
                    why_missing = rust_src::MISSING.into();
                    println!("cargo::warning=building for the simulator only: {why_missing}");
                    Vec::new()
                }
            }
        };
        if let Some(folder) = setting("SIMT_EXPORT_PTX") {
            write_modules(&Path::new(&folder).join(variable("CARGO_PKG_NAME")?), &modules)?;
        }
        embed(&modules, &why_missing)
    }

    /// The cargo feature of each module: none for a crate that is built whole.
    fn features(&self) -> Vec<Option<&str>> {
        if self.families.is_empty() {
            return vec![None];
        }
        self.families.iter().map(|family| Some(family.as_str())).collect()
    }

    /// A module for each family in this tier, with the text that `ptx` gives for its feature.
    fn modules(
        &self,
        tier: &Tier,
        ptx: impl Fn(Option<&str>) -> Result<String>,
    ) -> Result<Vec<Module>> {
        let module = |feature: Option<&str>| {
            let family = feature.unwrap_or(WHOLE_CRATE).into();
            Ok(Module { family, tier: tier.name, ptx: ptx(feature)? })
        };
        self.features().into_iter().map(module).collect()
    }

    fn read_published(&self, folder: &Path, tiers: &[&Tier]) -> Result<Vec<Module>> {
        let mut modules = Vec::new();
        for tier in tiers {
            modules.extend(self.modules(tier, |feature| {
                let path = folder.join(file_name(feature.unwrap_or(WHOLE_CRATE), tier.name));
                Ok(fs::read_to_string(&path)
                    .map_err(|error| format!("{}: {error}", path.display()))?)
            })?);
        }
        Ok(modules)
    }

    fn compile(&self, root: &Path, library: &Path, tiers: &[&Tier]) -> Result<Vec<Module>> {
        let lint = setting("SIMT_CLIPPY").is_some();
        let compile_tier = |tier: &Tier| {
            let cargo = GpuCargo::new(root, library, tier)?;
            if lint {
                cargo.clippy()?;
            }
            self.modules(tier, |feature| launch_bounds::apply(&cargo.compile(feature)?))
                .inspect(|_| cargo.watch_sources())
        };
        thread::scope(|scope| {
            let builds: Vec<_> =
                tiers.iter().map(|tier| scope.spawn(|| compile_tier(tier))).collect();
            let mut modules = Vec::new();
            for build in builds {
                modules.extend(build.join().map_err(|_| "the PTX builder panicked")??);
            }
            Ok(modules)
        })
    }
}

fn chosen_tiers() -> Result<Vec<&'static Tier>> {
    let Some(names) = setting("SIMT_TIERS") else { return Ok(TIERS.iter().collect()) };
    let named = |name: &str| {
        let unknown = || format!("SIMT_TIERS: `{name}` is not sm_75, sm_80, sm_90a or none").into();
        TIERS.iter().find(|tier| tier.name == name).ok_or_else(unknown)
    };
    names.split(',').map(str::trim).filter(|&name| name != "none").map(named).collect()
}

/// Writes the file that `simt::include_ptx!` includes.
fn embed(modules: &[Module], why_missing: &str) -> Result<()> {
    let out_dir = PathBuf::from(variable("OUT_DIR")?);
    write_modules(&out_dir, modules)?;
    let mut source = String::from("::simt::Ptx::__new(&[\n");
    for Module { family, tier, .. } in modules {
        let file = file_name(family, tier);
        let family = (family != WHOLE_CRATE).then_some(family);
        writeln!(source, "    ({family:?}, {tier:?}, include_str!({file:?})),")?;
    }
    writeln!(source, "], {why_missing:?})")?;
    Ok(fs::write(out_dir.join("ptx.rs"), source)?)
}

fn write_modules(folder: &Path, modules: &[Module]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for Module { family, tier, ptx } in modules {
        fs::write(folder.join(file_name(family, tier)), ptx)?;
    }
    Ok(())
}

fn file_name(family: &str, tier: &str) -> String {
    format!("{family}.{tier}.ptx")
}

/// A variable that the user may set.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that cargo sets for build scripts.
fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|_| format!("{name} is not set: call the builder from build.rs").into())
}
