//! An attention on the host: how to run it, and what it must give.

use anyhow::{Context, Result, ensure};
use qgemm::reference::{self, Accuracy};
use qgemm::{AttentionKernel, AttentionOptions, DType, Device, Tensor, Tier};
use rayon::prelude::*;
use workload::{download, gaussian};

use crate::oracle::poisoned;

const NMSE: f64 = 1e-5;

/// Numbers, packed in the order of their shape.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: [usize; 4],
    pub values: Vec<f32>,
}

impl Array {
    pub fn gaussian(dtype: DType, shape: [usize; 4], seed: u64) -> Result<Self> {
        Ok(Self { dtype, shape, values: gaussian(shape.iter().product(), seed)? })
    }

    /// Replaces each number with what `change` makes of its place and itself.
    pub fn change(&mut self, change: impl Fn([usize; 4], f32) -> f32) {
        let [_, heads, rows, size] = self.shape;
        for (i, value) in self.values.iter_mut().enumerate() {
            let row = i / size;
            *value = change([row / rows / heads, row / rows % heads, row % rows, i % size], *value);
        }
    }

    /// The same numbers as the device holds them.
    fn rounded(&self) -> Result<Self> {
        Ok(Self { values: reference::dequantize(self.dtype, &self.bytes()?)?, ..*self })
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let encode =
            if self.dtype.is_quantized() { reference::quantize } else { reference::narrow };
        Ok(encode(self.dtype, &self.values)?)
    }

    /// Whether it is a cache that `split-kv` is sure to take.
    fn is_whole_chunks(&self, layout: Layout) -> bool {
        let bytes = self.dtype.bytes_for_shape(&self.shape).unwrap_or_default();
        let is_whole = matches!(layout, Layout::Packed) && bytes.is_multiple_of(16);
        self.dtype != DType::F32 && (is_whole || !self.dtype.is_quantized())
    }

    /// Batches and heads repeat.
    fn row(&self, batch: usize, head: usize, row: usize) -> impl Iterator<Item = f64> {
        let [batches, heads, rows, size] = self.shape;
        let first = ((batch % batches * heads + head % heads) * rows + row) * size;
        self.values[first..][..size].iter().copied().map(f64::from)
    }

    /// The `rows` of its only batch, for each of several. Negative ones are row 0.
    fn gathered(&self, rows: &[Vec<i32>]) -> Self {
        let [_, heads, _, size] = self.shape;
        let shape = [rows.len(), heads, rows[0].len(), size];
        let mut gathered = Self { shape, values: vec![0.0; shape.iter().product()], ..*self };
        gathered.change(|[batch, head, key, column], _| {
            let row = rows[batch][key].max(0) as usize;
            self.values[(head * self.shape[2] + row) * size + column]
        });
        gathered
    }

    fn upload(&self, device: &Device, layout: Layout) -> Result<Tensor> {
        let mut tensor = layout.poisoned(device, self.dtype, self.shape)?.0;
        tensor.write_bytes(&self.bytes()?)?;
        Ok(tensor)
    }
}

/// How tensors lie in memory.
#[derive(Clone, Copy)]
pub enum Layout {
    Packed,
    /// Among NaNs, with the middle dimensions swapped and a spare head, as in a cache or a fused
    /// matmul's output. Each row comes after this many numbers.
    Window(usize),
}

impl Layout {
    /// A view, and the tensor around it.
    fn poisoned(
        self,
        device: &Device,
        dtype: DType,
        shape: [usize; 4],
    ) -> Result<(Tensor, Tensor)> {
        let (Self::Window(shift), [a, b, c, d]) = (self, shape) else {
            let tensor = poisoned(device, dtype, &shape)?;
            return Ok((tensor.clone(), tensor));
        };
        let around = poisoned(device, dtype, &[a, c, b + 1, shift + d])?;
        Ok((around.narrow(2, 1..b + 1)?.narrow(3, shift..shift + d)?.transpose(1, 2)?, around))
    }
}

#[derive(Clone)]
pub struct Example {
    pub q: Array,
    pub k: Array,
    pub v: Array,
    /// For each batch, the row of the cache that each key is in.
    pub rows: Option<Vec<Vec<i32>>>,
    pub mask: Option<Array>,
    pub is_causal: bool,
    /// For each token, or for each token of each batch.
    pub positions: Option<Vec<i32>>,
    pub sinks: Option<Vec<f32>>,
    pub scale: Option<f32>,
    pub soft_cap: f32,
    pub max_bias: f32,
    pub out: DType,
    pub layout: Layout,
}

impl Example {
    /// Gaussian numbers, given the batches, heads and rows of `q` and of the cache.
    pub fn new(
        [b, h, tokens]: [usize; 3],
        [kb, kh, keys]: [usize; 3],
        size: usize,
    ) -> Result<Self> {
        Ok(Self {
            q: Array::gaussian(DType::F32, [b, h, tokens, size], 1)?,
            k: Array::gaussian(DType::F16, [kb, kh, keys, size], 2)?,
            v: Array::gaussian(DType::F16, [kb, kh, keys, size], 3)?,
            rows: None,
            mask: None,
            is_causal: false,
            positions: None,
            sinks: None,
            scale: None,
            soft_cap: 0.0,
            max_bias: 0.0,
            out: DType::F32,
            layout: Layout::Packed,
        })
    }

    pub fn cached_as(mut self, k: DType, v: DType) -> Self {
        (self.k.dtype, self.v.dtype) = (k, v);
        self
    }

    /// With `keys` in each of some `batches`, which lie in the rows that `row` gives for a batch and a key.
    pub fn in_rows(self, [batches, keys]: [usize; 2], row: impl Fn(usize, usize) -> i32) -> Self {
        let of_batch = |batch| (0..keys).map(|key| row(batch, key)).collect();
        Self { rows: Some((0..batches).map(of_batch).collect()), ..self }
    }

    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// With the mask that `bias` gives for each place, in these batches, heads and rows.
    pub fn masked(
        self,
        [b, h, rows]: [usize; 3],
        bias: impl Fn([usize; 4]) -> f32,
    ) -> Result<Self> {
        let keys = self.rows.as_ref().map_or(self.k.shape[2], |rows| rows[0].len());
        let mut mask = Array::gaussian(DType::F16, [b, h, rows, keys], 0)?;
        mask.change(|place, _| bias(place));
        Ok(Self { mask: Some(mask), ..self })
    }

    /// Puts NaN and ∞ in the slots of the cache that are `unused`.
    pub fn with_garbage(mut self, unused: impl Fn(usize) -> bool) -> Self {
        let garbage = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        for cache in [&mut self.k, &mut self.v] {
            cache.change(|[.., key, _], x| if unused(key) { garbage[key % 3] } else { x });
        }
        self
    }

    /// The library's own choice where it is the only one, or else each kernel that should take this.
    pub fn kernels(&self, device: &Device) -> Vec<Option<AttentionKernel>> {
        let Some(tier) = device.info().tier else { return vec![None] };
        let size = self.q.shape[3];
        let is_aligned = !matches!(self.layout, Layout::Window(shift) if shift % 8 != 0);
        if !is_aligned || [size, self.v.shape[3]].iter().any(|&size| size == 0 || size % 8 != 0) {
            return vec![None];
        }
        let is_usual = size == self.v.shape[3] && [64, 80, 96, 128, 256].contains(&size);
        let has = |kernel: &AttentionKernel| match kernel {
            AttentionKernel::Plain | AttentionKernel::FlashPanels => true,
            AttentionKernel::FlashMma if [32, 72].contains(&size) => size == self.v.shape[3],
            _ if !is_usual => false,
            AttentionKernel::FlashWgmma => tier == Tier::Sm90a && [64, 128].contains(&size),
            AttentionKernel::FlashPingpong => {
                let suits_tma = [&self.k, &self.v]
                    .iter()
                    .all(|cache| cache.dtype == DType::F16 && cache.shape[2] > 0);
                tier == Tier::Sm90a
                    && [64, 128, 256].contains(&size)
                    && suits_tma
                    && self.rows.is_none()
            }
            AttentionKernel::SplitKv => {
                [&self.k, &self.v].iter().all(|cache| cache.is_whole_chunks(self.layout))
            }
            _ => true,
        };
        AttentionKernel::ALL.iter().copied().filter(has).map(Some).collect()
    }

    pub fn upload(&self, device: &Device, kernel: Option<AttentionKernel>) -> Result<Call> {
        let [batches, heads, tokens, _] = self.q.shape;
        let mut options = AttentionOptions::default().soft_cap(self.soft_cap).alibi(self.max_bias);
        if self.is_causal {
            options = options.causal();
        }
        if let Some(rows) = &self.rows {
            options = options.rows(&device.upload(&rows.concat(), &[rows.len(), rows[0].len()])?);
        }
        if let Some(mask) = &self.mask {
            options = options.mask(&mask.upload(device, self.layout)?);
        }
        let upload_positions = |p: &Vec<i32>| device.upload(p, &[p.len() / tokens, tokens]);
        let positions = self.positions.as_ref().map(upload_positions).transpose()?;
        if let Some(positions) = &positions {
            options = options.positions(positions);
        }
        if let Some(sinks) = &self.sinks {
            options = options.sinks(&device.upload(sinks, &[heads])?);
        }
        options = self.scale.into_iter().fold(options, AttentionOptions::scale);
        options = kernel.into_iter().fold(options, AttentionOptions::kernel);
        let [q, k, v] = [&self.q, &self.k, &self.v].map(|array| array.upload(device, self.layout));
        let shape = [batches, tokens, heads, self.v.shape[3]];
        let (out, around) = self.layout.poisoned(device, self.out, shape)?;
        Ok(Call { q: q?, k: k?, v: v?, out, around, positions, options })
    }

    /// Checks every kernel.
    pub fn check(&self, device: &Device) -> Result<()> {
        self.check_some(device, |_| true)
    }

    /// Checks all but the plain kernel, which takes the simulator longest.
    pub fn check_tuned(&self, device: &Device) -> Result<()> {
        let is_fast = device.info().gpu.is_some();
        self.check_some(device, |kernel| is_fast || kernel != AttentionKernel::Plain)
    }

    pub fn check_some(
        &self,
        device: &Device,
        wanted: impl Fn(AttentionKernel) -> bool,
    ) -> Result<()> {
        let expected = self.expected()?;
        for kernel in self.kernels(device).into_iter().filter(|kernel| kernel.is_none_or(&wanted)) {
            let mut call = self.upload(device, kernel)?;
            call.run(device)
                .and_then(|()| call.check(&expected))
                .with_context(|| format!("{kernel:?} on {:?} and {:?}", call.q, call.v))?;
        }
        Ok(())
    }

    /// The outputs, straight from the definition.
    pub fn expected(&self) -> Result<Vec<Expected>> {
        let in_order = |cache: &Array| {
            let cache = cache.rounded()?;
            anyhow::Ok(self.rows.as_ref().map_or(cache.clone(), |rows| cache.gathered(rows)))
        };
        let stored = Self {
            q: self.q.rounded()?,
            k: in_order(&self.k)?,
            v: in_order(&self.v)?,
            mask: self.mask.as_ref().map(Array::rounded).transpose()?,
            ..self.clone()
        };
        let [batches, heads, tokens, _] = self.q.shape;
        let rows = (0..batches * tokens * heads).into_par_iter();
        let row = |i| stored.row(i / heads / tokens, i % heads, i / heads % tokens);
        Ok(rows.flat_map_iter(row).collect())
    }

    fn row(&self, batch: usize, head: usize, token: usize) -> Vec<Expected> {
        let ([batches, heads, tokens, size], keys) = (self.q.shape, self.k.shape[2]);
        let (kv_batch, kv_head) =
            (batch * self.k.shape[0] / batches, head * self.k.shape[1] / heads);
        let last = match &self.positions {
            Some(positions) => positions[(batch * tokens + token) % positions.len()].into(),
            None if self.is_causal => (keys + token) as i64 - tokens as i64,
            None => i64::MAX,
        };
        let biases: Vec<_> = match &self.mask {
            Some(mask) => mask.row(batch, head, token).collect(),
            None => vec![0.0; keys],
        };
        let n = (heads + 1).next_power_of_two() / 2;
        let share = if head < n { 2 * (head + 1) } else { 2 * (head - n) + 1 };
        let slope = 2_f64.powf(-f64::from(self.max_bias) * share as f64 / (2 * n) as f64);
        let scale = self.scale.map_or(1.0 / (size.max(1) as f64).sqrt(), f64::from);
        let cap = f64::from(self.soft_cap);

        // Each key that it sees, with its score and the sum of that score's terms' magnitudes.
        let seen: Vec<_> = (0..keys)
            .filter(|&key| key as i64 <= last && biases[key] != f64::NEG_INFINITY)
            .map(|key| {
                let pairs = self.q.row(batch, head, token).zip(self.k.row(kv_batch, kv_head, key));
                let terms = pairs.map(|(q, k)| scale * q * k);
                let (t, magnitude) = terms.fold((0.0, 0.0), |(t, m), x| (t + x, m + x.abs()));
                let t = if cap > 0.0 { cap * (t / cap).tanh() } else { t };
                (key, t + slope * biases[key], magnitude)
            })
            .collect();
        let sink = self.sinks.as_ref().map(|sinks| f64::from(sinks[head]));
        let scores = || seen.iter().map(|&(_, score, _)| score).chain(sink);
        let best = scores().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores().map(|score| (score - best).exp()).sum();

        let mut row = vec![Expected::default(); self.v.shape[3]];
        for &(key, score, magnitude) in &seen {
            let weight = (score - best).exp() / total;
            for (output, value) in row.iter_mut().zip(self.v.row(kv_batch, kv_head, key)) {
                output.value += weight * value;
                // An error in a score moves its own weight one way, and all others the other way.
                output.sensitivity += weight * value.abs() * (1.0 + (1.0 - weight) * magnitude);
                output.shift += weight * (1.0 - weight) * magnitude;
                output.magnitude += weight * value.abs();
            }
        }
        row
    }
}

/// An output, with what its rounding errors are proportional to.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub value: f64,
    magnitude: f64,
    sensitivity: f64,
    shift: f64,
}

/// An [`Example`] on a device.
pub struct Call {
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub out: Tensor,
    around: Tensor,
    pub positions: Option<Tensor>,
    pub options: AttentionOptions,
}

impl Call {
    pub fn run(&mut self, device: &Device) -> Result<()> {
        Ok(device.attention_with(&self.q, &self.k, &self.v, &mut self.out, &self.options)?)
    }

    pub fn kernel(&self) -> qgemm::Result<Option<AttentionKernel>> {
        self.q.device().attention_kernel(&self.q, &self.k, &self.v, &self.out, &self.options)
    }

    pub fn outputs(&self) -> Result<Vec<f32>> {
        Ok(download(&self.out)?)
    }

    pub fn poison(&mut self) -> Result<()> {
        Ok(self.out.write_bytes(&vec![0xFF; self.out.to_bytes()?.len()])?)
    }

    pub fn check(&self, expected: &[Expected]) -> Result<()> {
        // Tensor cores take queries and weights as f16s, and so keys and values of another type are rounded
        // too. All else is in f32.
        let is_f32 = matches!(self.kernel()?, None | Some(AttentionKernel::Plain));
        let roundings = if [self.k.dtype(), self.v.dtype()] == [DType::F16; 2] { 1.0 } else { 2.0 };
        let rounding = if is_f32 { 2e-6 } else { roundings * 2_f64.powi(-11) };
        let (found, is_narrowed) = (self.outputs()?, self.out.dtype() == DType::F16);
        for (i, (&found, e)) in found.iter().zip(expected).enumerate() {
            // Either type also has a least number.
            let narrowing = if is_narrowed { e.value.abs() / 2048.0 + 3e-8 } else { 1.2e-38 };
            let bound = rounding * (e.sensitivity + e.shift * e.magnitude) + narrowing;
            let error = (f64::from(found) - e.value).abs();
            ensure!(error <= bound, "output {i} is {found}, not {} ± {bound:.2e}", e.value);
        }
        let values: Vec<_> = expected.iter().map(|expected| expected.value as f32).collect();
        let nmse = Accuracy::of(&found, &values)?.nmse;
        ensure!(nmse < NMSE, "the NMSE is {nmse:.2e}");

        let around = download(&self.around)?;
        let written = around.iter().filter(|value| !value.is_nan()).count();
        ensure!(written == found.len(), "it wrote between the rows of the output");
        Ok(())
    }
}
