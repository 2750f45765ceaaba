//! All that another engine needs to show a table or view as one principal may see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::plan::{Item, Plan, Printed, Printer, Rows};
use super::{Dialect, Translator};
use crate::sql::backticked;
use crate::*;

/// What an adapter can do beyond applying expressions to one table.
#[derive(Clone, Copy, Default)]
pub struct Features {
    /// It can read mapping tables.
    pub lookups: bool,
    /// It can run a view's query on the base tables.
    pub views: bool,
    /// It can run Wasm functions.
    pub functions: bool,
}

#[derive(Default, Serialize)]
pub struct Enforcement {
    pub row_filter: Option<String>,
    pub masks: BTreeMap<String, String>,
    /// It gives the governed rows by itself, so there is no filter or mask beside it.
    pub query: Option<String>,
    /// The mapping tables among `sources`.
    pub lookups: Vec<String>,
    /// With whose rights they are read.
    pub lookup_owners: BTreeSet<String>,
    /// By name, the tables whose raw rows the SQL reads.
    pub sources: BTreeMap<String, Source>,
    /// By the name that the SQL calls.
    pub functions: BTreeMap<String, WasmFunction>,
}

#[derive(Serialize)]
pub struct Source {
    parts: Vec<Name>,
    columns: Vec<String>,
    types: Vec<String>,
    /// In Lakewarden's SQL. It gives at least the rows that can matter.
    fetch: String,
}

#[derive(Clone, Serialize)]
pub struct WasmFunction {
    module: String,
    handler: String,
    parameters: Vec<String>,
    returns: String,
}

impl WasmFunction {
    /// With a name that only the same code with the same types has.
    pub(super) fn of(definition: &Function, code: &WasmCode) -> (String, Self) {
        let parameters: Vec<_> = definition.parameters.iter().map(|parameter| parameter.data_type.clone()).collect();
        let handler: String = code.handler.bytes().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("lw_{:.24}_{handler}_{}_{}", code.module, parameters.join("_"), definition.returns);
        (
            name,
            Self {
                module: code.module.clone(),
                handler: code.handler.clone(),
                parameters,
                returns: definition.returns.clone(),
            },
        )
    }
}

impl Enforcement {
    /// For a table, or for a view whose rows the other engine has. `restrictions` are the caller's.
    pub fn of_rows(
        caller: &Arc<Decider>,
        dialect: Dialect,
        features: Features,
        table: &Securable,
        restrictions: &Restrictions,
    ) -> Result<Self> {
        if restrictions.is_empty() {
            return Ok(Self::default());
        }
        let needs_joins = features.lookups && !dialect.has_subqueries();
        let translator =
            translator(caller, dialect, Features { lookups: features.lookups && !needs_joins, ..features }, table);
        match translator.all(table, restrictions) {
            Ok((row_filter, masks)) => Ok(Self { row_filter, masks, ..Self::default() }.with_inputs(&translator)),
            Err(_) if needs_joins && table.kind().stores_rows() => Self::of_query(caller, dialect, features, table),
            Err(error) if features.lookups && dialect == Dialect::Spark && table.kind().stores_rows() => {
                Self::of_query(caller, dialect, features, table).map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }

    /// For a table or view, from the raw rows of all tables below it.
    pub fn of_query(caller: &Arc<Decider>, dialect: Dialect, features: Features, object: &Securable) -> Result<Self> {
        let in_form = |keeps_subqueries| {
            let mut translator = translator(caller, dialect, features, object);
            translator.keeps_subqueries = keeps_subqueries;
            Self::of_governed_rows(&translator, caller, object)
        };
        in_form(dialect.has_subqueries())
            .or_else(|error| if dialect == Dialect::Spark { in_form(false) } else { Err(error) })
    }

    fn of_governed_rows(translator: &Translator, caller: &Arc<Decider>, object: &Securable) -> Result<Self> {
        let dialect = translator.dialect;
        let query = || {
            let rows = translator.governed(object, &SecurityContext::of_caller(caller.clone(), FullName::default()))?;
            let mut items = Vec::new();
            for (field, column) in rows.fields.into_iter().zip(&object.columns) {
                let value = translator.stored(field.value?)?;
                items.push(Item { name: dialect.name_of(&column.name)?, sql: value.sql, data_type: value.data_type });
            }
            let all: String = items.iter().map(|item| item.name.as_str()).collect();
            translator.printer.query(&Plan::select(items, rows.plan, None, Rows::All), &all)
        };
        let query = query().map_err(|cause| match cause.class {
            ErrorClass::InvalidPolicy | ErrorClass::LimitExceeded => cause.class.error(format_args!(
                "The {object} has no equal in {}: {}.",
                dialect.name(),
                cause.message.trim_end_matches('.')
            )),
            _ => cause,
        })?;
        Ok(Self { query: Some(query), ..Self::default() }.with_inputs(translator))
    }

    /// Whether it changes or replaces the table's rows.
    pub fn restricts(&self) -> bool {
        self.row_filter.is_some() || !self.masks.is_empty() || self.query.is_some()
    }

    /// Branches that this principal never takes were translated too, so only what the SQL still names counts.
    fn with_inputs(mut self, translator: &Translator) -> Self {
        let all = || self.row_filter.iter().chain(self.masks.values()).chain(&self.query);
        let is_named = |name: &str| all().any(|sql| sql.contains(name));
        let (mut functions, mut printed) = (translator.wasm.take(), translator.printer.printed.take());
        functions.retain(|name, _| is_named(name));
        printed.retain(|printed| is_named(&printed.alias));
        self.functions = functions;
        for Printed { reading, .. } in &printed {
            let name = reading.table.full_name().to_string();
            if let Some(owner) = &reading.looked_up_by {
                self.lookup_owners.insert(owner.as_str().to_owned());
                self.lookups.extend(Some(name.clone()).filter(|name| !self.lookups.contains(name)));
            }
            self.sources.entry(name).or_insert_with(|| Source::of(&reading.table, &printed));
        }
        self
    }
}

fn translator<'a>(caller: &'a Arc<Decider>, dialect: Dialect, features: Features, table: &Securable) -> Translator<'a> {
    let mut translator = Translator::new(caller, dialect);
    (translator.caller, translator.features) = (Some(caller), features);
    if features.lookups || features.views {
        translator.printer = Printer::new(dialect, &table.columns);
    }
    translator
}

impl Source {
    fn of(table: &Securable, printed: &[Printed]) -> Self {
        let uses = || printed.iter().filter(|printed| printed.reading.table.id == table.id);
        let read: BTreeSet<_> = uses().flat_map(|printed| &printed.columns).collect();
        let columns = || read.iter().filter_map(|position| table.columns.get(**position));
        let parts: Option<BTreeSet<_>> = uses().map(|printed| printed.reading.part.as_deref()).collect();
        let filter =
            parts.map(|parts| format!(" WHERE ({})", Vec::from_iter(parts).join(") OR ("))).unwrap_or_default();
        let list: Vec<_> = columns().map(|column| backticked(&column.name)).collect();
        let name: Vec<_> = table.full_name().0.iter().map(|part| backticked(part.as_str())).collect();
        Self {
            parts: table.full_name().0.clone(),
            columns: columns().map(|column| column.name.clone()).collect(),
            types: columns().map(|column| column.data_type.clone()).collect(),
            fetch: format!("SELECT {} FROM {}{filter}", list.join(", "), name.join(".")),
        }
    }
}
