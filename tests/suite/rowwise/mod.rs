//! The ops that work on each row by itself, against their formulas in f64.

mod data;
mod elementwise;
mod huge;
mod misuse;
mod norm;
mod rope;
mod rows;
mod softmax;

pub const CASES: &[&[crate::Case]] = &[
    elementwise::CASES,
    rows::CASES,
    norm::CASES,
    softmax::CASES,
    rope::CASES,
    misuse::CASES,
    huge::CASES,
];
