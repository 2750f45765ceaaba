//! Tells from a column's values what kind of personal data it holds.

use std::net::{IpAddr, Ipv4Addr};

/// The part of a column's values that must be of a class. Real columns also hold placeholders and typos.
const MIN_PERCENT: usize = 60;

/// `None` for a value without the class's shape. Otherwise, whether it passes the checksum or the rules of the class.
type Test = fn(value: &str, column: &str) -> Option<bool>;

/// The tag, the test, and how many in a hundred of the values with that shape must pass. Serial numbers can share a
/// shape, so a class with weak rules needs nearly all.
const CLASSES: [(&str, Test, usize); 8] = [
    ("class.email_address", email, 0),
    ("class.iban_code", iban, 0),
    ("class.credit_card", card, 0),
    ("class.ip_address", ip_address, 0),
    ("class.us_ssn", us_ssn, 97),
    ("class.uk_nino", uk_nino, 90),
    ("class.es_dni", es_dni, 0),
    ("class.phone_number", phone, 90),
];

/// The tag of the class that the values belong to, and what percentage of them do.
pub fn class_of(column: &str, values: &[impl AsRef<str>]) -> Option<(&'static str, usize)> {
    let values: Vec<_> = values.iter().map(|value| value.as_ref().trim()).filter(|value| !value.is_empty()).collect();
    let column = column.to_lowercase();
    CLASSES.into_iter().find_map(|(tag, test, purity)| {
        let shaped: Vec<_> = values.iter().filter_map(|value| test(value, &column)).collect();
        let passed = shaped.iter().filter(|passes| **passes).count();
        let percent = (100 * passed).checked_div(values.len())?;
        let fits = percent >= MIN_PERCENT && 100 * passed >= purity * shaped.len();
        (fits && 100 * values.iter().filter(|value| is_version(value)).count() < MIN_PERCENT * values.len())
            .then_some((tag, percent))
    })
}

/// Such as 2.14.0.3, which is an address too.
fn is_version(value: &str) -> bool {
    value.parse::<Ipv4Addr>().is_ok_and(|parts| parts.octets().iter().all(|part| *part < 64) && !parts.is_private())
}

/// In capitals, and without the separators that people type.
fn compact(value: &str) -> String {
    value.to_uppercase().replace([' ', '-'], "")
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `123-45` gives `999-99`.
fn shape(value: &str) -> String {
    value.replace(|c: char| c.is_ascii_digit(), "9")
}

fn email(value: &str, _: &str) -> Option<bool> {
    let (local, domain) = value.split_once('@')?;
    let ending = domain.rsplit_once('.')?.1;
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-');
    let is_file = ["png", "jpg", "jpeg", "gif", "svg", "webp"].contains(&ending);
    let has_local = !local.is_empty() && local.chars().all(|c| c.is_alphanumeric() || "._%+-'".contains(c));
    Some(
        has_local
            && domain.split('.').all(is_label)
            && ending.len() >= 2
            && ending.chars().all(char::is_alphabetic)
            && !is_file,
    )
}

fn iban(value: &str, _: &str) -> Option<bool> {
    let text = Some(compact(value)).filter(|text| (15..=34).contains(&text.len()))?;
    let (head, rest) = text.split_at_checked(4)?;
    let (country, check) = head.split_at_checked(2)?;
    (country.bytes().all(|byte| byte.is_ascii_uppercase()) && is_digits(check)).then_some(())?;
    let mut digits = rest.chars().chain(head.chars()).map(|c| c.to_digit(36));
    Some(digits.try_fold(0, |rest, digit| Some((rest * if digit? < 10 { 10 } else { 100 } + digit?) % 97))? == 1)
}

fn card(value: &str, _: &str) -> Option<bool> {
    let text = Some(compact(value)).filter(|text| is_digits(text))?;
    // A phone's IMEI has the same checksum, and 15 digits.
    let is_issued = match text.len() {
        13 => text.starts_with('4'),
        14 => ["30", "36", "38"].iter().any(|start| text.starts_with(start)),
        15 => text.starts_with("34") || text.starts_with("37"),
        16..=19 => text.starts_with(['2', '3', '4', '5', '6']),
        _ => return None,
    };
    let weighed =
        text.bytes().rev().zip([1, 2].into_iter().cycle()).map(|(byte, weight)| u32::from(byte - b'0') * weight);
    Some(is_issued && weighed.map(|product| product / 10 + product % 10).sum::<u32>().is_multiple_of(10))
}

fn ip_address(value: &str, _: &str) -> Option<bool> {
    // Eight pairs of digits are a hardware address.
    let is_hardware = value.contains(':') && value.split(':').all(|part| part.len() == 2);
    value.parse::<IpAddr>().ok().map(|_| !is_hardware)
}

fn us_ssn(value: &str, column: &str) -> Option<bool> {
    let is_named = column.contains("ssn") || column.contains("social");
    matches!((shape(value).as_str(), is_named), ("999-99-9999" | "999 99 9999", _) | ("999999999", true))
        .then_some(())?;
    let text = compact(value);
    let (area, group, serial) = (text.get(..3)?, text.get(3..5)?, text.get(5..)?);
    Some(is_named || !["000", "666"].contains(&area) && !area.starts_with('9') && group != "00" && serial != "0000")
}

fn uk_nino(value: &str, _: &str) -> Option<bool> {
    let text = Some(compact(value)).filter(|text| text.len() == 9)?;
    let (start, digits, end) = (text.get(..2)?, text.get(2..8)?, text.get(8..)?);
    (is_digits(digits) && start.bytes().chain(end.bytes()).all(|byte| byte.is_ascii_uppercase())).then_some(())?;
    let is_unused = start.contains(['D', 'F', 'I', 'Q', 'U', 'V'])
        || start.ends_with('O')
        || ["BG", "GB", "KN", "NK", "NT", "TN", "ZZ"].contains(&start);
    Some(!is_unused && "ABCD".contains(end))
}

fn es_dni(value: &str, _: &str) -> Option<bool> {
    let text = Some(compact(value)).filter(|text| text.len() == 9)?;
    let number: usize = text.get(..8).filter(|digits| is_digits(digits))?.parse().ok()?;
    Some("TRWAGMYFPDXBNJZSQVHLCKE".chars().nth(number % 23) == text.chars().last())
}

fn phone(value: &str, column: &str) -> Option<bool> {
    let digits = value.strip_prefix('+').unwrap_or(value).replace([' ', '-', '.', '(', ')', '/'], "");
    (is_digits(&digits) && (7..=15).contains(&digits.len())).then_some(())?;
    let is_named = ["phone", "mobile", "fax", "msisdn"].iter().any(|word| column.contains(word));
    // In North America, neither the area nor the exchange starts with 0 or 1.
    let is_american = || [0, 3].iter().all(|place| digits.as_bytes().get(*place) >= Some(&b'2'));
    match shape(value).as_str() {
        _ if is_named => Some(true),
        // One dot makes it a number with a sign.
        _ if value.starts_with('+') => {
            Some(digits.len() >= 9 && !digits.starts_with('0') && value.matches('.').count() != 1)
        }
        "(999) 999-9999" | "(999)999-9999" | "999-999-9999" | "999.999.9999" | "999 999 9999" => Some(is_american()),
        _ if value.contains(' ') && (10..=12).contains(&digits.len()) => {
            Some(digits.starts_with('0') && !digits.starts_with("00"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
