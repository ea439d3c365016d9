//! The `attention` suite: the heads of an 8B Llama, in f16, stored token by token as a model has them.

use anyhow::Result;
use qgemm::{AttentionOptions, DType, Device, Tensor};
use workload::Rotation;

use crate::op_case::{Input, OpCase};
use crate::report::{Report, TORCH_CUDNN, TORCH_FLASH};
use crate::torch::Torch;

const HEADS: usize = 32;
const SIZE: usize = 128;
/// Those of other models, which are measured at one length.
const OTHER_SIZES: [usize; 5] = [32, 64, 72, 256, 512];
/// PyTorch's tuned kernels take no larger heads.
const MOST_FOR_PEERS: usize = 256;
const PREFILL_PEERS: [(&str, &str); 2] =
    [(TORCH_FLASH, "prefill-flash"), (TORCH_CUDNN, "prefill-cudnn")];
/// The heads of the cache when decoding.
const KV_HEADS: usize = 8;
const MOST_NMSE: f64 = 1e-5;

pub fn run(device: &Device, mut torch: Option<&mut Torch>, report: &mut Report) -> Result<()> {
    let heads = |shape: [usize; 3], seed| Input::gaussian(DType::F16, &shape, seed);
    let label = |size: usize| if size == SIZE { String::new() } else { format!(" d={size}") };
    let other_sizes = OTHER_SIZES.map(|size| (8192, size));
    for (tokens, size) in [(2048, SIZE), (8192, SIZE)].into_iter().chain(other_sizes) {
        let heads = |tokens, count, seed| heads([tokens, count, size], seed);
        let (q, k, v) =
            (heads(tokens, HEADS, 1)?, heads(tokens, HEADS, 2)?, heads(tokens, HEADS, 3)?);
        let case = OpCase {
            suite: "attention",
            name: format!("prefill s={tokens}{}", label(size)),
            op: |device, x, y| attend(device, x, y, AttentionOptions::default().causal()),
            inputs: &[&q, &k, &v],
            peers: if size <= MOST_FOR_PEERS { &PREFILL_PEERS } else { &[] },
            rotation: Rotation::new(3 * q.bytes.len(), tokens),
            // Two matmuls, of which causality spares half.
            flops: 2 * tokens * tokens * size * HEADS,
            most_nmse: MOST_NMSE,
            checked_part: |tensor| tensor.narrow(1, HEADS - 1..HEADS),
        };
        case.run(device, torch.as_deref_mut(), report)?;
    }
    for (keys, size) in [(512, SIZE), (8192, SIZE), (32768, SIZE)].into_iter().chain(other_sizes) {
        let heads = |tokens, count, seed| heads([tokens, count, size], seed);
        let (q, k, v) = (heads(1, HEADS, 1)?, heads(keys, KV_HEADS, 2)?, heads(keys, KV_HEADS, 3)?);
        let case = OpCase {
            suite: "attention",
            name: format!("decode s={keys}{}", label(size)),
            // The position is on the device, as it is in a graph that serves every step.
            op: |device, x, y| attend(device, x, y, AttentionOptions::default().positions(&x[3])),
            inputs: &[&q, &k, &v, &Input::positions(keys - 1..keys)],
            peers: if size <= MOST_FOR_PEERS { &[(TORCH_FLASH, "decode-flash")] } else { &[] },
            rotation: Rotation::new(2 * k.bytes.len(), 1),
            flops: 4 * keys * size * HEADS,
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
