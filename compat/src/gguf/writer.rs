//! Writing a file that llama.cpp loads.

use std::io::{self, Read, Write};

use indexmap::IndexMap;

use super::encode::Encoder;
use super::error::{Cause, Error, within_limit};
use super::format::{
    ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, MAX_METADATA_ENTRIES, MAX_NAME_BYTES, MAX_TENSORS,
    MAX_WRITTEN_TENSOR_NAME_BYTES,
};
use super::header::Metadata;
use super::{Array, TensorView, Value};

const VERSION: u32 = 3;
/// llama.cpp's bound on the bytes of a string and on the elements of an array.
const MAX_LENGTH: usize = 1 << 30;
/// How much of a tensor that is in another file is held at a time.
const COPIED_BYTES: usize = 1 << 20;

/// Collects metadata and tensors, then writes them as one GGUF file in the order they were added.
///
/// Whatever llama.cpp would refuse to load is refused when it is added, and leaves the writer as it
/// was. Tensors are borrowed, not copied.
#[derive(Debug, Default)]
pub struct Writer<'a> {
    metadata: Metadata,
    tensors: IndexMap<&'a str, TensorView<'a>>,
}

impl<'a> Writer<'a> {
    /// A writer with no metadata and no tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a metadata entry. The key `general.alignment` also sets the alignment of the tensors.
    ///
    /// # Errors
    ///
    /// If the key is empty, too long, already there or has a NUL in it; if the value is an array of
    /// arrays, or longer than 2³⁰; if an alignment is not a `u32` power of two, from 8 up; or if
    /// there are [`MAX_METADATA_ENTRIES`] already.
    pub fn add_metadata(&mut self, key: &str, value: impl Into<Value>) -> Result<(), Error> {
        let value = value.into();
        self.check_entry(key, &value).map_err(|cause| Error::from(cause).in_key(key))?;
        self.metadata.insert(key.to_owned(), value);
        Ok(())
    }

    /// Adds a tensor.
    ///
    /// # Errors
    ///
    /// If its name is over [`MAX_WRITTEN_TENSOR_NAME_BYTES`], already there or has a NUL in it, or
    /// if there are [`MAX_TENSORS`] already.
    pub fn add_tensor(&mut self, tensor: TensorView<'a>) -> Result<(), Error> {
        let name = tensor.name();
        self.check_tensor(name).map_err(|cause| Error::from(cause).in_tensor(name))?;
        self.tensors.insert(name, tensor);
        Ok(())
    }

    /// Writes the file and flushes `out`, which needs no buffer of its own.
    ///
    /// # Errors
    ///
    /// Those of `out`, and those of [`TensorView::read`] for a tensor that is in another file.
    pub fn write_to(&self, mut out: impl Write) -> io::Result<()> {
        let alignment = self.alignment();
        let header = self.header(alignment);
        out.write_all(&header)?;
        pad(&mut out, header.len(), alignment)?;
        for tensor in self.tensors.values() {
            for chunk in tensor.read_chunks(COPIED_BYTES) {
                out.write_all(&chunk.map_err(io::Error::other)?)?;
            }
            pad(&mut out, tensor.data().len(), alignment)?;
        }
        out.flush()
    }

    fn header(&self, alignment: usize) -> Vec<u8> {
        let mut header = Encoder::default();
        header.number(*MAGIC);
        header.number(VERSION);
        header.size(self.tensors.len());
        header.size(self.metadata.len());
        for (key, value) in &self.metadata {
            header.string(key);
            header.value(value);
        }
        let mut offset = 0;
        for tensor in self.tensors.values() {
            header.string(tensor.name());
            header.number(tensor.shape().len() as u32);
            // Files list the fastest dimension first.
            tensor.shape().iter().rev().for_each(|&extent| header.size(extent));
            header.number(tensor.dtype().id());
            header.size(offset);
            offset += tensor.data().len().next_multiple_of(alignment);
        }
        header.bytes
    }

    fn alignment(&self) -> usize {
        let chosen = self.metadata.get(ALIGNMENT_KEY).and_then(Value::as_u64);
        chosen.map_or(DEFAULT_ALIGNMENT, |bytes| bytes as usize)
    }

    fn check_entry(&self, key: &str, value: &Value) -> Result<(), Cause> {
        within_limit("metadata entries", self.metadata.len() + 1, MAX_METADATA_ENTRIES)?;
        check_name(key, MAX_NAME_BYTES)?;
        let is_alignment = matches!(value, Value::U32(bytes @ 8..) if bytes.is_power_of_two());
        match key {
            "" => Err(Cause::EmptyKey),
            _ if self.metadata.contains_key(key) => Err(Cause::Duplicate),
            ALIGNMENT_KEY if !is_alignment => Err(Cause::MustBe("a u32 power of two, from 8 up")),
            _ => check_value(value),
        }
    }

    fn check_tensor(&self, name: &str) -> Result<(), Cause> {
        within_limit("tensors", self.tensors.len() + 1, MAX_TENSORS)?;
        check_name(name, MAX_WRITTEN_TENSOR_NAME_BYTES)?;
        if self.tensors.contains_key(name) { Err(Cause::Duplicate) } else { Ok(()) }
    }
}

fn pad(out: &mut impl Write, written: usize, alignment: usize) -> io::Result<()> {
    let padding = written.next_multiple_of(alignment) - written;
    io::copy(&mut io::repeat(0).take(padding as u64), out).map(drop)
}

fn check_name(name: &str, max_bytes: usize) -> Result<(), Cause> {
    within_limit("bytes in a name", name.len(), max_bytes)?;
    // llama.cpp looks names up as C strings, which would end there.
    if name.contains('\0') { Err(Cause::NulInName) } else { Ok(()) }
}

fn check_value(value: &Value) -> Result<(), Cause> {
    let longest = match value {
        Value::Array(Array::Array(_)) => return Err(Cause::NestedArray),
        Value::Array(Array::String(strings)) => {
            strings.iter().map(str::len).fold(strings.len(), usize::max)
        }
        Value::Array(array) => array.len(),
        Value::String(text) => text.len(),
        _ => 0,
    };
    within_limit("elements in an array or bytes in a string", longest, MAX_LENGTH).map(drop)
}
