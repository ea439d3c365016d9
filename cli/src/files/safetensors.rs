//! Hugging Face's `.safetensors` files, read in place.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::map::map;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A mapped file whose header has been checked against its data.
pub struct Safetensors {
    file: Mmap,
    data_start: usize,
    tensors: Vec<(String, TensorInfo)>,
}

/// One tensor of a [`Safetensors`].
#[derive(Debug, PartialEq)]
pub struct Tensor<'a> {
    /// As the file has it, control characters and all.
    pub name: &'a str,
    /// The type of the elements.
    pub dtype: Dtype,
    /// Slowest dimension first.
    pub shape: &'a [usize],
    /// Little-endian, in C order. The format promises no alignment.
    pub data: &'a [u8],
}

impl Safetensors {
    /// Maps the file at `path`, and checks its header.
    pub fn open(path: &Path) -> Result<Self> {
        map(path).and_then(Self::parse).with_context(|| path.display().to_string())
    }

    /// Every tensor, in the order of their data.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = Tensor<'_>> {
        let data = &self.file[self.data_start..];
        self.tensors.iter().map(
            |(name, TensorInfo { dtype, shape, data_offsets: (start, end) })| Tensor {
                name,
                dtype: *dtype,
                shape,
                data: &data[*start..*end],
            },
        )
    }

    // `SafeTensors::read_metadata` does much the same, but its sum of the sizes can overflow.
    fn parse(file: Mmap) -> Result<Self> {
        let (header, data) = split(&file).context("not a safetensors file, or a truncated one")?;
        let header: Metadata = serde_json::from_slice(header).context("the header is invalid")?;
        ensure!(
            header.data_len() == data.len(),
            "the header lists {} bytes of data, but the file has {}",
            header.data_len(),
            data.len()
        );

        let mut tensors: Vec<_> =
            header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        // Empty tensors may share an offset; their names keep the order the same on every run.
        tensors.sort_by_cached_key(|(name, info)| (info.data_offsets, name.clone()));
        Ok(Self { data_start: file.len() - data.len(), file, tensors })
    }
}

/// The header's JSON, and the data.
fn split(file: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = file.split_first_chunk()?;
    let length = Some(u64::from_le_bytes(length)).filter(|&length| length <= MAX_HEADER_BYTES)?;
    rest.split_at_checked(length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = r#"{
        "__metadata__": {"format": "pt"},
        "bias": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]},
        "weight": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]}
    }"#;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
    }

    fn open(bytes: &[u8]) -> Result<Safetensors> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.safetensors");
        std::fs::write(&path, bytes).unwrap();
        Safetensors::open(&path)
    }

    fn refusal(bytes: &[u8]) -> String {
        format!("{:#}", open(bytes).err().expect("the file should be refused"))
    }

    #[test]
    fn tensors_come_in_the_order_of_their_data() {
        let model = open(&file(HEADER, b"wwwwbbbb")).unwrap();
        let expected = [
            Tensor { name: "weight", dtype: Dtype::BF16, shape: &[2, 1], data: b"wwww" },
            Tensor { name: "bias", dtype: Dtype::F32, shape: &[1], data: b"bbbb" },
        ];
        assert_eq!(model.tensors().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn every_truncation_is_refused_with_the_files_name() {
        let whole = file(HEADER, &[0; 8]);
        for length in 0..whole.len() {
            assert!(refusal(&whole[..length]).contains("model.safetensors: "));
        }
    }

    #[test]
    fn a_header_must_agree_with_itself_and_the_data() {
        assert!(refusal(&[0xFF; 16]).contains("not a safetensors file"));
        assert!(refusal(&file(HEADER, &[0; 9])).contains("lists 8 bytes of data"));
        for (right, wrong) in [("[2, 1]", "[2, 2]"), ("[4, 8]", "[8, 4]"), ("BF16", "BF17")] {
            let message = refusal(&file(&HEADER.replace(right, wrong), &[0; 8]));
            assert!(message.contains("the header is invalid"), "{message}");
        }
    }
}
