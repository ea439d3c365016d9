//! Files for the tests to read: valid ones from the writer, and any others byte by byte.

use std::fmt::Debug;

use proptest::test_runner::{Config, RngSeed};
use qgemm_compat::DType;
use qgemm_compat::gguf::{Array, Error, Gguf, TensorView, Value, Writer};

pub const U8: u32 = 0;
pub const U32: u32 = 4;
pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;

/// A file spelled out field by field, with no checks.
pub struct RawFile(pub Vec<u8>);

impl RawFile {
    pub fn new(tensors: u64, entries: u64) -> Self {
        Self(b"GGUF".to_vec()).u32(3).u64(tensors).u64(entries)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn string(self, text: impl AsRef<[u8]>) -> Self {
        self.u64(text.as_ref().len() as u64).bytes(text.as_ref())
    }

    /// `extents` are in the file's order, fastest first.
    pub fn record(self, name: &str, extents: &[u64], type_id: u32, offset: u64) -> Self {
        let named = self.string(name).u32(extents.len() as u32);
        extents.iter().copied().fold(named, Self::u64).u32(type_id).u64(offset)
    }

    pub fn pad(mut self, alignment: usize) -> Self {
        self.0.resize(self.0.len().next_multiple_of(alignment), 0);
        self
    }

    pub fn read(self) -> Result<Gguf, Error> {
        Gguf::from_static(self.0.leak())
    }
}

/// The same `cases` on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn bytes_of(writer: &Writer) -> Vec<u8> {
    let mut bytes = Vec::new();
    writer.write_to(&mut bytes).unwrap();
    bytes
}

pub fn tiny_tensor(name: &str) -> TensorView<'_> {
    TensorView::new(name, DType::I8, &[name.len()], name.as_bytes()).unwrap()
}

pub fn every_kind_of_value() -> Vec<Value> {
    let scalars: [Value; _] = [
        u8::MAX.into(),
        i8::MIN.into(),
        u16::MAX.into(),
        i16::MIN.into(),
        u32::MAX.into(),
        i32::MIN.into(),
        u64::MAX.into(),
        i64::MIN.into(),
        1e-5_f32.into(),
        f64::NEG_INFINITY.into(),
        true.into(),
        "naïve\n\0".into(),
    ];
    let arrays = [
        Array::U8(vec![1, 2, 3]),
        Array::I8(vec![-1]),
        Array::U16(vec![1, 256]),
        Array::I16(vec![-256]),
        Array::U32(vec![]),
        Array::I32(vec![-1, 1]),
        Array::U64(vec![1 << 40]),
        Array::I64(vec![-1 << 40]),
        Array::F32(vec![0.5, -2.0]),
        Array::F64(vec![1e300]),
        Array::Bool(vec![true, false]),
        Array::String(["", "Ġthe", "", "語"].into_iter().collect()),
    ];
    scalars.into_iter().chain(arrays.map(Value::from)).collect()
}

/// A file with every kind of value and a few tensors, the last of which needs no padding.
pub fn small_model() -> Vec<u8> {
    let mut writer = Writer::new();
    writer.add_metadata("general.alignment", 16_u32).unwrap();
    for (index, value) in every_kind_of_value().into_iter().enumerate() {
        writer.add_metadata(&format!("k{index}"), value).unwrap();
    }
    writer.add_tensor(TensorView::new("a", DType::Q4_0, &[2, 32], &[1; 36]).unwrap()).unwrap();
    writer.add_tensor(TensorView::new("b", DType::F16, &[0, 3], &[]).unwrap()).unwrap();
    writer.add_tensor(TensorView::new("c", DType::F32, &[2, 1, 2, 2], &[2; 32]).unwrap()).unwrap();
    bytes_of(&writer)
}

#[track_caller]
pub fn assert_refused(result: Result<impl Debug, Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} doesn't say {expected:?}");
}
