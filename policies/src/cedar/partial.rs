//! Evaluates rules with the row, or the principal too, left unknown. Cedar calls this experimental,
//! so no other module uses it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use cedar_policy::{
    PartialEntities, PartialEntityUid, PartialRequest, Policy, PolicySet, Schema, ValidationMode, ValidationWarning,
    Validator,
};
use sqlparser::ast::{Expr, Value, visit_expressions_mut};

use super::entities::{Request, Subject};
use super::reading::{Flaw, flaw};
use super::residual::ToSql;
use super::{READ_ROW, UNMASK, internal, slice};
use crate::memo::{CacheKey, Memo};
use crate::*;

type Filter = Arc<(Arc<Expr>, Vec<Name>)>;

/// The attributes that principals have, each with a value that shows its type.
pub type AttributeTypes = BTreeMap<String, Attribute>;

/// Cedar's type for a column's, where every value carries over exactly.
fn cedar_type(sql_type: &str) -> Option<&'static str> {
    let decimal = sql_type.strip_prefix("decimal(").and_then(|digits| digits.strip_suffix(')')?.split_once(','));
    match (sql_type, decimal.and_then(|(precision, scale)| precision.parse::<u8>().ok().zip(scale.parse::<u8>().ok())))
    {
        ("string", _) => Some("String"),
        ("boolean", _) => Some("Bool"),
        ("tinyint" | "smallint" | "int" | "bigint", _) => Some("Long"),
        // Cedar's decimals have a narrower range, but they are only ever compared.
        (_, Some(_)) => Some("decimal"),
        _ => None,
    }
}

/// The schema's text, with these attributes for principals and these columns for rows.
fn schema_text<'a>(attributes: &AttributeTypes, columns: impl Iterator<Item = &'a Column>) -> Result<String> {
    let field = |name: &str, cedar_type| format!("\"{}\"?: {cedar_type}", name.to_lowercase().escape_debug());
    let attributes = attributes.iter().map(|(name, sample)| {
        field(
            name,
            match sample {
                Attribute::Flag(_) => "Bool",
                Attribute::Number(_) => "Long",
                Attribute::Text(_) => "String",
                Attribute::Numbers(_) => "Set<Long>",
                Attribute::Texts(_) => "Set<String>",
            },
        )
    });
    let columns = columns.map(|column| match cedar_type(&column.data_type) {
        Some(cedar_type) => Ok(field(&column.name, cedar_type)),
        None => bail!(
            InvalidPolicy,
            "the column {} is {}, and a rule reads only strings, integers, decimals and booleans",
            column.name,
            column.data_type
        ),
    });
    let (attributes, columns) =
        (attributes.collect::<Vec<_>>().join(", "), columns.collect::<Result<Vec<_>>>()?.join(", "));
    // Split first, so that no name can be taken for a place to fill.
    let mut parts = super::SCHEMA.splitn(3, "{}");
    let mut next = || parts.next().unwrap_or_default();
    Ok(format!("{}{{{attributes}}}{}{{{columns}}}{}", next(), next(), next()))
}

/// The text of the Cedar schema, with these attributes for principals and no columns for rows.
pub fn cedar_schema(attributes: &AttributeTypes) -> Result<String> {
    schema_text(attributes, std::iter::empty())
}

fn schema(text: String) -> Result<Arc<Validator>> {
    static PARSED: Memo<Arc<Validator>> = Memo::new(256);
    PARSED.get(&CacheKey::of(&text), || Ok(Arc::new(Validator::new(text.parse::<Schema>().map_err(internal)?))))
}

/// What remains of a forbid once the request is known but for its context. `None` if it cannot apply.
fn remainder(policy: Policy, request: Request, principal_is_known: bool, schema: &Schema) -> Result<Option<Policy>> {
    let invalid = |error: &dyn std::fmt::Display| ErrorClass::InvalidPolicy.error(error);
    let Request { request, entities } = request;
    let (Some(principal), Some(action), Some(resource)) = (request.principal(), request.action(), request.resource())
    else {
        return Err(internal("a part is missing"));
    };
    let known =
        PartialEntityUid::new(principal.type_name().clone(), principal_is_known.then(|| principal.id().clone()));
    let resource = PartialEntityUid::from_concrete(resource.clone());
    let request = PartialRequest::new(known, action.clone(), resource, None, schema).map_err(internal)?;
    let entities = PartialEntities::from_concrete(entities, schema).map_err(internal)?;
    let (id, set) = (policy.id().clone(), PolicySet::from_policies([policy]).map_err(internal)?);
    let response = set
        .tpe(&request, &entities, schema)
        .map_err(|_| invalid(&"it does not fit the types of these columns and attributes"))?;
    if response.error_forbids().next().is_some() {
        return Err(invalid(&"it fails to evaluate"));
    }
    Ok(response.get_policy(&id).filter(|_| response.false_forbids().next().is_none()))
}

impl Rule {
    fn columns_in<'a>(&self, table: &'a Object) -> impl Iterator<Item = &'a Column> {
        self.row_columns.iter().filter_map(|name| table.column(name))
    }

    /// The rows that this forbid leaves to a principal, as SQL over the columns given with it. `None` is all rows.
    pub(crate) fn row_filter(&self, facts: &dyn Facts, subject: &Subject, table: &Securable) -> Result<Option<Filter>> {
        static FILTERS: Memo<Option<Filter>> = Memo::new(50_000);
        let mut shape = CacheKey::of(());
        self.observe(facts, subject, table, &mut shape)?;
        self.row_columns.iter().for_each(|name| shape.add(table.column(name).map(|column| &column.data_type)));
        FILTERS.get(&shape, || {
            Ok(self
                .evaluate_without_row(facts, subject, table)?
                .map(|(filter, columns)| Arc::new((filter.into(), columns))))
        })
    }

    fn evaluate_without_row(
        &self,
        facts: &dyn Facts,
        subject: &Subject,
        table: &Securable,
    ) -> Result<Option<(Expr, Vec<Name>)>> {
        let (attributes, request) =
            (&subject.principal.attributes, || subject.data_request(facts, READ_ROW, table, None));
        let exact = schema_text(attributes, self.columns_in(table)).and_then(schema);
        let exact = exact
            .and_then(|typed| remainder(Policy::clone(&*slice::parse(&self.text)?), request()?, true, typed.schema()));
        let remainder = match exact {
            Ok(remainder) => remainder,
            // Columns of other types do not matter in a table that the rule passes over anyway.
            Err(error) => {
                let untyped = schema(schema_text(attributes, std::iter::empty())?)?;
                remainder(self.without_row_tests()?, request()?, true, untyped.schema())?
                    .map_or(Ok(None), |_| Err(error))?
            }
        };
        let Some(remainder) = remainder else { return Ok(None) };
        let workspace = subject.workspace_id();
        let mut translator = ToSql::new(&workspace);
        let mut condition = translator.condition(&remainder)?;
        // A column that the table never had is absent, as a NULL is.
        let _ = visit_expressions_mut(&mut condition, |part| {
            if matches!(part, Expr::Identifier(name) if Name::new(&name.value).is_ok_and(|name| table.column(&name).is_none()))
            {
                *part = Expr::value(Value::Null);
            }
            ControlFlow::<()>::Continue(())
        });
        let filter = sql::simplify(sql::not(condition));
        Ok(Some((filter, translator.columns.into_iter().collect())).filter(|(filter, _)| *filter != sql::boolean(true)))
    }

    /// Whether this forbid could filter the table, or with `column` mask that, for anyone at all.
    pub fn may_reach(
        &self,
        facts: &dyn Facts,
        table: &Securable,
        column: Option<&Column>,
        attributes: &AttributeTypes,
    ) -> Result<bool> {
        let anyone = Arc::new(Principal::new(PrincipalId(0), Name::built_in("anyone"), PrincipalKind::User));
        let subject = Subject::load(facts, anyone, &Securable::load(facts, DEFAULT_WORKSPACE)?)?;
        let request = subject.data_request(facts, if column.is_some() { UNMASK } else { READ_ROW }, table, column)?;
        let untyped = schema(schema_text(attributes, std::iter::empty())?)?;
        Ok(remainder(self.without_row_tests()?, request, false, untyped.schema())?.is_some())
    }

    /// Whether its types allow it to hold for any user at all.
    pub fn can_ever_apply(&self, attributes: &AttributeTypes) -> Result<bool> {
        // A group can be asked about, but it is a user who runs a statement.
        let validator = schema(schema_text(attributes, std::iter::empty())?.replace("[User, Group]", "[User]"))?;
        let result = validator.validate(
            &PolicySet::from_policies([self.without_row_tests()?]).map_err(internal)?,
            ValidationMode::Strict,
        );
        let is_never = |warning| {
            matches!(warning, &ValidationWarning::ImpossiblePolicy(_) | &ValidationWarning::InvalidActionApplication(_))
        };
        Ok(!result.validation_warnings().any(is_never))
    }

    /// Checks it against the schema, with the row of `table`. Offsets are into [`Rule::text`].
    pub fn validate(&self, attributes: &AttributeTypes, table: Option<&Object>) -> Result<Vec<Flaw>> {
        let validator = schema(schema_text(attributes, table.into_iter().flat_map(|table| self.columns_in(table)))?)?;
        let policy = slice::parse(&self.text)?;
        let result = validator
            .validate(&PolicySet::from_policies([Policy::clone(&policy)]).map_err(internal)?, ValidationMode::Strict);
        let never_applies =
            |warning: &&ValidationWarning| matches!(warning, ValidationWarning::InvalidActionApplication(_));
        let warnings = result.validation_warnings().filter(never_applies).map(|warning| flaw(warning));
        let mut flaws: Vec<_> = result.validation_errors().map(|error| flaw(error)).chain(warnings).collect();
        for (_, message) in &mut flaws {
            *message = message.replace(&format!("for policy `{}`, ", policy.id()), "");
            if let Some((column, _)) = message.strip_prefix("attribute `row.").and_then(|rest| rest.split_once('`')) {
                *message = format!(
                    "a NULL is an absent attribute, so write `context.row has {column} && …` before reading it"
                );
            }
            if message.contains("saw decimal") {
                *message += ". Compare a decimal as in price.lessThan(decimal(\"9.99\"))";
            }
        }
        flaws.sort();
        flaws.dedup_by_key(|(offset, _)| *offset);
        Ok(flaws)
    }
}
