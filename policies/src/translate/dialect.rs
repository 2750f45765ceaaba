//! How each engine writes names, strings and the operations in `functions.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::term::{Term, Type};
use super::translator::refuse;
use crate::{Result, Securable, bail};

/// A template can repeat an argument, which multiplies the text at each level of nesting.
const MAX_SQL_BYTES: usize = 4 << 20;
const POSTGRES_NAME_BYTES: usize = 63;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    DataFusion,
    DuckDb,
    Polars,
    Postgres,
    Spark,
    Trino,
}

/// By operation and dialect.
static TEMPLATES: LazyLock<HashMap<(&str, &str), &str>> = LazyLock::new(|| {
    let (mut templates, mut operation) = (HashMap::new(), "");
    for line in include_str!("functions.txt").lines().filter(|line| !line.starts_with('#')) {
        match line.strip_prefix("  ").and_then(|line| line.split_once(": ")) {
            Some((dialects, template)) => {
                templates.extend(dialects.split(", ").map(|dialect| ((operation, dialect), template)))
            }
            None => operation = line,
        }
    }
    templates
});

impl Dialect {
    pub const ALL: [Self; 6] = [Self::DataFusion, Self::DuckDb, Self::Polars, Self::Postgres, Self::Spark, Self::Trino];

    pub fn name(self) -> &'static str {
        match self {
            Self::DataFusion => "datafusion",
            Self::DuckDb => "duckdb",
            Self::Polars => "polars",
            Self::Postgres => "postgres",
            Self::Spark => "spark",
            Self::Trino => "trino",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        match Self::ALL.into_iter().find(|dialect| dialect.name().eq_ignore_ascii_case(name)) {
            Some(dialect) => Ok(dialect),
            None => bail!(
                InvalidArgument,
                "The dialect {name:?} is unknown. They are: {}.",
                Self::ALL.map(Self::name).join(", ")
            ),
        }
    }

    pub(super) fn name_of(self, column: &str) -> Result<String> {
        match self {
            // Spark substitutes variables everywhere, and PostgreSQL cuts a long name short.
            Self::Spark if column.contains("${") => refuse("a name that holds ${"),
            Self::Postgres if column.len() > POSTGRES_NAME_BYTES => {
                refuse(format_args!("a name of over {POSTGRES_NAME_BYTES} bytes"))
            }
            Self::Spark => Ok(crate::sql::backticked(column)),
            _ => Ok(format!("\"{}\"", column.replace('"', "\"\""))),
        }
    }

    /// Trino finds the table itself. For any other engine, the adapter binds one name that holds all three parts.
    pub(super) fn table_name(self, table: &Securable) -> Result<String> {
        match self {
            Self::Trino => Ok(table
                .full_name()
                .0
                .iter()
                .map(|part| self.name_of(part.as_str()))
                .collect::<Result<Vec<_>>>()?
                .join(".")),
            _ => self.name_of(&table.full_name().to_string()),
        }
    }

    pub(super) fn has_subqueries(self) -> bool {
        !matches!(self, Self::DataFusion | Self::Polars)
    }

    pub(super) fn string(self, text: &str) -> Result<String> {
        Ok(match self {
            _ if text.contains('\0') => return refuse("a string with the character NUL"),
            Self::Spark => crate::sql::quote_string(text).replace("${", "\\u0024{"),
            // A plain string's backslashes depend on a setting.
            Self::Postgres if text.contains('\\') => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
            _ => format!("'{}'", text.replace('\'', "''")),
        })
    }

    pub(super) fn type_name(self, data_type: &Type) -> Result<String> {
        let name = match data_type {
            Type::Decimal { precision, scale } => self.apply(
                "type_decimal",
                &[precision, scale].map(|digits| Term::integer((*digits).into())).each_ref(),
                Type::Null,
            ),
            other => self.apply(&format!("type_{other}"), &[], Type::Null),
        };
        name.map(|name| name.sql).or_else(|_| refuse(format_args!("the type {data_type}")))
    }

    pub(super) fn apply(self, operation: &str, arguments: &[&Term], data_type: Type) -> Result<Term> {
        let template = [self.name(), "*"].into_iter().find_map(|dialect| TEMPLATES.get(&(operation, dialect)).copied());
        let Some(template) = template.filter(|template| *template != "-") else {
            return refuse(format_args!("the function {}", if operation == "sha256" { "sha2" } else { operation }));
        };
        // In one pass, since an argument can hold `{1}` itself.
        let (mut sql, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once('{') {
            let slot = arguments
                .iter()
                .zip(["0}", "1}", "2}"])
                .find_map(|(argument, slot)| Some((argument.operand(), after.strip_prefix(slot)?)));
            let (filling, after) = slot.unwrap_or(("{".to_owned(), after));
            sql.extend([before, &filling]);
            rest = after;
        }
        require_short(&sql)?;
        Ok(Term {
            is_atom: is_one_call(template),
            may_be_wider: arguments.iter().any(|argument| argument.may_be_wider),
            ..Term::atom(sql + rest, data_type)
        })
    }
}

pub(super) fn require_short(sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES {
        bail!(LimitExceeded, "it would take more than {} MiB of SQL", MAX_SQL_BYTES >> 20);
    }
    Ok(())
}

/// Whether the first parenthesis follows a bare name and closes at the very end.
fn is_one_call(template: &str) -> bool {
    let Some((name, inside)) = template.strip_suffix(')').and_then(|rest| rest.split_once('(')) else { return false };
    let outside_strings = inside.split('\'').step_by(2).flat_map(str::chars);
    let mut depths = outside_strings.scan(0, |depth, c| {
        *depth += i32::from(c == '(') - i32::from(c == ')');
        Some(*depth)
    });
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && depths.all(|depth| depth >= 0)
}
