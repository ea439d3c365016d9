//! Types that are chosen at launch, for the operands that a kernel touches too seldom to need an
//! instance for each.

use bytemuck::{Pod, Zeroable};
use compat::DType;

/// A [`DType`] as a kernel's parameter, or the lack of an operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u32);

#[expect(missing_docs, reason = "each is named after its type")]
impl Kind {
    /// There is no such operand.
    pub const ABSENT: Self = Self(0);
    pub const F32: Self = Self::of(DType::F32);
    pub const F16: Self = Self::of(DType::F16);
    pub const BF16: Self = Self::of(DType::BF16);
    pub const F8: Self = Self::of(DType::F8_E4M3);
    pub const I32: Self = Self::of(DType::I32);
    pub const I64: Self = Self::of(DType::I64);
    pub const Q8_1: Self = Self::of(DType::Q8_1);

    /// The same type.
    pub const fn of(dtype: DType) -> Self {
        Self(dtype.id() + 1)
    }
}

/// Runs `code` with `T` as the float that `kind` names. Put loops inside it, so that it branches once.
macro_rules! with_float {
    ($kind:expr, $alias:ident => $code:expr) => {
        if $kind == $crate::formats::kind::Kind::F32 {
            type $alias = f32;
            $code
        } else if $kind == $crate::formats::kind::Kind::F16 {
            type $alias = compat::f16;
            $code
        } else {
            type $alias = compat::bf16;
            $code
        }
    };
}

pub(crate) use with_float;
