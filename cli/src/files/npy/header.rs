//! The header of an `.npy` file: a version, a length, and a Python dictionary such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
//!
//! `npyz` can parse these too, but trusts them: it allocates whatever length a header claims,
//! multiplies the extents unchecked, and recurses into any depth of brackets.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use crate::text::shortened;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_RANK: usize = 64;
/// How much of a damaged header an error quotes.
const QUOTED_CHARS: usize = 24;

/// How the values after the header are laid out.
pub struct Header {
    pub element: Element,
    pub big_endian: bool,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

/// The types of element that can be read.
#[derive(Clone, Copy)]
pub enum Element {
    Float(Float),
    Integer { is_signed: bool, bytes: usize },
}

#[derive(Clone, Copy)]
pub enum Float {
    F16,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::Float(Float::F16) => 2,
            Self::Float(Float::F32) => 4,
            Self::Float(Float::F64) => 8,
            Self::Integer { bytes, .. } => bytes,
        }
    }

    /// What a user of NumPy calls it.
    pub fn name(self) -> String {
        let kind = match self {
            Self::Float(_) => 'f',
            Self::Integer { is_signed: true, .. } => 'i',
            Self::Integer { is_signed: false, .. } => 'u',
        };
        numpy_name(&format!("{kind}{}", self.bytes()))
    }
}

impl Header {
    /// The header of `file`, and the data that follows it.
    pub fn parse(file: &[u8]) -> Result<(Self, &[u8])> {
        let (dictionary, data) = split(file)?;
        let mut text = Scanner(str::from_utf8(dictionary).context("the header is not text")?);

        let (mut dtype, mut fortran_order, mut shape) = (None, None, None);
        text.list("{", "}", |text| {
            let key = text.string()?;
            text.expect(":")?;
            match key {
                "descr" if text.eat("[") => return Err(unsupported("structured records")),
                "descr" => dtype = Some(element_and_byte_order(text.string()?)?),
                "fortran_order" => fortran_order = Some(text.boolean()?),
                "shape" => shape = Some(text.shape()?),
                _ => bail!("the header has an unknown key, {:?}", shortened(key, QUOTED_CHARS)),
            }
            Ok(())
        })?;

        let (element, big_endian) = dtype.context("the header has no 'descr'")?;
        let fortran_order = fortran_order.context("the header has no 'fortran_order'")?;
        let shape = shape.context("the header has no 'shape'")?;
        ensure!(!shape.is_empty(), "it holds a scalar, not an array of one dimension or more");
        Ok((Self { element, big_endian, fortran_order, shape }, data))
    }
}

/// The header's dictionary, and the data.
fn split(file: &[u8]) -> Result<(&[u8], &[u8])> {
    ensure!(!file.starts_with(b"PK"), "a zip archive such as .npz, not an .npy file");
    let (length, rest) = match *file.strip_prefix(MAGIC).context("not an .npy file")? {
        [1, 0, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [] | [_] | [1..=3, 0, ..] => bail!("the file ends in its header"),
        [major, minor, ..] => bail!(".npy version {major}.{minor} is not supported"),
    };
    rest.split_at_checked(length as usize).context("the file ends in its header")
}

/// Understands a type such as `<f4`; the flag tells whether it is big-endian.
fn element_and_byte_order(descr: &str) -> Result<(Element, bool)> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let element = match *code.as_bytes() {
        [b'f', b'2'] => Element::Float(Float::F16),
        [b'f', b'4'] => Element::Float(Float::F32),
        [b'f', b'8'] => Element::Float(Float::F64),
        [kind @ (b'i' | b'u'), digit @ (b'1' | b'2' | b'4' | b'8')] => {
            Element::Integer { is_signed: kind == b'i', bytes: (digit - b'0').into() }
        }
        _ => return Err(unsupported(&numpy_name(code))),
    };
    Ok((element, descr.starts_with('>')))
}

/// What a user of NumPy calls the type whose code is, say, `i8`.
fn numpy_name(code: &str) -> String {
    let (kind, bytes) = code.split_at_checked(1).unwrap_or_default();
    match (kind, bytes.parse::<u8>().map(|bytes| 8 * u32::from(bytes))) {
        ("i", Ok(bits)) => format!("int{bits}"),
        ("u", Ok(bits)) => format!("uint{bits}"),
        ("f", Ok(bits)) => format!("float{bits}"),
        ("c", Ok(bits)) => format!("complex{bits}"),
        ("b", _) => "bool".to_owned(),
        ("O", _) => "Python objects".to_owned(),
        ("S" | "U", _) => "strings".to_owned(),
        _ => format!("the dtype {:?}", shortened(code, QUOTED_CHARS)),
    }
}

pub fn unsupported(contents: &str) -> Error {
    anyhow!(
        "it holds {contents}, but values must be float16, float32 or float64, and indices integers"
    )
}

/// What is left to read of the dictionary.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// Skips `token` if it is next.
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.malformed()) }
    }

    /// Items between brackets, with commas between them and perhaps one after the last.
    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let (string, rest) =
            quote.and_then(|quote| self.0.split_once(quote)).ok_or_else(|| self.malformed())?;
        self.0 = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.eat("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        let mut shape = Vec::new();
        self.list("(", ")", |text| {
            ensure!(shape.len() < MAX_RANK, "the shape has more than {MAX_RANK} dimensions");
            shape.push(text.extent()?);
            Ok(())
        })?;
        Ok(shape)
    }

    fn extent(&mut self) -> Result<usize> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let extent = digits.parse().map_err(|_| self.malformed())?;
        // Python 2 wrote an L after long integers.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        Ok(extent)
    }

    fn malformed(&self) -> Error {
        anyhow!("the header is malformed at {:?}", shortened(self.0.trim_end(), QUOTED_CHARS))
    }
}
