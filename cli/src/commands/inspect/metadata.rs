//! A model's metadata: abbreviated in a table, or whole in JSON.

use std::borrow::Cow;

use qgemm::gguf::{Array, Value};
use serde::{Serialize, Serializer};

use crate::table::Align::Left;
use crate::table::Table;
use crate::text::{short_name, shortened};

const SHOWN_ELEMENTS: usize = 4;
const SHOWN_CHARS: usize = 60;

/// Serializes as an object of keys and plain values, in the file's order.
pub struct Metadata<'a>(pub Vec<(&'a str, Cow<'a, Value>)>);

impl Metadata<'_> {
    /// A row for each entry.
    pub fn table(&self) -> Table<3> {
        let mut table = Table::new([("key", Left), ("type", Left), ("value", Left)]);
        for (key, value) in &self.0 {
            table.push([&short_name(key), &type_of(value), &preview(value)]);
        }
        table
    }
}

impl Serialize for Metadata<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, Plain(Value::clone(value)))))
    }
}

/// A value without its type. JSON has no infinity or NaN, so they come out as `null`.
struct Plain(Value);

impl Serialize for Plain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Value::F32(number) => number.serialize(serializer),
            Value::F64(number) => number.serialize(serializer),
            Value::Bool(flag) => flag.serialize(serializer),
            Value::String(text) => text.serialize(serializer),
            Value::Array(array) => serializer.collect_seq(elements(array).map(Plain)),
            other => integer(other).serialize(serializer),
        }
    }
}

fn type_of(value: &Value) -> String {
    match value {
        Value::Array(array) => format!("{}[{}]", array.element_type_name(), array.len()),
        scalar => scalar.type_name().to_owned(),
    }
}

fn preview(value: &Value) -> String {
    match value {
        // Unlike `Display`, `Debug` uses an exponent where it is shorter.
        Value::F32(number) => format!("{number:?}"),
        Value::F64(number) => format!("{number:?}"),
        Value::Bool(flag) => flag.to_string(),
        Value::String(text) => format!("{:?}", shortened(text, SHOWN_CHARS)),
        Value::Array(array) => {
            let mut shown: Vec<_> =
                elements(array).take(SHOWN_ELEMENTS).map(|element| preview(&element)).collect();
            if array.len() > SHOWN_ELEMENTS {
                shown.push("...".to_owned());
            }
            shortened(&format!("[{}]", shown.join(", ")), 2 * SHOWN_CHARS)
        }
        other => integer(other).map_or_else(|| format!("{other:?}"), |number| number.to_string()),
    }
}

fn elements(array: &Array) -> impl Iterator<Item = Value> {
    (0..).map_while(|index| array.get(index))
}

fn integer(value: &Value) -> Option<i128> {
    value.as_u64().map(i128::from).or(value.as_i64().map(i128::from))
}
