//! Masks as NumPy's and PyTorch's users write them.

use bytemuck::cast_slice;
use qgemm::f16;

use crate::support::{Folder, Run};

const ATTENTION: &str = "attention q.npy k.npy v.npy --mask mask.npy";

/// Two queries, with scores of 0 and 1 for two keys.
fn inputs() -> Folder {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[2, 2], &[0.0, 1.0, 0.0, 1.0]);
    folder.write_npy("q.npy", &[2, 1], &[1.0, 1.0]);
    folder.write_npy("k.npy", &[2, 1], &[0.0, 1.0]);
    folder.write_npy("v.npy", &[2, 1], &[3.0, 5.0]);
    folder
}

#[test]
fn each_way_to_hide_a_key_hides_it() {
    let folder = inputs();
    let masks: [(&str, &[u8]); 6] = [
        ("|b1", &[1, 0, 0, 1]),
        ("<f2", cast_slice(&[f16::ZERO, f16::MIN, f16::MIN, f16::ZERO])),
        ("<f4", cast_slice(&[0.0, -1e9, -1e9, 0.0_f32])),
        ("<f4", cast_slice(&[0.0, f32::MIN, f32::MIN, 0.0])),
        ("<f8", cast_slice(&[0.0, -1e9, f64::NEG_INFINITY, 0.0])),
        ("<f8", cast_slice(&[0.0, f64::MIN, f64::MIN, 0.0])),
    ];
    for (descr, data) in masks {
        folder.write_raw_npy("mask.npy", descr, &[2, 2], data);
        folder.assert_op_gives("softmax x.npy --mask mask.npy", &[2, 2], &[1.0, 0.0, 0.0, 1.0]);
        folder.assert_op_gives(ATTENTION, &[2, 1], &[3.0, 5.0]);
    }
}

#[test]
fn a_hidden_key_loses_to_any_score() {
    let folder = inputs();
    folder.write_npy("k.npy", &[2, 1], &[-60000.0, 60000.0]);
    folder.write_npy("mask.npy", &[2], &[0.0, -1e9]);
    folder.assert_op_gives(ATTENTION, &[2, 1], &[3.0, 3.0]);
}

#[test]
fn a_row_of_the_lowest_float_is_even_in_softmax_and_unseen_in_attention() {
    let folder = inputs();
    folder.write_raw_npy("mask.npy", "<f8", &[1], &f64::MIN.to_le_bytes());
    folder.assert_op_gives("softmax x.npy --mask mask.npy", &[2, 2], &[0.5; 4]);
    folder.assert_op_gives(ATTENTION, &[2, 1], &[0.0; 2]);
}

#[test]
fn masks_whose_meaning_is_in_doubt_are_refused() {
    let folder = inputs();
    let refused = |flags: &str, phrases: &[&str]| {
        folder.simulated(&format!("op {ATTENTION} {flags} -o y.npy")).is_refused(phrases)
    };
    folder.write_raw_npy("mask.npy", "|u1", &[2], &[1, 0]);
    refused("", &["mask.npy", "uint8", "bool with True"]);
    folder.write_raw_npy("mask.npy", "|b1", &[2], &[1, 0]);
    refused("--alibi 8", &["mask.npy", "ALiBi needs distances"]);
    folder.write_npy("mask.npy", &[2], &[0.0, -1e5]);
    refused("", &["-1e9 or less hides", "[1] is too large for F16"]);
}
