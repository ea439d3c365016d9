//! Importing GPTQ's tensors.

use anyhow::Result;
use bytemuck::cast_slice;
use qgemm::gguf::TensorView;
use qgemm::marlin::{GptqLayer, GptqVersion, Matrix};
use qgemm::{DType, Device, reference};
use workload::gaussian;

use crate::api::assert_refused;
use crate::marlin::{ALL, check};
use crate::oracle::multiply;

crate::cases! {
    Everywhere: zeros_of_both_versions, asymmetric_groups, act_order, groups_of_other_sizes, bad_tensors_are_refused;
}

/// The tensors of a layer of `n` outputs.
#[derive(Clone)]
struct Layer {
    n: usize,
    qweight: Vec<u32>,
    scales: Vec<f32>,
    qzeros: Vec<u32>,
    g_idx: Vec<i32>,
}

impl Layer {
    fn random(n: usize, g_idx: Vec<i32>) -> Result<Self> {
        let groups = 1 + g_idx.iter().copied().max().unwrap_or(0) as usize;
        let words = |count: usize| {
            (0..count as u32)
                .map(|i| (i + 9).wrapping_mul(0x9E37_79B9).rotate_left(i % 32))
                .collect()
        };
        // Scales that an f16 holds exactly, of both signs.
        let scales = reference::dequantize(
            DType::F16,
            &reference::narrow(DType::F16, &gaussian(groups * n, 1)?)?,
        )?;
        Ok(Self {
            n,
            qweight: words(g_idx.len().div_ceil(8) * n),
            scales,
            qzeros: words(groups * n.div_ceil(8)),
            g_idx,
        })
    }

    /// The formula, read straight from the tensors.
    fn weights(&self, added_to_zeros: u32) -> Vec<f32> {
        let (n, k) = (self.n, self.g_idx.len());
        let weight = |index: usize| {
            let (output, input) = (index / k, index % k);
            let group = self.g_idx[input] as usize;
            let code = self.qweight[input / 8 * n + output] >> (4 * (input % 8)) & 15;
            let stored = self.qzeros[group * n.div_ceil(8) + output / 8] >> (4 * (output % 8)) & 15;
            self.scales[group * n + output]
                * (code as f32 - ((stored + added_to_zeros) % 16) as f32)
        };
        (0..n * k).map(weight).collect()
    }

    fn import(&self, version: GptqVersion, with_g_idx: bool) -> qgemm::Result<Matrix> {
        let words = |words, width: usize| {
            TensorView::new(
                "",
                DType::I32,
                &[<[u32]>::len(words) / width, width],
                cast_slice(words),
            )
        };
        let scales = reference::narrow(DType::F16, &self.scales)?;
        let scales =
            TensorView::new("", DType::F16, &[self.scales.len() / self.n, self.n], &scales)?;
        let layer = GptqLayer::new(
            words(&self.qweight, self.n)?,
            scales,
            words(&self.qzeros, self.n.div_ceil(8))?,
            version,
        );
        let g_idx = TensorView::new("", DType::I32, &[self.g_idx.len()], cast_slice(&self.g_idx))?;
        if with_g_idx { layer.g_idx(g_idx) } else { layer }.import()
    }

    fn check(&self, device: &Device, with_g_idx: bool) -> Result<()> {
        assert_eq!(self.import(GptqVersion::V1, with_g_idx)?.dequantize()?, self.weights(1));
        let matrix = self.import(GptqVersion::V2, with_g_idx)?;
        assert_eq!(matrix.dequantize()?, self.weights(0));
        check(device, &matrix, &gaussian(2 * self.g_idx.len(), 2)?, DType::F16, ALL)
    }
}

fn zeros_of_both_versions(device: &Device) -> Result<()> {
    for (version, stored) in [(GptqVersion::V1, 0x7777_7777), (GptqVersion::V2, 0x8888_8888)] {
        let layer = Layer {
            n: 8,
            qweight: vec![0x8888_8888; 16 * 8],
            scales: vec![0.5; 8],
            qzeros: vec![stored],
            g_idx: vec![0; 128],
        };
        let matrix = layer.import(version, false)?;
        assert_eq!(matrix.dequantize()?, [0.0; 8 * 128]);
        let x = device.upload(&gaussian(128, 3)?, &[128])?;
        assert_eq!(multiply(&x, &device.upload_marlin(&matrix)?, None)?, [0.0; 8]);
    }
    Ok(())
}

/// The last group is short, and the outputs don't fill the zeros' last word.
fn asymmetric_groups(device: &Device) -> Result<()> {
    Layer::random(21, (0..160).map(|input| input / 64).collect())?.check(device, false)
}

fn act_order(device: &Device) -> Result<()> {
    Layer::random(24, (0..256).map(|input| input * 77 % 256 / 128).collect())?.check(device, true)
}

fn groups_of_other_sizes(device: &Device) -> Result<()> {
    Layer::random(8, (0..512).map(|input| input / 256).collect())?.check(device, false)?;
    Layer::random(8, (0..100).map(|input| input % 7).collect())?.check(device, true)
}

fn bad_tensors_are_refused(_: &Device) -> Result<()> {
    let good = Layer::random(16, (0..64).map(|input| input / 32).collect())?;
    let refused = |damage: fn(&mut Layer), with_g_idx, phrase| {
        let mut layer = good.clone();
        damage(&mut layer);
        assert_refused(layer.import(GptqVersion::V1, with_g_idx), phrase);
    };
    refused(|layer| layer.qzeros.extend([0; 4]), false, "these are [8, 16], [2, 16] and [4, 2]");
    refused(|layer| layer.scales[3] = f32::INFINITY, false, "`scales` holds inf");
    refused(|layer| layer.g_idx[5] = 2, true, "puts input 5 in group 2 of 2");
    refused(|layer| layer.g_idx[5] = -1, true, "in group -1");
    refused(
        |layer| layer.g_idx.truncate(50),
        true,
        "`g_idx` has shape [50], but `qweight` has 64 inputs",
    );
    let three_groups = Layer::random(16, (0..96).map(|input| input / 24 % 3).collect())?;
    assert_refused(
        Layer { qweight: good.qweight, ..three_groups }.import(GptqVersion::V1, false),
        "64 inputs are not 3 groups of 32",
    );
    Ok(())
}
