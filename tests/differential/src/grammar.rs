//! The families of types, and the lines of `grammar.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Bool,
    Int,
    Dec,
    Float,
    Text,
    Date,
    Time,
    Array,
    Floats,
    Struct,
    Map,
}

use Family::*;

pub(crate) const NUMBERS: [Family; 3] = [Int, Dec, Float];
/// Those that can be compared, the commoner ones more than once.
pub(crate) const ORDERED: [Family; 17] =
    [Bool, Int, Int, Int, Int, Dec, Dec, Float, Float, Float, Text, Text, Date, Time, Array, Floats, Struct];

static SECTIONS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let section = |text: &'static str| {
        let (name, lines) = text.split_once("]\n").unwrap();
        (name, lines.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect())
    };
    include_str!("../grammar.txt").split("\n[").skip(1).map(section).collect()
});

impl Family {
    pub(crate) fn named(name: &str) -> Option<Self> {
        ORDERED.into_iter().chain([Map]).find(|family| family.name() == name)
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn constants(self) -> &'static [&'static str] {
        &SECTIONS[format!("{}=", self.name()).as_str()]
    }

    /// Its own lines, and those that several families share.
    pub(crate) fn lines(self) -> (&'static [&'static str], Vec<&'static str>) {
        let ordered = SECTIONS["ordered"].iter().filter(|_| self != Map);
        (&SECTIONS[self.name().as_str()], SECTIONS["any"].iter().chain(ordered).copied().collect())
    }

    /// The families that give this one when they are mixed with it.
    pub(crate) fn narrower(self) -> Vec<Self> {
        match self {
            Dec => vec![Dec, Int],
            Float => vec![Float, Float, Dec, Int],
            Time => vec![Time, Date],
            other => vec![other],
        }
    }

    /// The families that it can be compared with, and never fails on.
    pub(crate) fn kin(self) -> Vec<Self> {
        match self {
            Int | Dec | Float => vec![self, self, Int, Dec, Float],
            Date | Time => vec![self, Date, Time],
            other => vec![other],
        }
    }

    pub(crate) fn sql_type(self) -> &'static str {
        crate::tables::COLUMNS.iter().find(|column| column.family == self).unwrap().sql_type
    }
}
