//! What a table asks of its rows, and the values that it supplies: defaults, generated columns and identities.

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::{and, is_not_null};
use lakewarden_policies::sql;
use lakewarden_policies::sql::Token;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, is_null};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use futures::StreamExt;
use lakewarden_audit::Audited;
use lakewarden_dialect::SessionZone;
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::{RowCheck, columns_read};
use lakewarden_policies::sql::{Lexed, ast};
use lakewarden_policies::*;
use lakewarden_storage::{DEFAULT, GENERATED, NewRows, TableMetadata};

use crate::bind::constants::column_default;
use crate::binder::Binder;
use crate::literals::literal;
use crate::plan::BoundPlan;

/// Columns are given by their positions.
#[derive(Clone)]
pub struct RowRules {
    pub table: TableMetadata,
    pub schema: SchemaRef,
    /// Each with what it is called.
    pub conditions: Vec<(String, Arc<RowCheck>)>,
    /// The writer's row filters.
    pub(super) filter: Arc<RowCheck>,
    pub(super) generated: BTreeMap<usize, Arc<dyn PhysicalExpr>>,
    /// A default that cannot be computed stops only the writes that need it.
    defaults: BTreeMap<usize, Result<ScalarValue>>,
    supplies_values: bool,
    /// Generated and identity columns to which the statement gives a value of its own in every row.
    given: BTreeSet<usize>,
}

pub(super) fn arrow_failed(error: ArrowError) -> Error {
    explain_error(error.into())
}

fn within(name: impl std::fmt::Display) -> impl Fn(Error) -> Error {
    move |error| error.class.error(format_args!("In {name}: {}", error.message))
}

/// Whether the SQL names the field, something inside it, or a struct around it as a whole.
fn names_path(sql: &str, path: &[String]) -> bool {
    let Ok(lexed) = Lexed::new(sql) else { return true };
    let tokens: Vec<_> = lexed.tokens().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let is = |token: Option<&&Token>, name: Option<&String>| matches!((token, name), (Some(Token::Word(word)), Some(name)) if word.value.to_lowercase() == name.to_lowercase());
    let is_other_field = |at: usize| {
        tokens.get(at + 1) == Some(&&Token::Period) && path.len() > 1 && !is(tokens.get(at + 2), path.get(1))
    };
    (0..tokens.len()).any(|at| is(tokens.get(at), path.first()) && !is_other_field(at))
}

impl RowRules {
    pub async fn of(binder: &Binder, table: TableMetadata) -> Result<Self> {
        let (schema, mut generated, mut defaults) = (table.schema(), BTreeMap::new(), BTreeMap::new());
        let compile = |(name, sql): (String, String)| {
            let check = Lexed::new(&sql).and_then(|lexed| binder.constraint(lexed.function_body()?, &schema));
            Ok((format!("{name} ({sql})"), Arc::new(check.map_err(within(&name))?)))
        };
        let conditions = table.conditions()?.into_iter().map(compile).collect::<Result<_>>()?;
        for (position, field) in schema.fields().iter().enumerate() {
            if let Some(sql) = field.metadata().get(GENERATED) {
                let value = binder.gate()?.computed(
                    Lexed::new(sql)?.function_body()?,
                    &schema,
                    SessionZone::Utc,
                    Some(field.data_type()),
                );
                generated.insert(position, value.map_err(within(format!("the generated column {}", field.name())))?);
            } else if let Some(sql) = field.metadata().get(DEFAULT) {
                let value = column_default(binder, sql, field).await;
                defaults.insert(position, value.map_err(within(format!("the default of {}", field.name()))));
            }
        }
        Ok(Self {
            table,
            schema,
            conditions,
            filter: RowCheck(Vec::new()).into(),
            generated,
            defaults,
            supplies_values: true,
            given: BTreeSet::new(),
        })
    }

    /// For rows that have been in a table of this kind, and have all their values.
    #[must_use]
    pub fn for_whole_rows(self) -> Self {
        Self { supplies_values: false, ..self }
    }

    /// For a definition that is new.
    pub fn require_sound(&self) -> Result<()> {
        self.defaults.values().try_for_each(|value| value.clone().map(drop))?;
        match self.generated_from().find(|(_, inputs)| inputs.iter().any(|input| self.is_supplied(*input))) {
            Some((position, _)) => {
                bail!(
                    InvalidArgument,
                    "The generated column {} cannot be made from a generated column.",
                    self.schema.field(position).name()
                )
            }
            None => Ok(()),
        }
    }

    /// Each generated column, with the columns that it is made from.
    pub fn generated_from(&self) -> impl Iterator<Item = (usize, BTreeSet<usize>)> {
        self.generated.iter().map(|(position, value)| (*position, columns_read(value)))
    }

    /// A constraint or generated column whose SQL names the column or field. A column's own rule follows it.
    pub fn reader_of(&self, path: &[String]) -> Option<String> {
        let position =
            self.schema.fields().iter().position(|field| {
                path.first().is_some_and(|name| name.to_lowercase() == field.name().to_lowercase())
            })?;
        let own_rule = format!("the rule of the generated column {}", self.schema.field(position).name());
        let mut written = self.table.conditions().ok()?;
        written.truncate(written.len() - self.table.required_fields().len());
        let reads = |((name, sql), (_, check)): &((String, String), &(String, Arc<RowCheck>))| {
            check.columns().any(|read| read.contains(&position)) && names_path(sql, path) && *name != own_rule
        };
        written.into_iter().zip(&self.conditions).find(reads).map(|((name, _), _)| name)
    }

    pub(super) fn is_identity(&self, position: usize) -> bool {
        self.table.identities().iter().any(|identity| identity.position == position)
    }

    pub(super) fn is_supplied(&self, position: usize) -> bool {
        self.generated.contains_key(&position) || self.is_identity(position)
    }

    pub(super) fn has_default(&self, position: usize) -> bool {
        self.defaults.contains_key(&position)
    }

    /// It is NULL for a column without one.
    pub(super) fn default_of(&self, position: usize) -> Result<ScalarValue> {
        let null = || ScalarValue::try_new_null(self.schema.field(position).data_type()).map_err(explain_error);
        self.defaults.get(&position).cloned().unwrap_or_else(null)
    }

    pub(super) fn default_as_sql(&self, position: usize) -> Result<ast::Expr> {
        Lexed::new(&literal(&self.default_of(position)?.to_array().map_err(explain_error)?, 0)?)?.expression()
    }

    /// Replaces the keyword `DEFAULT`, and says whether the value was that.
    pub fn fill_in_default(&self, position: usize, value: &mut ast::Expr) -> Result<bool> {
        let is_default = matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"));
        if is_default {
            *value = self.default_as_sql(position)?;
        }
        Ok(is_default)
    }

    /// A NULL in one of these columns is then the statement's own, and does not ask for the table's value.
    pub fn expect_values_for(&mut self, positions: impl IntoIterator<Item = usize>) {
        self.given = positions.into_iter().filter(|position| self.is_supplied(*position)).collect();
    }

    /// Fails if the table has supplied a value in a row to which the statement gave NULL.
    pub(super) fn require_nulls_kept(
        &self,
        position: usize,
        was_null: &BooleanArray,
        rows: &RecordBatch,
    ) -> Result<()> {
        let is_replaced =
            is_not_null(rows.column(position)).and_then(|now| and(was_null, &now)).map_err(arrow_failed)?;
        if is_replaced.true_count() > 0 { Err(self.null_refusal(position)) } else { Ok(()) }
    }

    /// For a value beside `DEFAULT`, where a NULL could not be told from that later.
    pub fn refuse_null(&self, position: usize, value: &mut ast::Expr) -> Result<()> {
        match value {
            _ if !self.is_supplied(position) => {}
            ast::Expr::Value(literal) if literal.value == ast::Value::Null => return Err(self.null_refusal(position)),
            ast::Expr::Value(_) => {}
            computed => {
                let failure = sql::call("raise_error", [sql::string(&self.null_refusal(position).message)]);
                *computed = sql::call("coalesce", [computed.clone(), failure]);
            }
        }
        Ok(())
    }

    fn null_refusal(&self, position: usize) -> Error {
        ErrorClass::ConstraintViolation.error(format_args!(
            "A row gives NULL to the generated column {}. Leave the column out, or write DEFAULT. Nothing was written.",
            self.schema.field(position).name()
        ))
    }

    /// By a column's name in lower case, its value for the rows of a file that lacks it.
    pub fn fillers(&self) -> Result<HashMap<String, ScalarValue>> {
        let filled =
            self.schema.fields().iter().enumerate().filter(|(at, _)| self.has_default(*at) || self.is_supplied(*at));
        filled.map(|(position, field)| Ok((field.name().to_lowercase(), self.default_of(position)?))).collect()
    }

    /// Whether rows can be checked before the table has supplied its values.
    pub fn takes_rows_as_given(&self) -> bool {
        self.generated.is_empty() && self.table.identities().is_empty()
    }

    /// A row that the table refuses, and why. No value of it is told.
    pub fn first_breach(&self, rows: &RecordBatch) -> Result<Option<(usize, Error)>> {
        let broken = |what: String| ErrorClass::ConstraintViolation.error(format_args!("{what}. Nothing was written."));
        for (field, column) in self.schema.fields().iter().zip(rows.columns()).filter(|(field, _)| !field.is_nullable())
        {
            if let Some(row) = column.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                return Ok(Some((
                    row,
                    broken(format!("The column {} is NOT NULL, and a row has no value for it", field.name())),
                )));
            }
        }
        for (name, condition) in &self.conditions {
            if let Some(row) = condition.first_failure(rows)? {
                return Ok(Some((row, broken(format!("A row breaks {name}")))));
            }
        }
        let hidden = || {
            ErrorClass::PolicyRestrictsOperation
                .error("A new row does not pass your row filter on this table. Nothing was written.")
        };
        Ok(self.filter.first_failure(rows)?.map(|row| (row, hidden())))
    }

    /// Columns that have the table's types, as rows of the table. A NULL in a generated column stands for its value.
    pub(super) fn admit(&self, mut columns: Vec<ArrayRef>, count: usize, are_new: bool) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let unchecked = |columns: &[ArrayRef]| {
            let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
            RecordBatch::try_new_with_options(
                Schema::new(fields.collect::<Vec<_>>()).into(),
                columns.to_vec(),
                &options,
            )
            .map_err(arrow_failed)
        };
        for identity in self.table.identities().iter().filter(|_| are_new && self.supplies_values) {
            if let Some(column) = columns.get_mut(identity.position) {
                *column = identity.fill(column)?;
            }
        }
        for (position, value) in self.generated.iter().filter(|_| self.supplies_values) {
            let rows = unchecked(&columns)?;
            if let Some(column) = columns.get_mut(*position).filter(|column| column.null_count() > 0) {
                let values =
                    value.evaluate(&rows).and_then(|values| values.into_array(count)).map_err(explain_error)?;
                let filled =
                    cast(&values, column.data_type()).and_then(|values| zip(&is_null(column)?, &values, column));
                *column = filled.map_err(arrow_failed)?;
            }
        }
        match self.first_breach(&unchecked(&columns)?)? {
            Some((_, error)) => Err(error),
            None => RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(arrow_failed),
        }
    }

    /// Runs the plan, and fails at the first batch with a row that the table refuses.
    pub async fn admitted(&self, plan: BoundPlan, audited: Audited) -> Result<NewRows> {
        let rules = self.clone();
        let admit = move |given: RecordBatch| {
            let rows = rules.admit(given.columns().to_vec(), given.num_rows(), true)?;
            for position in &rules.given {
                rules.require_nulls_kept(*position, &is_null(given.column(*position)).map_err(arrow_failed)?, &rows)?;
            }
            Ok(rows)
        };
        Ok(plan.execute(audited).await?.map(move |rows| admit(rows.map_err(explain_error)?)).boxed())
    }
}
