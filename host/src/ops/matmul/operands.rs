//! One matrix of activations times one of weights, and how kernels are told of it.

use compat::DType;
use kernels::formats::kind::Kind;
use kernels::matmul::epilogue::{Epilogue, Floats};
use kernels::matmul::prologue::Activations;
use simt::Global;

use super::fused::Fused;
use crate::Activation;
use crate::device::Region;
use crate::tensor::Rows;
use crate::weight::Resident;

/// Matrices whose shapes fit together.
#[derive(Clone)]
pub struct Operands {
    pub x: Rows,
    pub w: Resident,
    pub y: Destination,
    pub fused: Fused,
}

/// `y`, and all that is combined with it.
#[derive(Clone)]
pub struct Destination {
    pub rows: Rows,
    pub bias: Option<Rows>,
    pub activation: Option<Activation>,
    pub gate: Option<Rows>,
    pub residual: Option<Rows>,
    /// What repacking has found of each row group, if that was just before.
    pub exceeds_f16: Option<Region>,
}

impl Operands {
    /// M, N and K.
    pub fn shape(&self) -> [u32; 3] {
        [self.x.count, self.w.rows, self.x.columns].map(|extent| extent as u32)
    }

    pub fn activations(&self) -> Activations {
        Activations { matrix: self.x.matrix(), kind: Kind::of(self.x.dtype) }
    }

    /// The same product in parts, for a kernel that takes `tokens` for each block along the grid's y
    /// axis, which is short.
    pub fn within_grid(&self, tokens: u32) -> impl Iterator<Item = Self> {
        let most = tokens as usize * simt::LaunchConfig::MAX_GRID.0[1] as usize;
        (0..self.x.count).step_by(most).map(move |first| {
            let part = |rows: &Rows| rows.some_rows(first, most.min(self.x.count - first));
            let y = Destination {
                bias: self.y.bias.clone(),
                ..Destination { bias: None, ..self.y.clone() }.map(part)
            };
            Self { x: part(&self.x), y, ..self.clone() }
        })
    }
}

impl Destination {
    pub fn bare(rows: Rows) -> Self {
        Self { rows, bias: None, activation: None, gate: None, residual: None, exceeds_f16: None }
    }

    /// That of a second product, which is multiplied with what this one has left.
    pub fn as_its_own_gate(&self) -> Self {
        Self { gate: Some(self.rows.clone()), ..Self::bare(self.rows.clone()) }
    }

    /// Whether there is nothing to do with a sum but store it.
    fn is_bare(&self) -> bool {
        self.activation.is_none()
            && [&self.bias, &self.gate, &self.residual].iter().all(|rows| rows.is_none())
    }

    pub fn takes_bare_sums(&self) -> bool {
        self.is_bare() && self.rows.dtype == DType::F32
    }

    /// The same `part` of each matrix.
    pub fn map(&self, part: impl Fn(&Rows) -> Rows) -> Self {
        let [bias, gate, residual] =
            [&self.bias, &self.gate, &self.residual].map(|rows| rows.as_ref().map(&part));
        Self { rows: part(&self.rows), bias, gate, residual, ..self.clone() }
    }

    pub fn epilogue(&self) -> Epilogue {
        let stride = |rows: &Rows| (rows.stride / rows.dtype.block_bytes()) as u64;
        let input = |rows: &Option<Rows>| match rows {
            Some(rows) => Floats {
                start: rows.region.global(),
                stride: stride(rows),
                kind: Kind::of(rows.dtype),
            },
            None => Floats { start: Global::default(), stride: 0, kind: Kind::ABSENT },
        };
        let y = &self.rows;
        Epilogue {
            y: Floats { start: y.region.global_mut(), stride: stride(y), kind: Kind::of(y.dtype) },
            bias: input(&self.bias),
            gate: input(&self.gate),
            residual: input(&self.residual),
            exceeds_f16: self.exceeds_f16.as_ref().map_or_else(Global::default, Region::global),
            activation: Activation::for_kernel(self.activation),
            tokens: y.count as u32,
            rows: y.columns as u32,
            bare: self.is_bare().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weight::Layout;
    use crate::{Device, DeviceSpec};

    #[test]
    fn parts_within_the_grid_share_the_bias_and_split_the_rest() {
        let device = Device::open(DeviceSpec::Cpu).unwrap();
        let rows =
            |count| device.zeros(DType::F32, &[count, 1]).unwrap().rows(&device, "").unwrap();
        let tokens = 2 * 65535 + 7;
        let y = Destination {
            bias: Some(rows(1)),
            residual: Some(rows(tokens)),
            ..Destination::bare(rows(tokens))
        };
        let w = Resident::ggml(rows(1), Layout::Raw);
        let whole = Operands { x: rows(tokens), w, y, fused: Fused::default() };
        let places = |Operands { x, y, .. }: &Operands| {
            [Some(x), Some(&y.rows), y.residual.as_ref(), y.bias.as_ref()]
                .map(|rows| rows.map(|rows| (rows.region.address(), rows.count)).unwrap())
        };
        let ([x, y, residual, bias], parts) =
            (places(&whole), whole.within_grid(2).map(|part| places(&part)));
        let part =
            |first: u64, count| [x, y, residual].map(|(address, _)| (address + 4 * first, count));
        let expected =
            [part(0, 2 * 65535), part(2 * 65535, 7)].map(|[x, y, residual]| [x, y, residual, bias]);
        assert_eq!(parts.collect::<Vec<_>>(), expected);
    }
}
