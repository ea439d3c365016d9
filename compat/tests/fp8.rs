//! Every float of 8 bits, against the format's definition.

use qgemm_compat::{Block, F8E4M3, Float};

fn defined(code: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(code >> 3), f32::from(code & 7) / 8.0);
    if exponent == 0 { mantissa / 64.0 } else { (1.0 + mantissa) * 2_f32.powi(exponent - 7) }
}

#[test]
fn each_code_has_its_value_and_comes_back() {
    for code in 0..0x7F {
        for (code, value) in [(code, defined(code)), (code | 0x80, -defined(code))] {
            assert_eq!(F8E4M3(code).value(0).to_bits(), value.to_bits());
            assert_eq!(F8E4M3::from_f32(value), F8E4M3(code));
        }
    }
}

#[test]
fn ties_go_to_the_even_code() {
    for code in 0..0x7E {
        let tie = (defined(code) + defined(code + 1)) / 2.0;
        let rounded = [tie.next_down(), tie, tie.next_up()].map(|x| F8E4M3::from_f32(x).0);
        assert_eq!(rounded, [code, code + code % 2, code + 1]);
    }
}

#[test]
fn what_is_too_large_saturates_and_nan_stays() {
    let rounded = [464.0, 1e30, f32::NEG_INFINITY, f32::NAN].map(|x| F8E4M3::from_f32(x).0);
    assert_eq!(rounded, [0x7E, 0x7E, 0xFE, 0x7F]);
    assert!(F8E4M3(0x7F).value(0).is_nan() && F8E4M3(0xFF).value(0).is_nan());
}
