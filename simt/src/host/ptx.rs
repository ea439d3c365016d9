//! The PTX that is embedded in a kernel crate.

use std::fmt;
use std::sync::OnceLock;

use crate::Tier;

/// The kernels of one family, for all tiers.
pub struct Module {
    /// None if its crate has one module.
    family: Option<&'static str>,
    compressed: &'static [u8],
    text: OnceLock<String>,
}

impl Module {
    /// The module of `family`, from the bytes that the builder compressed.
    pub const fn new(family: Option<&'static str>, compressed: &'static [u8]) -> Self {
        Self { family, compressed, text: OnceLock::new() }
    }

    fn text(&self) -> &str {
        let unpack = || simt_module::decompress(self.compressed).expect("the builder wrote it");
        self.text.get_or_init(unpack)
    }
}

/// A crate's PTX modules. [`include_ptx!`](crate::include_ptx) defines one of these.
pub struct Ptx {
    modules: &'static [Module],
    tiers: &'static [&'static str],
    why_missing: &'static str,
}

/// A crate's `modules`, which were compiled for the `tiers` with these names. `why_missing` is the reason
/// that an error gives for any other tier.
pub const fn ptx(
    modules: &'static [Module],
    tiers: &'static [&'static str],
    why_missing: &'static str,
) -> Ptx {
    Ptx { modules, tiers, why_missing }
}

impl Ptx {
    /// Whether the kernels were compiled for `tier`.
    pub fn require(&self, tier: Tier) -> Result<(), MissingPtx> {
        let compiled = self.tiers.contains(&tier.name());
        compiled.then_some(()).ok_or(MissingPtx { tier, reason: self.why_missing })
    }

    /// The module of the innermost family in `module_path`, without any entry point but `entry`.
    pub(super) fn extract(
        &self,
        module_path: &str,
        tier: Tier,
        entry: &str,
    ) -> Result<String, MissingPtx> {
        self.require(tier)?;
        let missing = |reason| MissingPtx { tier, reason };
        let of_family = |family| self.modules.iter().find(|module| module.family == family);
        // A module may have the name of a family without being it, so the innermost match isn't always right.
        let mut modules = module_path.rsplit("::").map(Some).chain([None]).filter_map(of_family);
        let alone = (modules.find_map(|module| simt_module::keep_entry(module.text(), entry)))
            .ok_or(missing("the build script doesn't list this kernel's family"))?;
        Some(simt_module::for_tier(&alone, tier as usize))
            .filter(|ptx| ptx.contains(simt_module::ENTRY))
            .ok_or(missing("this one needs a higher tier"))
    }
}

impl fmt::Debug for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let families = Vec::from_iter(self.modules.iter().filter_map(|module| module.family));
        f.debug_struct("Ptx").field("families", &families).field("tiers", &self.tiers).finish()
    }
}

/// The program was built without the PTX that a GPU needs.
#[derive(Clone, Copy, Debug)]
pub struct MissingPtx {
    tier: Tier,
    reason: &'static str,
}

impl fmt::Display for MissingPtx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this program was built without {} kernels: {}", self.tier, self.reason)
    }
}

impl std::error::Error for MissingPtx {}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(family: &'static str, entry: &str) -> Module {
        let text = format!("{}{entry}(\n)\n{{\n}}\n", simt_module::ENTRY);
        Module::new(Some(family), simt_module::compress(&text).unwrap().leak())
    }

    #[test]
    fn a_module_may_be_named_as_another_family_is() {
        let modules = vec![module("course", "rung"), module("mma", "gemm")];
        let ptx = ptx(modules.leak(), &["sm_80"], "");
        let extract = |path, entry| ptx.extract(path, Tier::Sm80, entry);
        assert!(extract("kernels::course::mma", "rung").unwrap().contains("rung("));
        assert!(extract("kernels::matmul::mma", "gemm").unwrap().contains("gemm("));
        assert!(extract("kernels::matmul::mma", "rung").is_err());
    }
}
