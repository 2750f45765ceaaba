//! What `tests/*.toml` expect.

use lakewarden_policies::Name;
use serde_json::Value;

use super::declarations::require_format;
use super::invariants::{self, Invariant};
use super::node::{self, Fields, Node, known_key};
use crate::lookup::Reference;
use crate::problems::{At, Place, Placed, Problems};

const KEYS: &[&str] = &["name", "as", "workspace", "action", "on", "expect", "query", "expect_rows", "given"];

pub(crate) struct Test {
    pub(crate) name: String,
    pub(crate) place: Place,
    pub(crate) principal: At<Name>,
    pub(crate) workspace: Option<At<Name>>,
    pub(crate) expects: Expectation,
}

pub(crate) enum Expectation {
    Decision { action: String, on: At<Reference>, allow: bool },
    Query { query: String, given: Vec<GivenRows>, result: QueryResult },
}

pub(crate) enum QueryResult {
    Allowed,
    Denied,
    Rows(Vec<Vec<Value>>),
}

pub(crate) struct GivenRows {
    pub(crate) table: At<Reference>,
    /// Each row's columns and values.
    pub(crate) rows: Vec<Vec<(At<Name>, Value)>>,
}

pub(super) fn read(root: &Node, invariants: &mut Vec<Invariant>, problems: &mut Problems) -> Vec<Test> {
    let mut tests = Vec::new();
    for (key, section) in root.entries().unwrap_or_default() {
        match problems.keep(known_key(&key, &["format", "test", "invariant"])) {
            Some("invariant") => invariants.extend(invariants::read(&section, problems)),
            Some("format") => drop(problems.keep(require_format(&section))),
            Some(_) => {
                for entry in section.list() {
                    let fields = entry.fields(KEYS, problems);
                    tests.extend(fields.and_then(|fields| problems.keep(test(&fields, entry.place))));
                }
            }
            None => {}
        }
    }
    tests
}

fn test(fields: &Fields, place: Place) -> Placed<Test> {
    let refuse = |keys: [&str; 2], cause: &str| match keys.into_iter().find_map(|key| Some((key, fields.get(key)?))) {
        Some((key, stray)) => Err(stray.place.error(format_args!("The key {key} does not belong in a test {cause}."))),
        None => Ok(()),
    };
    let expects = match fields.get("query") {
        Some(query) => {
            refuse(["action", "on"], "with a query")?;
            let result = match (fields.get("expect_rows"), fields.get("expect").map(allows).transpose()?) {
                (Some(rows), None | Some(true)) => {
                    QueryResult::Rows(rows.list().iter().map(expected_row).collect::<Placed<_>>()?)
                }
                (None, Some(true)) => QueryResult::Allowed,
                (None, Some(false)) => QueryResult::Denied,
                _ => return Err(place.error("A test with a query needs either expect_rows or expect.")),
            };
            let given = fields.get("given").map(Node::entries).transpose()?.unwrap_or_default();
            let given = given.iter().map(|(table, rows)| given_rows(table, rows)).collect::<Placed<_>>()?;
            Expectation::Query { query: query.text()?.to_owned(), given, result }
        }
        None => {
            refuse(["expect_rows", "given"], "without a query")?;
            let (action, on) = (fields.require("action")?.text()?.to_owned(), fields.require("on")?.reference()?);
            Expectation::Decision { action, on, allow: allows(fields.require("expect")?)? }
        }
    };
    Ok(Test {
        name: fields.get("name").map(Node::text).transpose()?.map_or_else(|| place.to_string(), str::to_owned),
        principal: fields.require("as")?.name()?,
        workspace: fields.get("workspace").map(Node::name).transpose()?,
        place,
        expects,
    })
}

fn allows(expect: &Node) -> Placed<bool> {
    match expect.text()?.trim().to_lowercase().as_str() {
        "allow" => Ok(true),
        "deny" => Ok(false),
        _ => Err(expect.place.error("Expected \"allow\" or \"deny\".")),
    }
}

fn expected_row(row: &Node) -> Placed<Vec<Value>> {
    if !row.value.is_array() {
        return Err(row.place.error("Each row is a list of values, as in [[1, \"a\"], [2, \"b\"]]."));
    }
    row.list().iter().map(Node::json).collect()
}

fn given_rows(table: &At<&str>, rows: &Node) -> Placed<GivenRows> {
    let cell = |(column, value): &(At<&str>, Node)| Ok((node::name(column)?, value.json()?));
    let rows = rows.list().iter().map(|row| row.entries()?.iter().map(cell).collect()).collect::<Placed<_>>()?;
    Ok(GivenRows { table: node::reference(table)?, rows })
}
