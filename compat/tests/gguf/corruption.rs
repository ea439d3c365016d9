//! No damage to a file makes the reader panic, or allocate out of proportion to the file.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use qgemm_compat::DType;
use qgemm_compat::gguf::{Array, Error, Gguf, Writer};

use crate::fixtures::{ARRAY, RawFile, U8, U32, bytes_of, seeded, small_model};

/// The worst case is a header of tiny entries, just as a list of them doubles its capacity.
const ALLOCATED_PER_FILE_BYTE: usize = 24;

/// The result of reading `bytes`, and the most memory that was allocated at once on the way.
fn read_counting(bytes: Vec<u8>) -> (Result<Gguf, Error>, usize) {
    let (bytes, mut result) = (bytes.leak(), None);
    let counts = allocation_counter::measure(|| result = Some(Gguf::from_static(bytes)));
    (result.unwrap(), counts.bytes_max as usize)
}

/// Reads `bytes`, and checks what must hold whether or not they are valid.
fn read_within_bounds(bytes: Vec<u8>) -> Result<Gguf, Error> {
    let file_bytes = bytes.len();
    let (result, allocated) = read_counting(bytes);
    let budget = 1024 + ALLOCATED_PER_FILE_BYTE * file_bytes;
    assert!(allocated <= budget, "allocated {allocated} bytes for a file of {file_bytes}");
    match &result {
        Ok(model) => model.tensors().for_each(|tensor| {
            assert_eq!(tensor.dtype().bytes_for_shape(tensor.shape()), Some(tensor.data().len()));
        }),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
    result
}

fn overwrite(file: &mut [u8], position: usize, patch: &[u8]) {
    std::iter::zip(&mut file[position..], patch).for_each(|(byte, &new)| *byte = new);
}

/// Single bytes, small numbers that pass for types, and counts near each power of two.
fn patch() -> impl Strategy<Value = Vec<u8>> {
    let near_power =
        |(power, below): (u32, u64)| (1_u64 << power).wrapping_sub(below).to_le_bytes().to_vec();
    prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        (0..48_u32).prop_map(|id| id.to_le_bytes().to_vec()),
        (0..64_u32, 0..3_u64).prop_map(near_power),
    ]
}

#[test]
fn every_truncation_is_refused() {
    let file = small_model();
    assert!(read_within_bounds(file.clone()).is_ok());
    for length in 0..file.len() {
        assert!(read_within_bounds(file[..length].to_vec()).is_err(), "cut to {length} bytes");
    }
}

#[test]
fn a_huge_count_at_any_position_is_harmless() {
    let intact = small_model();
    for position in 0..intact.len() {
        for count in [1 << 16, 1 << 30, 1 << 61, u64::MAX] {
            let mut file = intact.clone();
            overwrite(&mut file, position, &u64::to_le_bytes(count));
            let _ = read_within_bounds(file);
        }
    }
}

#[test]
fn the_densest_valid_headers_stay_within_bounds() {
    const COUNT: u64 = 4097;
    const I8: u32 = DType::I8.id();
    let entry = |file: RawFile, index: u64| file.string(index.to_string()).u32(U8).bytes(&[0]);
    let scalar = |file: RawFile, index: u64| file.record(&index.to_string(), &[], I8, index);
    let empty_array = |file: RawFile, _| file.u32(U8).u64(0);
    let nest = RawFile::new(0, 1).string("nest").u32(ARRAY).u32(ARRAY).u64(COUNT);
    let unaligned = RawFile::new(COUNT, 1).string("general.alignment").u32(U32).u32(1);
    let files = [
        (0..COUNT).fold(RawFile::new(0, COUNT), entry),
        (0..COUNT).fold(unaligned, scalar).bytes(&[0; COUNT as usize]),
        (0..COUNT).fold(nest, empty_array),
    ];
    for file in files {
        read_within_bounds(file.0).unwrap();
    }
}

#[test]
fn a_vocabulary_takes_a_small_multiple_of_its_size() {
    let tokens = (0..50_000).map(|token| token.to_string()).collect();
    let mut writer = Writer::new();
    writer.add_metadata("tokenizer.ggml.tokens", Array::String(tokens)).unwrap();
    let file = bytes_of(&writer);
    let file_bytes = file.len();
    let (model, allocated) = read_counting(file);
    assert!(model.is_ok());
    assert!((file_bytes / 2..3 * file_bytes).contains(&allocated), "{allocated} for {file_bytes}");
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn random_damage_is_harmless(
        patches in vec((any::<Index>(), patch()), 1..4),
        cut in proptest::option::weighted(0.2, any::<Index>()),
    ) {
        let mut file = small_model();
        let length = file.len();
        for (position, patch) in patches {
            overwrite(&mut file, position.index(length), &patch);
        }
        file.truncate(cut.map_or(length, |cut| cut.index(length)));
        let _ = read_within_bounds(file);
    }
}
