//! The numbers in a model's metadata.

use compat::gguf::{Gguf, Value};

use crate::metadata::optional;
use crate::{Error, Result};

/// The entries whose keys start with the architecture's name.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub file: &'a Gguf,
    pub architecture: &'a str,
}

/// What every architecture has. None is zero.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub context: usize,
    pub width: usize,
    pub head_size: usize,
}

/// What may differ from one layer to the next. None is zero.
#[derive(Clone, Copy)]
pub struct LayerSizes {
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
}

const COUNT: &str = "an integer from 1 to 2³¹ − 1";

impl<'a> Settings<'a> {
    pub fn sizes(self) -> Result<Sizes> {
        if self.get("expert_count", "an integer", Value::as_u64)?.is_some_and(|count| count > 0) {
            return Err(self.error("expert_count", "is not 0, and experts are not supported"));
        }
        if self.get("attention.causal", "true or false", Value::as_bool)? == Some(false) {
            return Err(self.error("attention.causal", "is false, which is not supported"));
        }
        let required = |key| self.count(key)?.ok_or_else(|| self.error(key, "is missing"));
        let (width, layers) = (required("embedding_length")?, required("block_count")?);
        let heads = self.layer_sizes(0, layers)?.heads;
        let head_size = self.count("attention.key_length")?.unwrap_or(width.div_ceil(heads));
        if self.count("attention.value_length")?.is_some_and(|size| size != head_size) {
            let problem = format!("is not the keys' {head_size}, which is not supported");
            return Err(self.error("attention.value_length", problem));
        }
        Ok(Sizes { layers, context: required("context_length")?, width, head_size })
    }

    /// Those of one `layer`. Each is given once for all the `layers`, or as an array.
    pub fn layer_sizes(self, layer: usize, layers: usize) -> Result<LayerSizes> {
        let expected = format!("{COUNT}, or one for each layer (block_count is {layers})");
        let count = |key| {
            self.get(key, &expected, |value| match value.as_array() {
                Some(each) => as_count(&each.get(layer).filter(|_| each.len() == layers)?),
                None => as_count(value),
            })
        };
        let required = |key| count(key)?.ok_or_else(|| self.error(key, "is missing"));
        let heads = required("attention.head_count")?;
        let kv_heads = count("attention.head_count_kv")?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            let problem = format!("is {kv_heads}, which doesn't divide the {heads} heads");
            return Err(self.error("attention.head_count_kv", problem));
        }
        Ok(LayerSizes { hidden: required("feed_forward_length")?, heads, kv_heads })
    }

    pub fn count(self, key: &str) -> Result<Option<usize>> {
        self.shared(key, COUNT, as_count)
    }

    pub fn number(self, key: &str) -> Result<Option<f32>> {
        let in_range = |number: &f32| (0.0..f32::INFINITY).contains(number);
        self.shared(key, "a finite float of 0 or more", |value| {
            value.as_f64().map(|number| number as f32).filter(in_range)
        })
    }

    pub fn required_number(self, key: &str) -> Result<f32> {
        self.number(key)?.ok_or_else(|| self.error(key, "is missing"))
    }

    pub fn get<T>(
        self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        optional(self.file, &format!("{}.{key}", self.architecture), expected, convert)
    }

    /// A number that all layers share, even if the file has an entry for each.
    fn shared<T: PartialEq>(
        self,
        key: &str,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get(key, &format!("{expected}, the same for every layer"), |value| {
            let Some(each) = value.as_array() else { return convert(value) };
            let entry = |layer| convert(&each.get(layer)?);
            entry(0).filter(|_| (1..each.len()).all(|layer| entry(layer) == entry(0)))
        })
    }

    fn error(self, key: &str, problem: impl Into<String>) -> Error {
        Error::metadata(&format!("{}.{key}", self.architecture), problem)
    }
}

/// Small enough that no size made of two of them overflows.
fn as_count(value: &Value) -> Option<usize> {
    value.as_u64().filter(|count| (1..1 << 31).contains(count)).map(|count| count as usize)
}
