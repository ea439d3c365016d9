//! The ops that work on each row by itself, against their formulas in f64.

mod data;
mod elementwise;
mod functions;
mod huge;
mod misuse;
mod norm;
mod rope;
mod rows;
mod softmax;
mod totals;

pub const CASES: &[&[crate::Case]] = &[
    elementwise::CASES,
    functions::CASES,
    totals::CASES,
    rows::CASES,
    norm::CASES,
    softmax::CASES,
    rope::CASES,
    misuse::CASES,
    huge::CASES,
];
