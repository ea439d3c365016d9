//! The three ways in which a kernel can reach memory: what its instances differ in.

/// How many values one access takes, and what is known of their type.
pub trait Access: Copy + 'static {
    /// The values in a *piece*, which is loaded or stored together.
    const PIECE: usize;
    /// Whether all floats are f16s. Otherwise each operand's type is told at launch.
    const ALL_F16: bool = false;
}

/// For any operands at all.
#[derive(Clone, Copy)]
pub struct Singles;

/// For rows of whole pieces that are aligned to 16 bytes.
#[derive(Clone, Copy)]
pub struct Vectors;

/// The same, of f16s alone. With so few bytes to a value, even a branch on the type would hold memory up.
#[derive(Clone, Copy)]
pub struct Halves;

impl Access for Singles {
    const PIECE: usize = 1;
}

impl Access for Vectors {
    const PIECE: usize = 8;
}

impl Access for Halves {
    const PIECE: usize = Vectors::PIECE;
    const ALL_F16: bool = true;
}

/// The accesses that kernels are compiled for.
#[macro_export]
macro_rules! accesses {
    ($callback:ident!($($rest:tt)*)) => {
        $callback! {
            [
                halves: $crate::rowwise::access::Halves,
                vectors: $crate::rowwise::access::Vectors,
                singles: $crate::rowwise::access::Singles
            ]
            $($rest)*
        }
    };
}

/// Deals out a row in whole runs of 16, for the kernels that decode and encode blocks.
#[derive(Clone, Copy)]
pub struct Runs;

impl Access for Runs {
    const PIECE: usize = super::plan::SHARE;
}
