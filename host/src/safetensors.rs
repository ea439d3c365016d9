//! Hugging Face's `.safetensors` files, read in place.
//!
//! The `qgemm` program shares this module, but it is no part of the library's stable interface.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use compat::DType;
use compat::gguf::TensorView;
use memmap2::Mmap;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A mapped file whose header has been checked against its data.
pub struct Safetensors {
    path: PathBuf,
    file: Mmap,
    data_start: usize,
    tensors: Vec<(String, TensorInfo)>,
}

impl Safetensors {
    /// Maps the file at `path`, and checks its header.
    pub fn open(path: &Path) -> Result<Self> {
        let parsed =
            map(path).map_err(|error| error.to_string()).and_then(|file| Self::parse(path, file));
        parsed.map_err(|reason| Error::in_file(path, reason))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors' names, control characters and all, in the order of their data.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tensors.iter().map(|(name, _)| name.as_str())
    }

    /// Every tensor, in the same order. The format promises no alignment for their data. An error
    /// names the tensor, but not the file.
    pub fn tensors(&self) -> impl Iterator<Item = Result<TensorView<'_>>> {
        self.tensors.iter().map(|entry| self.view(entry))
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Result<TensorView<'_>> {
        let entry = self.tensors.iter().find(|(other, _)| other == name);
        let missing = || Error::in_file(&self.path, format!("it has no tensor {name:?}"));
        self.view(entry.ok_or_else(missing)?).map_err(|error| Error::in_file(&self.path, error))
    }

    fn view<'a>(&'a self, (name, info): &'a (String, TensorInfo)) -> Result<TensorView<'a>> {
        let TensorInfo { dtype, shape, data_offsets: (start, end) } = info;
        let unknown =
            || Error::Unsupported(format!("tensor {name:?}: GGUF has no type for {dtype}"));
        let data = &self.file[self.data_start..][*start..*end];
        Ok(TensorView::new(name, ggml_type(*dtype).ok_or_else(unknown)?, shape, data)?)
    }

    // `SafeTensors::read_metadata` does much the same, but its sum of the sizes can overflow.
    fn parse(path: &Path, file: Mmap) -> std::result::Result<Self, String> {
        let (header, data) = split(&file).ok_or("not a safetensors file, or a truncated one")?;
        let header: Metadata = serde_json::from_slice(header)
            .map_err(|error| format!("the header is invalid: {error}"))?;
        let (listed, found) = (header.data_len(), data.len());
        if listed != found {
            return Err(format!(
                "the header lists {listed} bytes of data, but the file has {found}"
            ));
        }

        let mut tensors: Vec<_> =
            header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        // Empty tensors may share an offset; their names keep the order the same on every run.
        tensors.sort_by_cached_key(|(name, info)| (info.data_offsets, name.clone()));
        Ok(Self { path: path.into(), data_start: file.len() - found, file, tensors })
    }
}

/// Maps the file at `path`. Callers add the path to errors, along with their own.
pub fn map(path: &Path) -> std::io::Result<Mmap> {
    // Asked before opening, since opening a named pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    // SAFETY: The map is read-only, and sound while nothing changes the file. qgemm never does, since
    // its outputs are new files renamed into place; other programs can't be stopped.
    unsafe { Mmap::map(&File::open(path)?) }
}

/// The type that has the same bytes.
fn ggml_type(dtype: Dtype) -> Option<DType> {
    Some(match dtype {
        Dtype::F64 => DType::F64,
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F8_E4M3 => DType::F8_E4M3,
        Dtype::I64 => DType::I64,
        Dtype::I32 => DType::I32,
        Dtype::I16 => DType::I16,
        Dtype::I8 => DType::I8,
        _ => return None,
    })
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
            TensorView::new("weight", DType::BF16, &[2, 1], b"wwww").unwrap(),
            TensorView::new("bias", DType::F32, &[1], b"bbbb").unwrap(),
        ];
        assert_eq!(model.tensors().collect::<Result<Vec<_>>>().unwrap(), expected);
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
