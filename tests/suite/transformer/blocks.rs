//! The feed-forward and whole layers, put together by hand.

use anyhow::{Context, Result};
use models::blocks::{FeedForward, Layer, Linear, SelfAttention, Workspace};
use models::synthetic::{Shape, Synthetic};
use qgemm::{Activation, DType, Device, Norm, Rope, Tensor};
use workload::gaussian;

use super::formulas::{EPSILON, Formulas, Rotation, add, rows_of};
use super::{check, is_refused};
use crate::oracle::poisoned;

crate::cases! {
    Simulator: a_layer_is_fused;
    Everywhere: toy_feed_forward, toy_gpt_layer, toy_llama_layer, misuse_is_refused;
    LargeGpu: wide_feed_forward, wide_gpt_layer, wide_llama_layer;
}

const TOY: Shape =
    Shape { layers: 1, width: 96, hidden: 160, heads: 4, kv_heads: 2, ..Shape::TINY };
const WIDE: [Shape; 2] = [
    Shape { width: 2048, hidden: 8192, heads: 16, kv_heads: 4, ..TOY },
    Shape { width: 2880, hidden: 11520, heads: 36, kv_heads: 12, dtype: DType::F16, ..TOY },
];

fn toy_feed_forward(device: &Device) -> Result<()> {
    check_feed_forward(device, Shape { dtype: DType::F16, ..TOY }, [2, 3])
}

fn toy_gpt_layer(device: &Device) -> Result<()> {
    check_layer(device, &gpt(&Synthetic::gpt2(TOY)?, TOY), [2, 4])
}

fn toy_llama_layer(device: &Device) -> Result<()> {
    check_layer(device, &llama(&Synthetic::llama(TOY)?, TOY), [2, 4])
}

fn wide_feed_forward(device: &Device) -> Result<()> {
    WIDE.into_iter().try_for_each(|shape| check_feed_forward(device, shape, [3, 23]))
}

fn wide_gpt_layer(device: &Device) -> Result<()> {
    WIDE.into_iter().try_for_each(|shape| {
        let shape = Shape { kv_heads: shape.heads, ..shape };
        check_layer(device, &gpt(&Synthetic::gpt2(shape)?, shape), [3, 23])
    })
}

fn wide_llama_layer(device: &Device) -> Result<()> {
    WIDE.into_iter().try_for_each(|shape| {
        check_layer(device, &llama(&Synthetic::llama(shape)?, shape), [3, 23])
    })
}

/// Without the residual, and then with it and in place, in one workspace of just the right size.
fn check_feed_forward(device: &Device, shape: Shape, [batches, tokens]: [usize; 2]) -> Result<()> {
    let source = Synthetic::gpt2(shape)?;
    let (formulas, size) = (gpt(&source, shape), [batches, tokens, shape.width]);
    let block = Parts { device, formulas: &formulas }.feed_forward()?;
    let mut workspace = Workspace::new(device, block.workspace_bytes(batches * tokens))?;
    let values = gaussian(size.iter().product(), 1)?;
    let (mut x, rows) = (device.upload(&values, &size)?, rows_of(&values, shape.width));
    let expected = formulas.feed_forward("blk.0", &rows);

    let mut y = poisoned(device, DType::F32, &size)?;
    block.forward(device, &x, None, &mut workspace, &mut y)?;
    check(device, &y.to_vec()?, &expected, 2)?;
    block.forward(device, &x.clone(), Some(&x.clone()), &mut workspace, &mut x)?;
    check(device, &x.to_vec()?, &add(&rows, &expected), 2).context("with the residual")
}

/// All but the last token of each text at once, and then that one from the cache.
fn check_layer(
    device: &Device,
    formulas: &Formulas<'_>,
    [batches, tokens]: [usize; 2],
) -> Result<()> {
    let (layer, width) = (Parts { device, formulas }.layer()?, formulas.shape.width);
    let mut workspace = Workspace::new(device, layer.workspace_bytes(batches * (tokens - 1)))?;
    let mut cache = layer.new_cache(device, batches, tokens + 2)?;
    let values = gaussian(batches * tokens * width, 2)?;
    let stream = device.upload(&values, &[batches, tokens, width])?;
    let positions = device.upload(&Vec::from_iter(0..tokens as i32), &[tokens])?;
    for part in [0..tokens - 1, tokens - 1..tokens] {
        let (mut stream, positions) = (stream.narrow(1, part.clone())?, positions.narrow(0, part)?);
        layer.forward(device, &mut stream, &positions, &mut cache, &mut workspace)?;
    }
    let texts = values.chunks(tokens * width).map(|text| rows_of(text, width));
    let expected: Vec<_> = texts.flat_map(|text| formulas.layer("blk.0", &text)).collect();
    check(device, &stream.to_vec()?, &expected, 4)
}

/// The Llama's Q, K and V are apart here, and its weights are F32, whose kernel takes no other work in.
fn a_layer_is_fused(device: &Device) -> Result<()> {
    let shape = Shape { kv_heads: TOY.heads, ..TOY };
    let sources = [Synthetic::gpt2(shape)?, Synthetic::llama(TOY)?];
    for (formulas, launches) in [(gpt(&sources[0], shape), 8), (llama(&sources[1], TOY), 9)] {
        let layer = Parts { device, formulas: &formulas }.layer()?;
        let mut workspace = Workspace::new(device, layer.workspace_bytes(1))?;
        let mut cache = layer.new_cache(device, 1, 4)?;
        let mut stream = device.zeros(DType::F32, &[1, 1, TOY.width])?;
        let positions = device.zeros(DType::I32, &[1])?;
        let step = device.capture(|device| {
            layer.forward(device, &mut stream, &positions, &mut cache, &mut workspace)
        })?;
        assert_eq!(step.profile()?.len(), launches);
    }
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let source = Synthetic::llama(TOY)?;
    let parts = Parts { device, formulas: &llama(&source, TOY) };
    let [q, k, up, down] =
        ["attn_q", "attn_k", "ffn_up", "ffn_down"].map(|name| move || parts.linear(name));
    let attention =
        |qkv, heads, kv_heads| Ok(SelfAttention::new(qkv, q()?, heads, kv_heads).map(drop)?);
    let weight = |shape: &[usize]| qgemm::Weight::raw(device.zeros(DType::F32, shape)?);
    let narrowing = FeedForward::new(q()?, Activation::Relu, k()?)?;

    let (layer, norm) = (parts.layer()?, || Norm::rms(EPSILON));
    let forward = |stream: &[usize], positions: usize, batches: usize, room: usize| {
        let mut stream = device.zeros(DType::F32, stream)?;
        let positions = device.zeros(DType::I32, &[positions])?;
        let mut cache = layer.new_cache(device, batches, 4)?;
        let mut workspace = Workspace::new(device, layer.workspace_bytes(room))?;
        anyhow::Ok(layer.forward(device, &mut stream, &positions, &mut cache, &mut workspace)?)
    };
    let failed = |result: qgemm::Result<()>| result.map_err(anyhow::Error::from);
    let silu = Activation::Silu;
    for (result, phrase) in [
        (failed(Linear::new(weight(&[2, 2, 2])?, None).map(drop)), "one matrix"),
        (
            failed(Linear::new(weight(&[2, 2])?, parts.tensor("ffn_norm.weight")?).map(drop)),
            "bias has shape [96]",
        ),
        (failed(FeedForward::new(up()?, silu, q()?).map(drop)), "up gives 160 values"),
        (
            failed(FeedForward::gated(q()?, up()?, silu, down()?).map(drop)),
            "gate has shape [96, 96]",
        ),
        (failed(Layer::new(norm(), parts.attention()?, norm(), narrowing).map(drop)), "gives 48"),
        (attention(vec![q()?], 4, 0), "can't share 0 heads"),
        (attention(vec![q()?], 5, 5), "not 5 heads"),
        (attention(vec![down()?], 4, 2), "takes 160 values"),
        (attention(vec![q()?, k()?], 4, 2), "need 192"),
        (forward(&[2, 96], 2, 1, 2), "not [batches, tokens, 96]"),
        (forward(&[1, 2, 96], 3, 1, 2), "must be I32 [2]"),
        (forward(&[2, 1, 96], 1, 1, 2), "the cache has shape [1,"),
        (forward(&[1, 2, 96], 2, 1, 1), "but 2 tokens need"),
    ] {
        is_refused(result, phrase)?;
    }
    forward(&[1, 0, 96], 0, 1, 0).context("with no tokens")
}

fn gpt(source: &Synthetic, shape: Shape) -> Formulas<'_> {
    Formulas { source, shape, rotation: None }
}

fn llama(source: &Synthetic, shape: Shape) -> Formulas<'_> {
    Formulas { source, shape, rotation: Some(Rotation::new(10000.0, shape)) }
}

/// The blocks that the first layer of some formulas describes.
#[derive(Clone, Copy)]
struct Parts<'a> {
    device: &'a Device,
    formulas: &'a Formulas<'a>,
}

impl Parts<'_> {
    fn layer(self) -> Result<Layer> {
        let (first, second) = (self.norm("attn_norm")?, self.norm("ffn_norm")?);
        Ok(Layer::new(first, self.attention()?, second, self.feed_forward()?)?)
    }

    fn attention(self) -> Result<SelfAttention> {
        let names =
            if self.is_llama() { &["attn_q", "attn_k", "attn_v"][..] } else { &["attn_qkv"] };
        let qkv = names.iter().map(|name| self.linear(name)).collect::<Result<_>>()?;
        let Shape { heads, kv_heads, .. } = self.formulas.shape;
        let attention = SelfAttention::new(qkv, self.linear("attn_output")?, heads, kv_heads)?;
        Ok(if self.is_llama() { attention.rope(Rope::normal(10000.0)) } else { attention })
    }

    fn feed_forward(self) -> Result<FeedForward> {
        let (up, down) = (self.linear("ffn_up")?, self.linear("ffn_down")?);
        Ok(if self.is_llama() {
            FeedForward::gated(self.linear("ffn_gate")?, up, Activation::Silu, down)?
        } else {
            FeedForward::new(up, Activation::GeluTanh, down)?
        })
    }

    fn norm(self, name: &str) -> Result<Norm> {
        let plain = if self.is_llama() { Norm::rms(EPSILON) } else { Norm::layer(EPSILON) };
        let norm = plain.gain(&self.tensor(&format!("{name}.weight"))?.context("no gain")?);
        Ok(self.tensor(&format!("{name}.bias"))?.iter().fold(norm, Norm::bias))
    }

    fn linear(self, name: &str) -> Result<Linear> {
        let full_name = format!("blk.0.{name}.weight");
        let weight = self.formulas.source.tensor(&full_name).context("no weight")?;
        Ok(Linear::new(self.device.upload_weight(weight)?, self.tensor(&format!("{name}.bias"))?)?)
    }

    fn tensor(self, name: &str) -> Result<Option<Tensor>> {
        let name = format!("blk.0.{name}");
        Ok(self
            .formulas
            .source
            .tensor(&name)
            .map(|view| self.device.upload_tensor(view))
            .transpose()?)
    }

    fn is_llama(self) -> bool {
        self.formulas.rotation.is_some()
    }
}
