use std::time::{Duration, Instant};

use compat::gguf::{Array, Value};
use proptest::prelude::*;
use qgemm_models::ControlTokens::{self, Ignored, Named};
use qgemm_models::Token;

use crate::fixtures::*;

/// The text of each token of `text`, with a `·` between them.
fn pieces(vocabulary: &Vocabulary, text: &str, control: ControlTokens) -> String {
    let tokenizer = vocabulary.load().unwrap();
    separated(&tokenizer, &tokenizer.encode_bare(text, control))
}

/// Adds every merge of neighbouring parts of `text`, so that each of its words becomes one token.
fn merging_all(vocabulary: Vocabulary, text: &str) -> Vocabulary {
    let parts = (2..=text.len()).flat_map(|length| text.as_bytes().windows(length));
    let splits = parts.flat_map(|part| (1..part.len()).map(|at| part.split_at(at)));
    let merges = Vec::from_iter(splits.map(|(left, right)| spell(left) + " " + &spell(right)));
    vocabulary.merges(&Vec::from_iter(merges.iter().map(String::as_str)))
}

#[test]
fn each_pre_tokenizer_finds_its_own_words() {
    #[rustfmt::skip]
    let cases = [
        // gpt-2, smollm, llama-bpe, qwen2, default
        ["I·'m· HE·'·LLO", "I·'m· HE·'·LLO", "I·'m· HE·'LL·O", "I·'m· HE·'LL·O", "I·'·m· HE·'·LLO"],
        ["a· 12345", "a· ·1·2·3·4·5", "a· ·123·45", "a· ·1·2·3·4·5", "a· ·123·45"],
        ["a·  · b·  ", "a·  · b·  ", "a·  · b·  ", "a·  · b·  ", "a·  · b·  "],
        ["x· · 1", "x·  ·1", "x· · ·1", "x· · ·1", "x· · ·1"],
        ["a·\r\n\r·\n·b", "a·\r\n\r·\n·b", "a·\r\n\r\n·b", "a·\r\n\r\n·b", "a·\r\n\r·\n·b"],
        ["f·(·x·);·\n", "f·(·x·);·\n", "f·(x·);\n", "f·(x·);\n", "f·(·x·);·\n"],
        ["世界·。·e·\u{301}", "世界·。·e·\u{301}", "世界·。e·\u{301}", "世界·。e·\u{301}", "世界·。·e·\u{301}"],
        // This is a letter only since Unicode 16.
        ["a·\u{1c89}"; 5],
    ];
    for case in cases {
        for (name, expected) in PRE_TOKENIZERS.into_iter().zip(case) {
            let text = expected.replace('·', "");
            let vocabulary = merging_all(Vocabulary::without_bos(name), &text);
            assert_eq!(pieces(&vocabulary, &text, Named), expected, "{name}");
        }
    }
}

#[test]
fn only_llama_3_takes_a_whole_word_without_merges() {
    let vocabulary = |name| Vocabulary::without_bos(name).merges(&["a b"]).token("abc", NORMAL);
    assert_eq!(pieces(&vocabulary("llama-bpe"), "abc\nabcd", Named), "abc·\n·ab·c·d");
    assert_eq!(pieces(&vocabulary("qwen2"), "abc", Named), "ab·c");
}

#[test]
fn what_the_vocabulary_cannot_spell_is_refused() {
    let mut vocabulary = Vocabulary::new("gpt-2").merges(&["x y"]);
    vocabulary.tokens.retain(|token| ![spell("x"), spell([4]), spell([0xb8])].contains(&token.0));
    assert_eq!(pieces(&vocabulary, "wxyz", Named), "w·xy·z");
    let tokenizer = vocabulary.load().unwrap();
    for (text, character) in
        [("wxyx", "'x' (U+0078)"), ("a\u{4}", r"'\u{4}' (U+0004)"), ("é世界", "'世' (U+4E16)")]
    {
        let (tokens, mut decoder) = (tokenizer.encode(text, Named), tokenizer.decoder(Named));
        let decoded = tokens.iter().try_for_each(|&token| decoder.push(token).map(drop));
        for outcome in
            [tokenizer.encode_prompt(text, Named).map(drop), tokenizer.check(&tokens), decoded]
        {
            let message = outcome.unwrap_err().to_string();
            assert_eq!(message, format!("the vocabulary can't spell {character}"));
        }
    }
}

#[test]
fn a_merge_that_makes_no_token_of_text_leaves_its_bytes() {
    let vocabulary =
        Vocabulary::new("gpt-2").with("merges", strings(["Ġ a", "Ġa b", "c d", "e f"]));
    let vocabulary = vocabulary.token("cd", CONTROL).token("ef", UNUSED);
    assert_eq!(pieces(&vocabulary, "cdef ab", Ignored), "c·d·e·f· ·a·b");
}

#[test]
fn control_tokens_are_a_choice_and_user_defined_ones_are_not() {
    let vocabulary = Vocabulary::new("gpt-2")
        .token("<c>", CONTROL)
        .token("é u", USER_DEFINED)
        .token("[PAD9]", UNUSED);
    assert_eq!(pieces(&vocabulary, "a<c><c>é ub", Named), "a·<c>·<c>·é u·b");
    assert_eq!(pieces(&vocabulary, "<c>é u", Ignored), "<·c·>·é u");

    let tokenizer = vocabulary.load().unwrap();
    assert_eq!(decode(&tokenizer, &[256, 257, 258], Named), "<c>é u");
    assert_eq!(decode(&tokenizer, &[256, 257, 258], Ignored), "é u");
}

#[test]
fn the_longer_special_token_wins() {
    let vocabulary = Vocabulary::new("gpt-2").token("ab", USER_DEFINED).token("bcd", USER_DEFINED);
    assert_eq!(pieces(&vocabulary, "abcdab", Named), "a·bcd·ab");
}

#[test]
fn empty_names_match_nothing() {
    let vocabulary = Vocabulary::new("gpt-2").token("", USER_DEFINED).token("", CONTROL);
    assert_eq!(pieces(&vocabulary, "ab", Named), "a·b");
}

#[test]
fn bos_and_eos_are_added_as_the_file_says() {
    let vocabulary =
        |name| Vocabulary::new(name).with("bos_token_id", 1u32).with("eos_token_id", 2u32);
    let encode = |vocabulary: Vocabulary, text| vocabulary.load().unwrap().encode(text, Named);
    assert_eq!(encode(vocabulary("gpt-2"), "a"), [97]);
    assert!(encode(vocabulary("gpt-2"), "").is_empty());
    assert_eq!(encode(vocabulary("gpt-2").with("add_bos_token", true), ""), [1]);
    assert_eq!(encode(vocabulary("llama-bpe").with("add_eos_token", true), "a"), [1, 97, 2]);
    assert_eq!(encode(vocabulary("llama-bpe").with("add_bos_token", false), "a"), [97]);
}

#[test]
fn a_text_with_its_own_bos_or_eos_gets_no_second() {
    // A file without types has them as ordinary tokens.
    let vocabulary = Vocabulary::new("llama-bpe").token("<b>", NORMAL).token("<e>", CONTROL);
    let vocabulary = vocabulary.with("bos_token_id", 256u32).with("eos_token_id", 257u32);
    let tokenizer = vocabulary.with("add_eos_token", true).load().unwrap();
    for text in ["a", "<b>a", "a<e>", "<b>a<e>"] {
        assert_eq!(tokenizer.encode(text, Named), [256, 97, 257], "{text}");
    }
    assert_eq!(tokenizer.encode_prompt("<b>a", Named).unwrap(), [256, 97]);
    assert_eq!(tokenizer.encode_prompt("a<b>", Named).unwrap(), [256, 97, 256]);
    assert_eq!(tokenizer.encode_prompt("<b>", Ignored).unwrap(), [256, 60, 98, 62]);
}

#[test]
fn a_role_that_no_token_has_stays_empty() {
    let mut vocabularies = vec![Vocabulary::new("gpt-2")];
    for id in [Value::U32(256), Value::I32(-1), Value::U32(u32::MAX), Value::U64(u64::MAX)] {
        let keys = ["bos_token_id", "eos_token_id", "eot_token_id", "fim_pad_token_id"];
        let give = |vocabulary: Vocabulary, key| vocabulary.with(key, id.clone());
        vocabularies.push(keys.into_iter().fold(Vocabulary::new("gpt-2"), give));
    }
    for vocabulary in vocabularies {
        let tokenizer = vocabulary.load().unwrap();
        assert_eq!(tokenizer.bos(), None);
        assert_eq!((0..=256).find(|&token| tokenizer.ends_generation(token)), None);
    }
}

#[test]
fn suppressed_tokens_are_those_of_the_file_that_exist() {
    let ids = Array::I32(vec![7, -1, 256, 255]);
    let tokenizer = Vocabulary::new("gpt-2").with("suppress_tokens", ids).load().unwrap();
    assert_eq!(tokenizer.suppressed(), [7, 255]);
}

#[test]
fn generation_ends_at_tokens_given_by_key_or_known_by_name() {
    let named = |names: &[&str]| {
        let start = Vocabulary::new("gpt-2").with("eos_token_id", u32::from(b'.'));
        names.iter().fold(start, |vocabulary, name| vocabulary.token(name, NORMAL))
    };
    let ends = |vocabulary: Vocabulary| {
        let tokenizer = vocabulary.load().unwrap();
        let ends = (0..300).filter(|&token| tokenizer.ends_generation(token));
        Vec::from_iter(ends.map(|token| decode(&tokenizer, &[token], Named))).join(" ")
    };
    let chat = ["<|im_start|>", "<|im_end|>", "<fim_prefix>", "<reponame>", "<|end|>", "</s>"];
    assert_eq!(ends(named(&chat)), ". <|im_end|> <reponame> <|end|> </s>");
    let keyed = named(&["<reponame>"]).with("eot_token_id", 33u32).with("fim_rep_token_id", 63u32);
    assert_eq!(ends(keyed), "! . ?");
    assert_eq!(ends(named(&["<|end|>", "<|call|>", "<|return|>"])), ". <|call|> <|return|>");
    assert_eq!(ends(named(&["</s>", "<|tool_response>"])), ". <|tool_response>");

    // Those known by name are control tokens, whatever the file says.
    let vocabulary = named(&chat);
    let tokens = vocabulary.load().unwrap().encode("<|im_end|><fim_prefix>", Named);
    assert_eq!(tokens, ["<|im_end|>", "<fim_prefix>"].map(|name| vocabulary.id(name)));
}

#[test]
fn bad_vocabularies_are_refused_by_name() {
    let (good, long) = (|| Vocabulary::new("gpt-2"), "é".repeat(1000));
    let cases = [
        (good().with("model", "llama"), r#"the tokenizer "llama" is not supported"#),
        (Vocabulary::new("tekken\x1b"), r#"the pre-tokenizer "tekken\u{1b}" is not supported"#),
        (good().without("model"), "tokenizer.ggml.model is missing"),
        (good().without("tokens"), "tokens is missing"),
        (good().without("merges"), "merges is missing"),
        (good().with("pre", 2u32), "pre is not a string"),
        (good().with("tokens", Array::I32(vec![1])), "tokens is not an array of strings"),
        (good().with("tokens", strings([""; 0])), "tokens is empty"),
        (good().token("a", CONTROL), r#"tokens has "a" twice"#),
        (good().with("token_type", Array::I32(vec![1; 255])), "type is not an i32 for each token"),
        (good().with("merges", strings(["ab"])), r#"merges has "ab", which is not a pair"#),
        (good().with("eot_token_id", "2"), "eot_token_id is not an integer"),
        (good().with("suppress_tokens", 2), "suppress_tokens is not an array of integers"),
        (good().without("pre"), "pre is missing, so the file doesn't say how to split"),
        (Vocabulary::new(""), "pre is missing"),
        (good().with("add_eos_token", "yes"), "add_eos_token is not a bool"),
        (good().with("add_eos_token", true), "eos_token_id is missing, but every text needs"),
        (Vocabulary::new("llama-bpe"), "bos_token_id is missing"),
        (
            Vocabulary::new("llama-bpe").with("bos_token_id", 256u32),
            "bos_token_id is not one of the 256 tokens, but every text needs",
        ),
        (good().with("model", &*long), r#"éé"... is not supported"#),
        (good().with("merges", strings([&long])), r#"éé"..., which is not a pair"#),
        (good().token(&long, NORMAL).token(&long, NORMAL), r#"éé"... twice"#),
    ];
    for (vocabulary, expected) in cases {
        let message = vocabulary.load().unwrap_err().to_string();
        assert!(message.contains(expected) && message.len() < 300, "{message}");
    }
}

#[test]
fn the_decoder_holds_back_only_what_could_become_a_character() {
    let tokenizer = Vocabulary::new("gpt-2").token(&spell(b"a\xf0\x9f"), NORMAL).load().unwrap();
    let mut decoder = tokenizer.decoder(Named);
    let texts = [256, 0xa6, 0x80, 0xff, 0xe4, 98, 0xe4].map(|token| decoder.push(token).unwrap());
    assert_eq!(texts, ["a", "", "🦀", "\u{fffd}", "", "\u{fffd}b", ""]);
    let error = decoder.push(257).unwrap_err();
    assert_eq!(error.to_string(), "there is no token 257 in a vocabulary of 257");
    assert_eq!(decoder.finish(), "\u{fffd}");
}

/// A quadratic step anywhere would take these minutes.
#[test]
fn long_runs_are_no_slower_than_short_ones() {
    const REPEATS: usize = 1 << 17;
    for name in ["smollm", "llama-bpe", "default"] {
        let vocabulary =
            Vocabulary::without_bos(name).merges(&["a a", "aa aa", "Ġ Ġ"]).token("<c>", CONTROL);
        let tokenizer = vocabulary.load().unwrap();
        for (unit, quarters) in [("a", 1), (" ", 2), ("\n", 4), ("7", 4), ("!", 4), ("<c>", 4)] {
            let tokens = tokenizer.encode_bare(&unit.repeat(REPEATS), Named);
            assert_eq!(tokens.len(), REPEATS / 4 * quarters, "{name} {unit:?}");
        }
    }
}

/// A search for each token in turn would take this minutes.
#[test]
fn many_special_tokens_are_found_at_once() {
    const COUNT: Token = 100_000;
    let mut vocabulary = Vocabulary::new("gpt-2");
    let names = (0..COUNT).map(|number| format!("<{number}>"));
    vocabulary.tokens.extend(names.clone().map(|name| (name, CONTROL)));
    let started = Instant::now();
    let tokens = vocabulary.load().unwrap().encode(&String::from_iter(names), Named);
    assert!(tokens.into_iter().eq(256..256 + COUNT));
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[test]
fn any_text_survives_a_round_trip() {
    for name in PRE_TOKENIZERS {
        let vocabulary =
            merging_all(Vocabulary::without_bos(name), "a's  12\r\n世é").token("<c>", CONTROL);
        let tokenizer = vocabulary.load().unwrap();
        proptest!(seeded(), |(text in r"([as'12世é \r\n]|<c>|\s|(?s:.)){0,40}")| {
            for control in [Named, Ignored] {
                let tokens = tokenizer.encode_bare(&text, control);
                prop_assert_eq!(&decode(&tokenizer, &tokens, control), &text);
            }
        });
    }
}

#[test]
fn streaming_equals_decoding_all_at_once() {
    let tokenizer = Vocabulary::new("gpt-2").load().unwrap();
    proptest!(seeded(), |(bytes: Vec<u8>)| {
        let tokens = Vec::from_iter(bytes.iter().map(|&byte| Token::from(byte)));
        prop_assert_eq!(decode(&tokenizer, &tokens, Named), String::from_utf8_lossy(&bytes));
    });
}

#[test]
fn merges_go_by_rank_and_then_from_the_left() {
    let merges = prop::collection::vec("[ab]{1,2} [ab]{1,2}", 0..16);
    proptest!(seeded(), |(merges in merges, word in "[ab]{1,24}")| {
        let mut expected = Vec::from_iter(word.chars().map(String::from));
        let rank = |pair: &[String]| merges.iter().position(|merge| *merge == pair.join(" "));
        while let Some((_, at)) =
            expected.windows(2).enumerate().filter_map(|(at, pair)| Some((rank(pair)?, at))).min()
        {
            let right = expected.remove(at + 1);
            expected[at] += &right;
        }
        let merges = Vec::from_iter(merges.iter().map(String::as_str));
        let vocabulary = Vocabulary::new("gpt-2").merges(&merges);
        prop_assert_eq!(pieces(&vocabulary, &word, Named), expected.join("·"));
    });
}
