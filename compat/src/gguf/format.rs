//! The constants of the file format, and the limits that this crate puts on it.

/// The most metadata entries in a file.
pub const MAX_METADATA_ENTRIES: usize = 1 << 16;
/// The most tensors in a file; each shard of a split model may have this many.
pub const MAX_TENSORS: usize = 1 << 20;
/// The most dimensions of a tensor.
pub const MAX_RANK: usize = 4;
/// How deep arrays may nest in a file that is read; an array of numbers has depth 1.
pub const MAX_ARRAY_DEPTH: usize = 8;
/// The longest metadata key, and the longest tensor name that is read.
pub const MAX_NAME_BYTES: usize = 65_535;
/// The longest tensor name that is written, since llama.cpp loads none longer.
pub const MAX_WRITTEN_TENSOR_NAME_BYTES: usize = 63;

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
pub(super) const ALIGNMENT_KEY: &str = "general.alignment";
pub(super) const DEFAULT_ALIGNMENT: usize = 32;

/// The type of a metadata value, with the id that a file gives it.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(super) enum ValueType {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    Array = 9,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl ValueType {
    pub fn from_id(id: u32) -> Option<Self> {
        use ValueType::*;
        let all = [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64];
        all.into_iter().find(|value_type| value_type.id() == id)
    }

    pub fn id(self) -> u32 {
        self as u32
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::U16 => "u16",
            Self::I16 => "i16",
            Self::U32 => "u32",
            Self::I32 => "i32",
            Self::U64 => "u64",
            Self::I64 => "i64",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Bool => "bool",
            Self::String => "string",
            Self::Array => "array",
        }
    }
}
