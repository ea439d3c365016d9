//! Activations as the caller has them.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::{Block, BlockQ8_1, f16};
use simt::{Global, Parameter};

use crate::formats::kind::{Kind, with_float};
use crate::formats::{Float, Matrix, SUB_BLOCK, signed_byte};

/// M tokens of K activations, whose type is chosen at launch: a kernel reads them too seldom to need an
/// instance for each.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Activations {
    /// A row for each token.
    pub matrix: Matrix<u8>,
    /// A type of float, or Q8_1.
    pub kind: Kind,
}

impl Activations {
    /// M.
    #[inline]
    pub fn tokens(self) -> u32 {
        self.matrix.rows
    }

    /// K.
    #[inline]
    pub fn columns(self) -> u32 {
        self.matrix.columns
    }

    /// Where a token starts. Past the last one any will do, since its results are dropped.
    #[inline]
    pub fn token<T: Pod>(self, token: u32) -> Global<T> {
        self.matrix.row(token).cast()
    }

    /// Loads vectors of `N` activations, which must be floats, and aligned as vectors. `column` gives the
    /// first of each.
    #[track_caller]
    pub fn load_floats<const N: usize, const VECTORS: usize>(
        self,
        token: u32,
        column: impl Fn(usize) -> usize,
    ) -> [[f32; N]; VECTORS] {
        with_float!(self.kind, T => from_fn(|i| {
            self.token::<T>(token).load_vector::<N>(column(i)).map(T::widen)
        }))
    }

    /// The same for one vector at `column` of each of some neighbouring tokens.
    #[track_caller]
    pub fn load_tokens<const N: usize, const TOKENS: usize>(
        self,
        first: u32,
        column: u32,
    ) -> [[f32; N]; TOKENS] {
        with_float!(self.kind, T => from_fn(|token| {
            self.token::<T>(first + token as u32).load_vector::<N>(column).map(T::widen)
        }))
    }

    /// Vectors of four activations of any type, each from its `column` on. One that has none is zeros. F32s can be
    /// [streamed](Global::streamed).
    #[inline(always)]
    #[track_caller]
    pub fn load_each<const VECTORS: usize>(
        self,
        token: u32,
        is_streamed: bool,
        column: impl Fn(u32) -> Option<u32>,
    ) -> [[f32; 4]; VECTORS] {
        if self.kind == Kind::Q8_1 {
            return from_fn(|i| {
                let (scale, codes) = column(i as u32)
                    .map_or((0.0, [0]), |column| self.load_q8_1::<1>(token, column));
                from_fn(|i| scale * f32::from(signed_byte(&codes, i)))
            });
        }
        if self.kind == Kind::F32 && is_streamed {
            let load = |column: u32| self.token::<f32>(token).streamed().load_vector(column);
            return from_fn(|i| column(i as u32).map_or([0.0; 4], load));
        }
        with_float!(self.kind, T => from_fn(|i| {
            let load = |column: u32| self.token::<T>(token).load_vector(column);
            column(i as u32).map_or([T::zeroed(); 4], load).map(T::widen)
        }))
    }

    /// The sub-block from `column` on, which may also be in Q8_1.
    #[track_caller]
    pub fn load_sub_block(self, token: u32, column: u32) -> [f32; SUB_BLOCK as usize] {
        if self.kind != Kind::Q8_1 {
            return self.load_floats::<_, 1>(token, |_| column as usize)[0];
        }
        let (scale, codes) = self.load_q8_1::<4>(token, column);
        from_fn(|i| scale * f32::from(signed_byte(&codes, i)))
    }

    /// Of activations in Q8_1, the scale and `WORDS` words of codes from `column` on.
    #[track_caller]
    pub fn load_q8_1<const WORDS: usize>(self, token: u32, column: u32) -> (f32, [u32; WORDS]) {
        const VALUES: u32 = BlockQ8_1::VALUES as u32;
        const CODES: u32 = core::mem::offset_of!(BlockQ8_1, qs) as u32;
        let block = self.token::<BlockQ8_1>(token).offset(column / VALUES);
        let codes = block.cast::<u8>().offset(CODES + column % VALUES).cast().load(0_u32);
        (block.cast::<f16>().load(0_u32).widen(), codes)
    }
}
