//! A query as a tree of plain steps, and its SQL.
//!
//! Every column has a name that nothing else in the query has. So no name needs a qualifier, none can hide another, and
//! a piece of SQL reads a column exactly if it holds that name. A string that holds one only keeps a column too many.

use std::cell::{Cell, RefCell};

use super::Dialect;
use super::dialect::require_short;
use super::term::Type;
use crate::*;

#[derive(Clone)]
pub(super) struct Item {
    /// Quoted.
    pub(super) name: String,
    pub(super) sql: String,
    pub(super) data_type: Type,
}

impl Item {
    pub(super) fn passed_on(&self) -> Self {
        Self { sql: self.name.clone(), ..self.clone() }
    }
}

#[derive(Clone)]
pub(super) enum Plan {
    /// With an item for each column, whose SQL is the column's real name.
    Table(Reading, Vec<Item>),
    Select(Box<Select>),
    Join(Box<Join>),
    /// `UNION ALL` of two selects, whose items have the same names.
    Union(Box<[Plan; 2]>),
}

/// One use of a table's raw rows.
#[derive(Clone)]
pub(super) struct Reading {
    pub(super) table: Securable,
    /// For a lookup table, the principal with whose rights it is read.
    pub(super) looked_up_by: Option<Name>,
    /// A condition in Lakewarden's SQL that every row which matters passes.
    pub(super) part: Option<String>,
}

#[derive(Clone)]
pub(super) struct Select {
    /// At least one.
    pub(super) items: Vec<Item>,
    pub(super) from: Option<Plan>,
    pub(super) filter: Option<String>,
    pub(super) rows: Rows,
}

#[derive(Clone, PartialEq)]
pub(super) enum Rows {
    All,
    Distinct,
    /// By these columns. With none, there is exactly one row.
    Grouped(Vec<String>),
}

#[derive(Clone)]
pub(super) struct Join {
    pub(super) kind: JoinKind,
    pub(super) left: Plan,
    pub(super) right: Plan,
    /// Without one, every pair of rows matches.
    pub(super) on: Option<String>,
    /// Whether each left row comes out exactly once, so that the join can go if nothing reads its right side.
    pub(super) only_adds_columns: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl Plan {
    pub(super) fn select(items: Vec<Item>, from: Self, filter: Option<String>, rows: Rows) -> Self {
        Self::Select(Select { items, from: Some(from), filter, rows }.into())
    }

    pub(super) fn join(kind: JoinKind, left: Self, right: Self, on: Option<String>) -> Self {
        Self::Join(Join { kind, left, right, on, only_adds_columns: false }.into())
    }

    pub(super) fn filtered(self, filter: Option<String>) -> Self {
        Self::select(self.outputs(), self, filter, Rows::All)
    }

    /// Its columns, each as an item that passes it on.
    pub(super) fn outputs(&self) -> Vec<Item> {
        match self {
            Self::Table(_, items) => items.iter().map(Item::passed_on).collect(),
            Self::Select(select) => select.items.iter().map(Item::passed_on).collect(),
            Self::Join(join) => [join.left.outputs(), join.right.outputs()].concat(),
            Self::Union(sides) => sides.first().map(Self::outputs).unwrap_or_default(),
        }
    }

    /// The number of its steps.
    pub(super) fn size(&self) -> usize {
        1 + match self {
            Self::Table(..) => 0,
            Self::Select(select) => select.from.as_ref().map_or(0, Self::size),
            Self::Join(join) => join.left.size() + join.right.size(),
            Self::Union(sides) => sides.iter().map(Self::size).sum(),
        }
    }

    pub(super) fn reads(&self, name: &str) -> bool {
        match self {
            Self::Table(..) => false,
            Self::Select(select) => {
                select.items.iter().map(|item| &item.sql).chain(&select.filter).any(|sql| sql.contains(name))
                    || select.from.as_ref().is_some_and(|from| from.reads(name))
            }
            Self::Join(join) => {
                join.on.as_ref().is_some_and(|on| on.contains(name)) || join.left.reads(name) || join.right.reads(name)
            }
            Self::Union(sides) => sides.iter().any(|side| side.reads(name)),
        }
    }
}

/// A reading that was printed, with its alias and the positions of the columns that it takes.
pub(super) struct Printed {
    pub(super) alias: String,
    pub(super) reading: Reading,
    pub(super) columns: Vec<usize>,
}

pub(super) struct Printer {
    dialect: Dialect,
    /// How many underscores the names of columns need, so that none is a column of the governed table.
    underscores: usize,
    names: Cell<usize>,
    pub(super) printed: RefCell<Vec<Printed>>,
}

impl Printer {
    pub(super) fn new(dialect: Dialect, beside: &[Column]) -> Self {
        let taken = beside.iter().filter_map(|column| {
            let name = column.name.to_lowercase();
            Some(name.strip_prefix("lw")?.bytes().take_while(|byte| *byte == b'_').count())
        });
        Self { dialect, underscores: taken.max().unwrap_or(0) + 1, names: 0.into(), printed: RefCell::default() }
    }

    pub(super) fn new_name(&self) -> String {
        self.names.set(self.names.get() + 1);
        let mark = if self.dialect == Dialect::Spark { '`' } else { '"' };
        format!("{mark}lw{}{}{mark}", "_".repeat(self.underscores), self.names.get())
    }

    pub(super) fn item(&self, sql: String, data_type: Type) -> Item {
        Item { name: self.new_name(), sql, data_type }
    }

    /// A `SELECT` of the columns that `wanted` reads, and of one at least.
    pub(super) fn query(&self, plan: &Plan, wanted: &str) -> Result<String> {
        let sql = match plan {
            Plan::Table(reading, items) => {
                let (alias, kept) = (self.new_name(), kept(items, wanted));
                let list = kept.iter().map(|(_, item)| format!("{alias}.{} AS {}", item.sql, item.name));
                let (list, table) = (Vec::from_iter(list).join(", "), self.dialect.table_name(&reading.table)?);
                let (sql, columns) = (format!("SELECT {list} FROM {table} AS {alias}"), kept.iter().map(|kept| kept.0));
                self.printed.borrow_mut().push(Printed { alias, reading: reading.clone(), columns: columns.collect() });
                sql
            }
            Plan::Select(select) => self.select(select, wanted)?,
            Plan::Join(_) => self.query(&plan.clone().filtered(None), wanted)?,
            Plan::Union(sides) => {
                let [left, right] = &**sides;
                format!("{} UNION ALL {}", self.query(left, wanted)?, self.query(right, wanted)?)
            }
        };
        require_short(&sql).map(|()| sql)
    }

    fn select(&self, Select { items, from, filter, rows }: &Select, wanted: &str) -> Result<String> {
        let items = if *rows == Rows::Distinct { items.iter().enumerate().collect() } else { kept(items, wanted) };
        let list = items.iter().map(|(_, Item { name, sql, .. })| match sql == name {
            true => name.clone(),
            false => format!("{sql} AS {name}"),
        });
        let (list, distinct) =
            (Vec::from_iter(list).join(", "), if *rows == Rows::Distinct { "DISTINCT " } else { "" });
        let mut rest = filter.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        if let Rows::Grouped(keys) = rows
            && !keys.is_empty()
        {
            rest += &format!(" GROUP BY {}", keys.join(", "));
        }
        let from = from.as_ref().map(|from| self.relation(from, &format!("{list}{rest}"))).transpose()?;
        Ok(format!("SELECT {distinct}{list}{}{rest}", from.map(|from| format!(" FROM {from}")).unwrap_or_default()))
    }

    /// What can follow `FROM`.
    pub(super) fn relation(&self, plan: &Plan, wanted: &str) -> Result<String> {
        let derived = |plan: &Plan, wanted: &str| Ok(format!("({}) AS {}", self.query(plan, wanted)?, self.new_name()));
        let Plan::Join(join) = plan else { return derived(plan, wanted) };
        if join.only_adds_columns && join.right.outputs().iter().all(|item| !wanted.contains(&item.name)) {
            return self.relation(&join.left, wanted);
        }
        let on = join.on.as_deref().unwrap_or("TRUE");
        let wanted = format!("{wanted} {on}");
        let (left, right) = (self.relation(&join.left, &wanted)?, derived(&join.right, &wanted)?);
        Ok(match join.kind {
            JoinKind::Inner if join.on.is_none() => format!("{left} CROSS JOIN {right}"),
            JoinKind::Inner => format!("{left} JOIN {right} ON {on}"),
            JoinKind::Left => format!("{left} LEFT JOIN {right} ON {on}"),
            JoinKind::Right => format!("{left} RIGHT JOIN {right} ON {on}"),
            JoinKind::Full => format!("{left} FULL JOIN {right} ON {on}"),
        })
    }
}

fn kept<'a>(items: &'a [Item], wanted: &str) -> Vec<(usize, &'a Item)> {
    let read: Vec<_> = items.iter().enumerate().filter(|(_, item)| wanted.contains(&item.name)).collect();
    if read.is_empty() { items.iter().enumerate().take(1).collect() } else { read }
}
