//! Types that are chosen at launch, for the operands that a kernel touches too seldom to need an
//! instance for each.

use bytemuck::{Pod, Zeroable};
use compat::DType;

/// A [`DType`] as a kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u32);

impl Kind {
    /// The same type.
    pub const fn of(dtype: DType) -> Self {
        Self(dtype.id())
    }

    /// Whether it is `dtype`.
    #[inline]
    pub fn is(self, dtype: DType) -> bool {
        self == Self::of(dtype)
    }
}

/// Runs `code` with `T` as the float that `kind` names. Put loops inside it, so that it branches once.
macro_rules! with_float {
    ($kind:expr, $alias:ident => $code:expr) => {
        if $kind.is(compat::DType::F32) {
            type $alias = f32;
            $code
        } else if $kind.is(compat::DType::F16) {
            type $alias = compat::f16;
            $code
        } else {
            type $alias = compat::bf16;
            $code
        }
    };
}

pub(crate) use with_float;
