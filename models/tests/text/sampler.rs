use std::collections::BTreeSet;

use qgemm_models::{Sampler, Token};

/// Logits whose softmax is 0.2, 0.4, 0.1 and 0.3.
fn logits() -> [f32; 4] {
    [2.0f32, 4.0, 1.0, 3.0].map(|weight| weight.ln() + 100.0)
}

fn draw(mut sampler: Sampler, logits: &[f32], count: usize) -> Vec<Token> {
    (0..count).map(|_| sampler.sample(logits).unwrap()).collect()
}

#[test]
fn temperature_zero_takes_the_first_of_the_likeliest() {
    for sampler in [Sampler::greedy(), Sampler::new(0.0, 7).unwrap().top_k(3)] {
        assert_eq!(draw(sampler, &[-3.0, -1.0, -2.0, -1.0], 20), [1; 20]);
    }
}

#[test]
fn a_seed_decides_the_tokens() {
    let tokens = |seed| draw(Sampler::new(1.0, seed).unwrap(), &logits(), 64);
    assert_eq!(tokens(1), tokens(1));
    assert_ne!(tokens(1), tokens(2));
}

#[test]
fn tokens_are_drawn_as_often_as_they_should_be() {
    const DRAWS: usize = 20_000;
    let cases = [
        (1.0, 0, 1.0, [2.0, 4.0, 1.0, 3.0]),
        (0.5, 9, 1.0, [4.0, 16.0, 1.0, 9.0]),
        (1.0, 2, 1.0, [0.0, 4.0, 0.0, 3.0]),
        (1.0, 0, 0.75, [2.0, 4.0, 0.0, 3.0]),
        (1.0, 0, 1e-9, [0.0, 1.0, 0.0, 0.0]),
        // Top-p counts shares of what top-k left, before the temperature changes them.
        (1.0, 3, 0.75, [0.0, 4.0, 0.0, 3.0]),
        (0.5, 0, 0.75, [4.0, 16.0, 0.0, 9.0]),
        (1e-45, 0, 1.0, [0.0, 1.0, 0.0, 0.0]),
        (f32::MAX, 0, 1.0, [1.0; 4]),
    ];
    for case @ (temperature, k, p, weights) in cases {
        let sampler = Sampler::new(temperature, 1).unwrap().top_k(k).top_p(p).unwrap();
        let tokens = draw(sampler, &logits(), DRAWS);
        for (token, weight) in (0..).zip(weights) {
            let share = weight / weights.iter().sum::<f64>();
            let found =
                tokens.iter().filter(|&&drawn| drawn == token).count() as f64 / DRAWS as f64;
            let deviation = (share * (1.0 - share) / DRAWS as f64).sqrt();
            assert!((found - share).abs() <= 4.0 * deviation, "{case:?}: {token} got {found}");
        }
    }
}

#[test]
fn suppressed_tokens_leave_the_choice_before_it_is_narrowed() {
    assert_eq!(draw(Sampler::greedy().suppress(&[1, 9]), &logits(), 1), [3]);
    assert_eq!(draw(Sampler::greedy().suppress(&[0]), &[1.0, 1.0], 1), [1]);
    let warm = || Sampler::new(1.0, 1).unwrap().suppress(&[1]);
    assert_eq!(BTreeSet::from_iter(draw(warm().top_k(2), &logits(), 100)), [0, 3].into());
    // Beside the suppressed token, both of the others would have no weight.
    assert_eq!(draw(warm(), &[0.0, 1e6, 100.0], 20), [2; 20]);
    let error = warm().suppress(&[0]).sample(&[1.0, 2.0]).unwrap_err();
    assert_eq!(error.to_string(), "bad logits: every token is suppressed");
}

#[test]
fn the_largest_logits_do_not_overflow() {
    assert_eq!(draw(Sampler::new(1.0, 1).unwrap(), &[f32::MIN, f32::MAX, 0.0], 20), [1; 20]);
}

#[test]
fn bad_logits_and_parameters_are_errors() {
    for mut sampler in [Sampler::greedy(), Sampler::new(1.0, 1).unwrap()] {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let message = sampler.sample(&[1.0, bad]).unwrap_err().to_string();
            assert_eq!(message, format!("bad logits: that of token 1 is {bad}"));
        }
        assert_eq!(sampler.sample(&[]).unwrap_err().to_string(), "bad logits: there are none");
    }
    for bad in [-0.1, f32::NAN, f32::INFINITY] {
        assert!(Sampler::new(bad, 1).unwrap_err().to_string().starts_with("the temperature must"));
    }
    for bad in [0.0, 1.1, f32::NAN] {
        assert!(Sampler::greedy().top_p(bad).unwrap_err().to_string().starts_with("top-p must"));
    }
}
