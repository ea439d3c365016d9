//! The header of an `.npy` file: a version, a length, and a Python dictionary such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
//!
//! `npyz` parses it, but trusts it: it allocates whatever length a header claims, multiplies the
//! extents unchecked, and takes exponential time over nested brackets. So those are bounded first.

use std::io::Read;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use npyz::{DType, NpyHeader, TypeChar};

use crate::text::shortened;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limits.
const MAX_DICTIONARY_BYTES: usize = 10_000;
const MAX_RANK: usize = 64;
/// How much of a damaged header an error quotes.
const QUOTED_CHARS: usize = 100;

/// How the values after the header are laid out.
pub struct Header {
    pub parsed: NpyHeader,
    /// The kind of the values, and the bytes of each.
    pub element: (TypeChar, u64),
    pub shape: Vec<usize>,
    /// The size of the header itself.
    pub bytes: u64,
    pub data_bytes: u64,
}

impl Header {
    /// Reads no further than the header's end.
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let (preamble, dictionary) = split(input)?;
        // Those of the dictionary, of the shape, and of a date's unit.
        let openings = dictionary.matches(['{', '[', '(']).count();
        ensure!(openings <= 3, unsupported("structured records, or has a damaged header"));
        let numbers = dictionary.split(|character: char| !character.is_ascii_digit());
        let numbers = numbers.filter(|digits| !digits.is_empty()).map(|digits| digits.parse().ok());
        ensure!(product_but_for_zeros(numbers).is_some(), "the shape is too large to address");

        // Python 2 wrote an L after long integers.
        let dictionary = dictionary.replace("L,", " ,").replace("L)", " )");
        let parsed =
            NpyHeader::from_reader(preamble.chain(dictionary.as_bytes())).map_err(|error| {
                let (quoted, cause) =
                    (shortened(dictionary.trim(), QUOTED_CHARS), error.to_string());
                let cause =
                    shortened(cause.split(" -->").next().unwrap_or_default().trim(), QUOTED_CHARS);
                anyhow!("the header {quoted:?} is malformed: {}", cause.trim_end_matches(':'))
            })?;

        let DType::Plain(plain) = parsed.dtype() else { bail!(unsupported("structured records")) };
        let shape = Vec::from_iter(parsed.shape().iter().map(|&extent| extent as usize));
        ensure!(!shape.is_empty(), "it holds a scalar, not an array of one dimension or more");
        ensure!(shape.len() <= MAX_RANK, "the shape has more than {MAX_RANK} dimensions");
        let factors = parsed.shape().iter().copied().chain([plain.size_field()]);
        product_but_for_zeros(factors.map(Some)).context("the shape is too large to address")?;
        Ok(Self {
            element: (plain.type_char(), plain.size_field()),
            shape,
            bytes: (preamble.len() + dictionary.len()) as u64,
            data_bytes: parsed.len() * plain.size_field(),
            parsed,
        })
    }

    /// What a user of NumPy calls the type of the values.
    pub fn element_name(&self) -> String {
        let (kind, bytes) = self.element;
        match kind {
            TypeChar::Int => format!("int{}", 8 * bytes),
            TypeChar::Uint => format!("uint{}", 8 * bytes),
            TypeChar::Float => format!("float{}", 8 * bytes),
            TypeChar::Complex => format!("complex{}", 8 * bytes),
            TypeChar::Bool => "bool".to_owned(),
            TypeChar::Object => "Python objects".to_owned(),
            TypeChar::ByteStr | TypeChar::UnicodeStr => "strings".to_owned(),
            TypeChar::RawData if bytes == 2 => "raw bytes, as bfloat16 is saved".to_owned(),
            _ => format!("the dtype {}", self.parsed.dtype().descr()),
        }
    }
}

/// The bytes before the dictionary, and its text.
fn split(input: &mut impl Read) -> Result<(Vec<u8>, String)> {
    const CUT_SHORT: &str = "the file ends in its header";
    let mut up_to = |count: usize| {
        let mut bytes = Vec::new();
        input.by_ref().take(count as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    let start = up_to(MAGIC.len() + 2)?;
    ensure!(!start.is_empty(), "it is empty, not an .npy file");
    ensure!(!start.starts_with(b"PK"), "a zip archive such as .npz, not an .npy file");
    ensure!(
        !start.starts_with(b"version "),
        "a Git LFS pointer, not an .npy file; run `git lfs pull`"
    );
    let length_bytes = match *start.strip_prefix(MAGIC).context("not an .npy file")? {
        [1, 0] => 2,
        [2 | 3, 0] => 4,
        [major, minor] => bail!(".npy version {major}.{minor} is not supported"),
        _ => bail!(CUT_SHORT),
    };
    let stored = up_to(length_bytes)?;
    let length = stored.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    ensure!(
        length <= MAX_DICTIONARY_BYTES,
        "the header has {length} bytes, over the limit of {MAX_DICTIONARY_BYTES}"
    );
    let dictionary = up_to(length)?;
    ensure!((stored.len(), dictionary.len()) == (length_bytes, length), CUT_SHORT);
    Ok(([start, stored].concat(), String::from_utf8(dictionary).context("the header is not text")?))
}

/// `None` if a factor is, or if they overflow, even where a zero among them would have hidden that.
fn product_but_for_zeros(mut factors: impl Iterator<Item = Option<u64>>) -> Option<usize> {
    factors
        .try_fold(1_usize, |product, factor| product.checked_mul(factor?.max(1).try_into().ok()?))
}

pub fn unsupported(contents: &str) -> Error {
    anyhow!("it holds {contents}; values must be float16, float32 or float64")
}
