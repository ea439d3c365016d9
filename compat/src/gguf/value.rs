//! Metadata values.

use super::format::ValueType;
use super::{Array, Strings};

macro_rules! values {
    ($($(#[$doc:meta])* $variant:ident($payload:ty),)*) => {
        /// The value of a metadata entry.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $($(#[$doc])* $variant($payload),)*
        }

        impl Value {
            pub(super) fn value_type(&self) -> ValueType {
                match self { $(Self::$variant(_) => ValueType::$variant),* }
            }
        }

        $(impl From<$payload> for Value {
            fn from(payload: $payload) -> Self {
                Self::$variant(payload)
            }
        })*
    };
}

values! {
    /// An unsigned 8-bit integer.
    U8(u8),
    /// A signed 8-bit integer.
    I8(i8),
    /// An unsigned 16-bit integer.
    U16(u16),
    /// A signed 16-bit integer.
    I16(i16),
    /// An unsigned 32-bit integer.
    U32(u32),
    /// A signed 32-bit integer.
    I32(i32),
    /// An unsigned 64-bit integer.
    U64(u64),
    /// A signed 64-bit integer.
    I64(i64),
    /// A 32-bit float.
    F32(f32),
    /// A 64-bit float.
    F64(f64),
    /// True or false.
    Bool(bool),
    /// Text. Bytes that are not UTF-8 are read as U+FFFD, so that they don't cost the whole model.
    String(String),
    /// Any number of values of one type.
    Array(Array),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl Value {
    /// The name of the value's type: `u8` to `f64`, `bool`, `string` or `array`.
    pub fn type_name(&self) -> &'static str {
        self.value_type().name()
    }

    /// An integer of any width and sign, if it fits: converters disagree on which to write.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// An integer of any width and sign, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_integer()?.try_into().ok()
    }

    /// A float of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => None,
        }
    }

    /// The flag, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = *self { Some(flag) } else { None }
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The array, if this is one.
    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// The strings, if this is an array of them, as a vocabulary is.
    pub fn as_strings(&self) -> Option<&Strings> {
        if let Self::Array(Array::String(strings)) = self { Some(strings) } else { None }
    }

    fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(number) => number.into(),
            Self::I8(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U64(number) => number.into(),
            Self::I64(number) => number.into(),
            _ => return None,
        })
    }
}
