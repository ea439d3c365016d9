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
//! | `SIMT_TIERS` | Builds for only these tiers, such as `sm_90a` or `sm_75,sm_80`; `none` for the simulator alone. |
//! | `SIMT_EXPORT_PTX` | Also writes each module to `CRATE/FAMILY.TIER.ptx` in this folder, and as a package holds it to `CRATE/FAMILY.lzma2`. |
//! | `SIMT_CLIPPY` | Also runs clippy for the GPU target, with warnings denied. |

mod cargo;
mod headers;
mod rust_src;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use cargo::GpuCargo;
use simt_module::TIERS;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The name of the one module of a crate that has no families.
const WHOLE_CRATE: &str = "all";

const LEFT_OUT: &str = "SIMT_TIERS left it out; unset that variable and build again";
const NO_GPU: &str = "nvidia-smi found no GPU; set SIMT_TIERS to this tier and build again";

/// Builds a PTX module for each family of kernels, which serves every tier of GPUs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PtxBuilder {
    families: Vec<String>,
    needs_a_gpu: bool,
}

/// The kernels of one cargo feature, or without one, of the whole crate.
struct Module<'a> {
    family: Option<&'a str>,
    compressed: Vec<u8>,
}

impl PtxBuilder {
    /// A builder for the crate whose build script is running, as one module.
    pub fn new() -> Self {
        Self::default()
    }

    /// Splits the crate into families, each of which is recompiled only when its own source changes.
    ///
    /// A family is a module behind a cargo feature of the same name. Where one lies inside another, a kernel
    /// belongs to the inner one.
    pub fn families<'a>(mut self, families: impl IntoIterator<Item = &'a str>) -> Self {
        self.families.extend(families.into_iter().map(String::from));
        self
    }

    /// Compiles no PTX on a machine without a GPU, unless `SIMT_TIERS` asks for it. This is for programs
    /// that only ever run where they are built.
    pub fn only_with_a_gpu(self) -> Self {
        Self { needs_a_gpu: true, ..self }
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
        let (mut tiers, mut why_missing) = match setting("SIMT_TIERS") {
            Some(names) => (named_tiers(&names)?, LEFT_OUT),
            None if self.needs_a_gpu && !has_a_gpu() => (Vec::new(), NO_GPU),
            None => (Vec::from_iter(0..TIERS.len()), LEFT_OUT),
        };
        // Only a published package has this file; in a checkout, PTX lying around could be stale.
        let is_published = root.join("Cargo.toml.orig").exists() && root.join("ptx").is_dir();
        let modules = match tiers.iter().max() {
            None => Vec::new(),
            Some(_) if is_published => {
                self.modules(|family| read(&root.join("ptx").join(file_name(family))))?
            }
            Some(&highest) => match rust_src::find_or_fetch()? {
                Some(library) => self.compile(GpuCargo::new(&root, &library, highest)?)?,
                None => {
                    (tiers, why_missing) = (Vec::new(), rust_src::MISSING);
                    println!("cargo::warning=building for the simulator only: {why_missing}");
                    Vec::new()
                }
            },
        };
        if let Some(folder) = setting("SIMT_EXPORT_PTX") {
            export(&Path::new(&folder).join(variable("CARGO_PKG_NAME")?), &modules, &tiers)?;
        }
        embed(&modules, &tiers, why_missing)
    }

    /// A module for each family, with the bytes that `compressed` gives for it.
    fn modules(
        &self,
        mut compressed: impl FnMut(Option<&str>) -> Result<Vec<u8>>,
    ) -> Result<Vec<Module<'_>>> {
        let families = self.families.iter().map(|family| Some(family.as_str()));
        let families = families.chain(self.families.is_empty().then_some(None));
        families.map(|family| Ok(Module { family, compressed: compressed(family)? })).collect()
    }

    fn compile(&self, mut cargo: GpuCargo<'_>) -> Result<Vec<Module<'_>>> {
        if setting("SIMT_CLIPPY").is_some() {
            cargo.clippy()?;
        }
        let modules = self.modules(|family| compress_once(&cargo.compile(family)?))?;
        cargo.watch_sources();
        Ok(modules)
    }
}

/// The module for a file of rustc's `assembly`. Compressing takes seconds, so the result is kept beside it.
fn compress_once(assembly: &Path) -> Result<Vec<u8>> {
    let module = headers::complete(&String::from_utf8(read(assembly)?)?)?;
    let kept = assembly.with_extension("lzma2");
    let is_current =
        |bytes: &Vec<u8>| simt_module::decompress(bytes).is_ok_and(|old| old == module);
    if let Some(compressed) = fs::read(&kept).ok().filter(is_current) {
        return Ok(compressed);
    }
    let compressed = simt_module::compress(&module)?;
    fs::write(&kept, &compressed)?;
    Ok(compressed)
}

/// The indices in [`TIERS`] of a list of names.
fn named_tiers(names: &str) -> Result<Vec<usize>> {
    let named = |name: &str| {
        let unknown = || format!("SIMT_TIERS: `{name}` is not sm_75, sm_80, sm_90a or none").into();
        TIERS.iter().position(|&(known, _)| known == name).ok_or_else(unknown)
    };
    names.split(',').map(str::trim).filter(|&name| name != "none").map(named).collect()
}

/// The driver comes with this program, which fails if it finds no card.
fn has_a_gpu() -> bool {
    Command::new("nvidia-smi").arg("--list-gpus").output().is_ok_and(|ran| ran.status.success())
}

/// Writes the file that `simt::include_ptx!` includes.
fn embed(modules: &[Module<'_>], tiers: &[usize], why_missing: &str) -> Result<()> {
    let out_dir = PathBuf::from(variable("OUT_DIR")?);
    let mut list = String::new();
    for Module { family, compressed } in modules {
        let file = file_name(*family);
        fs::write(out_dir.join(&file), compressed)?;
        list += &format!("::simt::generated::Module::new({family:?}, include_bytes!({file:?})), ");
    }
    let (count, tiers) = (modules.len(), Vec::from_iter(tiers.iter().map(|&tier| TIERS[tier].0)));
    let source = format!(
        "{{ static MODULES: [::simt::generated::Module; {count}] = [{list}]; \
        ::simt::generated::ptx(&MODULES, &{tiers:?}, {why_missing:?}) }}"
    );
    Ok(fs::write(out_dir.join("ptx.rs"), source)?)
}

fn export(folder: &Path, modules: &[Module<'_>], tiers: &[usize]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for Module { family, compressed } in modules {
        let path = folder.join(file_name(*family));
        fs::write(&path, compressed)?;
        let module = simt_module::decompress(compressed)?;
        for &tier in tiers {
            let path = path.with_extension(format!("{}.ptx", TIERS[tier].0));
            fs::write(path, simt_module::for_tier(&module, tier))?;
        }
    }
    Ok(())
}

fn file_name(family: Option<&str>) -> String {
    format!("{}.lzma2", family.unwrap_or(WHOLE_CRATE))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?)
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
