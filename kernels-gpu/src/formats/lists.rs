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

/// The formats that quantized weights can have, and any others that follow the callback.
#[macro_export]
macro_rules! weight_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::course_formats! {
            $callback!$rest, q3_k: BlockQ3K, iq2_s: BlockIQ2S, mxfp4: BlockMXFP4 $($others)*
        }
    };
}

/// The formats that can be dequantized, and any others that follow the callback.
#[macro_export]
macro_rules! decodable_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::weight_formats! { $callback!$rest, q8_1: BlockQ8_1, iq4_nl: BlockIQ4NL $($others)* }
    };
}

/// The formats that are stored in blocks, or can be tiled as if they were.
#[macro_export]
macro_rules! table_formats {
    ($callback:ident!$rest:tt) => {
        $crate::decodable_formats! { $callback!$rest, f16: f16, bf16: bf16 }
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
        $crate::weight_formats! {
            $callback!$rest, w4g32: Marlin32, w4g64: Marlin64, w4g128: Marlin128, f16: f16, bf16: bf16
        }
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

/// The plain numbers that weights can be, and any others that follow the callback.
#[macro_export]
macro_rules! float_formats {
    ($callback:ident!$rest:tt $($others:tt)*) => {
        $crate::format_list! { $callback!$rest, f32: f32, f16: f16, bf16: bf16 $($others)* }
    };
}

/// The plain numbers that can be stored, and widened.
#[macro_export]
macro_rules! number_formats {
    ($callback:ident!$rest:tt) => {
        $crate::float_formats! { $callback!$rest, f8_e4m3: F8E4M3 }
    };
}
