//! All that is known here of ggml's memory layout. ggml has renumbered its ops, grown its tables and moved
//! parameters without changing the version of its backend API. So no version is trusted: the ggml that has
//! loaded the backend is asked where everything is.

pub(crate) mod buffers;
mod examples;
mod fallback;
pub(crate) mod graph;
pub mod layout;
pub(crate) mod library;
mod ops;
pub(crate) mod placement;
mod probe;

/// The releases of ggml that this backend has been tried in.
const TRIED: &str = "0.12.0 to 1.0.0";

/// The ops that are looked up by name, each as ggml's header spells it.
pub fn op_names() -> impl Iterator<Item = String> {
    let ops = ops::OPS.iter().map(|op| op.name).chain(ops::VIEWS.iter().copied());
    let unary = ops::ACTIVATIONS
        .iter()
        .map(|(name, ..)| name)
        .chain(ops::FUNCTIONS.iter().map(|(name, _)| name));
    let unary = unary.map(|name| format!("GGML_UNARY_OP_{name}"));
    let gated = ops::ACTIVATIONS.iter().map(|(_, name, _)| format!("GGML_GLU_OP_{name}"));
    ops.map(|name| format!("GGML_OP_{name}")).chain(unary).chain(gated)
}
