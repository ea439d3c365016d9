//! The JSON at the start of a `.safetensors` file.
//!
//! The `safetensors` crate's own parser first builds a tree of all of it, at over 30 times its size.

use std::error::Error;
use std::fmt;

use compat::gguf::{MAX_METADATA_ENTRIES, MAX_TENSORS, quoted};
use safetensors::Dtype;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

use crate::json::{Members, push_within};

/// NumPy's limit, and PyTorch's.
const MAX_RANK: usize = 64;

/// What a header says of one tensor.
#[derive(Debug, Deserialize)]
pub struct Entry {
    /// The name, control characters and all.
    #[serde(skip)]
    pub name: String,
    /// The type of the elements, which GGUF may not have.
    pub dtype: Dtype,
    /// The extents, slowest first. Their product doesn't overflow.
    #[serde(deserialize_with = "shape")]
    pub shape: Box<[usize]>,
    /// Where the data starts and ends, counted from the end of the header.
    pub(super) data_offsets: (usize, usize),
}

impl Entry {
    /// The size of the data.
    pub fn bytes(&self) -> usize {
        self.data_offsets.1 - self.data_offsets.0
    }

    /// Whether its type is one that quantized weights are stored in: a small float, or a packed integer.
    pub fn may_hold_codes(&self) -> bool {
        use Dtype::{I16, I32, U16, U32};
        self.dtype.bitsize() <= 8 && self.dtype != Dtype::BOOL
            || matches!(self.dtype, I16 | U16 | I32 | U32)
    }

    fn fits_its_offsets(&self) -> bool {
        let (start, end) = self.data_offsets;
        let bits = self.shape.iter().try_fold(self.dtype.bitsize(), |bits, &n| bits.checked_mul(n));
        bits.is_some_and(|bits| bits % 8 == 0 && start.checked_add(bits / 8) == Some(end))
    }
}

/// A header whose tensors fill its data, in this order.
#[derive(Default)]
pub struct Header {
    pub metadata: Vec<(String, String)>,
    pub tensors: Vec<Entry>,
}

impl Header {
    pub fn parse(json: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut header: Self = serde_json::from_slice(json)?;
        // Empty tensors may share an offset, and then keep the header's order.
        header.tensors.sort_by_key(|entry| entry.data_offsets);
        let mut filled = 0;
        for entry in &header.tensors {
            let refuse = |reason| Err(format!("tensor {}: {reason}", quoted(&entry.name)).into());
            if !entry.fits_its_offsets() {
                return refuse("its offsets don't fit its shape and type");
            }
            if entry.data_offsets.0 != filled {
                return refuse("its data doesn't start where the data before it ends");
            }
            filled = entry.data_offsets.1;
        }
        Ok(header)
    }

    pub fn data_bytes(&self) -> usize {
        self.tensors.last().map_or(0, |entry| entry.data_offsets.1)
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                let metadata: Option<Members<_, MAX_METADATA_ENTRIES>> = map.next_value()?;
                self.metadata = metadata.map(|members| members.0).unwrap_or_default();
            } else {
                let entry = Entry { name, ..map.next_value()? };
                push_within(&mut self.tensors, entry, MAX_TENSORS, "tensors")?;
            }
        }
        Ok(self)
    }
}

fn shape<'de, D: Deserializer<'de>>(json: D) -> Result<Box<[usize]>, D::Error> {
    struct Extents;

    impl<'de> Visitor<'de> for Extents {
        type Value = Box<[usize]>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of extents")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut extents = Vec::new();
            while let Some(extent) = list.next_element()? {
                push_within(&mut extents, extent, MAX_RANK, "dimensions")?;
            }
            Ok(extents.into())
        }
    }

    json.deserialize_seq(Extents)
}
