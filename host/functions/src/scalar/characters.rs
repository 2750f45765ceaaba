//! Java's view of a character, where Rust's differs.

use std::sync::LazyLock;

use fancy_regex::Regex;

/// Unicode's general categories. Rust's `is_uppercase` and its kin also take in `Ⅷ`, `ª` and `²`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Category {
    Upper,
    Lower,
    Digit,
    Other,
}

pub(super) fn category(c: char) -> Category {
    static EXACT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[\p{Lu}\p{Ll}\p{Nd}]").ok());
    let likely = match c {
        _ if c.is_uppercase() => Category::Upper,
        _ if c.is_lowercase() => Category::Lower,
        _ if c.is_numeric() => Category::Digit,
        _ => return Category::Other,
    };
    let is_ruled_out = |exact: &Regex| matches!(exact.is_match(c.to_string().as_str()), Ok(false));
    if !c.is_ascii() && EXACT.as_ref().is_some_and(is_ruled_out) { Category::Other } else { likely }
}

/// The value of a decimal digit of any script. Each script's ten stand in a row.
pub(super) fn digit(c: char) -> Option<usize> {
    let run = ('0'..=c).rev().take_while(|before| category(*before) == Category::Digit).count();
    run.checked_sub(1).filter(|_| c.len_utf16() == 1).map(|value| value % 10)
}

/// The form that starts a word, which is not always the upper case.
pub(super) fn title_case(c: char) -> String {
    let upper: String = c.to_uppercase().collect();
    match c {
        'Ǆ'..='ǆ' => "ǅ".to_owned(),
        'Ǉ'..='ǉ' => "ǈ".to_owned(),
        'Ǌ'..='ǌ' => "ǋ".to_owned(),
        'Ǳ'..='ǳ' => "ǲ".to_owned(),
        'ŉ' => upper,
        // Georgian has no title case.
        '\u{10d0}'..='\u{10ff}' => c.to_string(),
        // In Greek, an iota stays below its letter.
        '\u{1f80}'..='\u{1faf}' => char::from_u32(u32::from(c) | 8).into_iter().collect(),
        '\u{1fb3}' | '\u{1fbc}' => "\u{1fbc}".to_owned(),
        '\u{1fc3}' | '\u{1fcc}' => "\u{1fcc}".to_owned(),
        '\u{1ff3}' | '\u{1ffc}' => "\u{1ffc}".to_owned(),
        '\u{1fb2}'..='\u{1fb7}' | '\u{1fc2}'..='\u{1fc7}' | '\u{1ff2}'..='\u{1ff7}' => {
            upper.replace('\u{399}', "\u{345}")
        }
        _ => upper.chars().take(1).chain(upper.chars().skip(1).flat_map(char::to_lowercase)).collect(),
    }
}
