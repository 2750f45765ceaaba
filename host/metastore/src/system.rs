//! The catalog `system`. Its views have no body: the engine gives their rows. They are objects so that grants can name them.

use lakewarden_policies::*;

use crate::Transaction;

const CATALOG: &str = "system";

const AUDIT: &str = "event_time timestamp, event_date date, event_id string, sequence bigint, workspace_id string,
    source_ip_address string, user_agent string, user_identity struct<email:string>, service_name string, action_name string,
    request_params map<string,string>, response struct<status_code:int,error_class:string,error_message:string>,
    objects array<string>, columns array<string>, reasons array<string>, row_filters array<string>, column_masks array<string>,
    changes array<string>, policy_version bigint, rows bigint, duration_ms bigint";
const EVENT: &str = "event_time timestamp, event_date date, statement_id string, workspace_id string, created_by string, direct_access boolean";
const SIDE: [&str; 6] = ["table_full_name", "table_catalog", "table_schema", "table_name", "path", "type"];

/// Whether it is the catalog `system`, or in it.
pub fn is_system(object: &Securable) -> bool {
    object.catalog().is_some_and(|catalog| catalog.name.as_str() == CATALOG)
}

/// Reads a list such as `id int, tags array<string>`, whose types hold no space.
pub fn columns_in(list: &str) -> Vec<Column> {
    let words: Vec<_> = list.split_whitespace().map(|word| word.trim_end_matches(',')).collect();
    words.as_chunks().0.iter().map(|[name, data_type]| Column::new(*name, *data_type)).collect()
}

fn lineage_columns(more: &[&str]) -> Vec<Column> {
    let side = |side| SIDE.iter().chain(more).map(move |name| Column::new(format!("{side}_{name}"), "string"));
    ["source", "target"].into_iter().flat_map(side).chain(columns_in(EVENT)).collect()
}

pub(crate) fn create(transaction: &Transaction) -> Result<()> {
    let add = |parent, name, details, comment: &str, columns| {
        let mut object = Object::new(transaction.new_object_id()?, Some(parent), Name::new(name)?, ADMINS, details);
        (object.comment, object.columns) = (Some(comment.to_owned()), columns);
        transaction.put_object(&object).map(|()| object.id)
    };
    let catalog = add(METASTORE, CATALOG, Details::catalog(), "Lakewarden's own records", vec![])?;
    let schema = add(catalog, "access", Details::Schema, "The audit and lineage", vec![])?;
    for (name, comment, columns) in [
        ("audit", "Every statement, call and login", columns_in(AUDIT)),
        ("table_lineage", "Which tables were made from which", lineage_columns(&[])),
        ("column_lineage", "Which columns were made from which", lineage_columns(&["column_name"])),
    ] {
        add(schema, name, Details::View(View::default()), comment, columns)?;
    }
    Ok(())
}

/// Adds what format 5 has brought: the audit's last column, and the stock masks.
pub(crate) fn extend(transaction: &Transaction) -> Result<()> {
    let Some(audit) = Securable::find(transaction, Kind::Table, &FullName::parse("system.access.audit")?)? else {
        bail!(MetastoreError, "The metastore lacks the catalog {CATALOG}.")
    };
    let mut record = audit.object().clone();
    record.columns.extend(columns_in("object_ids array<bigint>"));
    transaction.put_object(&record)?;
    let add = |parent, name, details, comment: &str| {
        let mut object = Object::new(transaction.new_object_id()?, parent, Name::new(name)?, ADMINS, details);
        object.comment = Some(comment.to_owned());
        transaction.put_object(&object).map(|()| object.id)
    };
    let schema = add(audit.catalog().map(|it| it.id), StockMask::SCHEMA, Details::Schema, "Masks that fit every type")?;
    StockMask::ALL
        .iter()
        .try_for_each(|mask| add(Some(schema), mask.name, Details::Function(mask.function()), mask.comment).map(drop))
}
