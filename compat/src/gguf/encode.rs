//! The bytes of a header's numbers, strings and metadata values.

use bytemuck::NoUninit;

use super::{Array, Value};

/// A header under construction.
#[derive(Default)]
pub(super) struct Encoder {
    pub bytes: Vec<u8>,
}

impl Encoder {
    pub fn number(&mut self, number: impl NoUninit) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(&number));
    }

    /// Counts, lengths, extents and offsets are all 64 bits wide.
    pub fn size(&mut self, size: usize) {
        self.number(size as u64);
    }

    pub fn string(&mut self, text: &str) {
        self.size(text.len());
        self.numbers(text.as_bytes());
    }

    /// Writes the value's type, then the value.
    pub fn value(&mut self, value: &Value) {
        self.number(value.value_type().id());
        match value {
            Value::U8(number) => self.number(*number),
            Value::I8(number) => self.number(*number),
            Value::U16(number) => self.number(*number),
            Value::I16(number) => self.number(*number),
            Value::U32(number) => self.number(*number),
            Value::I32(number) => self.number(*number),
            Value::U64(number) => self.number(*number),
            Value::I64(number) => self.number(*number),
            Value::F32(number) => self.number(*number),
            Value::F64(number) => self.number(*number),
            Value::Bool(flag) => self.number(*flag),
            Value::String(text) => self.string(text),
            Value::Array(array) => self.array(array),
        }
    }

    fn array(&mut self, array: &Array) {
        self.number(array.element_type().id());
        self.size(array.len());
        match array {
            Array::U8(numbers) => self.numbers(numbers),
            Array::I8(numbers) => self.numbers(numbers),
            Array::U16(numbers) => self.numbers(numbers),
            Array::I16(numbers) => self.numbers(numbers),
            Array::U32(numbers) => self.numbers(numbers),
            Array::I32(numbers) => self.numbers(numbers),
            Array::U64(numbers) => self.numbers(numbers),
            Array::I64(numbers) => self.numbers(numbers),
            Array::F32(numbers) => self.numbers(numbers),
            Array::F64(numbers) => self.numbers(numbers),
            Array::Bool(flags) => self.numbers(flags),
            Array::String(strings) => strings.iter().for_each(|text| self.string(text)),
            Array::Array(arrays) => arrays.iter().for_each(|inner| self.array(inner)),
        }
    }

    fn numbers(&mut self, numbers: &[impl NoUninit]) {
        self.bytes.extend_from_slice(bytemuck::cast_slice(numbers));
    }
}
