//! Mixtures of experts.

mod graphs;
mod product;
mod routing;

pub const CASES: &[&[crate::Case]] = &[product::CASES, routing::CASES, graphs::CASES];
