//! Walks a filter or mask. Whatever no module here has a case for is refused.

use std::collections::{BTreeMap, HashSet};

use sqlparser::ast::{BinaryOperator, CastKind, DataType, Expr, TrimWhereField, UnaryOperator, Value};

use super::Dialect;
use super::term::{Term, Type};
use crate::sql::{Lexed, Token};
use crate::*;

/// Bounds functions that each call another twice.
const MAX_STEPS: usize = 200_000;

/// Why an expression has no equal in a dialect.
pub(super) fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(ErrorClass::InvalidPolicy.error(format_args!("{what} is not on the list of what can be expressed")))
}

pub struct Translator<'a> {
    decider: &'a Decider,
    pub(super) dialect: Dialect,
    /// Whether a branch that this principal never takes must be expressible too.
    pub(super) is_exhaustive: bool,
    steps: std::cell::Cell<usize>,
}

/// The function being translated, and what its parameters stand for.
pub(super) struct Frame<'a> {
    function: Option<&'a Securable>,
    parameters: Vec<(&'a Name, Term)>,
    depth: usize,
}

const OUTSIDE: Frame = Frame { function: None, parameters: Vec::new(), depth: 0 };

impl<'a> Translator<'a> {
    pub fn new(decider: &'a Decider, dialect: Dialect) -> Self {
        Self { decider, dialect, is_exhaustive: false, steps: 0.into() }
    }

    pub fn exhaustive(decider: &'a Decider, dialect: Dialect) -> Self {
        Self { is_exhaustive: true, ..Self::new(decider, dialect) }
    }

    /// The one row filter and the masks by column, without those that hide nothing.
    pub fn all(
        &self,
        table: &Securable,
        restrictions: &Restrictions,
    ) -> Result<(Option<String>, BTreeMap<String, String>)> {
        let explain = |restriction: &Restriction, cause: Error| {
            let (name, dialect) = (&restriction.name, self.dialect.name());
            ErrorClass::InvalidPolicy.error(format_args!(
                "The policy {name} has no equal in {dialect}: {}.",
                cause.message.trim_end_matches('.')
            ))
        };
        let mut filter = Term::flag(true);
        for restriction in &restrictions.filters {
            filter = self
                .connect(false, Ok(filter), self.restriction(table, restriction))
                .map_err(|cause| explain(restriction, cause))?;
        }
        let mut masks = BTreeMap::new();
        for Mask { column, with } in &restrictions.masks {
            let mask = self.mask(table, column, with).map_err(|cause| explain(with, cause))?;
            masks.extend(table.column(column).map(|column| column.name.clone()).zip(mask));
        }
        let filter = if filter.is_null() { Term::flag(false) } else { filter };
        Ok(((filter.truth() != Some(true)).then_some(filter.sql), masks))
    }

    fn mask(&self, table: &Securable, column: &Name, with: &Restriction) -> Result<Option<String>> {
        let (raw, masked) = (self.column(table, column)?, self.restriction(table, with)?);
        if masked.sql == raw.sql {
            return Ok(None);
        }
        let masked = self.widen(masked, &raw.data_type)?;
        Ok(Some(match &raw.data_type {
            // Each engine has its own names for these types, but can take the type from the column.
            Type::Other(_) if masked.is_null() => format!("CASE WHEN FALSE THEN {} END", raw.sql),
            Type::Integer(_) | Type::Decimal { .. } => self.cast(&masked, &raw.data_type)?.sql,
            _ if masked.is_null() => self.cast(&masked, &raw.data_type)?.sql,
            _ => masked.sql,
        }))
    }

    fn column(&self, table: &Securable, name: &Name) -> Result<Term> {
        let Some(column) = table.column(name) else { bail!(InvalidPolicy, "the table has no column {name}") };
        let stored = Term::atom(self.dialect.name_of(&column.name)?, Type::named(&column.data_type));
        if column.padded { self.call("rtrim", vec![stored]) } else { Ok(stored) }
    }

    /// A broken policy closes its table, even to those who never reach the broken branch.
    fn require_intact(&self, function: &Securable) -> Result<()> {
        let (mut pending, mut seen) = (vec![function.clone()], HashSet::new());
        while let Some(user) = pending.pop() {
            let has_sources = |body: &&Body| !(body.relations.is_empty() && body.functions.is_empty());
            if let Some(body) = user.body().filter(has_sources).filter(|_| seen.insert(user.id)) {
                pending.extend(sources(&self.decider.as_principal(user.owner)?, body)?);
            }
        }
        Ok(())
    }

    fn restriction(&self, table: &Securable, restriction: &Restriction) -> Result<Term> {
        restriction.function.iter().try_for_each(|function| self.require_intact(function))?;
        let mut parameters = Vec::new();
        for Binding { parameter, argument } in &restriction.bindings {
            let data_type = Type::named(&parameter.data_type);
            parameters.push((
                &parameter.name,
                match argument {
                    Argument::Column(name) => self.widen(self.column(table, name)?, &data_type)?,
                    Argument::Constant(text) => self.convert(self.constant(text)?, &data_type)?,
                },
            ));
        }
        self.body(&restriction.expression, &Frame { function: restriction.function.as_ref(), parameters, depth: 0 })
    }

    fn constant(&self, text: &str) -> Result<Term> {
        self.term(&Lexed::new(text)?.function_body()?, &OUTSIDE)
    }

    /// Translates a function on made-up columns, to see whether it can be done.
    pub fn try_out(&self, function: &Securable, inputs: &[Input]) -> Result<()> {
        let Details::Function(definition) = &function.details else { return Ok(()) };
        let argument = |(input, parameter): (&Input, &Parameter)| match input {
            Input::Column(data_type) => {
                Ok(Term::atom("c".to_owned(), Type::named(data_type.as_ref().unwrap_or(&parameter.data_type))))
            }
            Input::Constant(text) => self.constant(text),
        };
        self.inline(function, inputs.iter().zip(&definition.parameters).map(argument).collect::<Result<_>>()?, 0)
            .map(drop)
    }

    fn inline(&self, function: &Securable, arguments: Vec<Term>, depth: usize) -> Result<Term> {
        let definition = match &function.details {
            Details::Function(definition) if definition.result_columns().is_none() => definition,
            _ => return refuse(function),
        };
        if depth > SecurityContext::MAX_DEPTH || arguments.len() != definition.parameters.len() {
            bail!(InvalidPolicy, "the call of {function} nests too deep, or has the wrong number of arguments");
        }
        let parameters = definition.parameters.iter().zip(arguments);
        let parameters = parameters
            .map(|(parameter, term)| Ok((&parameter.name, self.convert(term, &Type::named(&parameter.data_type))?)));
        let mut body = Lexed::new(&definition.body.text)?.function_body()?;
        self.decider.identity().fold_into(&mut body)?;
        self.body(&body, &Frame { function: Some(function), parameters: parameters.collect::<Result<_>>()?, depth })
    }

    fn body(&self, body: &Expr, frame: &Frame) -> Result<Term> {
        match frame.function.map(|function| (function, &function.details)) {
            Some((function, Details::Function(Function { wasm: Some(_), .. }))) => {
                refuse(format_args!("the Wasm {function}"))
            }
            Some((_, Details::Function(definition))) => {
                self.convert(self.term(body, frame)?, &Type::named(&definition.returns))
            }
            _ => self.term(body, frame),
        }
    }

    pub(super) fn term(&self, expr: &Expr, frame: &Frame) -> Result<Term> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() > MAX_STEPS {
            bail!(LimitExceeded, "its functions expand to more than {MAX_STEPS} terms");
        }
        let term = |expr: &Expr| self.term(expr, frame);
        let negate_if = |negated: bool, test: Result<Term>| if negated { self.not(test?) } else { test };
        match expr {
            Expr::Nested(inner) => term(inner),
            Expr::Value(literal) => self.literal(&literal.value),
            Expr::Identifier(name) => frame.parameter(&name.value),
            Expr::CompoundIdentifier(names) => match names.as_slice() {
                [function, name]
                    if frame.function.is_some_and(|own| own.name.is(&function.value))
                        && frame.parameter(&function.value).is_err() =>
                {
                    frame.parameter(&name.value)
                }
                _ => refuse("a field of a struct"),
            },
            Expr::TypedString(literal) if literal.data_type == DataType::Date => {
                self.convert(self.literal(&literal.value.value)?, &Type::Date)
            }
            Expr::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BangNot, expr } => self.not(term(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
                    self.number(&format!("-{digits}"))
                }
                other => self.binary(Term::integer(0), &BinaryOperator::Minus, term(other)?),
            },
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                // A long chain leans left, and would be too deep to recurse on.
                let (mut first, mut rest) = (expr, Vec::new());
                while let Expr::BinaryOp { left, op: next, right } = first
                    && next == op
                {
                    rest.push(&**right);
                    first = left;
                }
                rest.into_iter()
                    .rev()
                    .fold(term(first), |left, right| self.connect(*op == BinaryOperator::Or, left, term(right)))
            }
            Expr::BinaryOp { left, op, right } => self.binary(term(left)?, op, term(right)?),
            Expr::IsNull(inner) => Ok(Self::is_null(&term(inner)?, false)),
            Expr::IsNotNull(inner) => Ok(Self::is_null(&term(inner)?, true)),
            Expr::IsTrue(inner) | Expr::IsNotTrue(inner) => {
                negate_if(matches!(expr, Expr::IsNotTrue(_)), self.same(term(inner)?, Term::flag(true)))
            }
            Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
                negate_if(matches!(expr, Expr::IsNotFalse(_)), self.same(term(inner)?, Term::flag(false)))
            }
            Expr::IsNotDistinctFrom(left, right) => self.same(term(left)?, term(right)?),
            Expr::IsDistinctFrom(left, right) => self.not(self.same(term(left)?, term(right)?)?),
            Expr::InList { expr, list, negated } => {
                negate_if(*negated, self.is_among(term(expr)?, list.iter().map(term).collect::<Result<_>>()?))
            }
            Expr::Between { expr, negated, low, high } => {
                let bound = |op, limit| self.binary(term(expr)?, &op, term(limit)?);
                negate_if(
                    *negated,
                    self.connect(false, bound(BinaryOperator::GtEq, low), bound(BinaryOperator::LtEq, high)),
                )
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                negate_if(*negated, self.call("like", vec![term(expr)?, term(pattern)?]))
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                negate_if(*negated, self.call("rlike", vec![term(expr)?, term(pattern)?]))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let test = |when| {
                    operand.as_ref().map_or_else(
                        || term(when),
                        |operand| self.binary(term(operand)?, &BinaryOperator::Eq, term(when)?),
                    )
                };
                let branches = conditions.iter().map(|branch| (test(&branch.condition), term(&branch.result)));
                self.case(branches.collect(), else_result.as_deref().map_or(Ok(Term::null(Type::Null)), term))
            }
            Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None, .. } => {
                let name = data_type.to_string().to_lowercase();
                self.convert(term(expr)?, &Type::named(if name == "integer" { "int" } else { &name }))
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => self.call(
                "substring",
                [expr]
                    .into_iter()
                    .chain(substring_from)
                    .chain(substring_for)
                    .map(|part| term(part))
                    .collect::<Result<_>>()?,
            ),
            Expr::Trim { expr, trim_where, trim_what: None, trim_characters: None } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call(name, vec![term(expr)?])
            }
            Expr::Floor { expr: inner, field } | Expr::Ceil { expr: inner, field } if Self::has_no_scale(field) => {
                self.call(if matches!(expr, Expr::Floor { .. }) { "floor" } else { "ceil" }, vec![term(inner)?])
            }
            Expr::Function(function) => match sql::as_plain_call(expr) {
                Some((name, arguments)) if let Some(result) = self.built_in(name, &arguments, frame) => result,
                _ => self.user_function(function, frame),
            },
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => refuse("a subquery"),
            Expr::ILike { .. } => refuse("ILIKE"),
            Expr::Trim { .. } => refuse("trim of other characters than a space"),
            Expr::Floor { .. } | Expr::Ceil { .. } => refuse("floor or ceil with a scale"),
            Expr::Cast { .. } => refuse("try_cast"),
            Expr::Position { .. } => refuse("position"),
            Expr::Overlay { .. } => refuse("overlay"),
            Expr::Extract { .. } => refuse("extract"),
            Expr::Interval(_) | Expr::TypedString(_) => refuse("an interval or a timestamp"),
            _ => refuse("this kind of expression"),
        }
    }

    fn has_no_scale(field: &sqlparser::ast::CeilFloorKind) -> bool {
        *field == sqlparser::ast::CeilFloorKind::DateTimeField(sqlparser::ast::DateTimeField::NoDateTime)
    }

    fn user_function(&self, call: &sqlparser::ast::Function, frame: &Frame) -> Result<Term> {
        let written = call
            .name
            .0
            .iter()
            .filter_map(|part| part.as_ident())
            .map(|part| Name::new(&part.value))
            .collect::<Result<Vec<_>>>()?;
        let off_the_list = || refuse(format_args!("the function {}", FullName(written.clone())));
        let Some(body) = frame.function.and_then(|function| function.body()) else {
            return off_the_list();
        };
        let name = FullName(
            body.schema.0.iter().take(3_usize.saturating_sub(written.len())).chain(&written).cloned().collect(),
        );
        // Beside a qualified call of the same name, a short one may mean a built-in function.
        let lexed = Lexed::new(&body.text)?;
        let is_qualified = |short: &Name| {
            lexed
                .tokens()
                .zip(lexed.tokens().skip(1))
                .any(|pair| matches!(pair, (Token::Period, Token::Word(word)) if short.is(&word.value)))
        };
        if matches!(written.as_slice(), [short] if is_qualified(short)) {
            return refuse(format_args!("a call of the function {} by both its short and its full name", call.name));
        }
        let (Some(arguments), true) = (sql::plain_arguments(call), body.functions.contains(&name)) else {
            return off_the_list();
        };
        let Some(function) = Securable::find(&*self.decider.facts, Kind::Function, &name)? else {
            bail!(InvalidPolicy, "{name} does not exist")
        };
        self.inline(
            &function,
            arguments.into_iter().map(|argument| self.term(argument, frame)).collect::<Result<_>>()?,
            frame.depth + 1,
        )
    }
}

impl Frame<'_> {
    fn parameter(&self, name: &str) -> Result<Term> {
        match self.parameters.iter().find(|(parameter, _)| parameter.is(name)) {
            Some((_, term)) => Ok(term.clone()),
            None => refuse(name),
        }
    }
}

/// An argument, as far as it matters for translating.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// With its type, unless tags will choose the column.
    Column(Option<String>),
    Constant(String),
}

/// What a body names. It fails, as the engine does, unless its owner may still use all of that.
pub fn sources(owner: &Decider, body: &Body) -> Result<Vec<Securable>> {
    let mut found = Vec::new();
    for (kind, privilege, names) in
        [(Kind::Table, Privilege::Select, &body.relations), (Kind::Function, Privilege::Execute, &body.functions)]
    {
        for name in names {
            let Some(source) = Securable::find(&*owner.facts, kind, name)? else {
                bail!(InvalidPolicy, "{name} no longer exists.")
            };
            owner.check(privilege, &source)?.require()?;
            found.push(source);
        }
    }
    Ok(found)
}
