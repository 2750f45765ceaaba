//! Precision and recall on generated columns of each class, and of look-alikes.

use fastrand::Rng;

use super::class_of;

/// `#` becomes any digit, `N` one from 2 to 9, `S` one from 1 to 5, `a` a small letter and `A` a capital.
fn filled(pattern: &str, rng: &mut Rng) -> String {
    let fill = |c| match c {
        '#' => rng.char('0'..='9'),
        'N' => rng.char('2'..='9'),
        'S' => rng.char('1'..='5'),
        'a' => rng.lowercase(),
        'A' => rng.uppercase(),
        other => other,
    };
    pattern.chars().map(fill).collect()
}

/// Fills in `?`, with the check characters of the class.
fn checked(text: String, class: &str) -> String {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let check = match class {
        "iban_code" => {
            // DE is 13 and 14.
            let rest = digits.iter().chain(&[1, 3, 1, 4, 0, 0]).fold(0, |rest, digit| (rest * 10 + digit) % 97);
            format!("{:02}", 98 - rest)
        }
        "es_dni" => {
            let number = digits.iter().fold(0, |number, digit| number * 10 + *digit as usize);
            "TRWAGMYFPDXBNJZSQVHLCKE".chars().nth(number % 23).unwrap().to_string()
        }
        _ => {
            let doubled = |(place, digit): (usize, &u32)| {
                if place % 2 == 0 { [0, 2, 4, 6, 8, 1, 3, 5, 7, 9][*digit as usize] } else { *digit }
            };
            ((10 - digits.iter().rev().enumerate().map(doubled).sum::<u32>() % 10) % 10).to_string()
        }
    };
    text.replace('?', &check)
}

const COLUMNS: &[(&str, &[&str])] = &[
    ("email_address", &["aaaa.aaaaa@aaaaaa.com", "Aaa+aa##@aa-aaa.co.uk"]),
    ("iban_code", &["DE?##################", "DE? #### #### #### #### ##"]),
    ("credit_card", &["4##############?", "5S##-####-####-###?", "37## ###### ####?"]),
    ("ip_address", &["1##.##.#.1##", "10.0.#.S#", "2001:db8::S###:S#"]),
    ("us_ssn", &["S##-S#-###S"]),
    ("uk_nino", &["JK######C", "HL ## ## ## B"]),
    ("es_dni", &["########?", "########-?"]),
    ("phone_number", &["+49 30 #######", "+1N##N######", "(N##) N##-####", "N##-N##-####", "07### ######"]),
    ("", &["aaaa@S.#.#", "icon@2x.png", "@aaaaaa", "DE####################", "4###############", "35############?"]),
    ("", &["S.#.#.#", "##:##:##:##:##:##", "###-##-####", "###-###-####", "AA######A", "########A", "20##-0S-S#"]),
    (
        "",
        &["+##.#######", "17########", "#####-####", "0S.0S.20##", "978-#-##-######-#", "aaaa aaaaaa", "S ### ### ###"],
    ),
];

#[test]
fn precision_and_recall_are_at_least_95_percent() {
    let (mut rng, mut wrong) = (Rng::with_seed(2027), Vec::new());
    let (mut found, mut real, mut right) = (0, 0, 0);
    for (class, pattern) in
        COLUMNS.iter().flat_map(|(class, patterns)| patterns.iter().map(move |pattern| (*class, *pattern)))
    {
        for _ in 0..10 {
            let (rows, junk) = (rng.usize(50..300), rng.u8(0..25));
            let mut value = || match rng.u8(0..100) < junk {
                true => ["", "n/a", "unknown"][rng.usize(0..3)].to_owned(),
                false => checked(filled(pattern, &mut rng), class),
            };
            let values: Vec<_> = (0..rows).map(|_| value()).collect();
            let guess = class_of("c1", &values).map_or("", |(tag, _)| tag.trim_start_matches("class."));
            (found, real) = (found + usize::from(!guess.is_empty()), real + usize::from(!class.is_empty()));
            right += usize::from(guess == class && !class.is_empty());
            wrong.extend((guess != class).then_some((pattern, guess)));
        }
    }
    println!("{right} right, of {found} found and {real} real");
    assert!(100 * right >= 95 * found && 100 * right >= 95 * real, "{wrong:?}");
}
