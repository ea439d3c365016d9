use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

fn with_dictionary(version: u8, dictionary: &str, data: &[u8]) -> Vec<u8> {
    let length = (dictionary.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length };
    [b"\x93NUMPY", &[version, 0][..], length, dictionary.as_bytes(), data].concat()
}

fn dictionary(descr: &str, fortran_order: &str, shape: &str) -> String {
    format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}   \n")
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_dictionary(1, &dictionary(descr, "False", shape), data)
}

fn reader(file: &[u8]) -> Result<Reader<&[u8]>> {
    Reader::new(file, Some(file.len() as u64))
}

fn parse(file: &[u8]) -> Result<Array<Vec<f32>>> {
    reader(file)?.f32s()
}

/// Parses `file`, and checks what must hold whether or not it is valid.
fn parse_within_bounds(file: &[u8]) -> Result<Array<Vec<f32>>> {
    // For parsing the header, and for an error's backtrace if the environment asks for them.
    const OVERHEAD_BYTES: usize = 256 << 10;
    let mut result = None;
    let allocated = allocation_counter::measure(|| result = Some(parse(file))).bytes_max as usize;
    assert!(allocated <= 2 * file.len() + OVERHEAD_BYTES, "allocated {allocated} bytes");
    result
        .unwrap()
        .inspect(|array| assert_eq!(array.values.len(), array.shape.iter().product::<usize>()))
}

#[track_caller]
fn assert_refused(file: &[u8], expected: &str) {
    let message = format!("{:#}", parse_within_bounds(file).unwrap_err());
    assert!(message.contains(expected), "{message:?} doesn't say {expected:?}");
}

#[test]
fn every_float_is_read_in_both_byte_orders_and_all_versions() {
    let values = [1.5, -0.25, f32::INFINITY];
    let little_endian = [
        (2, values.map(|x| f16::from_f32(x).to_le_bytes()).concat()),
        (4, values.map(f32::to_le_bytes).concat()),
        (8, values.map(|x| f64::from(x).to_le_bytes()).concat()),
    ];
    for (size, little) in little_endian {
        let big = little.chunks(size).flat_map(|bytes| bytes.iter().rev().copied()).collect();
        for (order, data) in [('<', little), ('>', big)] {
            let dictionary = dictionary(&format!("'{order}f{size}'"), "False", "(3,)");
            for version in 1..=3 {
                let array = parse(&with_dictionary(version, &dictionary, &data)).unwrap();
                assert_eq!(array, Array { shape: vec![3], values: values.into() });
            }
        }
    }
}

#[test]
fn integers_are_read_with_their_signs() {
    let read = |descr, data: &[u8]| {
        reader(&npy(descr, "(1,)", data))?.integers(|value| value.try_into().context(value))
    };
    assert_eq!(read("'|i1'", &[0xFE]).unwrap().values, [-2]);
    assert_eq!(read("'>i2'", &[0xFF, 0]).unwrap().values, [-256]);
    assert_eq!(read("'<i4'", &[1, 1, 0, 0]).unwrap().values, [257]);
    let too_large = read("'<u8'", &[0xFF; 8]).unwrap_err();
    assert!(format!("{too_large:#}").contains(&u64::MAX.to_string()));
    assert!(read("'<f4'", &[0; 4]).unwrap_err().to_string().contains("float32"));
}

#[test]
fn fortran_order_becomes_c_order() {
    let stored = [0_u8, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].map(|x| f32::from(x).to_le_bytes());
    let file = with_dictionary(1, &dictionary("'<f4'", "True", "(2, 3, 2)"), &stored.concat());
    let values = (0..12_u8).map(f32::from).collect();
    assert_eq!(parse(&file).unwrap(), Array { shape: vec![2, 3, 2], values });
}

#[test]
fn other_writers_may_spell_the_dictionary_differently() {
    let dictionary = r#"{"shape":(1L,2L),"fortran_order":False,"descr":"<f2"}"#;
    assert_eq!(parse(&with_dictionary(1, dictionary, &[0; 4])).unwrap().shape, [1, 2]);
}

#[test]
fn what_is_written_is_read_back() {
    for shape in [vec![5], vec![2, 3], vec![0, 4], vec![2, 1, 3, 2, 2]] {
        let values: Vec<_> = (0..shape.iter().product()).map(|i: usize| i as f32 / 3.0).collect();
        let mut file = Vec::new();
        write(&mut file, &shape, &values).unwrap();
        assert_eq!(parse(&file).unwrap(), Array { shape, values });
    }
    assert!(write(Vec::new(), &[3], &[1.0]).is_err());
}

#[test]
fn other_dtypes_are_refused_by_name() {
    let names = [
        ("'<i8'", "int64"),
        ("'|u1'", "uint8"),
        ("'|b1'", "bool"),
        ("'<c8'", "complex64"),
        ("'<f16'", "float128"),
        ("'|O'", "Python objects"),
        ("'<U3'", "strings"),
        ("'<M8[ns]'", "M8[ns]"),
        ("'|V2'", "bfloat16"),
        ("[('x', '<f4')]", "structured"),
    ];
    for (descr, name) in names {
        assert_refused(&npy(descr, "(0,)", &[]), name);
    }
}

#[test]
fn only_finite_values_that_overflow_f32_are_refused() {
    let file = |values: [f64; 2]| npy("'<f8'", "(2,)", &values.map(f64::to_le_bytes).concat());
    assert_refused(&file([0.0, -1e39]), "at [1]: -1e39 is too large for f32");
    assert_eq!(parse(&file([1e-300, f32::MAX.into()])).unwrap().values, [0.0, f32::MAX]);
    assert!(parse(&file([f64::NAN; 2])).unwrap().values[0].is_nan());
}

#[test]
fn bad_headers_are_explained() {
    let with_shape = |shape: &str| npy("'<f4'", shape, &[0; 4]);
    assert_refused(b"", "not an .npy file");
    assert_refused(b"PK\x03\x04", ".npz");
    assert_refused(b"\x93NUMPY\x04\x00", "version 4.0");
    assert_refused(b"\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF{", "over the limit of 10000");
    assert_refused(b"\x93NUMPY\x01\x00\x10\x00{", "ends in its header");
    assert_refused(b"version https://git-lfs.github.com/spec/v1", "Git LFS");
    assert_refused(&with_dictionary(2, &"{".repeat(5000), &[]), "damaged header");
    assert_refused(&with_dictionary(1, "{'descr': '<f4'}", &[]), "missing key 'fortran_order'");
    assert_refused(&with_shape("()"), "scalar");
    assert_refused(&with_shape("(-1,)"), "cannot be negative");
    assert_refused(&with_shape("(1 2)"), "(1 2), }\" is malformed");
    assert_refused(&with_shape("(0,)"), "takes 0 bytes of data, but the file has 4");
    assert_refused(&with_shape("(1000000000,)"), "takes 4000000000 bytes");
    assert_refused(&with_shape("(4294967296, 4294967296, 0)"), "too large");
    assert_refused(&with_shape(&format!("({})", "1,".repeat(65))), "more than 64 dimensions");
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    let message = |path| format!("{:#}", read(path).unwrap_err());
    assert!(message(&path).contains("x.npy: "));
    assert!(message(folder.path()).contains("directory"));
    std::fs::write(&path, "").unwrap();
    assert!(message(&path).ends_with("x.npy: it is empty, not an .npy file"));
}

#[test]
fn every_truncation_is_refused() {
    let file = npy("'<f4'", "(2, 3)", &[0; 24]);
    assert!(parse_within_bounds(&file).is_ok());
    for length in 0..file.len() {
        assert!(parse_within_bounds(&file[..length]).is_err(), "cut to {length} bytes");
    }
}

#[test]
fn a_pipe_must_end_where_its_array_does() {
    let file = npy("'<f4'", "(2,)", &[0; 9]);
    let piped = |cut| Reader::new(&file[..file.len() - cut], None).unwrap().f32s();
    assert!(piped(0).unwrap_err().to_string().ends_with("but the file has more"));
    assert_eq!(piped(1).unwrap().values, [0.0; 2]);
    assert!(piped(2).unwrap_err().to_string().ends_with("but the file has only 1 values"));
}

#[test]
fn an_array_takes_no_more_memory_than_its_file() {
    const BYTES: usize = 1 << 20;
    for (descr, count) in [("'<f2'", BYTES / 2), ("'<f4'", BYTES / 4)] {
        let file = npy(descr, &format!("({count},)"), &vec![0; BYTES]);
        let read = || drop(reader(&file).unwrap().floats().unwrap());
        let allocated = allocation_counter::measure(read).bytes_max as usize;
        assert!(allocated < BYTES + BYTES / 8, "allocated {allocated} bytes");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_damage_is_harmless(
        version in 1..=3_u8,
        patches in vec(
            (any::<Index>(), prop_oneof![any::<u8>(), select(&b"0123456789(),' "[..])]),
            1..4,
        ),
        cut in proptest::option::weighted(0.2, any::<Index>()),
    ) {
        let mut file = with_dictionary(version, &dictionary("'>f2'", "True", "(2, 3)"), &[1; 12]);
        for (position, byte) in patches {
            *position.get_mut(&mut file) = byte;
        }
        let length = cut.map_or(file.len(), |cut| cut.index(file.len()));
        let _ = parse_within_bounds(&file[..length]);
    }

    #[test]
    fn any_shape_is_harmless(
        shape in vec(prop_oneof![0..4_u128, (0..70_u32).prop_map(|power| 1 << power)], 1..6),
        fortran_order in select(&["True", "False"][..]),
        values in 0..8_usize,
    ) {
        let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
        let dictionary = dictionary("'<f8'", fortran_order, &format!("({extents})"));
        let _ = parse_within_bounds(&with_dictionary(1, &dictionary, &vec![0; 8 * values]));
    }
}
