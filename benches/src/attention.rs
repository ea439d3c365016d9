//! The `attention` suite: the heads of an 8B Llama, in f16, stored token by token as a model has them.

use anyhow::Result;
use qgemm::{AttentionOptions, DType, Device, Tensor};
use workload::Rotation;

use crate::op_case::{Input, OpCase};
use crate::report::{Report, TORCH_CUDNN, TORCH_FLASH};
use crate::torch::Torch;

const HEADS: usize = 32;
const SIZE: usize = 128;
/// The heads of the cache when decoding.
const KV_HEADS: usize = 8;
const MOST_NMSE: f64 = 1e-5;

pub fn run(device: &Device, mut torch: Option<&mut Torch>, report: &mut Report) -> Result<()> {
    let heads = |tokens, heads, seed| Input::gaussian(DType::F16, &[tokens, heads, SIZE], seed);
    for tokens in [2048, 8192] {
        let (q, k, v) =
            (heads(tokens, HEADS, 1)?, heads(tokens, HEADS, 2)?, heads(tokens, HEADS, 3)?);
        let case = OpCase {
            suite: "attention",
            name: format!("prefill s={tokens}"),
            op: |device, x, y| attend(device, x, y, AttentionOptions::default().causal()),
            inputs: &[&q, &k, &v],
            peers: &[(TORCH_FLASH, "prefill-flash"), (TORCH_CUDNN, "prefill-cudnn")],
            rotation: Rotation::new(3 * q.bytes.len(), tokens),
            // Two matmuls, of which causality spares half.
            flops: 2 * tokens * tokens * SIZE * HEADS,
            most_nmse: MOST_NMSE,
            checked_part: |tensor| tensor.narrow(1, HEADS - 1..HEADS),
        };
        case.run(device, torch.as_deref_mut(), report)?;
    }
    for keys in [512, 8192, 32768] {
        let (q, k, v) = (heads(1, HEADS, 1)?, heads(keys, KV_HEADS, 2)?, heads(keys, KV_HEADS, 3)?);
        let case = OpCase {
            suite: "attention",
            name: format!("decode s={keys}"),
            // The position is on the device, as it is in a graph that serves every step.
            op: |device, x, y| attend(device, x, y, AttentionOptions::default().positions(&x[3])),
            inputs: &[&q, &k, &v, &Input::positions(keys - 1..keys)],
            peers: &[(TORCH_FLASH, "decode-flash")],
            rotation: Rotation::new(2 * k.bytes.len(), 1),
            flops: 4 * keys * SIZE * HEADS,
            most_nmse: MOST_NMSE,
            checked_part: Ok,
        };
        case.run(device, torch.as_deref_mut(), report)?;
    }
    Ok(())
}

fn attend(
    device: &Device,
    inputs: &[Tensor],
    y: &mut Tensor,
    options: AttentionOptions,
) -> qgemm::Result<()> {
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].transpose(0, 1));
    device.attention_with(&q?, &k?, &v?, y, &options)
}
