//! The result of a statement that works on many tables, each of which can fail alone.

use std::fmt::Display;

use lakewarden_policies::Result;

use crate::reply::{Listing, Reply};

const MAX_LINES: usize = 1_000;

/// For each table, two cells that name it, and its status or error.
pub(crate) struct Report {
    columns: &'static [&'static str; 4],
    rows: Vec<([String; 2], Result<&'static str>)>,
}

impl Report {
    pub(crate) fn new(columns: &'static [&'static str; 4]) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, names: [&dyn Display; 2], outcome: Result<&'static str>) {
        self.rows.push((names.map(ToString::to_string), outcome));
    }

    /// If a table failed it is an error, of that table's class. Clients drop the rows of a failed statement, so its text has them.
    pub(crate) fn reply(self) -> Result<Reply> {
        let (mut listing, mut lines, mut failures) = (Listing::new(self.columns), Vec::new(), Vec::new());
        for ([first, second], outcome) in &self.rows {
            match outcome {
                Ok(status) => {
                    listing.add([first, second, status, &""]);
                    lines.push(format!("{first}, {second}: {status}"));
                }
                Err(error) => {
                    failures.push((error.class, format!("{first}, {second}: {}. {}", error.class, error.message)))
                }
            }
        }
        let Some((class, _)) = failures.first() else { return listing.reply() };
        let mut shown: Vec<_> = failures.iter().map(|(_, line)| line.clone()).chain(lines).take(MAX_LINES).collect();
        let all = self.rows.len();
        shown.extend((all > MAX_LINES).then(|| format!("and {} more", all - MAX_LINES)));
        Err(class.error(format_args!("{} of {all} table(s) failed.\n{}", failures.len(), shown.join("\n"))))
    }
}
