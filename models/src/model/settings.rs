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
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
}

impl<'a> Settings<'a> {
    pub fn sizes(self) -> Result<Sizes> {
        if self.get("expert_count", "an integer", Value::as_u64)?.is_some_and(|count| count > 0) {
            return Err(self.error("expert_count", "is not 0, and experts are not supported"));
        }
        if self.get("attention.causal", "true or false", Value::as_bool)? == Some(false) {
            return Err(self.error("attention.causal", "is false, which is not supported"));
        }
        let required = |key| self.count(key)?.ok_or_else(|| self.error(key, "is missing"));
        let (width, heads) = (required("embedding_length")?, required("attention.head_count")?);
        let kv_heads = self.count("attention.head_count_kv")?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            let problem = format!("is {kv_heads}, which doesn't divide the {heads} heads");
            return Err(self.error("attention.head_count_kv", problem));
        }
        let head_size = self.count("attention.key_length")?.unwrap_or(width.div_ceil(heads));
        if self.count("attention.value_length")?.is_some_and(|size| size != head_size) {
            let problem = format!("is not the keys' {head_size}, which is not supported");
            return Err(self.error("attention.value_length", problem));
        }
        let (layers, context) = (required("block_count")?, required("context_length")?);
        let hidden = required("feed_forward_length")?;
        Ok(Sizes { layers, context, width, hidden, heads, kv_heads, head_size })
    }

    /// Small enough that no size made of two of them overflows.
    pub fn count(self, key: &str) -> Result<Option<usize>> {
        let in_range = |count: &u64| (1..1 << 31).contains(count);
        self.get(key, "an integer from 1 to 2³¹ − 1", |value| {
            value.as_u64().filter(in_range).map(|count| count as usize)
        })
    }

    pub fn number(self, key: &str) -> Result<Option<f32>> {
        let in_range = |number: &f32| (0.0..f32::INFINITY).contains(number);
        self.get(key, "a finite float of 0 or more", |value| {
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

    fn error(self, key: &str, problem: impl Into<String>) -> Error {
        Error::metadata(&format!("{}.{key}", self.architecture), problem)
    }
}
