//! The names that tables have left in the last 7 days, by a drop or a rename.

use lakewarden_policies::*;
use rusqlite::params;

use crate::dropped::UNDROP_SECONDS;
use crate::{Transaction, bad_record};

fn parts(name: &FullName) -> [Option<&str>; 3] {
    [0, 1, 2].map(|level| name.0.get(level).map(Name::as_str))
}

impl Transaction {
    /// Notes that a table is about to lose its name.
    pub fn remember_name(&self, table: &Securable) -> Result<()> {
        let ([catalog, schema, name], id) = (parts(table.full_name()), table.id.0);
        let record = serde_json::to_string(table.object()).map_err(bad_record)?;
        self.execute("DELETE FROM former_names WHERE left_at <= unixepoch() - ?", [UNDROP_SECONDS])?;
        self.execute("UPDATE former_names SET record = ? WHERE object = ?", params![record, id])?;
        let sql = "INSERT OR REPLACE INTO former_names VALUES (?, ?, ?, ?, unixepoch(), ?)";
        self.execute(sql, params![catalog, schema, name, id, record]).map(drop)
    }

    /// The tables that have left this name, the last one first. Each is as it was when it left this or a later name.
    pub fn former_holders(&self, name: &FullName) -> Result<Vec<Object>> {
        let sql = "SELECT record FROM former_names WHERE (catalog, schema, name) = (?, ?, ?) AND left_at > unixepoch() - ? ORDER BY rowid DESC";
        let [catalog, schema, name] = parts(name);
        let found = self.records::<Object>(sql, params![catalog, schema, name, UNDROP_SECONDS])?;
        Ok(found.into_iter().map(std::sync::Arc::unwrap_or_clone).collect())
    }
}
