//! Whatever a file's tables hold, a text keeps its meaning or is refused.

use std::cmp::Reverse;

use compat::gguf::{Array, Value};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use qgemm_models::ControlTokens::{Ignored, Named};
use qgemm_models::{Error, Token};

use crate::fixtures::*;

#[test]
fn any_tables_spell_a_text_exactly_or_name_what_they_lack() {
    // ggml has the types 0 to 6. The names can be pieces of a text, or look like their spelling.
    let tokens = btree_map("[abĠ é]{2,4}", -1..8, 0..24);
    let merges = vec("[abĠÃ©]{0,2} [abĠÃ©]{0,2}", 0..24);
    let lacking = btree_set(select("ab é".as_bytes()), 0..2);
    let cases = (select(&PRE_TOKENIZERS[..]), tokens, merges, lacking, "[ab éĠ\n]{0,24}");
    proptest!(seeded(), |((pre, tokens, merges, lacking, text) in cases)| {
        let mut vocabulary = Vocabulary::without_bos(pre).with("merges", strings(merges));
        vocabulary.tokens.retain(|token| lacking.iter().all(|&byte| token.0 != spell([byte])));
        vocabulary.tokens.extend(tokens);
        let tokenizer = vocabulary.load().unwrap();
        for control in [Named, Ignored] {
            match tokenizer.encode_prompt(&text, control) {
                Ok(tokens) => prop_assert_eq!(&decode(&tokenizer, &tokens, control), &text),
                Err(Error::Unspellable { character, .. }) => {
                    prop_assert!(text.contains(character));
                    prop_assert!(character.to_string().bytes().any(|byte| lacking.contains(&byte)));
                }
                Err(other) => prop_assert!(false, "{other}"),
            }
        }
    });
}

#[test]
fn special_tokens_are_cut_longest_first_and_then_from_the_left() {
    proptest!(seeded(), |(names in btree_set("[ab]{2,5}", 0..10), text in "[ab]{0,40}")| {
        let mut found = Vec::new();
        for (token, name) in (256..).zip(&names) {
            let starts = (0..text.len()).filter(|&start| text[start..].starts_with(name));
            found.extend(starts.map(|start| (Reverse(name.len()), start, token)));
        }
        found.sort();
        let mut by_byte = Vec::from_iter(text.bytes().map(|byte| Some(Token::from(byte))));
        for (Reverse(length), start, token) in found {
            let place = &mut by_byte[start..start + length];
            if place.iter().all(|token| matches!(token, Some(0..256))) {
                place.fill(None);
                place[0] = Some(token);
            }
        }
        let mut vocabulary = Vocabulary::new("gpt-2");
        vocabulary.tokens.extend(names.into_iter().map(|name| (name, USER_DEFINED)));
        let tokens = vocabulary.load().unwrap().encode(&text, Ignored);
        prop_assert_eq!(tokens, Vec::from_iter(by_byte.into_iter().flatten()));
    });
}

#[test]
fn any_entry_is_used_within_the_vocabulary_or_refused_by_its_key() {
    const KEYS: &str = "tokens token_type merges bos_token_id eos_token_id eot_token_id \
        fim_sep_token_id add_bos_token add_eos_token suppress_tokens";
    let value = prop_oneof![
        (-2..300).prop_map(Value::I32),
        any::<u64>().prop_map(Value::U64),
        any::<bool>().prop_map(Value::Bool),
        ".{0,3}".prop_map(Value::String),
        vec(-2..300, 0..300).prop_map(|numbers| Array::I32(numbers).into()),
        vec("[ab ]{0,3}", 0..4).prop_map(strings),
    ];
    let keys = select(Vec::from_iter(KEYS.split(' ')));
    proptest!(seeded(), |(entries in btree_map(keys, value, 1..3))| {
        let set = |vocabulary: Vocabulary, (key, value)| vocabulary.with(key, value);
        match entries.into_iter().fold(Vocabulary::new("gpt-2"), set).load() {
            Ok(tokenizer) => {
                let mut tokens = tokenizer.encode_prompt("ab", Named).unwrap_or_default();
                tokens.extend(tokenizer.encode("", Named));
                tokens.extend(tokenizer.bos().iter().chain(tokenizer.suppressed()));
                tokens.extend((0..300).filter(|&token| tokenizer.ends_generation(token)));
                prop_assert!(tokens.iter().all(|&token| (token as usize) < tokenizer.vocab_size()));
            }
            Err(error) => prop_assert!(error.to_string().starts_with("tokenizer.ggml."), "{error}"),
        }
    });
}
