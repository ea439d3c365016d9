use approx::assert_relative_eq;
use qgemm_models::{Error, Estimate, Perplexity, Result};

use crate::fixtures::Vocabulary;

/// `text` for a model with one token for each byte, whose BOS is `^`.
fn prepare(text: &str, context: usize, adds_bos: bool) -> Result<Perplexity> {
    let vocabulary = Vocabulary::new("gpt-2").with("bos_token_id", u32::from(b'^'));
    Perplexity::new(&vocabulary.with("add_bos_token", adds_bos).load()?, text, context)
}

#[test]
fn chunks_start_with_bos_and_score_their_second_half() {
    let cases = [
        ("abcdefghijklmn", 6, false, vec!["abcdef", "ghijkl"], 3..5),
        ("abcdefghijklmn", 5, true, vec!["^abcd", "^fghi", "^klmn"], 2..4),
        ("abcdefgh\n", 3, false, vec!["abc", "def"], 1..2),
    ];
    for (text, context, adds_bos, expected, positions) in cases {
        let perplexity = prepare(text, context, adds_bos).unwrap();
        let mut chunks = Vec::new();
        let estimate = perplexity.measure::<Error>(
            |chunk, scored| {
                assert_eq!(scored, positions);
                chunks.push(String::from_iter(chunk.iter().map(|&token| token as u8 as char)));
                Ok(vec![1000.0; scored.len() * 256])
            },
            |so_far| assert!(so_far.uncertainty() < 1e-4),
        );
        let estimate = estimate.unwrap();
        assert_eq!(chunks, expected);
        assert_eq!(perplexity.chunks(), expected.len());
        assert_eq!(estimate.tokens(), expected.len() * positions.len());
        assert_relative_eq!(estimate.value(), 256.0, max_relative = 1e-9);
    }
}

#[test]
fn the_estimate_runs_over_every_chunk_so_far() {
    // Always a 1/2, b 1/4, and c and d 1/8. The tokens scored are "aa" and then "bc".
    let mut row = [-1000.0; 256];
    row[97..101].copy_from_slice(&[4.0, 2.0, 1.0, 1.0].map(f32::ln));
    let mut estimates: Vec<Estimate> = Vec::new();
    let perplexity = prepare("zzzaazzzbc", 5, false).unwrap();
    let last =
        perplexity.measure::<Error>(|_, _| Ok(row.repeat(2)), |e| estimates.push(*e)).unwrap();

    assert_eq!(estimates[1..], [last]);
    assert_relative_eq!(estimates[0].value(), 2.0, max_relative = 1e-6);
    // 1, 1, 2 and 3 bits have a mean of 7/4 and a sample variance of 11/12.
    assert_relative_eq!(last.value(), 1.75f64.exp2(), max_relative = 1e-6);
    let error_of_mean = (11.0 / 12.0 / 4.0f64).sqrt() * 2.0f64.ln();
    assert_relative_eq!(last.uncertainty(), last.value() * error_of_mean, max_relative = 1e-6);
}

#[test]
fn short_texts_and_bad_logits_are_errors() {
    let refusal = |context| prepare("abcdefg", context, false).unwrap_err().to_string();
    assert_eq!(refusal(4), "the text has 7 tokens, but perplexity needs two contexts of 4");
    assert_eq!(refusal(2), "the context must be at least 3 tokens, not 2");
    assert!(refusal(usize::MAX).starts_with("the text has 7 tokens"));

    let perplexity = prepare("abcdefg", 4, true).unwrap();
    let failure = |logits: Vec<f32>| {
        perplexity.measure::<Error>(|_, _| Ok(logits.clone()), |_| {}).unwrap_err().to_string()
    };
    assert_eq!(failure(vec![0.0; 512]), "bad logits: there are 512, not 1 rows of 256");
    assert_eq!(failure(vec![f32::NAN; 256]), "bad logits: that of token 0 is NaN");
}
