//! Choosing one of a few things by its name.

use std::fmt::Display;

use crate::{Error, Result};

/// The one of `all` that prints as `name`, in any case. An error says that `name` is not `what`.
pub fn parse<T: Copy + Display>(name: &str, all: &[T], what: &str) -> Result<T> {
    let names: Vec<_> = all.iter().map(T::to_string).collect();
    let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
    index.map(|index| all[index]).ok_or_else(|| {
        Error::Invalid(format!("{name:?} is not {what}; the choices are {}", names.join(", ")))
    })
}
