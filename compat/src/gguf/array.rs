//! Metadata arrays, whose elements share one type.

use super::format::ValueType;
use super::{Strings, Value};

macro_rules! arrays {
    ($($variant:ident($elements:ty),)*) => {
        /// A metadata array. Match on it for the elements as a slice of their own type.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Array {
            $(
                #[doc = concat!("Elements like [`Value::", stringify!($variant), "`].")]
                $variant($elements),
            )*
        }

        impl Array {
            /// How many elements there are.
            pub fn len(&self) -> usize {
                match self { $(Self::$variant(elements) => elements.len()),* }
            }

            /// A copy of the element at `index`, for code that handles arrays of every type.
            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(elements) => {
                        elements.get(index).map(ToOwned::to_owned).map(Value::$variant)
                    })*
                }
            }

            pub(super) fn element_type(&self) -> ValueType {
                match self { $(Self::$variant(_) => ValueType::$variant),* }
            }
        }
    };
}

arrays! {
    U8(Vec<u8>),
    I8(Vec<i8>),
    U16(Vec<u16>),
    I16(Vec<i16>),
    U32(Vec<u32>),
    I32(Vec<i32>),
    U64(Vec<u64>),
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Bool(Vec<bool>),
    String(Strings),
    Array(Vec<Array>),
}

impl Array {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The name of the elements' type, as [`Value::type_name`] gives it.
    pub fn element_type_name(&self) -> &'static str {
        self.element_type().name()
    }
}
