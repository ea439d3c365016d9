//! Parsing and checking the header of one file.
//!
//! ```text
//! "GGUF" | version | tensor count | entry count | metadata entries | tensor records | padding | data
//! ```

use std::io::Read;
use std::ops::Range;

use indexmap::IndexMap;

use super::cursor::Cursor;
use super::error::{Cause, Error, within_limit};
use super::format::{
    ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, MAX_METADATA_ENTRIES, MAX_RANK, MAX_TENSORS,
};
use super::tensor::Layout;
use super::{Value, decode};
use crate::DType;

/// A key's length, a key of one byte, a type and a value of one byte.
const LEAST_ENTRY_BYTES: usize = 8 + 1 + 4 + 1;
/// A name's length, a rank, a type and an offset.
const LEAST_RECORD_BYTES: usize = 8 + 4 + 4 + 8;

pub(super) type Metadata = IndexMap<String, Value>;

pub(super) struct Header {
    pub version: u32,
    pub metadata: Metadata,
    pub tensors: Vec<StoredTensor>,
}

/// A tensor whose data is known to lie within its file, and apart from all others.
pub(super) struct StoredTensor {
    pub name: String,
    pub layout: Layout,
    pub range: Range<usize>,
}

/// A tensor as the header lists it. Its offset counts from the start of the data, which is not
/// known until the last record has been read.
struct Record {
    name: String,
    layout: Layout,
    offset: u64,
}

impl Header {
    pub fn parse(mut file: impl Read, file_bytes: usize) -> Result<Self, Error> {
        let cursor = &mut Cursor::new(&mut file, file_bytes);
        check_magic(cursor)?;
        let version = supported_version(cursor.number()?)?;
        let tensor_count = cursor.count("tensors", LEAST_RECORD_BYTES)?;
        let entry_count = cursor.count("metadata entries", LEAST_ENTRY_BYTES)?;
        within_limit("tensors", tensor_count, MAX_TENSORS)?;
        within_limit("metadata entries", entry_count, MAX_METADATA_ENTRIES)?;

        let metadata = metadata(cursor, entry_count)?;
        let alignment = alignment(&metadata)?;
        let records: Vec<_> =
            (0..tensor_count).map(|_| record(cursor)).collect::<Result<_, _>>()?;

        let data_start = cursor.position().next_multiple_of(alignment);
        let locate = |record: Record| {
            let range = record.range(data_start..file_bytes, alignment);
            let range = range.map_err(|cause| Error::from(cause).in_tensor(&record.name))?;
            Ok(StoredTensor { name: record.name, layout: record.layout, range })
        };
        let tensors: Vec<_> = records.into_iter().map(locate).collect::<Result<_, Error>>()?;
        check_apart(&tensors)?;
        Ok(Self { version, metadata, tensors })
    }
}

impl Record {
    /// Where the tensor is in a file whose data section is `data`.
    fn range(&self, data: Range<usize>, alignment: usize) -> Result<Range<usize>, Cause> {
        if !self.offset.is_multiple_of(alignment as u64) {
            return Err(Cause::Misaligned { offset: self.offset, alignment });
        }
        let within_file = || {
            let start = data.start.checked_add(self.offset.try_into().ok()?)?;
            let end = start.checked_add(self.layout.bytes)?;
            (end <= data.end).then_some(start..end)
        };
        within_file().ok_or(Cause::DataPastEnd(data.end))
    }
}

/// A damaged offset or shape would otherwise give a tensor the weights of another.
fn check_apart(tensors: &[StoredTensor]) -> Result<(), Error> {
    let mut in_order: Vec<_> = tensors.iter().filter(|tensor| !tensor.range.is_empty()).collect();
    in_order.sort_by_key(|tensor| tensor.range.start);
    match in_order.array_windows().find(|[first, next]| next.range.start < first.range.end) {
        Some([first, next]) => {
            Err(Error::from(Cause::Overlaps(first.name.clone())).in_tensor(&next.name))
        }
        None => Ok(()),
    }
}

fn check_magic(cursor: &mut Cursor) -> Result<(), Cause> {
    /// Enough to recognise an error page that was saved in a model's place.
    const SHOWN_BYTES: usize = 24;
    let mut start = cursor.exactly::<u8>(MAGIC.len().min(cursor.left()))?;
    if start.is_empty() {
        Err(Cause::Empty)
    } else if start != MAGIC {
        start.extend(cursor.exactly::<u8>((SHOWN_BYTES - start.len()).min(cursor.left()))?);
        Err(Cause::NotGguf(start))
    } else {
        Ok(())
    }
}

fn supported_version(version: u32) -> Result<u32, Cause> {
    match version {
        2 | 3 => Ok(version),
        1 => Err(Cause::Version1),
        // Nothing else in a file tells its byte order.
        _ if (1..=3).contains(&version.swap_bytes()) => Err(Cause::BigEndian),
        _ => Err(Cause::UnknownVersion(version)),
    }
}

fn metadata(cursor: &mut Cursor, count: usize) -> Result<Metadata, Error> {
    let mut metadata = Metadata::new();
    for _ in 0..count {
        let key = cursor.name()?;
        if key.is_empty() {
            return Err(Cause::EmptyKey.into());
        }
        let refuse = |cause| Error::from(cause).in_key(&key);
        let value = decode::value(cursor).map_err(refuse)?;
        if metadata.insert(key.clone(), value).is_some() {
            return Err(refuse(Cause::Duplicate));
        }
    }
    Ok(metadata)
}

fn alignment(metadata: &Metadata) -> Result<usize, Error> {
    match metadata.get(ALIGNMENT_KEY) {
        None => Ok(DEFAULT_ALIGNMENT),
        Some(&Value::U32(bytes @ 1..)) if bytes.is_power_of_two() || bytes.is_multiple_of(8) => {
            Ok(bytes as usize)
        }
        Some(_) => {
            let cause = Cause::MustBe("a u32 that is a power of two or a multiple of 8");
            Err(Error::from(cause).in_key(ALIGNMENT_KEY))
        }
    }
}

fn record(cursor: &mut Cursor) -> Result<Record, Error> {
    let name = cursor.name()?;
    let refuse = |cause| Error::from(cause).in_tensor(&name);
    let layout = layout(cursor).map_err(refuse)?;
    let offset = cursor.number().map_err(refuse)?;
    Ok(Record { name, layout, offset })
}

fn layout(cursor: &mut Cursor) -> Result<Layout, Cause> {
    let rank = cursor.number::<u32>()? as usize;
    let mut extents = [0; MAX_RANK];
    let shape = extents.get_mut(..rank).ok_or(Cause::Rank(rank))?;
    // Files list the fastest dimension first.
    for extent in shape.iter_mut().rev() {
        *extent = cursor.number::<u64>()?.try_into().map_err(|_| Cause::ShapeOverflows)?;
    }
    let id = cursor.number()?;
    Layout::new(DType::from_id(id).ok_or(Cause::UnknownDType(id))?, shape)
}
