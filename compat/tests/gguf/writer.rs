//! The writer's bytes, and what it refuses.

use qgemm_compat::DType;
use qgemm_compat::gguf::{Array, MAX_METADATA_ENTRIES, TensorView, Value, Writer};

use crate::fixtures::{RawFile, U32, assert_refused, bytes_of, tiny_tensor};

#[test]
fn the_bytes_are_as_the_format_lays_them_out() {
    let mut writer = Writer::new();
    writer.add_metadata("layers", 30_u32).unwrap();
    writer.add_tensor(TensorView::new("w", DType::Q4_0, &[2, 32], &[7; 36]).unwrap()).unwrap();
    writer.add_tensor(tiny_tensor("end")).unwrap();

    let metadata = RawFile::new(2, 1).string("layers").u32(U32).u32(30);
    let header = metadata.record("w", &[32, 2], 2, 0).record("end", &[3], 24, 64).pad(32);
    assert_eq!(bytes_of(&writer), header.bytes(&[7; 36]).pad(32).bytes(b"end").pad(32).0);
}

#[test]
fn a_view_must_match_its_data() {
    let view = |dtype, shape: &[usize]| TensorView::new("w", dtype, shape, &[0; 72]);
    assert_eq!(view(DType::Q8_1, &[64]).unwrap().data().len(), 72);
    assert_refused(view(DType::Q8_0, &[64]), "take 68 bytes, but 72 were given");
    assert_refused(view(DType::Q4_0, &[32, 4]), "rows of 4 values are not whole Q4_0 blocks of 32");
    assert_refused(view(DType::I8, &[1, 1, 1, 1, 72]), "5 dimensions");
    assert_refused(view(DType::I8, &[usize::MAX, 2]), "too large");
    assert_refused(view(DType::F64, &[usize::MAX / 4]), "too large");
}

#[test]
fn tensor_names_that_llama_cpp_refuses_are_refused() {
    let (longest, too_long) = ("n".repeat(63), "é".repeat(32));
    let mut writer = Writer::new();
    writer.add_tensor(tiny_tensor(&longest)).unwrap();
    let before = bytes_of(&writer);
    assert_refused(writer.add_tensor(tiny_tensor(&too_long)), "over the limit of 63");
    assert_refused(writer.add_tensor(tiny_tensor(&longest)), "used twice");
    assert_refused(writer.add_tensor(tiny_tensor("a\0b")), "NUL");
    assert_eq!(bytes_of(&writer), before);
}

#[test]
fn metadata_that_llama_cpp_refuses_is_refused() {
    let mut writer = Writer::new();
    writer.add_metadata("name", "first").unwrap();
    let before = bytes_of(&writer);
    assert_refused(writer.add_metadata("name", "second"), "key \"name\": the name is used twice");
    assert_refused(writer.add_metadata("", 1_u8), "empty");
    assert_refused(writer.add_metadata("a\0b", 1_u8), "NUL");
    assert_refused(writer.add_metadata("nested", Array::Array(vec![])), "arrays of arrays");
    for alignment in [Value::U32(0), Value::U32(4), Value::U32(24), Value::U64(32)] {
        assert_refused(writer.add_metadata("general.alignment", alignment), "power of two");
    }
    assert_eq!(bytes_of(&writer), before);
}

#[test]
fn it_stops_at_the_most_metadata_that_the_reader_takes() {
    let mut writer = Writer::new();
    for index in 0..MAX_METADATA_ENTRIES {
        writer.add_metadata(&index.to_string(), true).unwrap();
    }
    assert_refused(writer.add_metadata("one more", true), "over the limit");
    assert_eq!(RawFile(bytes_of(&writer)).read().unwrap().metadata().len(), MAX_METADATA_ENTRIES);
}

#[test]
fn a_full_disk_is_reported() {
    let error = Writer::new().write_to(&mut [0; 30][..]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}
