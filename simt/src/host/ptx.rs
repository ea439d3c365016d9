//! The PTX that is embedded in a kernel crate.

use std::fmt;

use crate::Tier;

/// A module's family (none if its crate has one module), the name of its tier, and its text.
type Module = (Option<&'static str>, &'static str, &'static str);

/// A crate's PTX modules. [`include_ptx!`](crate::include_ptx) defines one of these.
pub struct Ptx {
    modules: &'static [Module],
    why_missing: &'static str,
}

impl Ptx {
    #[doc(hidden)]
    pub const fn __new(modules: &'static [Module], why_missing: &'static str) -> Self {
        Self { modules, why_missing }
    }

    /// Whether the kernels were compiled for `tier`.
    pub fn require(&self, tier: Tier) -> Result<(), MissingPtx> {
        let compiled = self.modules.iter().any(|&(_, name, _)| name == tier.name());
        compiled.then_some(()).ok_or(MissingPtx { tier, reason: self.why_missing })
    }

    /// The module of `family`, without any entry point but `entry`.
    pub(super) fn extract(
        &self,
        family: Option<&str>,
        tier: Tier,
        entry: &str,
    ) -> Result<String, MissingPtx> {
        self.require(tier)?;
        let holds_it = |module: &&Module| {
            module.1 == tier.name() && (module.0.is_none() || module.0 == family)
        };
        let text =
            self.modules.iter().find(holds_it).and_then(|module| keep_entry(module.2, entry));
        text.ok_or(MissingPtx {
            tier,
            reason: "the build script doesn't list this kernel's family",
        })
    }
}

impl fmt::Debug for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.modules.iter().map(|(family, tier, _)| (family, tier))).finish()
    }
}

fn keep_entry(module: &str, wanted: &str) -> Option<String> {
    const START: &str = ".visible .entry ";
    // Only the brace that closes a function stands at the start of a line.
    const END: &str = "\n}\n";
    let mut pieces = module.split(START);
    let mut kept = pieces.next()?.to_owned();
    let mut found = false;
    for piece in pieces {
        if piece.split_once('(')?.0 == wanted {
            found = true;
            kept.extend([START, piece]);
        } else {
            kept.push_str(piece.split_once(END)?.1);
        }
    }
    found.then_some(kept)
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
    use super::keep_entry;

    #[test]
    fn other_entries_go_and_shared_declarations_stay() {
        let [add, add_one] =
            ["add", "add_one"].map(|name| format!(".visible .entry {name}()\n{{\n\tret;\n}}\n"));
        let helper = ".func helper()\n{\n\tret;\n}\n";
        let module = format!(".version 8.0\n{add_one}{helper}{add}");
        assert_eq!(keep_entry(&module, "add").unwrap(), format!(".version 8.0\n{helper}{add}"));
        assert_eq!(
            keep_entry(&module, "add_one").unwrap(),
            format!(".version 8.0\n{add_one}{helper}")
        );
        assert_eq!(keep_entry(&module, "ad"), None);
    }
}
