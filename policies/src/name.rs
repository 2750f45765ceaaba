use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Error, Result, bail};

const MAX_NAME_CHARS: usize = 255;
/// The signs for ohm, kelvin and angstrom, and the theta symbol. Each shares its lower case with a true capital.
const LOOKALIKES: [char; 4] = ['\u{2126}', '\u{212a}', '\u{212b}', '\u{3f4}'];

/// The name of an object or principal. Names ignore case, so it is held in lower case.
///
/// It prints as SQL, in backticks where it needs them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(SmolStr);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        if text.chars().count() > MAX_NAME_CHARS {
            bail!(LimitExceeded, "A name may have at most {MAX_NAME_CHARS} characters.");
        }
        if text.trim().is_empty() || text.contains(char::is_control) {
            bail!(InvalidArgument, "{text:?} is not a name: it is blank or holds a control character.");
        }
        let is_lower = text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        Ok(Self(if is_lower { text.into() } else { text.to_lowercase().into() }))
    }

    /// A principal's name, as a request spells it. To an identity provider, `Kim` with a Kelvin sign is not `kim`.
    pub fn of_principal(text: &str) -> Result<Self> {
        let name = Self::new(text)?;
        if Self::has_lookalike(text) {
            bail!(
                InvalidArgument,
                "{text:?} holds a sign that poses as a letter, such as the Kelvin sign. Use the letter."
            );
        }
        Ok(name)
    }

    /// Whether the lower case of `text` could be that of a text with other letters.
    pub fn has_lookalike(text: &str) -> bool {
        text.contains(LOOKALIKES)
    }

    pub(crate) fn built_in(text: &'static str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `text` spells this name, in any letter case.
    pub fn is(&self, text: &str) -> bool {
        if text.is_ascii() { self.0.eq_ignore_ascii_case(text) } else { self.0 == text.to_lowercase() }
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new(&text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if crate::sql::is_plain_name(&self.0) {
            f.write_str(&self.0)
        } else {
            f.write_str(&crate::sql::quote_name(&self.0))
        }
    }
}

/// A dotted name such as `main.hr.staff`. It prints as SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FullName(pub Vec<Name>);

impl FullName {
    /// Reads parts separated by dots. Only a part that holds a dot or a backtick needs backticks.
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let (mut part, mut quoted) = (String::new(), false);
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '`' if quoted && chars.next_if_eq(&'`').is_some() => part.push('`'),
                '`' => quoted = !quoted,
                '.' if !quoted => parts.push(Name::new(&std::mem::take(&mut part))?),
                _ => part.push(c),
            }
        }
        if quoted {
            bail!(InvalidArgument, "The name {text:?} has a backtick that is not closed.");
        }
        parts.push(Name::new(&part)?);
        Ok(Self(parts))
    }

    /// The shortest spelling that [`FullName::parse`] reads back. Cedar entities use it as their id.
    pub fn plain(&self) -> String {
        let mut text = String::new();
        for part in &self.0 {
            if !text.is_empty() {
                text.push('.');
            }
            if part.as_str().contains(['.', '`']) {
                text.push_str(&part.to_string());
            } else {
                text.push_str(part.as_str());
            }
        }
        text
    }

    pub fn child(&self, name: &Name) -> Self {
        Self(self.0.iter().chain([name]).cloned().collect())
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, part)| {
            f.write_str(if position == 0 { "" } else { "." })?;
            part.fmt(f)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_in_any_script() {
        assert_eq!(Name::new("Ärzte").unwrap(), Name::new("äRZTE").unwrap());
    }

    #[test]
    fn a_small_letter_has_one_capital_in_a_principals_name() {
        let mut capitals = std::collections::HashMap::new();
        for capital in (char::MIN..=char::MAX).filter(|letter| letter.is_uppercase()).map(String::from) {
            if let Ok(name) = Name::of_principal(&capital)
                && name.as_str() != capital
            {
                assert_eq!(capitals.insert(name, capital), None);
            }
        }
        assert_eq!(capitals[&Name::new("k").unwrap()], "K");
    }

    #[test]
    fn a_dot_inside_a_part_cannot_pose_as_a_separator() {
        let name = FullName(["a.b", "c`d", "e f"].map(|part| Name::new(part).unwrap()).to_vec());
        assert_eq!(name.plain(), "`a.b`.`c``d`.e f");
        assert_eq!(FullName::parse(&name.plain()).unwrap(), name);
        assert_eq!(FullName::parse(&name.to_string()).unwrap(), name);
    }
}
