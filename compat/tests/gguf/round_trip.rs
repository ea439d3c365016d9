//! What is written is what is read.

use qgemm_compat::DType;
use qgemm_compat::gguf::{self, Array, Gguf, TensorView, Value, Writer};

use crate::fixtures::{RawFile, bytes_of, every_kind_of_value, small_model, tiny_tensor};

fn read_back(writer: &Writer) -> Gguf {
    RawFile(bytes_of(writer)).read().unwrap()
}

#[test]
fn metadata_keeps_its_types_and_its_order() {
    let descending_keys = (0..100).rev().map(|number| format!("key.{number}"));
    let entries: Vec<_> = descending_keys.zip(every_kind_of_value()).collect();
    let mut writer = Writer::new();
    for (key, value) in &entries {
        writer.add_metadata(key, value.clone()).unwrap();
    }
    let model = read_back(&writer);
    assert!(model.metadata().eq(entries.iter().map(|(key, value)| (key.as_str(), value))));
    assert_eq!(model.get(&entries[3].0), Some(&entries[3].1));
    assert_eq!(model.get("absent"), None);
}

#[test]
fn tensors_of_every_type_and_rank_survive() {
    let bytes: Vec<u8> = (0..=250).cycle().take(1 << 16).collect();
    for &dtype in DType::ALL {
        let columns = dtype.block_values();
        let shapes = [&[columns][..], &[3, columns], &[2, 0, columns], &[2, 3, 5, 2 * columns]];
        let tensors: Vec<_> = std::iter::zip(["z", "y", "x", "w"], shapes)
            .map(|(name, shape)| {
                let size = dtype.bytes_for_shape(shape).unwrap();
                TensorView::new(name, dtype, shape, &bytes[..size]).unwrap()
            })
            .collect();
        let mut writer = Writer::new();
        tensors.iter().for_each(|&tensor| writer.add_tensor(tensor).unwrap());
        assert_eq!(read_back(&writer).tensors().collect::<Vec<_>>(), tensors);
    }
}

#[test]
fn a_scalar_has_no_dimensions() {
    let scalar = TensorView::new("scale", DType::F32, &[], &[1, 2, 3, 4]).unwrap();
    let mut writer = Writer::new();
    writer.add_tensor(scalar).unwrap();
    assert_eq!(read_back(&writer).tensor("scale").unwrap(), scalar);
}

#[test]
fn tensors_follow_the_chosen_alignment() {
    for alignment in [8_u32, 64, 4096] {
        let mut writer = Writer::new();
        writer.add_tensor(tiny_tensor("one")).unwrap();
        writer.add_tensor(tiny_tensor("two")).unwrap();
        writer.add_metadata("general.alignment", alignment).unwrap();
        let model = read_back(&writer);
        let [one, two] = ["one", "two"].map(|name| model.tensor(name).unwrap().data());
        assert_eq!([one, two], [b"one", b"two"]);
        assert_eq!(two.as_ptr().addr() - one.as_ptr().addr(), alignment as usize);
    }
}

#[test]
fn copying_a_file_from_another_writer_gives_the_same_bytes() {
    let sample = gguf::sample();
    let mut writer = Writer::new();
    sample.metadata().for_each(|(key, value)| writer.add_metadata(key, value.clone()).unwrap());
    sample.tensors().for_each(|tensor| writer.add_tensor(tensor).unwrap());
    assert!(bytes_of(&writer) == include_bytes!("../../data/smollm2-sample.gguf"));
}

#[test]
fn embedded_bytes_may_have_any_alignment() {
    let expected = RawFile(small_model()).read().unwrap();
    for shift in 0..8 {
        let shifted = [vec![0; shift], small_model()].concat().leak();
        let model = Gguf::from_static(&shifted[shift..]).unwrap();
        assert!(model.metadata().eq(expected.metadata()));
        assert!(model.tensors().eq(expected.tensors()));
        assert!(model.tensors().all(|tensor| tensor.data().as_ptr().cast::<u64>().is_aligned()));
    }
}

#[test]
fn accessors_convert_only_without_loss() {
    assert_eq!(Value::I32(7).as_u64(), Some(7));
    assert_eq!(Value::I32(-7).as_u64(), None);
    assert_eq!(Value::I8(-7).as_i64(), Some(-7));
    assert_eq!(Value::U64(u64::MAX).as_i64(), None);
    assert_eq!(Value::F32(7.0).as_u64(), None);
    assert_eq!(Value::F32(0.5).as_f64(), Some(0.5));
    assert_eq!(Value::U8(1).as_bool(), None);

    let vocabulary = Value::from(Array::String(["a", "", "bc"].into_iter().collect()));
    let (strings, array) = (vocabulary.as_strings().unwrap(), vocabulary.as_array().unwrap());
    assert_eq!(strings.iter().collect::<Vec<_>>(), ["a", "", "bc"]);
    assert_eq!((strings.get(2), strings.get(3)), (Some("bc"), None));
    assert_eq!((array.get(2), array.get(3)), (Some("bc".into()), None));
}
