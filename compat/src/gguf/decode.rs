//! Metadata values from their bytes.

use super::cursor::Cursor;
use super::error::Cause;
use super::format::{MAX_ARRAY_DEPTH, ValueType};
use super::{Array, Value};

/// An empty string is only its length.
const LEAST_STRING_BYTES: usize = 8;
/// An empty array is its element type and its length.
const LEAST_ARRAY_BYTES: usize = 4 + 8;

/// Reads a type, then a value of that type.
pub(super) fn value(cursor: &mut Cursor) -> Result<Value, Cause> {
    Ok(match value_type(cursor)? {
        ValueType::U8 => Value::U8(cursor.number()?),
        ValueType::I8 => Value::I8(cursor.number()?),
        ValueType::U16 => Value::U16(cursor.number()?),
        ValueType::I16 => Value::I16(cursor.number()?),
        ValueType::U32 => Value::U32(cursor.number()?),
        ValueType::I32 => Value::I32(cursor.number()?),
        ValueType::U64 => Value::U64(cursor.number()?),
        ValueType::I64 => Value::I64(cursor.number()?),
        ValueType::F32 => Value::F32(cursor.number()?),
        ValueType::F64 => Value::F64(cursor.number()?),
        ValueType::Bool => Value::Bool(flag(cursor.number()?)),
        ValueType::String => Value::String(cursor.text()?),
        ValueType::Array => Value::Array(array(cursor, 1)?),
    })
}

fn array(cursor: &mut Cursor, depth: usize) -> Result<Array, Cause> {
    if depth > MAX_ARRAY_DEPTH {
        return Err(Cause::NestedTooDeep);
    }
    Ok(match value_type(cursor)? {
        ValueType::U8 => Array::U8(cursor.numbers()?),
        ValueType::I8 => Array::I8(cursor.numbers()?),
        ValueType::U16 => Array::U16(cursor.numbers()?),
        ValueType::I16 => Array::I16(cursor.numbers()?),
        ValueType::U32 => Array::U32(cursor.numbers()?),
        ValueType::I32 => Array::I32(cursor.numbers()?),
        ValueType::U64 => Array::U64(cursor.numbers()?),
        ValueType::I64 => Array::I64(cursor.numbers()?),
        ValueType::F32 => Array::F32(cursor.numbers()?),
        ValueType::F64 => Array::F64(cursor.numbers()?),
        ValueType::Bool => Array::Bool(cursor.numbers()?.into_iter().map(flag).collect()),
        ValueType::String => {
            let count = cursor.count("strings", LEAST_STRING_BYTES)?;
            Array::String((0..count).map(|_| cursor.text()).collect::<Result<_, _>>()?)
        }
        ValueType::Array => {
            let count = cursor.count("arrays", LEAST_ARRAY_BYTES)?;
            Array::Array((0..count).map(|_| array(cursor, depth + 1)).collect::<Result<_, _>>()?)
        }
    })
}

fn value_type(cursor: &mut Cursor) -> Result<ValueType, Cause> {
    let id = cursor.number()?;
    ValueType::from_id(id).ok_or(Cause::UnknownValueType(id))
}

/// Any byte but zero is true, as it is to llama.cpp.
fn flag(byte: u8) -> bool {
    byte != 0
}
