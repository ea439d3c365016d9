//! One `.safetensors` file.

use std::fmt::Display;
use std::io;
use std::path::Path;

use compat::DType;
use compat::gguf::{OpenFile, TensorView, quoted};
use safetensors::Dtype;

use super::header::{Entry, Header};
use crate::error::refusal;
use crate::json::MAX_BYTES;
use crate::{Error, Result};

/// The header's length comes first, as a `u64`.
const HEADER_START: usize = 8;

/// An open file whose header has been checked against its size.
pub struct Safetensors {
    file: OpenFile,
    data_start: usize,
    header: Header,
    /// The tensors' positions in the header, sorted by their names.
    by_name: Vec<usize>,
}

impl Safetensors {
    /// Opens the file at `path`, and checks its header.
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |reason: &dyn Display| refusal(path, reason);
        let file = OpenFile::open(path).map_err(|error| refuse(&error))?;
        let json = header_of(&file).map_err(|error| refuse(&error))?;
        let header = Header::parse(&json)
            .map_err(|reason| refuse(&format_args!("the header is invalid: {reason}")))?;
        let data_start = HEADER_START + json.len();
        let (listed, found) = (header.data_bytes(), file.size() - data_start);
        if listed != found {
            return Err(refuse(&format_args!(
                "the header lists {listed} bytes of data, but the file has {found}"
            )));
        }

        let name = |&index: &usize| &header.tensors[index].name;
        let mut by_name: Vec<_> = (0..header.tensors.len()).collect();
        by_name.sort_unstable_by_key(name);
        if let Some([twice, _]) = by_name.array_windows().find(|[a, b]| name(a) == name(b)) {
            return Err(refuse(&format_args!("two tensors are named {}", quoted(name(twice)))));
        }
        Ok(Self { file, data_start, header, by_name })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The keys and values of the header's `__metadata__`.
    pub fn metadata(&self) -> &[(String, String)] {
        &self.header.metadata
    }

    /// What the header says of each tensor, in the order of their data.
    pub fn entries(&self) -> &[Entry] {
        &self.header.tensors
    }

    /// Every tensor, in the same order. An error names the tensor, but not the file.
    pub fn tensors(&self) -> impl Iterator<Item = Result<TensorView<'_>>> {
        self.entries().iter().map(|entry| self.view(entry))
    }

    /// The tensor with this name, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<TensorView<'_>>> {
        let entries = self.entries();
        let found = self.by_name.binary_search_by_key(&name, |&index| &entries[index].name).ok();
        let view = found.map(|found| self.view(&entries[self.by_name[found]]));
        view.transpose().map_err(|error| refusal(self.path(), error))
    }

    fn view<'a>(&'a self, entry: &'a Entry) -> Result<TensorView<'a>> {
        let Entry { name, dtype, shape, data_offsets: (start, end) } = entry;
        let unknown =
            || Error::Unsupported(format!("tensor {}: GGUF has no type for {dtype}", quoted(name)));
        let range = self.data_start + start..self.data_start + end;
        Ok(self.file.tensor(name, ggml_type(*dtype).ok_or_else(unknown)?, shape, range)?)
    }
}

/// The header's JSON.
fn header_of(file: &OpenFile) -> io::Result<Vec<u8>> {
    let length = file.read(0..HEADER_START.min(file.size()))?.try_into().map(u64::from_le_bytes);
    let length = length.ok().filter(|&length| length <= (file.size() - HEADER_START) as u64);
    match length.map(|length| length as usize) {
        Some(length @ ..=MAX_BYTES) => file.read(HEADER_START..HEADER_START + length),
        Some(length) => Err(io::Error::other(format!(
            "the header's {length} bytes are over the limit of {MAX_BYTES}"
        ))),
        None => Err(io::Error::other("not a safetensors file, or a truncated one")),
    }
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
        let twice = file(&HEADER.replace("bias", "weight"), &[0; 8]);
        assert!(refusal(&twice).contains("two tensors are named \"weight\""));
        assert!(refusal(&file(HEADER, &[0; 9])).contains("lists 8 bytes of data"));
        for (right, wrong) in
            [("[2, 1]", "[2, 2]"), ("[4, 8]", "[8, 4]"), ("[4, 8]", "[2, 6]"), ("BF16", "BF17")]
        {
            let message = refusal(&file(&HEADER.replace(right, wrong), &[0; 8]));
            assert!(message.contains("the header is invalid"), "{message}");
        }
    }
}
