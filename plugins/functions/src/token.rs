use siphasher::sip128::SipHasher24;

/// A stand-in of the same shape: digits stay digits, letters keep their case, and punctuation stays.
///
/// Equal values get equal tokens under one key, so joins still work. It is a keyed hash and not encryption: it
/// cannot be reversed, and short values can collide. Use a long, random key.
pub fn token(value: &str, key: &str) -> String {
    let keyed = SipHasher24::new_with_key(&SipHasher24::new().hash(key.as_bytes()).as_bytes());
    let mut block = keyed.hash(value.as_bytes());
    let (mut stream, mut draws) = (block.h1, 0);
    let mut draw = |first: u8, choices: u8| {
        // Eight draws leave a word far from used up.
        if draws == 16 {
            block = keyed.hash(&block.as_bytes());
            (stream, draws) = (block.h1, 0);
        } else if draws == 8 {
            stream = block.h2;
        }
        // The word is a fraction of 56 bits, and the draw is the whole part of its product.
        (stream, draws) = ((stream & (u64::MAX >> 8)) * u64::from(choices), draws + 1);
        let choice = (stream >> 56) as u8;
        char::from(first + choice)
    };
    let mut token = String::with_capacity(value.len());
    for c in value.chars() {
        token.push(match c {
            'A'..='Z' => draw(b'A', 26),
            'a'..='z' => draw(b'a', 26),
            '0'..='9' => draw(b'0', 10),
            // Letters of other scripts must not show through.
            _ if !c.is_ascii() => draw(b'a', 26),
            _ => c,
        });
    }
    token
}

#[cfg(test)]
mod tests {
    use super::token;

    #[test]
    fn a_token_keeps_the_shape_and_depends_on_the_key_and_the_whole_value() {
        let value = "Zoë 123-45-6789, a rather long text";
        let shape = |text: &str| {
            text.chars().map(|c| (c.is_numeric(), c.is_uppercase(), c.is_alphabetic())).collect::<Vec<_>>()
        };
        assert_eq!(shape(&token(value, "k")), shape(value));
        assert!(token(value, "k").is_ascii());
        assert_ne!(token(value, "k"), token(value, "other"));
        assert_ne!(token("123-45-6789", "k")[..6], token("123-45-6780", "k")[..6]);
    }
}
