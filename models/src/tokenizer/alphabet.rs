//! GPT-2's alphabet: a visible letter for each byte, so that any token can be written as a string.
//!
//! A byte that is a visible character of Latin-1 stands for itself. The other 68 take the letters
//! from U+0100 on, in order, which is how a space comes to be `Ġ` and a newline `Ċ`.

/// The letter for `byte`.
fn letter(byte: u8) -> char {
    let stand_in = |nth: u8| char::from_u32(0x100 + u32::from(nth)).expect("these are all letters");
    match byte {
        0x00..=0x20 => stand_in(byte),
        0x7f..=0xa0 => stand_in(byte - 0x7f + 33),
        0xad => stand_in(67),
        _ => char::from(byte),
    }
}

/// The byte that `letter` stands for, if it is in the alphabet.
pub fn byte(letter: char) -> Option<u8> {
    match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// The letters for `bytes`.
pub fn spell(bytes: &[u8]) -> impl Iterator<Item = char> {
    bytes.iter().copied().map(letter)
}
