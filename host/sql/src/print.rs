//! The SQL of a statement that a protocol has built. It is for the audit, and is never parsed.

use std::collections::BTreeMap;

use lakewarden_policies::sql::{backticked, quote_string};
use lakewarden_policies::*;

use crate::statement::{Change, Create, Definition, IfExists, Show, Statement, Target};
use crate::table::TableDefinition;

impl Statement {
    /// It gives `None` for a statement that only the parser makes.
    pub fn to_sql(&self) -> Option<String> {
        Some(match self {
            Self::Create(create) if create.if_exists == IfExists::Fail => creation(create)?,
            Self::Alter { target, if_exists: false, change } => alteration(target, change)?,
            Self::Drop { target, if_exists: false, cascade } => {
                format!("DROP {}{}", object(target), if *cascade { " CASCADE" } else { "" })
            }
            Self::Grant { effect, privileges, on, principals, until: None } if !on.kind.is_for_sharing() => {
                let (verb, preposition) = effect.map_or(("REVOKE", "FROM"), |effect| (effect.keyword(), "TO"));
                let principals: Vec<_> = principals.iter().map(quoted).collect();
                format!("{verb} {} ON {} {preposition} {}", privileges.join(", "), object(on), principals.join(", "))
            }
            Self::Show(Show::Grants { principal, on }) => {
                format!("SHOW GRANTS {} ON {}", principal.as_ref().map(quoted).unwrap_or_default(), object(on))
            }
            _ => return None,
        })
    }
}

fn quoted(name: &Name) -> String {
    backticked(name.as_str())
}

pub(crate) fn full_name(name: &FullName) -> String {
    name.0.iter().map(quoted).collect::<Vec<_>>().join(".")
}

fn object(target: &Target) -> String {
    format!("{} {}", target.kind.keyword(), full_name(&target.name))
}

fn clause(keyword: &str, text: &Option<String>) -> String {
    text.as_deref().map_or(String::new(), |text| format!(" {keyword} {}", quote_string(text)))
}

fn listed(keyword: &str, items: impl Iterator<Item = String>) -> String {
    let list = items.collect::<Vec<_>>().join(", ");
    if list.is_empty() { list } else { format!("{keyword} ({list})") }
}

fn pair(key: &str, value: &str) -> String {
    format!("{} = {}", quote_string(key), quote_string(value))
}

fn alteration(target: &Target, change: &Change) -> Option<String> {
    let change = match change {
        Change::Comment { column: None, text: Some(text) } => {
            return Some(format!("COMMENT ON {} IS {}", object(target), quote_string(text)));
        }
        Change::Owner(owner) => format!(" OWNER TO {}", quoted(owner)),
        Change::Rename(name) => format!(" RENAME TO {}", full_name(name)),
        Change::Properties(changes) if matches!(target.kind, Kind::Catalog | Kind::Schema) => properties(changes)?,
        _ => return None,
    };
    Some(format!("ALTER {}{change}", object(target)))
}

fn properties(changes: &BTreeMap<String, Option<String>>) -> Option<String> {
    if changes.values().all(Option::is_none) {
        return Some(listed(" UNSET PROPERTIES", changes.keys().map(|key| quote_string(key))));
    }
    let pairs = changes.iter().map(|(key, value)| Some(pair(key, value.as_ref()?)));
    Some(listed(" SET PROPERTIES", pairs.collect::<Option<Vec<_>>>()?.into_iter()))
}

fn creation(create: &Create) -> Option<String> {
    let pairs = create.properties.iter().map(|(key, value)| pair(key, value));
    let common = clause("COMMENT", &create.comment) + &listed(" TBLPROPERTIES", pairs);
    let rest = match (create.target.kind, &create.definition) {
        (Kind::Catalog, Definition::Catalog) | (Kind::Schema, Definition::Schema) => {
            clause("MANAGED LOCATION", &create.managed_location) + &common
        }
        (Kind::Table, Definition::Table(table)) => plain_table(table)? + &common,
        (Kind::View, Definition::View { columns, text }) => {
            let names = columns.iter().map(|column| backticked(&column.name) + &clause("COMMENT", &column.comment));
            format!("{}{common} AS {text}", listed("", names))
        }
        (Kind::Function, Definition::Function { parameters, returns, text, wasm: None }) => {
            let default = |each: &Parameter| {
                each.default.as_ref().map(|default| format!(" DEFAULT {default}")).unwrap_or_default()
            };
            let parameters: Vec<_> = parameters
                .iter()
                .map(|each| format!("{} {}{}", quoted(&each.name), each.data_type, default(each)))
                .collect();
            format!(" ({}) RETURNS {returns}{common} RETURN {text}", parameters.join(", "))
        }
        _ => return None,
    };
    Some(format!("CREATE {}{rest}", object(&create.target)))
}

fn plain_table(table: &TableDefinition) -> Option<String> {
    let TableDefinition {
        columns,
        declared_types,
        edits,
        masks,
        constraints,
        row_filter,
        partition_columns,
        clustering,
        location,
        model,
        query,
    } = table;
    if edits.len() + masks.len() + constraints.len() + clustering.len() > 0
        || row_filter.is_some()
        || model.is_some()
        || query.is_some()
    {
        return None;
    }
    let declaration = |column: &Column| {
        let data_type = declared_types.get(&column.name).unwrap_or(&column.data_type);
        let not_null = if column.nullable { "" } else { " NOT NULL" };
        format!("{} {data_type}{not_null}{}", backticked(&column.name), clause("COMMENT", &column.comment))
    };
    let partitions = listed(" PARTITIONED BY", partition_columns.iter().map(quoted));
    Some(listed("", columns.iter().map(declaration)) + &partitions + &clause("LOCATION", location))
}

#[cfg(test)]
mod tests {
    use crate::parse;

    #[test]
    fn the_audit_gets_the_sql_that_would_do_the_same() {
        for text in [
            r"CREATE CATALOG `c``` MANAGED LOCATION '/x' COMMENT 'it\'s' TBLPROPERTIES ('a' = 'b')",
            "CREATE TABLE `c`.`s`.`t` (`Id` int NOT NULL COMMENT 'x', `s` varchar(3)) PARTITIONED BY (`s`) LOCATION '/t'",
            "CREATE VIEW `v` (`a` COMMENT 'x') AS SELECT 1",
            "CREATE FUNCTION `f` (`a` int) RETURNS int COMMENT 'x' RETURN a + 1",
            "COMMENT ON SCHEMA `c`.`s` IS 'x'",
            "ALTER CATALOG `c` SET PROPERTIES ('a' = 'b')",
            "ALTER CATALOG `c` UNSET PROPERTIES ('a')",
            "ALTER SCHEMA `c`.`s` RENAME TO `c`.`t`",
            "ALTER CATALOG `c` OWNER TO `ann@example.org`",
            "DROP SCHEMA `c`.`s` CASCADE",
            "DENY USE SCHEMA, SELECT ON CATALOG `c` TO `a`, `b`",
            "REVOKE SELECT ON TABLE `t` FROM `a`",
            "SHOW GRANTS `a` ON TABLE `t`",
        ] {
            assert_eq!(parse(text).unwrap().0.to_sql().as_deref(), Some(text));
        }
    }

    #[test]
    fn nothing_is_printed_with_a_part_left_out() {
        for text in
            ["CREATE TABLE t (s STRING MASK m)", "CREATE OR REPLACE VIEW v AS SELECT 1", "DROP TABLE IF EXISTS t"]
        {
            assert_eq!(parse(text).unwrap().0.to_sql(), None, "{text}");
        }
    }
}
