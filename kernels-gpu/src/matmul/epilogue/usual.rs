//! The epilogues of a transformer's layer, done to all of a warp's sums at once.
//!
//! The general epilogue takes a fragment at a time, and waits for the loads of each. Here many loads are under way
//! together, at the price of much more code. So only the widest tiles have it, and only for the usual cases.

use simt::{Global, Parameter, warp};

use super::Epilogue;
use crate::activation::SigmoidGate;
use crate::formats::kind::Kind;
use crate::matmul::FRAGMENT_TOKENS;

/// An [`Epilogue`] that has at most a bias, a [`SigmoidGate`], and either a gate or a residual of F32s. The host works this out, since
/// a kernel would do so before its mainloop, and keep the results in registers that it lacks.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct UsualEpilogue {
    /// The gate or the residual, if there is one.
    operand: Global<f32>,
    stride: u32,
    is_gated: u32,
    /// Its numbers are zeros if there is none.
    activation: SigmoidGate,
    /// 0 if the epilogue is bare, or not of this kind.
    applies: u32,
}

impl UsualEpilogue {
    /// That for `y`.
    pub fn of(y: Epilogue) -> Self {
        let is_gated = y.gate.kind != Kind::ABSENT;
        let (operand, other) = if is_gated { (y.gate, y.residual) } else { (y.residual, y.gate) };
        let is_usual = !y.is_bare()
            && matches!(operand.kind, Kind::ABSENT | Kind::F32)
            && other.kind == Kind::ABSENT;
        match (is_usual, u32::try_from(operand.stride), SigmoidGate::of(y.activation)) {
            (true, Ok(stride), Some(activation)) => Self {
                operand: operand.start.cast(),
                stride,
                is_gated: is_gated.into(),
                activation,
                applies: 1,
            },
            _ => Self::default(),
        }
    }

    /// Whether [`finish`](Self::finish) may be used.
    #[inline]
    pub(super) fn applies(self) -> bool {
        self.applies != 0
    }

    /// Makes outputs of `sums`, as [`OneRow`](super::tile::OneRow) has them. The first is that of `token` and `row`, and all are inside `y`.
    /// `fragments` is `FRAGMENTS`, as the launch gives it.
    #[inline(always)]
    pub(super) fn finish<const FRAGMENTS: usize>(
        self,
        y: Epilogue,
        [token, row]: [u32; 2],
        fragments: u32,
        sums: &mut [[f32; 4]; FRAGMENTS],
    ) {
        let ([bias], sums) =
            (y.bias.load(|_| Some((0, row as usize)), -0.0), sums.as_flattened_mut());
        sums.iter_mut().for_each(|sum| *sum += bias);
        if self.activation.is_present() {
            sums.iter_mut().for_each(|sum| *sum = self.activation.apply(*sum));
        }
        if self.operand.address() == 0 {
            return;
        }
        let first = self.operand.offset(token as usize * self.stride as usize + row as usize);
        // A choice for each sum would take a register for each.
        if self.is_gated != 0 {
            self.combine(first, fragments, sums, |sum, gate| sum * gate);
        } else {
            self.combine(first, fragments, sums, |sum, residual| sum + residual);
        }
    }

    /// Combines each of `sums` with its value of the operand, from the `first` on.
    #[inline(always)]
    fn combine(
        self,
        first: Global<f32>,
        fragments: u32,
        sums: &mut [f32],
        combine: impl Fn(f32, f32) -> f32,
    ) {
        let in_a_half = sums.len() / 2;
        for half in 0..2 {
            // This always holds. But there are registers for only half of the loads, and `ptxas` moves none across a branch.
            if half * in_a_half < 4 * fragments as usize {
                // Through a shuffle, the compiler can't see that its multiples could be worked out early, and kept in registers.
                let stride = warp::shuffle(self.stride, 0) as usize;
                for i in half * in_a_half..(half + 1) * in_a_half {
                    let value = first.load((i / 4 * FRAGMENT_TOKENS as usize + i % 4) * stride);
                    sums[i] = combine(sums[i], value);
                }
            }
        }
    }
}
