//! The `ops` suite: the row-wise ops, on a batch that only memory can hold and on one token.

use anyhow::Result;
use qgemm::{Activation, DType, Device, Norm, Rope, Softmax};
use workload::Rotation;

use crate::op_case::{Input, Op, OpCase};
use crate::report::Report;
use crate::torch::Torch;

const HEADS: usize = 32;
const WIDTH: usize = 4096;
/// The script has the same.
const EPSILON: f32 = 1e-5;
/// The operators that `benches/peers/torch_ops.py` has no peer for.
const NOT_IN_TORCH: &[&str] = &["rope"];

pub fn run(device: &Device, mut torch: Option<&mut Torch>, report: &mut Report) -> Result<()> {
    // A model's one token is in the cache, where the kernel before has just put it.
    let sizes = [
        (DType::F16, 16384, Rotation { copies: 3, calls: 30 }, 1e-6),
        (DType::F32, 1, Rotation { copies: 1, calls: 500 }, 1e-10),
    ];
    for (dtype, tokens, rotation, most_nmse) in sizes {
        let new = |shape: &[usize], seed| Input::gaussian(dtype, shape, seed);
        let (x, other) = (new(&[tokens, WIDTH], 1)?, new(&[tokens, WIDTH], 2)?);
        let (gain, bias) = (new(&[WIDTH], 3)?, new(&[WIDTH], 4)?);
        let heads = Input { shape: vec![tokens, HEADS, WIDTH / HEADS], ..x.clone() };
        let positions = Input::positions(1..tokens + 1);

        let cases: [(&str, &[&Input], Op); _] = [
            ("add", &[&x, &other], |device, x, y| device.add(&x[0], &x[1], y)),
            ("gelu", &[&x], |device, x, y| device.activate(Activation::Gelu, &x[0], y)),
            ("gelu-tanh", &[&x], |device, x, y| device.activate(Activation::GeluTanh, &x[0], y)),
            ("rms-norm", &[&x, &gain], |device, x, y| {
                device.norm(&x[0], &Norm::rms(EPSILON).gain(&x[1]), y)
            }),
            ("layer-norm", &[&x, &gain, &bias], |device, x, y| {
                device.norm(&x[0], &Norm::layer(EPSILON).gain(&x[1]).bias(&x[2]), y)
            }),
            ("softmax", &[&x], |device, x, y| device.softmax(&x[0], &Softmax::default(), y)),
            ("rope", &[&heads, &positions], |device, x, y| {
                device.rope(&x[0], &x[1], &Rope::neox(10000.0), y)
            }),
        ];
        for (operator, inputs, op) in cases {
            let name = format!("{operator} {} {tokens}x{WIDTH}", dtype.name().to_lowercase());
            let peers =
                if NOT_IN_TORCH.contains(&operator) { &[][..] } else { &[("torch", operator)] };
            let case = OpCase {
                suite: "ops",
                name,
                op,
                inputs,
                peers,
                rotation,
                flops: 0,
                most_nmse,
                checked_part: Ok,
            };
            case.run(device, torch.as_deref_mut(), report)?;
        }
    }
    Ok(())
}
