//! Logarithms, and the functions made of them, to the last digit of Java's `StrictMath`, which Spark calls.
//!
//! Both that and `libm` descend from fdlibm, but `libm` adds the terms in another order.

use std::f64::consts::{LN_2, LOG10_E};

/// The logarithm of 2 in two parts, of which the larger gives an exact product.
const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
/// For `s = f / (2 + f)`, `ln(1 + f)` is `2s` and these times `s³`, `s⁵` and so on.
const SERIES: [f64; 7] = [
    0.666_666_666_666_673_5,
    0.399_999_999_994_094_2,
    0.285_714_287_436_623_9,
    0.222_221_984_321_497_84,
    0.181_835_721_616_180_5,
    0.153_138_376_992_093_73,
    0.147_981_986_051_165_86,
];
/// Above it, 1 is nothing beside a square.
const LARGE: f64 = (1 << 28) as f64;

/// A positive number as `(1 + f) * 2^power`, with `1 + f` near 1.
struct Reduced {
    f: f64,
    power: f64,
    /// The first 20 bits of the number's fraction.
    leading: u64,
}

impl Reduced {
    /// From these leading bits on, the fraction is halved. They are about those of √2.
    fn new(x: f64, halved_from: u64) -> Self {
        let (fraction, power) = libm::frexp(x);
        let leading = (fraction.to_bits() >> 32) & 0xf_ffff;
        let (fraction, power) = if leading < halved_from { (2.0 * fraction, power - 1) } else { (fraction, power) };
        Self { f: fraction - 1.0, power: power.into(), leading }
    }
}

/// Of a number that is not negative or zero.
pub(super) fn ln(x: f64) -> f64 {
    if !x.is_finite() {
        return x;
    }
    let Reduced { f, power, leading } = Reduced::new(x, 0x6_a09c);
    let (high, low) = (power * LN_2_HIGH, power * LN_2_LOW);
    if ((leading + 2) & 0xf_ffff) < 3 {
        return high - ((f * f * (0.5 - 1.0 / 3.0 * f) - low) - f);
    }
    let ([a, b, c, d, e, g, h], s) = (SERIES, f / (2.0 + f));
    let (square, fourth) = (s * s, (s * s) * (s * s));
    let rest = square * (a + fourth * (c + fourth * (e + fourth * h))) + fourth * (b + fourth * (d + fourth * g));
    if (0x6_147a..=0x6_b851).contains(&leading) {
        let half_square = 0.5 * f * f;
        return high - ((half_square - (s * (half_square + rest) + low)) - f);
    }
    high - ((s * (f - rest) - low) - f)
}

/// `ln(1 + x)`
fn ln_1p(x: f64) -> f64 {
    let upper_bits = x.abs().to_bits() >> 32;
    if x <= -1.0 || !x.is_finite() || upper_bits < 0x3c90_0000 {
        return libm::log1p(x);
    } else if upper_bits < 0x3e20_0000 {
        return x - x * x * 0.5;
    }
    let (mut f, mut power, mut lost, mut is_near_one) = (x, 0.0, 0.0, false);
    let reduced_from = if x > 0.0 { 0x3fda_827a } else { 0x3fd2_bec4 };
    if upper_bits >= reduced_from {
        let sum = 1.0 + x;
        let reduced = Reduced::new(sum, 0x6_a09e);
        (f, power, is_near_one) = (reduced.f, reduced.power, !(1..=0xf_fffc).contains(&reduced.leading));
        if power != 0.0 {
            lost = (if sum >= 2.0 { 1.0 - (sum - x) } else { x - (sum - 1.0) }) / sum;
        }
    }
    let (high, low, half_square) = (power * LN_2_HIGH, power * LN_2_LOW + lost, 0.5 * f * f);
    if is_near_one {
        return high - ((half_square * (1.0 - 2.0 / 3.0 * f) - low) - f);
    }
    let s = f / (2.0 + f);
    let rest = SERIES.iter().rev().fold(0.0, |rest, factor| s * s * (factor + rest));
    high - ((half_square - (s * (half_square + rest) + low)) - f)
}

pub(super) fn log10(x: f64) -> f64 {
    let (fraction, power) = libm::frexp(x);
    let (fraction, power) =
        if power > 0 { (2.0 * fraction, f64::from(power - 1)) } else { (fraction, f64::from(power)) };
    // The logarithm of 2 is in two parts again.
    (power * 3.694_239_077_158_931e-13 + LOG10_E * ln(fraction)) + power * 0.301_029_995_663_611_77
}

pub(super) fn asinh(x: f64) -> f64 {
    let (size, square) = (x.abs(), x * x);
    let result = match size {
        _ if size < 1.0 / LARGE => size,
        _ if size > LARGE => ln(size) + LN_2,
        _ if size > 2.0 => ln(2.0 * size + 1.0 / ((square + 1.0).sqrt() + size)),
        _ => ln_1p(size + square / (1.0 + (1.0 + square).sqrt())),
    };
    result.copysign(x)
}

pub(super) fn acosh(x: f64) -> f64 {
    let above_one = x - 1.0;
    match x {
        _ if x < 1.0 => f64::NAN,
        _ if x >= LARGE => ln(x) + LN_2,
        _ if x > 2.0 => ln(2.0 * x - 1.0 / (x + (x * x - 1.0).sqrt())),
        _ => ln_1p(above_one + (2.0 * above_one + above_one * above_one).sqrt()),
    }
}

pub(super) fn atanh(x: f64) -> f64 {
    0.5 * (ln_1p(x) - ln_1p(-x))
}
