//! The ids of tokens.

use crate::{Error, Result};

/// The id of a token: its index in the vocabulary.
pub type Token = u32;

/// No vocabulary reaches this bit, so with it the bits below can hold a character.
const UNSPELLABLE: Token = 1 << 31;

/// What stands among tokens for a character that the vocabulary can't spell, so that it doesn't vanish.
pub(crate) fn unspellable(character: char) -> Token {
    UNSPELLABLE | Token::from(character)
}

/// Why `token`, which is not in a vocabulary of this size, is refused.
pub(crate) fn refusal(token: Token, vocab_size: usize) -> Error {
    match token.checked_sub(UNSPELLABLE).and_then(char::from_u32) {
        Some(character) => Error::Unspellable { character },
        None => Error::NoSuchToken { token, vocab_size },
    }
}

/// Fails unless all `tokens` are in a vocabulary of this size.
pub(crate) fn check(tokens: &[Token], vocab_size: usize) -> Result<()> {
    let outside = tokens.iter().find(|&&token| token as usize >= vocab_size);
    outside.map_or(Ok(()), |&token| Err(refusal(token, vocab_size)))
}
