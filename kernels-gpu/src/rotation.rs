//! The angles of rotary position embedding, which runs as an op of its own and at the start of attention.
//!
//! They are f64s, since an f32 would be off by 0.004 at position 100,000.

use simt::approx::sin_cos;
use simt::{Parameter, fma};

/// How fast each pair turns.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Frequencies {
    /// From one pair's frequency to the next one's. The first is 1.
    pub ratio: f64,
    /// YaRN multiplies the frequencies by the first up to some pair, and by the second from a later one.
    pub scales: [f64; 2],
    /// The pair at which the scale starts to change.
    pub ramp_start: f64,
    /// The part of the change that each pair from there on makes.
    pub ramp_step: f64,
}

impl Frequencies {
    /// `scale · ratio^pair`, with the power found by squaring.
    #[inline]
    pub fn of(self, pair: u32) -> f64 {
        let ramp = ((f64::from(pair) - self.ramp_start) * self.ramp_step).clamp(0.0, 1.0);
        let mut frequency = self.scales[0] + ramp * (self.scales[1] - self.scales[0]);
        let (mut power, mut exponent) = (self.ratio, pair);
        while exponent != 0 {
            frequency *= if exponent % 2 == 1 { power } else { 1.0 };
            (power, exponent) = (power * power, exponent / 2);
        }
        frequency
    }
}

/// How the pairs are dealt out to four axes, such as time, height and width. Without sections, all are of the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Parameter)]
#[repr(C)]
pub struct Axes {
    /// The pairs of each. After all of them, the pattern starts again.
    pub sections: [u32; 4],
    /// Whether the first three take turns pair by pair, rather than section by section.
    pub is_interleaved: u32,
}

impl Axes {
    /// The axis of `pair`.
    #[inline]
    pub fn of(self, pair: u32) -> u32 {
        let [first, second, third, fourth] = self.sections;
        let Some(place) = pair.checked_rem(first + second + third + fourth) else { return 0 };
        if self.is_interleaved == 0 {
            return [first, first + second, first + second + third]
                .map(|end| u32::from(place >= end))
                .iter()
                .sum();
        }
        let section = match place % 3 {
            0 => first,
            1 => second,
            _ => third,
        };
        if place / 3 < section { place % 3 } else { 3 }
    }
}

/// The cosine and the sine of a pair's angle, times a `magnitude`.
#[inline]
pub fn rotation(frequency: f64, position: i32, magnitude: f32) -> [f32; 2] {
    let (sin, cos) = sin_cos(f64::from(position) * frequency);
    [cos * magnitude, sin * magnitude]
}

/// A pair after its [`rotation`].
#[inline]
pub fn turn([a, b]: [f32; 2], [cos, sin]: [f32; 2]) -> [f32; 2] {
    [fma(a, cos, -b * sin), fma(a, sin, b * cos)]
}
