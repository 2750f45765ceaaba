//! Tests that tell real account numbers from other digits, so that a mask can hide only those.

fn without_separators(text: &str) -> Vec<char> {
    text.chars().filter(|c| !matches!(c, ' ' | '-')).collect()
}

/// Whether it has the check digit of a payment card.
pub fn is_luhn(number: &str) -> bool {
    let digits: Option<Vec<_>> = without_separators(number).iter().rev().map(|c| c.to_digit(10)).collect();
    let weighted =
        |(position, digit): (usize, &u32)| if position % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    digits.is_some_and(|digits| digits.len() > 1 && digits.iter().enumerate().map(weighted).sum::<u32>() % 10 == 0)
}

/// Whether it has the check digits of an international bank account number.
pub fn is_iban(account: &str) -> bool {
    let mut chars = without_separators(account);
    if !(15..=34).contains(&chars.len()) || !chars.iter().take(2).all(char::is_ascii_alphabetic) {
        return false;
    }
    chars.rotate_left(4);
    let step = |remainder: u32, c: &char| {
        c.to_digit(36).map(|value| (remainder * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    chars.iter().try_fold(0, step) == Some(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_digit_fails_the_check() {
        assert!(is_luhn("4111 1111 1111 1111") && is_luhn("79927398713") && is_iban("GB82 WEST 1234 5698 7654 32"));
        assert!(
            !is_luhn("4111 1111 1111 1112")
                && !is_luhn("")
                && !is_luhn("0x")
                && !is_iban("GB82 WEST 1234 5698 7654 33")
        );
    }
}
