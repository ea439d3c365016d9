//! F16s for `npyz`, whose own feature for them would build `half` a second way.

use std::io::{self, Read, Write};

use npyz::{AutoSerialize, DType, DTypeError, Deserialize, Endianness};
use npyz::{Serialize, TypeRead, TypeWrite};
use qgemm::f16;

pub struct Half(pub f16);

pub struct Codec {
    is_big_endian: bool,
}

impl Codec {
    fn of(dtype: &DType) -> Self {
        let is_big_endian =
            matches!(dtype, DType::Plain(plain) if plain.endianness() == Endianness::Big);
        Self { is_big_endian }
    }

    /// Turns the file's order of bytes into little-endian, or back.
    fn reordered(&self, [first, second]: [u8; 2]) -> [u8; 2] {
        if self.is_big_endian { [second, first] } else { [first, second] }
    }
}

impl AutoSerialize for Half {
    fn default_dtype() -> DType {
        DType::Plain("<f2".parse().expect("that is NumPy's name for float16"))
    }
}

impl Serialize for Half {
    type TypeWriter = Codec;

    fn writer(dtype: &DType) -> Result<Codec, DTypeError> {
        Ok(Codec::of(dtype))
    }
}

impl Deserialize for Half {
    type TypeReader = Codec;

    fn reader(dtype: &DType) -> Result<Codec, DTypeError> {
        Ok(Codec::of(dtype))
    }
}

impl TypeWrite for Codec {
    type Value = Half;

    fn write_one<W: Write>(&self, mut out: W, value: &Half) -> io::Result<()> {
        out.write_all(&self.reordered(value.0.to_le_bytes()))
    }
}

impl TypeRead for Codec {
    type Value = Half;

    fn read_one<R: Read>(&self, mut input: R) -> io::Result<Half> {
        let mut bytes = [0; 2];
        input.read_exact(&mut bytes)?;
        Ok(Half(f16::from_le_bytes(self.reordered(bytes))))
    }
}
