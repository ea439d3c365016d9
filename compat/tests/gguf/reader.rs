//! Files that the writer never makes: those that the reader accepts, and its words for the rest.

use qgemm_compat::DType;
use qgemm_compat::gguf::{
    Array, Error, ErrorKind, Gguf, MAX_ARRAY_DEPTH, MAX_METADATA_ENTRIES, MAX_NAME_BYTES,
    MAX_TENSORS, Value, Writer,
};

use crate::fixtures::{
    ARRAY, RawFile, STRING, U8, U32, assert_refused, bytes_of, small_model, tiny_tensor,
};

const I8: u32 = DType::I8.id();

const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<Gguf>();
    crosses_threads::<Error>();
};

fn with_version(version: [u8; 4]) -> Result<Gguf, Error> {
    let mut bytes = small_model();
    bytes[4..8].copy_from_slice(&version);
    RawFile(bytes).read()
}

fn with_tensor(extents: &[u64], type_id: u32, offset: u64) -> Result<Gguf, Error> {
    RawFile::new(1, 0).record("w", extents, type_id, offset).pad(32).bytes(&[1; 72]).read()
}

fn with_nesting(depth: usize) -> Result<Gguf, Error> {
    let entry = RawFile::new(0, 1).string("nest").u32(ARRAY);
    (1..depth).fold(entry, |file, _| file.u32(ARRAY).u64(1)).u32(U8).u64(1).bytes(&[9]).read()
}

#[test]
fn versions_2_and_3_are_read_and_others_are_named() {
    assert_eq!(with_version([2, 0, 0, 0]).unwrap().version(), 2);
    assert_eq!(with_version([3, 0, 0, 0]).unwrap().version(), 3);
    assert_refused(with_version([1, 0, 0, 0]), "version 1 is not supported");
    assert_refused(with_version([4, 0, 0, 0]), "version 4 is not supported");
    assert_refused(with_version([0, 0, 0, 3]), "big-endian");
    assert_eq!(with_version([0, 0, 0, 3]).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_q8_1_tensor_of_64_values_is_72_bytes() {
    let model = with_tensor(&[64], DType::Q8_1.id(), 0).unwrap();
    assert_eq!(model.tensor("w").unwrap().data(), [1; 72]);
}

#[test]
fn shapes_come_slowest_first() {
    assert_eq!(with_tensor(&[4, 3, 2], I8, 0).unwrap().tensor("w").unwrap().shape(), [2, 3, 4]);
}

#[test]
fn a_file_without_tensors_needs_no_padding() {
    let model = RawFile::new(0, 0).read().unwrap();
    assert_eq!((model.metadata().len(), model.tensors().len()), (0, 0));
}

#[test]
fn tensors_may_lie_in_any_order_at_any_multiple_of_8() {
    let metadata = RawFile::new(2, 1).string("general.alignment").u32(U32).u32(24);
    let header = metadata.record("late", &[1], I8, 24).record("early", &[1], I8, 0).pad(24);
    let model = header.bytes(b"e").pad(24).bytes(b"l").read().unwrap();
    assert_eq!(model.tensors().map(|tensor| tensor.data()).collect::<Vec<_>>(), [b"l", b"e"]);
}

#[test]
fn arrays_nest_up_to_the_limit() {
    let expected = Value::from(Array::Array(vec![Array::U8(vec![9])]));
    assert_eq!(with_nesting(2).unwrap().get("nest"), Some(&expected));
    assert!(with_nesting(MAX_ARRAY_DEPTH).is_ok());
    assert_refused(with_nesting(MAX_ARRAY_DEPTH + 1), "nest more than");
    assert_refused(with_nesting(100_000), "nest more than");
}

#[test]
fn bytes_that_are_not_utf8_are_replaced_in_values_and_refused_in_names() {
    let model = RawFile::new(0, 1).string("token").u32(STRING).string(b"a\xFF").read().unwrap();
    assert_eq!(model.get("token").and_then(Value::as_str), Some("a\u{FFFD}"));
    assert_refused(RawFile::new(0, 1).string(b"a\xFF").u32(U32).u32(0).read(), "not UTF-8");
}

#[test]
fn bad_metadata_is_named() {
    let entry = |file: RawFile, key| file.string(key).u32(U32).u32(12);
    assert_refused(entry(RawFile::new(0, 1), "").read(), "can't be empty");
    assert_refused(entry(entry(RawFile::new(0, 2), "k"), "k").read(), "\"k\": the name is used");
    assert_refused(entry(RawFile::new(0, 1), "general.alignment").read(), "power of two");
    assert_refused(RawFile::new(0, 1).string("general.alignment").u32(U32).u32(0).read(), "power");
    assert_refused(RawFile::new(0, 1).string("k").u32(13).u32(0).read(), "unknown value type 13");
}

#[test]
fn bad_tensors_are_named() {
    assert_refused(with_tensor(&[32], 4, 0), "tensor \"w\": unknown or retired ggml type 4");
    assert_refused(with_tensor(&[1; 5], I8, 0), "5 dimensions");
    assert_refused(with_tensor(&[33], DType::Q4_0.id(), 0), "not whole Q4_0 blocks");
    assert_refused(with_tensor(&[1 << 32, 1 << 32], I8, 0), "too large");
    assert_refused(with_tensor(&[0, 1 << 32, 1 << 32], I8, 0), "too large");
    assert_refused(with_tensor(&[1], I8, 8), "not a multiple of the alignment, 32");
    assert_refused(with_tensor(&[73], I8, 0), "truncated");
    assert_refused(with_tensor(&[1], I8, u64::MAX - 31), "truncated");
    let twice = RawFile::new(2, 0).record("w", &[0], I8, 0).record("w", &[0], I8, 0).pad(32);
    assert_refused(twice.read(), "used twice");
    let shared = RawFile::new(2, 0).record("a", &[33], I8, 0).record("b", &[1], I8, 32).pad(32);
    assert_refused(shared.bytes(&[0; 33]).read(), r#""b": its data overlaps that of tensor "a""#);
}

#[test]
fn counts_over_the_limits_are_refused_even_if_the_file_is_large_enough() {
    let large = |file: RawFile| file.pad(32 * MAX_TENSORS).read();
    let name_bytes = MAX_NAME_BYTES as u64 + 1;
    assert_refused(large(RawFile::new(MAX_TENSORS as u64 + 1, 0)), "tensors are over the limit");
    assert_refused(large(RawFile::new(0, MAX_METADATA_ENTRIES as u64 + 1)), "entries are over");
    assert_refused(large(RawFile::new(0, 1).u64(name_bytes)), "in a name are over the limit");
}

#[test]
fn names_in_messages_are_escaped_and_cut_short() {
    let name = format!("\x1b[2J\n{}", "é".repeat(5000));
    let message = RawFile::new(1, 0).record(&name, &[1], 99, 0).read().unwrap_err().to_string();
    assert!(message.starts_with(r#"tensor "\u{1b}[2J\né"#), "{message}");
    assert!(message.len() < 300, "{message}");
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let error = Gguf::open(&path).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Io, Some(path.as_path())));
    assert_refused(Gguf::open(folder.path()), "not a regular file");

    std::fs::write(&path, "").unwrap();
    assert_refused(Gguf::open(&path), "model.gguf: not a GGUF file: it is empty");
    std::fs::write(&path, "<html>\n").unwrap();
    assert_refused(Gguf::open(&path), r#"model.gguf: not a GGUF file: it starts with "<html>\n""#);
    std::fs::write(&path, small_model()).unwrap();
    assert_refused(Gguf::open(&path).unwrap().tensor("d"), "model.gguf: no tensor is named \"d\"");
}

#[test]
fn a_missing_tensor_comes_with_names_to_try() {
    let file_of = |names: &[String]| {
        let mut writer = Writer::new();
        names.iter().for_each(|name| writer.add_tensor(tiny_tensor(name)).unwrap());
        RawFile(bytes_of(&writer)).read().unwrap()
    };
    let small = file_of(&["f16".into(), "q4_0".into()]);
    assert_refused(small.tensor("weights"), r#"the file has "f16", "q4_0""#);
    assert_eq!(small.tensor("weights").unwrap_err().kind(), ErrorKind::NoSuchTensor);

    let model = file_of(&Vec::from_iter((0..30).map(|layer| format!("blk.{layer}.attn_q.weight"))));
    for slip in ["blk.17.atn_q.weight", "blk.17.attn_q", "BLK.17.ATTN_Q.WEIGHT"] {
        assert_refused(model.tensor(slip), "the nearest: \"blk.17.attn_q.weight\"");
    }
    assert_refused(model.tensor("output"), "\"output\"; `qgemm inspect`");
}
