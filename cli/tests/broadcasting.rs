//! `qgemm op` broadcasts its inputs as NumPy does, and tiles none.

use bytemuck::cast_slice;

use crate::support::{Folder, Run};

/// A folder in which a file such as `2x3.npy` counts 0, 1, 2... in that shape, for each one that
/// `arguments` name. One such as `i2x3.npy` holds the integers 0, 1, 0, 1...
fn counting(arguments: &str) -> Folder {
    let folder = Folder::new();
    for file in arguments.split(' ').filter(|word| word.ends_with(".npy")) {
        let extents = file.trim_start_matches('i').trim_end_matches(".npy").split('x');
        let shape = Vec::from_iter(extents.map(|extent| extent.parse::<usize>().unwrap()));
        let counts = 0..shape.iter().product::<usize>() as i32;
        if file.starts_with('i') {
            let values = Vec::from_iter(counts.map(|count| count % 2));
            folder.write_raw_npy(file, "<i4", &shape, cast_slice(&values));
        } else {
            folder.write_npy(file, &shape, &Vec::from_iter(counts.map(|count| count as f32)));
        }
    }
    folder
}

#[test]
fn what_numpy_refuses_is_refused() {
    let cases = [
        "add 4x2.npy 2x2.npy",
        "mul 4.npy 2.npy",
        "relu 4.npy --bias 2.npy",
        "swiglu 4x2.npy 2x2.npy",
        "rms-norm 4x2.npy --gain 2x2.npy",
        "rms-norm 4x2.npy --residual 2x2.npy",
        // A mask of [batch, keys], and one with queries to spare.
        "softmax 2x3x4x5.npy --mask 2x5.npy",
        "softmax 2x5.npy --mask 3x5.npy",
        "softmax 4x1x5.npy --sinks 2.npy",
        "rope 4x3x1x2.npy i2x3.npy",
        "add-positions 4x3x2.npy 5x2.npy i2x3.npy",
        "add-positions 4x3x2.npy 2x5x2.npy",
        "get-rows 2x5x2.npy i4x3.npy",
        "set-rows 4x5x3.npy 4x2x3.npy i2x2.npy",
        "attention 4x1x2x2.npy 2x1x3x2.npy 2x1x3x2.npy",
        "attention 4x2x2.npy 3x2.npy 3x2.npy --mask 2x2x3.npy",
        "attention 2x2.npy 3x2.npy 3x2.npy --mask 4x3.npy",
    ];
    for arguments in cases {
        let folder = counting(arguments);
        folder
            .qgemm(&format!("op {arguments} -o y.npy --device cpu"))
            .is_refused(&["can't be broadcast"]);
    }
}

#[test]
fn what_numpy_broadcasts_gives_its_result() {
    let (low, high) = (1.0 / (1.0 + 1_f32.exp()), 1.0 / (1.0 + (-1_f32).exp()));
    let (sin, cos) = 1_f32.sin_cos();
    let cases: &[(&str, &[usize], &[f32])] = &[
        ("add 2x1.npy 3.npy", &[2, 3], &[0.0, 1.0, 2.0, 1.0, 2.0, 3.0]),
        ("mul 2.npy 1x1x2.npy", &[1, 1, 2], &[0.0, 1.0]),
        ("add 1x2.npy 0x1.npy", &[0, 2], &[]),
        ("add 2x1x1x1x1.npy 2x1x1x1.npy", &[2, 2, 1, 1, 1], &[0.0, 1.0, 1.0, 2.0]),
        ("relu 2.npy --bias 2x1.npy", &[2, 2], &[0.0, 1.0, 1.0, 2.0]),
        ("swiglu 2.npy 2x1.npy", &[2, 2], &[0.0, 0.0, 0.0, high]),
        ("layer-norm 2x2.npy --eps 0 --residual 2.npy", &[2, 2], &[-1.0, 1.0, -1.0, 1.0]),
        ("layer-norm 2.npy --eps 0 --gain 2x2.npy --bias 2x1.npy", &[2, 2], &[0.0, 1.0, -1.0, 4.0]),
        ("softmax 2.npy --mask 2x1.npy", &[2, 2], &[low, high, low, high]),
        ("softmax 2x1x1.npy --sinks 1.npy", &[2, 1, 1], &[0.5, high]),
        ("rope 1x1x2.npy i2.npy", &[2, 1, 2], &[0.0, 1.0, -sin, cos]),
        ("rope 1x1x1x1x2.npy i2x1x1.npy", &[2, 1, 1, 1, 2], &[0.0, 1.0, -sin, cos]),
        ("add-positions 2.npy 2x2.npy --start 1", &[2], &[2.0, 4.0]),
        ("add-positions 2.npy 2x1.npy i2.npy", &[2, 2], &[0.0, 1.0, 1.0, 2.0]),
        ("get-rows 2x3x1.npy i2.npy", &[2, 2, 1], &[0.0, 1.0, 3.0, 4.0]),
        ("get-rows 2x1.npy i2x1x1x1.npy", &[2, 1, 1, 1, 1], &[0.0, 1.0]),
        ("set-rows 3x2.npy 2.npy i2.npy", &[3, 2], &[0.0, 1.0, 0.0, 1.0, 4.0, 5.0]),
        ("attention 2x1.npy 2x1.npy 2x1.npy --scale 0 --mask 2.npy", &[2, 1], &[high, high]),
        ("attention 1x1.npy 2x1.npy 2x1x2x1.npy", &[2, 1, 1, 1], &[0.5, 2.5]),
        // Each head of the keys serves two neighbouring heads of the queries.
        ("attention 4x1x1.npy 2x1x1.npy 2x1x1.npy", &[4, 1, 1], &[0.0, 0.0, 1.0, 1.0]),
    ];
    for (arguments, shape, expected) in cases {
        counting(arguments).assert_op_gives(arguments, shape, expected);
    }
}
