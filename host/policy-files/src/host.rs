use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

/// A metastore transaction, with the SQL engine that can judge what is put into it.
pub trait Host {
    fn store(&self) -> &Arc<Transaction>;

    /// Reads one statement. `schema` completes its short names.
    fn parse(&self, statement: &str, schema: &FullName) -> Result<Statement>;

    /// A table's record with the columns that its Delta log has now, or `None` if the log is out of reach.
    fn current_record(&self, table: &Securable) -> Option<Object>;

    /// Plans a function's body with its owner's rights, and fills in its type and sources.
    fn define_function(&self, function: &Securable) -> Result<Object>;

    /// Checks a row filter, or with `masked` a mask, against a table's columns.
    fn check_call(&self, table: &Securable, masked: Option<&Name>, call: &Call) -> Result<()>;

    fn check_policy(&self, scope: &Securable, policy: &TagPolicy) -> Result<()>;

    /// Fails if a function, a view or a policy holds the principal's old or new name as text.
    ///
    /// With `how_to_force`, it also fails, and says that, if one compares names with data.
    fn check_rename(&self, principal: &Principal, new: &Name, how_to_force: Option<&str>) -> Result<()>;

    /// The full names of the columns from which a view's values are computed, for one reader.
    fn columns_shown(&self, view: &Securable, security: &SecurityContext) -> Result<Vec<FullName>>;

    /// Runs a query on which every table has only the rows in `given`.
    fn query(&self, principal: &Name, workspace: &Name, query: &str, given: TestRows) -> Result<Answer>;
}

/// For each table, rows as JSON objects whose keys are its columns.
pub type TestRows = HashMap<ObjectId, Vec<serde_json::Value>>;

#[derive(Debug)]
pub struct Answer {
    /// Each value as text, or `None` for NULL.
    pub rows: Vec<Vec<Option<String>>>,
    /// Whether the query has `ORDER BY`.
    pub ordered: bool,
}

/// What a statement in a `.sql` file declares. Every name is complete.
pub enum Statement {
    Use(FullName),
    Function {
        name: FullName,
        definition: Function,
        comment: Option<String>,
        /// For `LANGUAGE WASM`, the module's path and the handler.
        module: Option<(String, String)>,
    },
    /// A row filter, or with `masked` a mask.
    Attachment {
        table: FullName,
        masked: Option<Name>,
        function: FullName,
        arguments: Vec<Argument>,
    },
    /// The ids of the function and the principals in `policy` are not yet filled in.
    Policy {
        kind: Kind,
        scope: FullName,
        policy: Box<TagPolicy>,
        function: FullName,
        to: Vec<Name>,
        except: Vec<Name>,
    },
}
