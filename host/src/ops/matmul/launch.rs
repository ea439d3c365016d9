//! From a kernel's name to its launches.

use compat::DType;
use kernels::layout::{Layout, Raw, Tiled};
use kernels::matmul::{float, gemm_dp4a, gemv_dp4a, plain};
use kernels::problem::{ActivationKind, Problem};
use kernels::{float_formats, weight_formats};
use simt::{LaunchConfig, warp};

use super::{MatmulKernel, choice, sgemm, tensor_cores};
use crate::device::Queue;
use crate::formats::dispatch;
use crate::ops::{blocks_for, quant};
use crate::tensor::Rows;
use crate::{Device, Result};

/// Matrices whose shapes fit together, with the weights all in one layout.
#[derive(Clone)]
pub struct Operands {
    pub x: Rows,
    pub w: Rows,
    pub is_tiled: bool,
    pub y: Rows,
}

/// Operands with a kernel that takes them, and whatever else it needs.
pub enum Job {
    Single {
        operands: Operands,
        kernel: MatmulKernel,
        multiprocessors: u32,
        /// The caller's activations, if `operands` has a converted copy of them.
        unconverted: Option<Rows>,
    },
    TensorCores(Operands, tensor_cores::Plan),
}

impl Job {
    /// `None` if there are no outputs.
    pub fn new(
        device: &Device,
        kernel: MatmulKernel,
        mut operands: Operands,
    ) -> Result<Option<Self>> {
        if operands.y.is_empty() {
            return Ok(None);
        }
        if kernel.uses_tensor_cores() {
            let plan = tensor_cores::Plan::new(device, kernel, &operands)?;
            return Ok(Some(Self::TensorCores(operands, plan)));
        }
        let (count, columns, mut unconverted) = (operands.x.count, operands.x.columns, None);
        if let Some(dtype) = kernel.needed_activations().filter(|&dtype| dtype != operands.x.dtype)
        {
            let [region] =
                device.scratch([count * (columns / dtype.block_values() * dtype.block_bytes())])?;
            unconverted = Some(std::mem::replace(
                &mut operands.x,
                Rows::packed(region, dtype, count, columns),
            ));
        }
        Ok(Some(Self::Single {
            operands,
            kernel,
            multiprocessors: device.multiprocessors(),
            unconverted,
        }))
    }

    pub fn launch(&self, queue: &mut Queue) -> Result<()> {
        match self {
            Self::TensorCores(operands, plan) => plan.launch(queue, operands),
            Self::Single { operands, kernel, multiprocessors, unconverted } => {
                if let Some(x) = unconverted {
                    quant::convert(queue, x, &operands.x)?;
                }
                operands.multiply(queue, *kernel, *multiprocessors)
            }
        }
    }
}

impl Operands {
    fn multiply(
        &self,
        queue: &mut Queue,
        kernel: MatmulKernel,
        multiprocessors: u32,
    ) -> Result<()> {
        // The GEMV counts tokens along the grid's y axis, which is short.
        const MOST_TOKENS: usize = 8 * LaunchConfig::MAX_GRID.0[1] as usize;
        for first in (0..self.x.count).step_by(MOST_TOKENS) {
            let tokens = MOST_TOKENS.min(self.x.count - first);
            let part = Self {
                x: self.x.some_rows(first, tokens),
                y: self.y.some_rows(first, tokens),
                ..self.clone()
            };
            if self.is_tiled {
                part.launch::<Tiled>(queue, kernel, multiprocessors)?;
            } else {
                part.launch::<Raw>(queue, kernel, multiprocessors)?;
            }
        }
        Ok(())
    }

    fn launch<L: Layout>(
        &self,
        queue: &mut Queue,
        kernel: MatmulKernel,
        multiprocessors: u32,
    ) -> Result<()> {
        let (problem, dtype) = (self.problem(), self.w.dtype);
        let Problem { m, n, k, .. } = problem;
        // With no columns every output is zero, whatever the format. Only `float` allows for that.
        let (kernel, dtype) =
            if k == 0 { (MatmulKernel::Float, DType::F32) } else { (kernel, dtype) };
        let checked = "the op has checked the types";
        let (kernel, config) = match kernel {
            MatmulKernel::Plain => {
                let kernel =
                    weight_formats!(dispatch!(dtype, F => plain::plain::<F, L>())).expect(checked);
                (
                    kernel,
                    LaunchConfig::new(
                        blocks_for(m as usize * n as usize, plain::THREADS)?,
                        plain::THREADS,
                    ),
                )
            }
            MatmulKernel::GemvDp4a => {
                let kernel = weight_formats!(dispatch!(dtype, F => match choice::gemv_tokens(m) {
                    1 => gemv_dp4a::gemv_dp4a::<F, L, 1>(),
                    2 => gemv_dp4a::gemv_dp4a::<F, L, 2>(),
                    4 => gemv_dp4a::gemv_dp4a::<F, L, 4>(),
                    _ => gemv_dp4a::gemv_dp4a::<F, L, 8>(),
                }))
                .expect(checked);
                (kernel, choice::gemv_launch(problem, kernel.max_threads(), multiprocessors))
            }
            MatmulKernel::GemmDp4a => {
                let kernel = weight_formats!(dispatch!(dtype, F => gemm_dp4a::gemm_dp4a::<F, L>()))
                    .expect(checked);
                let tiles = m.div_ceil(gemm_dp4a::TILE_TOKENS) as usize
                    * n.div_ceil(gemm_dp4a::TILE_ROWS) as usize;
                (kernel, LaunchConfig::new(blocks_for(tiles, 1)?, gemm_dp4a::THREADS).overlapping())
            }
            MatmulKernel::GemmMma | MatmulKernel::GemmWgmma => {
                unreachable!("these have a plan of their own")
            }
            MatmulKernel::SgemmNaive
            | MatmulKernel::SgemmCoalesced
            | MatmulKernel::SgemmTiled
            | MatmulKernel::SgemmRegisters
            | MatmulKernel::SgemmPipelined => sgemm::plan(kernel, problem)?,
            MatmulKernel::Float => {
                let kernel =
                    float_formats!(dispatch!(dtype, T => float::float::<T, L>())).expect(checked);
                let warps = m.div_ceil(float::TOKENS) as usize * n as usize;
                (
                    kernel,
                    LaunchConfig::new(
                        blocks_for(warps, float::THREADS / warp::SIZE)?,
                        float::THREADS,
                    ),
                )
            }
        };
        let arguments =
            (self.x.region.global(), self.w.region.global(), self.y.region.global_mut(), problem);
        // SAFETY: `problem` describes the three matrices, which are of the kernel's types and aligned as
        // their blocks are, and the launch has the shape that the kernel documents.
        unsafe { queue.launch(kernel, config, arguments) }
    }

    pub fn problem(&self) -> Problem {
        let Self { x, w, y, .. } = self;
        let x_kind = match x.dtype {
            DType::Q8_1 => ActivationKind::Q8_1,
            _ if x.region.address().is_multiple_of(16) && x.stride.is_multiple_of(16) => {
                ActivationKind::F32
            }
            _ => ActivationKind::F32_UNALIGNED,
        };
        Problem {
            m: x.count as u32,
            n: w.count as u32,
            k: w.columns as u32,
            x_kind,
            x_stride: x.stride as u64,
            w_stride: w.stride as u64,
            y_stride: (y.stride / size_of::<f32>()) as u64,
        }
    }
}
