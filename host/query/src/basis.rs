//! What a result rests on, so that a copy of it can be reused while none of that has changed.

use lakewarden_policies::Result;

use crate::binder::Binder;

/// The date is part of every basis, so `current_date` is not among them.
const CLOCKS: [&str; 7] =
    ["now", "current_timestamp", "current_time", "localtimestamp", "getdate", "unix_timestamp", "to_unix_timestamp"];

fn reads_clock(sql: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| CLOCKS.iter().any(|clock| word.eq_ignore_ascii_case(clock)))
}

/// Both texts tell of things that the caller may not know, so only digests of them may leave.
pub struct Basis {
    /// What decides which rows and values the caller gets: policies, the tables that they look into, views and groups.
    pub terms: String,
    /// Changes whenever the rows may have. `None` if they rest on the time or on a system table.
    pub rows: Option<String>,
}

impl Binder {
    /// Call it before binding anything whose [`Binder::basis`] is wanted. Other statements are spared the work.
    pub fn keep_terms(&self) {
        self.opened().terms = Some(Vec::new());
    }

    pub(crate) fn note_term(&self, term: impl FnOnce() -> String) {
        if let Some(terms) = &mut self.opened().terms {
            terms.push(term());
        }
    }

    pub fn basis(&self) -> Result<Basis> {
        let inputs = self.inputs()?;
        let (mut terms, reads_system) = {
            let opened = self.opened();
            (opened.terms.clone().unwrap_or_default(), opened.reads_system)
        };
        terms
            .extend(inputs.bodies.iter().filter_map(|object| Some(format!("{} {}", object.id.0, object.body()?.text))));
        terms.sort();
        terms.dedup();
        let tables = inputs.tables.iter().map(|(id, table)| format!("{} {}", id.0, table.fingerprint()));
        let mut data: Vec<_> = tables.chain(inputs.files).collect();
        data.sort();
        let is_fleeting = reads_system || terms.iter().any(|term| reads_clock(term));
        let rows = (&terms, data, self.store().version(), chrono::Utc::now().date_naive());
        Ok(Basis { rows: (!is_fleeting).then(|| format!("{rows:?}")), terms: format!("{terms:?}") })
    }
}
