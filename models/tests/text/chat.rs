use proptest::prelude::*;
use qgemm_models::ControlTokens::Named;
use qgemm_models::Message::{self, Assistant, System, User};
use qgemm_models::{ChatTemplate, Result, Token, Tokenizer};

use crate::fixtures::*;

/// `<b>` is BOS, and `<e>` is EOS.
fn tokenizer(adds_bos: bool) -> Tokenizer {
    let vocabulary = Vocabulary::new("gpt-2").token("<b>", CONTROL).token("<e>", CONTROL);
    let vocabulary = vocabulary.with("bos_token_id", 256u32).with("eos_token_id", 257u32);
    let vocabulary = vocabulary.with("add_bos_token", adds_bos).with("add_eos_token", true);
    vocabulary.token("<u>", USER_DEFINED).merges(&["Ġ a"]).load().unwrap()
}

fn encode(tokenizer: &Tokenizer, source: &str, messages: &[Message<'_>]) -> Result<Vec<Token>> {
    let file = gguf([("tokenizer.chat_template".into(), source.into())]);
    ChatTemplate::from_gguf(&file)?.encode(tokenizer, messages)
}

/// What `source` makes of one message, which it has as `text`.
fn render(source: &str, text: &str) -> Result<String> {
    let (tokenizer, source) =
        (tokenizer(false), "{% set text = messages[0].content %}\n".to_owned() + source);
    Ok(decode(&tokenizer, &encode(&tokenizer, &source, &[User(text)])?, Named))
}

#[test]
fn a_conversation_is_laid_out_and_awaits_a_reply() {
    let source = "{% for turn in messages %}{{ turn.role[0] }} {{ turn['content'] + eos_token }}\
        {% endfor %}{% if add_generation_prompt %}?{% endif %}";
    let (tokenizer, messages) = (tokenizer(false), [System("x"), User("a"), Assistant("y")]);
    let tokens = encode(&tokenizer, source, &messages).unwrap();
    // The template's space and the message's letter are one token, as they were in training.
    assert_eq!(separated(&tokenizer, &tokens), "s· ·x·<e>·u· a·<e>·a· ·y·<e>·?");
}

#[test]
fn there_is_one_bos_whoever_asks_for_it() {
    for (adds_bos, start) in [(true, ""), (true, "{{ bos_token }}"), (true, "<b>"), (false, "<b>")]
    {
        let source = start.to_owned() + "{{ messages[0].content }}";
        assert_eq!(encode(&tokenizer(adds_bos), &source, &[User("a")]).unwrap(), [256, 97]);
    }
}

#[test]
fn a_message_is_only_ever_text() {
    let tokenizer = tokenizer(false);
    let text = r"(<b>|<e>|<u>|[<>be ]|\{\{ 1 \}\}|\x{f0000}|\x{f0001}){0,12}";
    proptest!(seeded(), |(text in text)| {
        let source = "\u{f0002}<b>{{ messages[0].content | trim }}<e>";
        let tokens = encode(&tokenizer, source, &[User(&text)]).unwrap();
        prop_assert_eq!(decode(&tokenizer, &tokens, Named), format!("\u{f0002}<b>{}<e>", text.trim()));
        prop_assert_eq!(tokens.iter().filter(|token| [256, 257].contains(token)).count(), 2);
    });
}

#[test]
fn templates_run_as_they_do_in_python() {
    let cases = [
        ("  {% if true %}\n{{ text }}\n  {% endif %}\n.\n", "a", "a\n."),
        ("{{ text.strip().split('-')[-1].upper() }}", " a-b ", "B"),
        (
            "{% for c in text %}{% if c == '!' %}{% break %}{% endif %}{{ c }}{% endfor %}",
            "ab",
            "ab",
        ),
        ("{% macro twice(x) %}{{ x * 2 }}{% endmacro %}{{ twice(text) }}", "a", "aa"),
        (
            "{% set n = namespace(x=text) %}{{ n.x }}{{ tools is iterable }}{{ unknown }}",
            "a",
            "aFalse",
        ),
        (" {%- generation -%} {{ text }} {%- endgeneration %}", "a", "a"),
        (
            "{{ {'z': text, 'a': [1, 2]} | tojson(ensure_ascii=False) }}",
            r"<'é&> \u003c",
            r#"{"z": "<'é&> \\u003c", "a": [1, 2]}"#,
        ),
        ("{{ [text] | tojson(indent=1) }}", "a", "[\n \"a\"\n]"),
    ];
    for (source, text, expected) in cases {
        assert_eq!(render(source, text).unwrap(), expected, "{source}");
    }
    let year: u32 = render("{{ strftime_now(text) }}", "%Y").unwrap().parse().unwrap();
    assert!((2025..3000).contains(&year));
}

#[test]
fn a_longer_message_is_allowed_more_work() {
    let source =
        "{% for _ in range(70) %}{% set copy = text ~ '.' %}{% endfor %}{{ text | length }}";
    assert_eq!(render(source, &"a".repeat(200_000)).unwrap(), "200000");
}

#[test]
fn bad_templates_are_refused_with_the_cause() {
    let cases = [
        ("{% if %}", "fails at line 2: syntax error"),
        ("{{ raise_exception('No ' + text) }}", r#""No a""#),
        ("{{ raise_exception(text * 100000) }}", r#"aa"..."#),
        ("{{ strftime_now('%!') }}", "strftime_now has a bad format"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "runs too long",
        ),
        ("{{ text * 99999999 }}", "runs too long"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        (
            "{% for part in text if part.type == 'text' %}{{ part.text }}{% endfor %}",
            "leaves out the last",
        ),
    ];
    for (source, expected) in cases {
        let message = render(source, "a").unwrap_err().to_string();
        assert!(message.starts_with("tokenizer.chat_template "), "{message}");
        assert!(message.contains(expected) && message.len() < 300, "{message}");
    }
    let message = ChatTemplate::from_gguf(&gguf([])).unwrap_err().to_string();
    assert!(message.starts_with("tokenizer.chat_template is missing"), "{message}");
}
