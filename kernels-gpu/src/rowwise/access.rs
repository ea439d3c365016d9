//! The three ways in which a kernel can reach memory: what its instances differ in.

/// How many values one access takes, and what is known of their type.
pub trait Access: Copy + 'static {
    /// The vector width: how many neighbouring values are loaded or stored together.
    const WIDTH: usize;
    /// Whether all floats are f16s. Otherwise each operand's type is told at launch.
    const ALL_F16: bool = false;
}

/// Vectors of one value, for any operands at all.
#[derive(Clone, Copy)]
pub struct Scalars;

/// For rows of whole vectors of eight that are aligned to 16 bytes.
#[derive(Clone, Copy)]
pub struct Vectors;

/// The same, of f16s alone. With so few bytes to a value, even a branch on the type would hold memory up.
#[derive(Clone, Copy)]
pub struct Halves;

impl Access for Scalars {
    const WIDTH: usize = 1;
}

impl Access for Vectors {
    const WIDTH: usize = 8;
}

impl Access for Halves {
    const WIDTH: usize = Vectors::WIDTH;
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
                scalars: $crate::rowwise::access::Scalars
            ]
            $($rest)*
        }
    };
}

/// Gives each thread one sub-block of 16 neighbouring values, for the kernels that decode and encode blocks.
#[derive(Clone, Copy)]
pub struct SubBlocks;

impl Access for SubBlocks {
    const WIDTH: usize = super::partition::ITEMS_PER_THREAD;
}
