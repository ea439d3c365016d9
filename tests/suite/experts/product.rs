//! Each slot's product with its own expert, by a GEMV for few slots and by a grouped GEMM for many.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use qgemm::blocks::BlockQ4_0;
use qgemm::gguf::TensorView;
use qgemm::{
    Activation, DType, Device, ExpertOptions, Tensor, WEIGHT_TYPES, Weight, f16, reference,
};
use workload::gaussian;

use crate::api::assert_refused;
use crate::oracle::{Matrix, poisoned, private};

crate::cases! {
    Everywhere: every_format, awkward_shapes, gated_with_biases, an_expert_named_twice, experts_with_no_token,
        many_experts, slots_without_an_expert, too_large_for_an_f16, misuse_is_refused;
    Kernels: many_slots_are_grouped;
    Gpu: many_tokens, real_sizes;
}

/// Experts on the host, as one matrix of all their rows.
struct Stack {
    experts: usize,
    all: Matrix,
}

impl Stack {
    fn real(dtype: DType, [experts, n, k]: [usize; 3], seed: u64) -> Result<Self> {
        Ok(Self { experts, all: Matrix::real(dtype, [experts * n, k], seed)? })
    }

    fn shape(&self) -> [usize; 3] {
        [self.experts, self.all.shape[0] / self.experts, self.all.shape[1]]
    }

    /// Repacked, and raw.
    fn upload(&self, device: &Device) -> Result<[Weight; 2]> {
        let shape = self.shape();
        let view = TensorView::new("w", self.all.dtype, &shape, &self.all.bytes)?;
        Ok([device.upload_weight(view)?, Weight::raw(device.upload_tensor(view)?)?])
    }
}

/// Tokens, and what they have chosen.
struct Batch {
    /// The tokens, the rows of activations of each, and K.
    shape: [usize; 3],
    x: Vec<f32>,
    used: usize,
    ids: Vec<i32>,
}

impl Batch {
    fn new(
        w: &Stack,
        [tokens, inputs, used]: [usize; 3],
        mut id: impl FnMut(usize) -> i32,
    ) -> Result<Self> {
        let shape = [tokens, inputs, w.shape()[2]];
        Ok(Self {
            shape,
            x: gaussian(shape.iter().product(), 2)?,
            used,
            ids: (0..tokens * used).map(&mut id).collect(),
        })
    }

    fn random(w: &Stack, sizes: [usize; 3]) -> Result<Self> {
        let mut rng = Rng::with_seed(3);
        Self::new(w, sizes, |_| rng.usize(..w.experts) as i32)
    }

    /// Zeros for a slot without an expert.
    fn expected(&self, w: &Stack) -> Result<Vec<f32>> {
        let ([_, inputs, k], n, mut y) = (self.shape, w.shape()[1], Vec::new());
        let expert_bytes = w.all.bytes.len() / w.experts;
        for (slot, &id) in self.ids.iter().enumerate() {
            let x = &self.x[(slot / self.used * inputs + slot % self.used % inputs) * k..][..k];
            y.extend(match usize::try_from(id).ok().filter(|&id| id < w.experts) {
                Some(id) => reference::matmul(
                    x,
                    w.all.dtype,
                    &w.all.bytes[id * expert_bytes..][..expert_bytes],
                    [1, n, k],
                )?,
                None => vec![0.0; n],
            });
        }
        Ok(y)
    }

    /// The ids are the first columns of wider rows, as those of a sort are.
    fn multiply(&self, device: &Device, w: &Weight, options: &ExpertOptions) -> Result<Tensor> {
        let (tokens, used) = (self.shape[0], self.used);
        let mut ids = poisoned(device, DType::I32, &[tokens, used + 3])?.narrow(1, 0..used)?;
        ids.write(&self.ids)?;
        let mut y = poisoned(device, DType::F32, &[tokens, used, w.rows()])?;
        device.matmul_experts(&device.upload(&self.x, &self.shape)?, w, &ids, &mut y, options)?;
        Ok(y)
    }

    fn check(&self, device: &Device, w: &Stack) -> Result<()> {
        let expected = self.expected(w)?;
        w.upload(device)?.iter().try_for_each(|weight| {
            let found = self.multiply(device, weight, &ExpertOptions::default())?.to_vec()?;
            compare(&found, &expected, w).with_context(|| format!("{:?} on {weight:?}", self.shape))
        })
    }
}

/// Each slot is judged by itself too, since an average would hide a wrong one.
fn compare(found: &[f32], expected: &[f32], w: &Stack) -> Result<()> {
    let (n, limit) = (w.shape()[1], if w.all.dtype == DType::BF16 { 1e-5 } else { 1e-6 });
    let is_within = |found: &[f32], expected: &[f32], limit| {
        Ok::<_, anyhow::Error>(
            found == expected || reference::Accuracy::of(found, expected)?.nmse < limit,
        )
    };
    for (slot, (found, expected)) in found.chunks(n).zip(expected.chunks(n)).enumerate() {
        ensure!(
            is_within(found, expected, 30.0 * limit)?,
            "slot {slot} is {found:?}, not {expected:?}"
        );
    }
    ensure!(is_within(found, expected, limit)?, "the NMSE is over {limit}");
    Ok(())
}

/// With the more tokens, one expert has several tiles of slots and another has a few slots.
fn every_format(device: &Device) -> Result<()> {
    for &dtype in WEIGHT_TYPES {
        let w = Stack::real(dtype, [3, 32, 256], 1)?;
        Batch::random(&w, [1, 1, 2])?.check(device, &w)?;
        Batch::new(&w, [36, 2, 2], |slot| if slot % 24 == 5 { 0 } else { 2 })?.check(device, &w)?;
    }
    Ok(())
}

fn awkward_shapes(device: &Device) -> Result<()> {
    let cases = [
        (DType::MXFP4, [4, 144, 320]),
        (DType::Q4_0, [1, 35, 96]),
        (DType::Q8_0, [3, 19, 64]),
        (DType::Q4_K, [2, 272, 2304]),
        (DType::F16, [2, 16, 37]),
        (DType::Q4_0, [2, 16, 0]),
    ];
    for (dtype, shape) in cases {
        let w = Stack::real(dtype, shape, 4)?;
        [[2, 1, 2], [9, 2, 4], [0, 1, 2]]
            .into_iter()
            .try_for_each(|sizes| Batch::random(&w, sizes)?.check(device, &w))?;
    }
    Ok(())
}

fn gated_with_biases(device: &Device) -> Result<()> {
    for (dtype, tokens) in [(DType::Q4_K, 2), (DType::Q4_K, 20), (DType::Q2_K, 20), (DType::F16, 2)]
    {
        let (gate, up, biases) = (
            Stack::real(dtype, [4, 48, 256], 5)?,
            Stack::real(dtype, [4, 48, 256], 6)?,
            gaussian(4 * 48, 7)?,
        );
        let batch = Batch::new(&gate, [tokens, 1, 2], |slot| (slot * 3 % 5) as i32 - 1)?;
        let (gates, ups) = (batch.expected(&gate)?, batch.expected(&up)?);
        let expected = Vec::from_iter((0..gates.len()).map(|i| {
            let bias = biases[batch.ids[i / 48].max(0) as usize * 48 + i % 48];
            reference::activate(Activation::Silu, (gates[i] + bias).into()) as f32 * ups[i]
        }));
        for (first, second) in gate.upload(device)?.iter().zip(&up.upload(device)?) {
            let options = ExpertOptions::default()
                .bias(&device.upload(&biases, &[4, 48])?)
                .activation(Activation::Silu)
                .up(second);
            let found = batch.multiply(device, first, &options)?.to_vec()?;
            compare(&found, &expected, &gate)
                .with_context(|| format!("{tokens} tokens on {first:?}"))?;
        }
    }
    Ok(())
}

fn an_expert_named_twice(device: &Device) -> Result<()> {
    let w = Stack::real(DType::Q4_0, [16, 16, 256], 8)?;
    for tokens in [1, 16, if crate::runs_large_shapes(device) { 256 } else { 0 }] {
        Batch::new(&w, [tokens, 8, 8], |slot| (3 + slot % 8 / 2 * 2) as i32)?.check(device, &w)?;
        Batch::new(&w, [tokens, 8, 8], |_| 3)?.check(device, &w)?;
    }
    Ok(())
}

/// The others' bytes are all NaNs, as an expert's may be that llama.cpp hasn't copied to the device.
fn experts_with_no_token(device: &Device) -> Result<()> {
    let mut w = Stack::real(DType::Q4_0, [8, 16, 256], 9)?;
    let unused = w.all.bytes.len() / 8 * 7;
    w.all.bytes[..unused].fill(0xFF);
    [70, 1, 0]
        .into_iter()
        .try_for_each(|tokens| Batch::new(&w, [tokens, 1, 1], |_| 7)?.check(device, &w))
}

fn many_experts(device: &Device) -> Result<()> {
    let w = Stack::real(DType::Q8_0, [512, 16, 64], 10)?;
    let batches: &[_] = if crate::runs_large_shapes(device) { &[9, 17, 65, 110] } else { &[9] };
    batches.iter().try_for_each(|&tokens| Batch::random(&w, [tokens, 1, 10])?.check(device, &w))
}

/// They are more than a grid has blocks along z, too.
fn many_tokens(device: &Device) -> Result<()> {
    let tokens = if crate::is_fast(device) { 32_768 } else { 300 };
    for columns in [64, 32] {
        let w = Stack::real(DType::Q4_0, [8, 16, columns], 11)?;
        Batch::random(&w, [tokens, 1, 3])?.check(device, &w)?;
    }
    Ok(())
}

/// Their raw and expanded forms take several panels.
fn real_sizes(device: &Device) -> Result<()> {
    let experts = if crate::is_fast(device) { 40 } else { 3 };
    for (dtype, n, k) in
        [(DType::Q4_K, 768, 2048), (DType::IQ2_XXS, 2048, 768), (DType::MXFP4, 720, 2880)]
    {
        let w = Stack::real(dtype, [experts, n, k], 12)?;
        [1, 32]
            .into_iter()
            .try_for_each(|tokens| Batch::random(&w, [tokens, 1, 8])?.check(device, &w))?;
    }
    Ok(())
}

fn slots_without_an_expert(device: &Device) -> Result<()> {
    let device = &private(device)?;
    for (dtype, tokens) in [(DType::Q4_0, 2), (DType::Q4_0, 40), (DType::F32, 2)] {
        let w = Stack::real(dtype, [8, 16, 64], 13)?;
        let mut batch = Batch::new(&w, [tokens, 1, 2], |slot| (slot % 9) as i32 - 1)?;
        batch.check(device, &w)?;

        batch.ids[2] = 8;
        let y = batch.multiply(device, &w.upload(device)?[0], &ExpertOptions::default())?;
        assert_refused(device.synchronize(), "row 8 of a table of 8 rows");
        let mut found = y.to_vec::<f32>()?;
        ensure!(found[32..48].iter().all(|value| value.is_nan()));
        found[32..48].fill(0.0);
        compare(&found, &batch.expected(&w)?, &w)?;
    }
    Ok(())
}

fn too_large_for_an_f16(device: &Device) -> Result<()> {
    let mut w = Stack::real(DType::Q4_0, [3, 32, 64], 14)?;
    let huge = BlockQ4_0 { d: f16::MAX, qs: [0x2F; 16] };
    bytemuck::cast_slice_mut(&mut w.all.bytes)[2 * (32 + 20)] = huge;
    Batch::random(&w, [20, 1, 2])?.check(device, &w)
}

fn many_slots_are_grouped(device: &Device) -> Result<()> {
    let w = Stack::real(DType::Q4_0, [4, 16, 64], 15)?.upload(device)?[0].clone();
    for (tokens, launches) in [(1, 1), (100, 3)] {
        let (x, ids) =
            (device.zeros(DType::F32, &[tokens, 1, 64])?, device.zeros(DType::I32, &[tokens, 2])?);
        let mut y = device.zeros(DType::F32, &[tokens, 2, 16])?;
        let graph = device.capture(|device| {
            device.matmul_experts(&x, &w, &ids, &mut y, &ExpertOptions::default())
        })?;
        assert_eq!(graph.as_ref().launches()?.len(), launches);
    }
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let [w, raw] = Stack::real(DType::Q4_0, [4, 16, 64], 16)?.upload(device)?;
    let (new, plain) =
        (|shape: &[usize]| device.zeros(DType::F32, shape), ExpertOptions::default());
    let (x, ids, y) =
        (new(&[3, 1, 64])?, device.zeros(DType::I32, &[3, 2])?, &mut new(&[3, 2, 16])?);
    assert_refused(
        device.matmul_experts(&new(&[3, 1, 32])?, &w, &ids, y, &plain),
        "but must have [3, 1, 64]",
    );
    assert_refused(
        device.matmul_experts(&new(&[3, 3, 64])?, &w, &ids, y, &plain),
        "can't be repeated for 2 experts",
    );
    assert_refused(
        device.matmul_experts(&x, &w, &new(&[3, 2])?, y, &plain),
        "can't take the ids as F32",
    );
    assert_refused(
        device.matmul_experts(&x, &raw, &ids, y, &plain.clone().bias(&new(&[16])?)),
        "but must have [4, 16]",
    );
    let other = Stack::real(DType::Q8_0, [4, 16, 64], 16)?.upload(device)?[0].clone();
    assert_refused(
        device.matmul_experts(&x, &w, &ids, y, &plain.up(&other)),
        "only if they are alike",
    );
    Ok(())
}
