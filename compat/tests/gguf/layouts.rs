//! Random tensors at random offsets are read back exactly, unless two of them share a byte.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use qgemm_compat::DType;
use qgemm_compat::gguf::Gguf;

use crate::fixtures::{RawFile, U32, assert_refused, seeded};

/// A type, a shape, and an offset in units of the alignment.
fn records() -> impl Strategy<Value = (DType, Vec<usize>, usize)> {
    (select(DType::ALL), vec(0..3_usize, 0..4), 0..3_usize, 0..150_usize).prop_map(
        |(dtype, mut shape, blocks, offset)| {
            shape.push(blocks * dtype.block_values());
            (dtype, shape, offset)
        },
    )
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn tensors_are_read_unless_they_overlap(
        records in vec(records(), 0..8),
        alignment in select(&[1_usize, 8, 24, 32]),
        chunk_bytes in 1..100_usize,
    ) {
        let mut file = RawFile::new(records.len() as u64, 1);
        file = file.string("general.alignment").u32(U32).u32(alignment as u32);
        let mut ranges = Vec::new();
        for (index, (dtype, shape, offset)) in records.iter().enumerate() {
            let extents: Vec<_> = shape.iter().rev().map(|&extent| extent as u64).collect();
            let start = offset * alignment;
            file = file.record(&index.to_string(), &extents, dtype.id(), start as u64);
            ranges.push(start..start + dtype.bytes_for_shape(shape).unwrap());
        }
        let size = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let data: Vec<u8> = (0..=250).cycle().take(size).collect();
        let saved = tempfile::NamedTempFile::new()?;
        std::fs::write(&saved, file.pad(alignment).bytes(&data).0)?;

        let mut uses = vec![0; size];
        ranges.iter().cloned().flatten().for_each(|byte| uses[byte] += 1);
        if uses.iter().any(|&count| count > 1) {
            assert_refused(Gguf::open(&saved), "overlaps");
            return Ok(());
        }
        let model = Gguf::open(&saved)?;
        for (index, ((dtype, shape, _), range)) in records.iter().zip(ranges).enumerate() {
            let tensor = model.find(&index.to_string()).unwrap();
            prop_assert_eq!((tensor.dtype(), tensor.shape()), (*dtype, &shape[..]));
            let chunks = tensor.read_chunks(chunk_bytes).collect::<Result<Vec<_>, _>>()?;
            for bytes in [tensor.data(), &tensor.read()?, &chunks.concat()] {
                prop_assert_eq!(bytes, &data[range.clone()]);
            }
        }
    }
}
