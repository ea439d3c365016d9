//! Which formats kernels are compiled for. `#[kernel]` instantiates from these lists, and the host
//! dispatches on the same ones.
//!
//! `list!(callback!(rest))` expands to `callback! { [label: Block, …] rest }`.

pub use core::primitive::f32;

pub use compat::*;

use super::marlin::Interleaved;

/// Marlin's format with groups of 32.
pub type Marlin32 = Interleaved<32>;
/// Marlin's format with groups of 64.
pub type Marlin64 = Interleaved<64>;
/// Marlin's format with groups of 128.
pub type Marlin128 = Interleaved<128>;

/// What the lists are made with: it finds each of their types in this module.
#[macro_export]
macro_rules! format_list {
    ($callback:ident!($($rest:tt)*), $($label:ident: $block:ident),*) => {
        $callback! { [$($label: $crate::formats::lists::$block),*] $($rest)* }
    };
}

/// The formats that the course's 8-bit kernels take, and any others that follow the callback.
#[macro_export]
macro_rules! course_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::format_list! {
            $callback!$rest,
            q4_0: BlockQ4_0, q4_1: BlockQ4_1, q5_0: BlockQ5_0, q5_1: BlockQ5_1, q8_0: BlockQ8_0,
            q4_k: BlockQ4K, q5_k: BlockQ5K, q6_k: BlockQ6K $($others)*
        }
    };
}

/// The formats of weights that most models have, which get an instance of every tuned kernel, and any others
/// that follow the callback.
#[macro_export]
macro_rules! common_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::course_formats! {
            $callback!$rest,
            q3_k: BlockQ3K, iq2_s: BlockIQ2S, iq3_s: BlockIQ3S, iq4_xs: BlockIQ4XS, mxfp4: BlockMXFP4
            $($others)*
        }
    };
}

/// The other formats of weights, after those of a `list`. Each gets the GEMV on integers, and is
/// [expanded](crate::convert::expand) for tensor cores.
#[macro_export]
macro_rules! rare_formats {
    ($callback:ident!$rest:tt) => {
        $crate::rare_formats! { after format_list, $callback!$rest }
    };
    (after $list:ident, $callback:ident!$rest:tt $($others:tt)*) => {
        $crate::$list! {
            $callback!$rest,
            q1_0: BlockQ1_0, q2_0: BlockQ2_0, q2_k: BlockQ2K, tq1_0: BlockTQ1_0, tq2_0: BlockTQ2_0,
            iq1_s: BlockIQ1S, iq1_m: BlockIQ1M, iq2_xxs: BlockIQ2XXS, iq2_xs: BlockIQ2XS,
            iq3_xxs: BlockIQ3XXS, iq4_nl: BlockIQ4NL, nvfp4: BlockNVFP4 $($others)*
        }
    };
}

/// The formats that quantized weights can have, and any others that follow the callback.
#[macro_export]
macro_rules! weight_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::rare_formats! { after common_formats, $callback!$rest $($others)* }
    };
}

/// The formats that can be dequantized, and any others that follow the callback.
#[macro_export]
macro_rules! decodable_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::weight_formats! { $callback!$rest, q8_1: BlockQ8_1 $($others)* }
    };
}

/// The formats that are stored in blocks, or can be tiled as if they were.
#[macro_export]
macro_rules! table_formats {
    ($callback:ident!$rest:tt) => {
        $crate::decodable_formats! { $callback!$rest, f16: f16, bf16: bf16, f8_e4m3: F8E4M3 }
    };
}

/// Marlin's format, with each size of group.
#[macro_export]
macro_rules! marlin_formats {
    ($callback:ident!$rest:tt) => {
        $crate::format_list! { $callback!$rest, w4g32: Marlin32, w4g64: Marlin64, w4g128: Marlin128 }
    };
}

/// The formats that tensor cores multiply.
#[macro_export]
macro_rules! tensor_formats {
    ($callback:ident!$rest:tt) => {
        $crate::expert_formats! { $callback!$rest, w4g32: Marlin32, w4g64: Marlin64, w4g128: Marlin128 }
    };
}

/// Those of them that experts can have, and any others that follow the callback.
#[macro_export]
macro_rules! expert_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::common_formats! { $callback!$rest, f16: f16, bf16: bf16, f8_e4m3: F8E4M3 $($others)* }
    };
}

/// The formats that a cache of keys or values can have, and any others that follow the callback.
#[macro_export]
macro_rules! cache_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::format_list! {
            $callback!$rest,
            q4_0: BlockQ4_0, q4_1: BlockQ4_1, q5_0: BlockQ5_0, q5_1: BlockQ5_1, q8_0: BlockQ8_0,
            iq4_nl: BlockIQ4NL $($others)*
        }
    };
}

/// The formats that floats can be quantized to.
#[macro_export]
macro_rules! encodable_formats {
    ($callback:ident!$rest:tt) => {
        $crate::cache_formats! { $callback!$rest, q8_1: BlockQ8_1 }
    };
}

/// The plain numbers that every op takes, and any others that follow the callback.
#[macro_export]
macro_rules! float_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::format_list! { $callback!$rest, f32: f32, f16: f16, bf16: bf16 $($others)* }
    };
}

/// The plain numbers that can be weights, and can be stored and widened.
#[macro_export]
macro_rules! number_formats {
    ($callback:ident!$rest:tt) => {
        $crate::float_formats! { $callback!$rest, f8_e4m3: F8E4M3 }
    };
}
