//! Writing f16s with `npyz`, whose own feature for that would build `half` a second way.

use std::io::{self, Write};

use npyz::{AutoSerialize, DType, DTypeError, Serialize, TypeWrite};
use qgemm::f16;

pub struct Half(pub f16);

pub struct LittleEndian;

impl AutoSerialize for Half {
    fn default_dtype() -> DType {
        DType::Plain("<f2".parse().expect("that is NumPy's name for float16"))
    }
}

impl Serialize for Half {
    type TypeWriter = LittleEndian;

    fn writer(_: &DType) -> Result<LittleEndian, DTypeError> {
        Ok(LittleEndian)
    }
}

impl TypeWrite for LittleEndian {
    type Value = Half;

    fn write_one<W: Write>(&self, mut out: W, value: &Half) -> io::Result<()> {
        out.write_all(&value.0.to_le_bytes())
    }
}
