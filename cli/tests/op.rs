//! `qgemm op`. The suite checks the operators; these check that names and flags reach the right ones.

use std::f32::consts::{FRAC_PI_2, LN_2};
use std::fs;

use qgemm::f16;
use serde_json::json;

use crate::support::{Folder, Run};

fn inputs() -> Folder {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[2, 2], &[1.0, -3.0, 0.0, 2.0]);
    folder.write_npy("row.npy", &[2], &[2.0, 3.0]);
    folder.write_npy("odd.npy", &[3], &[0.0; 3]);
    folder.write_npy("table.npy", &[3, 2], &[10.0, 11.0, 20.0, 21.0, 30.0, 31.0]);
    folder.write_npy("heads.npy", &[2, 1, 4], &[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    folder.write_npy("mask.npy", &[2, 2], &[0.0, f32::NEG_INFINITY, 0.0, -4.0]);
    folder.write_npy("zero.npy", &[1], &[0.0]);
    folder.write_raw_npy("ids.npy", "<i8", &[2], &[2_i64, 0].map(i64::to_le_bytes).concat());
    folder.write_raw_npy("twice.npy", "|u1", &[2], &[1, 1]);
    folder
}

#[test]
fn every_operator_by_name() {
    let folder = inputs();
    let [silu, gelu, tanh] = [0.731_058_6, 0.841_344_8, 0.841_192];
    let (sin, cos) = 2_f32.sin_cos();
    let (rms, quarter) = (0.5_f32.sqrt(), format!("--freq-scale {FRAC_PI_2}"));
    let cases: &[(&str, &[f32])] = &[
        ("add x.npy row.npy", &[3.0, 0.0, 2.0, 5.0]),
        ("mul x.npy row.npy", &[2.0, -9.0, 0.0, 6.0]),
        ("scale x.npy --factor -2 --shift -1e-1", &[-2.1, 5.9, -0.1, -4.1]),
        ("copy x.npy", &[1.0, -3.0, 0.0, 2.0]),
        ("relu x.npy --bias row.npy", &[3.0, 0.0, 2.0, 5.0]),
        ("silu x.npy", &[silu, -0.142_277_6, 0.0, 1.761_594]),
        ("gelu x.npy", &[gelu, -0.004_049_694, 0.0, 1.954_5]),
        ("gelu-tanh x.npy", &[tanh, -0.003_637_392, 0.0, 1.954_598]),
        ("swiglu x.npy", &[-3.0 * silu, 0.0]),
        ("geglu x.npy", &[-3.0 * gelu, 0.0]),
        ("geglu-tanh x.npy row.npy", &[2.0 * tanh, -0.010_912_18, 0.0, 5.863_793]),
        ("rms-norm x.npy --eps 11", &[0.25, -0.75, 0.0, 2.0 / 13_f32.sqrt()]),
        ("layer-norm x.npy --eps 0 --gain row.npy --bias row.npy", &[4.0, 0.0, 0.0, 6.0]),
        ("rms-norm x.npy --eps 0 --residual x.npy", &[0.447_213_6, -1.341_641, 0.0, 2.0 * rms]),
        (&format!("softmax x.npy --scale {LN_2}"), &[16.0 / 17.0, 1.0 / 17.0, 0.2, 0.8]),
        ("softmax x.npy --mask mask.npy --alibi 1", &[1.0, 0.0, 0.5, 0.5]),
        ("softmax x.npy --scale 0 --sinks zero.npy", &[1.0 / 3.0; 4]),
        (
            "rope heads.npy ids.npy --magnitude 2",
            &[2.0 * cos, 2.0 * sin, 0.0, 0.0, 0.0, 0.0, 2.0, 0.0],
        ),
        ("rope heads.npy ids.npy --neox", &[cos, 0.0, sin, 0.0, 0.0, 0.0, 1.0, 0.0]),
        ("rope heads.npy --start 3 --base 4 --freq-factors row.npy --freq-scale 3", &{
            let (first, second) = (4.5_f32.sin_cos(), 2_f32.sin_cos());
            [first.1, first.0, 0.0, 0.0, 0.0, 0.0, second.1, second.0]
        }),
        (
            &format!("rope heads.npy --start -1 --channels 2 {quarter}"),
            &[0.0, -1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0],
        ),
        // The first pair is fast, so it keeps its frequency.
        ("rope heads.npy ids.npy --yarn 4096 --freq-scale 0.5", &{
            [cos, sin, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0].map(|value| value * (1.0 + 0.1 * LN_2))
        }),
        ("add-positions x.npy table.npy --start 1", &[21.0, 18.0, 30.0, 33.0]),
        ("add-positions x.npy table.npy ids.npy", &[31.0, 28.0, 10.0, 13.0]),
        ("get-rows table.npy ids.npy", &[30.0, 31.0, 10.0, 11.0]),
        ("set-rows table.npy x.npy ids.npy", &[0.0, 2.0, 20.0, 21.0, 1.0, -3.0]),
    ];
    for ((arguments, expected), device) in
        cases.iter().flat_map(|case| [(case, "sim"), (case, "cpu")])
    {
        folder.qgemm(&format!("op {arguments} -o y.npy --device {device}")).text();
        let y = folder.read_npy("y.npy").1;
        let is_close = y.iter().zip(*expected).all(|(y, expected)| (y - expected).abs() < 3e-6);
        assert!(is_close && y.len() == expected.len(), "{arguments} on {device} gave {y:?}");
    }
}

#[test]
fn halves_stay_halves() {
    let folder = inputs();
    let bytes = |values: [f32; 2]| values.map(|value| f16::from_f32(value).to_le_bytes()).concat();
    folder.write_raw_npy("half.npy", "<f2", &[1, 2], &bytes([0.5, 60000.0]));
    let report = folder.simulated("op add half.npy row.npy -o y.npy").json(0);
    assert_eq!(
        report,
        json!({"device": "sim", "output": "y.npy", "type": "float16", "shape": [1, 2]})
    );
    let file = fs::read(folder.path("y.npy")).unwrap();
    assert_eq!(npyz::NpyFile::new(&file[..]).unwrap().dtype().descr(), "'<f2'");
    assert!(file.ends_with(&bytes([2.5, 60000.0])));

    assert_eq!(
        folder.simulated("op copy y.npy --type f32 -o z.npy").text(),
        "wrote z.npy: float32 [1, 2]\n"
    );
    assert_eq!(folder.read_npy("z.npy").1, [2.5, 60000.0]);
    let (_, stderr) = folder.simulated("op mul half.npy row.npy -o y.npy").exits_with(0);
    assert!(stderr.contains("warning: y.npy: the value at [0, 1] is not a finite"), "{stderr}");
}

#[test]
fn the_sum_can_be_saved_too() {
    let folder = inputs();
    folder.simulated("op layer-norm x.npy --residual x.npy --eps 0 --sum sum.npy -o y.npy").text();
    assert_eq!(folder.read_npy("sum.npy").1, [2.0, -6.0, 0.0, 4.0]);
    assert!(folder.read_npy("y.npy").1.iter().all(|y| (y.abs() - 1.0).abs() < 1e-6));
}

#[test]
fn the_input_may_have_any_rank() {
    let folder = inputs();
    for shape in [&[2][..], &[0, 2], &[2, 1, 3, 1, 1, 2]] {
        let count = shape.iter().product();
        folder.write_npy("ones.npy", shape, &vec![1.0; count]);
        folder.simulated("op add ones.npy row.npy -o y.npy").text();
        assert_eq!(folder.read_npy("y.npy"), (shape.to_vec(), [3.0, 4.0].repeat(count / 2)));
    }
    folder.write_npy("outer.npy", &[2, 1, 1, 1, 1, 1], &[1.0, 2.0]);
    folder.assert_op_gives(
        "add ones.npy outer.npy",
        &[2, 1, 3, 1, 1, 2],
        &[[2.0; 6], [3.0; 6]].concat(),
    );
}

#[test]
fn bad_input_is_refused() {
    let folder = inputs();
    let cases: [(&str, &[&str]); 13] = [
        ("add x.npy odd.npy", &["x.npy", "odd.npy", "[3]", "[2, 2]"]),
        ("gelu ids.npy", &["ids.npy", "int64"]),
        ("gelu missing.npy", &["missing.npy"]),
        ("copy x.npy --type q4_0", &["can't hold Q4_0"]),
        ("swiglu odd.npy", &["odd.npy", "no halves"]),
        ("layer-norm x.npy --eps -1", &["epsilon"]),
        ("layer-norm x.npy --residual x.npy --sum ./y.npy", &["both results"]),
        ("layer-norm x.npy --residual mask.npy --sum mask.npy", &["mask.npy", "is an input"]),
        ("rope x.npy", &["x.npy", "[tokens, heads, channels]"]),
        ("get-rows table.npy row.npy", &["row.npy", "must hold integers"]),
        ("get-rows x.npy ids.npy", &["ids.npy", "at [0]", "2 is no row of a table of 2"]),
        ("set-rows table.npy x.npy twice.npy", &["twice.npy", "row 1 twice"]),
        ("add-positions x.npy table.npy --start 2", &["3 is no row of a table of 3"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("op {arguments} -o y.npy")).is_refused(phrases);
    }
    folder.simulated("op gleu x.npy -o y.npy").is_misuse("gelu");
    folder.simulated("op add x.npy -o y.npy").is_misuse("OTHER.npy");
    folder.simulated("op softmax x.npy --alibi 8 -o y.npy").is_misuse("--mask");
}

#[test]
fn attention_and_its_flags() {
    let folder = inputs();
    // Two heads of two tokens share the keys. With a scale of ln 2, a key's weight is 2 to the power q · k.
    folder.write_npy("q.npy", &[2, 2, 1], &[0.0, 1.0, 2.0, 2.0]);
    folder.write_npy("k.npy", &[2, 1], &[0.0, 1.0]);
    folder.write_npy("v.npy", &[2, 2], &[30.0, 0.0, 0.0, 15.0]);
    folder.write_npy("sinks.npy", &[2], &[0.0, f32::NEG_INFINITY]);
    folder.write_npy("huge.npy", &[2, 1], &[0.0, 1e5]);
    let (first, even, sunk) = ([30.0, 0.0], [15.0, 7.5], [10.0, 5.0]);
    let cases = [
        (format!("--scale {LN_2}"), [even, [10.0, 10.0], [6.0, 12.0], [6.0, 12.0]]),
        (
            format!("--scale {LN_2} --causal --kernel PLAIN"),
            [first, [10.0, 10.0], first, [6.0, 12.0]],
        ),
        ("--scale 0 --positions ids.npy".into(), [even, first, even, first]),
        ("--scale 0 --sinks sinks.npy".into(), [sunk, sunk, even, even]),
        ("--soft-cap 1e-9 --mask mask.npy --alibi 64".into(), [first, even, first, even]),
    ];
    for (flags, expected) in cases {
        folder.simulated(&format!("op attention q.npy k.npy v.npy -o y.npy {flags}")).text();
        let (shape, y) = folder.read_npy("y.npy");
        assert_eq!(shape, [2, 2, 2]);
        let is_right =
            y.iter().zip(expected.as_flattened()).all(|(y, expected)| (y - expected).abs() < 1e-4);
        assert!(is_right, "{flags} gave {y:?}");
    }
    let refused = |files: &str, phrases: &[&str]| {
        folder.simulated(&format!("op attention {files} -o z.npy")).is_refused(phrases)
    };
    refused("q.npy huge.npy v.npy", &["huge.npy", "[1, 0] is too large for F16"]);
    refused("row.npy k.npy v.npy", &["row.npy", "[..., tokens, channels]"]);
    refused("q.npy k.npy v.npy --kernel flash-mma", &["`flash-mma`", "one size among"]);
}
