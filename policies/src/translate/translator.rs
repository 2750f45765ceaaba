//! Walks a filter or mask. Whatever no module here has a case for is refused.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use sqlparser::ast::{BinaryOperator, CastKind, DataType, Expr, TrimWhereField, UnaryOperator, Value};

use super::enforcement::WasmFunction;
use super::plan::Printer;
use super::scope::{Block, Field, Frame};
use super::term::{Term, Type};
use super::{Dialect, Features};
use crate::sql::{Lexed, Token};
use crate::*;

/// Bounds functions that each call another twice.
const MAX_STEPS: usize = 200_000;

/// Why an expression has no equal in a dialect.
pub(super) fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(ErrorClass::InvalidPolicy.error(format_args!("{what} is not on the list of what can be expressed")))
}

pub struct Translator<'a> {
    pub(super) decider: &'a Decider,
    /// The same decider, if tables may be read.
    pub(super) caller: Option<&'a Arc<Decider>>,
    pub(super) dialect: Dialect,
    pub(super) features: Features,
    /// Otherwise they become joins.
    pub(super) keeps_subqueries: bool,
    pub(super) subquery_depth: Cell<usize>,
    /// Whether a branch that this principal never takes must be expressible too.
    pub(super) is_exhaustive: bool,
    steps: Cell<usize>,
    pub(super) printer: Printer,
    pub(super) wasm: RefCell<BTreeMap<String, WasmFunction>>,
}

/// The rows that a filter or mask runs on.
pub(super) struct Protected<'a> {
    pub(super) table: &'a Securable,
    /// Without them, the SQL names the table's columns.
    pub(super) fields: Option<&'a [Field]>,
    /// The one whom it restricts, if tables may be read.
    pub(super) viewer: Option<&'a Arc<Decider>>,
    pub(super) block: Option<&'a Block>,
}

impl<'a> Translator<'a> {
    pub fn new(decider: &'a Decider, dialect: Dialect) -> Self {
        let (features, printer) = (Features::default(), Printer::new(dialect, &[]));
        Self {
            decider,
            caller: None,
            dialect,
            features,
            keeps_subqueries: dialect.has_subqueries(),
            subquery_depth: 0.into(),
            is_exhaustive: false,
            steps: 0.into(),
            printer,
            wasm: RefCell::default(),
        }
    }

    /// For [`Translator::try_out`].
    pub fn exhaustive(decider: &'a Arc<Decider>, dialect: Dialect, features: Features) -> Self {
        Self { is_exhaustive: true, caller: Some(decider), features, ..Self::new(decider, dialect) }
    }

    /// The one row filter and the masks by column, without those that hide nothing.
    pub fn all(
        &self,
        table: &Securable,
        restrictions: &Restrictions,
    ) -> Result<(Option<String>, BTreeMap<String, String>)> {
        let on = Protected { table, fields: None, viewer: self.caller, block: None };
        let (filter, mut masks) = (self.filters(&on, restrictions)?, BTreeMap::new());
        for mask in &restrictions.masks {
            let sql = self.mask(&on, mask)?.map(|masked| masked.sql);
            masks.extend(table.column(&mask.column).map(|column| column.name.clone()).zip(sql));
        }
        Ok((self.condition(filter)?, masks))
    }

    fn explain(&self, restriction: &Restriction, cause: &Error) -> Error {
        let (name, dialect, cause) = (&restriction.name, self.dialect.name(), cause.message.trim_end_matches('.'));
        ErrorClass::InvalidPolicy.error(format_args!("The policy {name} has no equal in {dialect}: {cause}."))
    }

    pub(super) fn filters(&self, on: &Protected, restrictions: &Restrictions) -> Result<Term> {
        restrictions.filters.iter().try_fold(Term::flag(true), |filter, restriction| {
            self.connect(false, Ok(filter), self.restriction(on, restriction))
                .map_err(|cause| self.explain(restriction, &cause))
        })
    }

    /// `None` if it hides nothing.
    pub(super) fn mask(&self, on: &Protected, Mask { column, with }: &Mask) -> Result<Option<Term>> {
        let translate = || {
            let (raw, masked) = (self.column(on, column)?, self.restriction(on, with)?);
            if masked.sql == raw.sql {
                return Ok(None);
            }
            let masked = self.widen(masked, &raw.data_type)?;
            Ok(Some(match &raw.data_type {
                // Each engine has its own names for these types, but can take the type from the column.
                Type::Timestamp | Type::Other(_) if masked.is_null() => {
                    Term::atom(format!("CASE WHEN FALSE THEN {} END", raw.sql), raw.data_type)
                }
                Type::Integer(_) | Type::Decimal { .. } => self.cast(&masked, &raw.data_type)?,
                _ if masked.is_null() => self.cast(&masked, &raw.data_type)?,
                _ => masked,
            }))
        };
        translate().map_err(|cause| self.explain(with, &cause))
    }

    fn column(&self, on: &Protected, name: &Name) -> Result<Term> {
        let Some((position, column)) = on.table.columns.iter().enumerate().find(|(_, column)| name.is(&column.name))
        else {
            bail!(InvalidPolicy, "the table has no column {name}")
        };
        let stored = match on.fields.and_then(|fields| fields.get(position)) {
            Some(field) => field.value.clone()?,
            None => Term::atom(self.dialect.name_of(&column.name)?, Type::of(column)),
        };
        match stored.data_type {
            Type::Padded => self.call("rtrim", vec![Term { data_type: Type::String, ..stored }]),
            _ => Ok(stored),
        }
    }

    pub(super) fn step(&self) -> Result<()> {
        self.steps(1)
    }

    pub(super) fn steps(&self, count: usize) -> Result<()> {
        self.steps.set(self.steps.get() + count);
        if self.steps.get() > MAX_STEPS {
            bail!(LimitExceeded, "its functions expand to more than {MAX_STEPS} terms");
        }
        Ok(())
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

    /// The context inside a policy's function, if that may read tables.
    fn policy_context(
        &self,
        function: &Securable,
        table: ObjectId,
        viewer: Option<&Arc<Decider>>,
    ) -> Result<Option<SecurityContext>> {
        let inside = |(caller, viewer): (&Arc<Decider>, &Arc<Decider>)| {
            SecurityContext::of_caller(caller.clone(), FullName::default()).inside_policy(
                function,
                table,
                viewer.clone(),
            )
        };
        self.caller.zip(viewer).filter(|_| self.features.lookups).map(inside).transpose()
    }

    fn restriction(&self, on: &Protected, restriction: &Restriction) -> Result<Term> {
        let (object, mut parameters) = (restriction.function.as_ref(), Vec::new());
        object.into_iter().try_for_each(|function| self.require_intact(function))?;
        for Binding { parameter, argument } in &restriction.bindings {
            let data_type = Type::named(&parameter.data_type);
            parameters.push((
                &parameter.name,
                match argument {
                    Argument::Column(name) => self.widen(self.column(on, name)?, &data_type)?,
                    Argument::Constant(text) => self.convert(self.constant(text)?, &data_type)?,
                },
            ));
        }
        let security =
            object.map(|function| self.policy_context(function, on.table.id, on.viewer)).transpose()?.flatten();
        let outside = Frame::outside(on.viewer.map_or(self.decider, |viewer| viewer).identity());
        let frame = Frame { object, parameters: &parameters, security: security.as_ref(), block: on.block, ..outside };
        self.body(&restriction.expression, &frame)
    }

    fn constant(&self, text: &str) -> Result<Term> {
        self.term(&Lexed::new(text)?.function_body()?, &Frame::outside(self.decider.identity()))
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
        let arguments = inputs.iter().zip(&definition.parameters).map(argument).collect::<Result<_>>()?;
        // It is read as its owner would read it.
        let owner = Arc::new(self.decider.as_principal(function.owner)?);
        let (security, block) = (self.policy_context(function, METASTORE, Some(&owner))?, Block::new(None));
        let frame =
            Frame { security: security.as_ref(), block: Some(&block), ..Frame::outside(self.decider.identity()) };
        self.inline(function, arguments, &frame).map(drop)
    }

    /// `frame` is the one inside the function, but for its parameters.
    fn inline(&self, function: &Securable, arguments: Vec<Term>, frame: &Frame) -> Result<Term> {
        let definition = match &function.details {
            Details::Function(definition) if definition.result_columns().is_none() => definition,
            _ => return refuse(function),
        };
        if frame.depth > SecurityContext::MAX_DEPTH || arguments.len() != definition.parameters.len() {
            bail!(InvalidPolicy, "the call of {function} nests too deep, or has the wrong number of arguments");
        }
        let parameters = definition.parameters.iter().zip(arguments);
        let parameters = parameters
            .map(|(parameter, term)| Ok((&parameter.name, self.convert(term, &Type::named(&parameter.data_type))?)));
        let mut body = Lexed::new(&definition.body.text)?.function_body()?;
        frame.identity.fold_into(&mut body)?;
        let parameters = parameters.collect::<Result<Vec<_>>>()?;
        self.body(&body, &Frame { object: Some(function), parameters: &parameters, scope: None, ctes: &[], ..*frame })
    }

    fn body(&self, body: &Expr, frame: &Frame) -> Result<Term> {
        match frame.object.map(|function| (function, &function.details)) {
            Some((_, Details::Function(definition @ Function { wasm: Some(code), .. }))) if self.features.functions => {
                let arguments = frame.parameters.iter().map(|(_, term)| Ok(self.stored(term.clone())?.sql));
                let (arguments, (name, function)) =
                    (arguments.collect::<Result<Vec<_>>>()?, WasmFunction::of(definition, code));
                let call = Term::atom(format!("{name}({})", arguments.join(", ")), Type::named(&definition.returns));
                self.wasm.borrow_mut().insert(name, function);
                Ok(call)
            }
            Some((function, Details::Function(Function { wasm: Some(_), .. }))) => {
                refuse(format_args!("the Wasm {function}, without the feature functions and --wasm-functions,"))
            }
            Some((_, Details::Function(definition))) => {
                self.convert(self.term(body, frame)?, &Type::named(&definition.returns))
            }
            _ => self.term(body, frame),
        }
    }

    pub(super) fn term(&self, expr: &Expr, frame: &Frame) -> Result<Term> {
        self.step()?;
        if let Some(value) = frame.scope.and_then(|scope| self.of_group(expr, scope.grouping?)) {
            return value;
        }
        let term = |expr: &Expr| self.term(expr, frame);
        let negate_if = |negated: bool, test: Result<Term>| if negated { self.not(test?) } else { test };
        match expr {
            Expr::Nested(inner) => term(inner),
            Expr::Value(literal) => self.literal(&literal.value),
            Expr::Identifier(name) => frame.resolve(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => frame.resolve(names),
            Expr::TypedString(literal) if let time @ (Type::Date | Type::Timestamp) = type_of(&literal.data_type) => {
                self.convert(self.literal(&literal.value.value)?, &time)
            }
            Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right }
                if let Expr::Interval(interval) = &**right =>
            {
                self.shifted(term(left)?, interval, *op == BinaryOperator::Minus)
            }
            Expr::Extract { field, expr, .. }
                if let unit @ ("year" | "quarter" | "month" | "day" | "hour" | "minute") =
                    &*field.to_string().to_lowercase() =>
            {
                self.time_call(unit, &[term(expr)?])
            }
            Expr::ILike { negated, any: false, expr, pattern, escape_char: None } => {
                let lower = |expr| self.call("lower", vec![term(expr)?]);
                negate_if(*negated, self.call("like", vec![lower(expr)?, lower(pattern)?]))
            }
            Expr::Position { expr, r#in } => self.call("instr", vec![term(r#in)?, term(expr)?]),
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
                self.convert(term(expr)?, &type_of(data_type))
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
                Some((name, arguments))
                    if !frame.has_function(name)
                        && let Some(result) = self.built_in(name, &arguments, frame) =>
                {
                    result
                }
                _ => self.user_function(function, frame),
            },
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => self.subquery(expr, frame),
            Expr::Trim { .. } => refuse("trim of other characters than a space"),
            Expr::Floor { .. } | Expr::Ceil { .. } => refuse("floor or ceil with a scale"),
            Expr::Cast { .. } => refuse("try_cast"),

            Expr::Overlay { .. } => refuse("overlay"),
            Expr::Extract { .. } => refuse("extract"),
            Expr::Interval(_) | Expr::TypedString(_) => refuse("an interval, other than one that is added to a time,"),
            _ => refuse("this kind of expression"),
        }
    }

    fn has_no_scale(field: &sqlparser::ast::CeilFloorKind) -> bool {
        *field == sqlparser::ast::CeilFloorKind::DateTimeField(sqlparser::ast::DateTimeField::NoDateTime)
    }

    fn user_function(&self, call: &sqlparser::ast::Function, frame: &Frame) -> Result<Term> {
        let (name, written) = frame.full_name(&call.name)?;
        let off_the_list = || refuse(format_args!("the function {written}"));
        let Some(body) = frame.object.and_then(|object| object.body()) else { return off_the_list() };
        // Beside a qualified call of the same name, a short one may mean a built-in function.
        let lexed = Lexed::new(&body.text)?;
        let is_qualified = |short: &Name| {
            lexed
                .tokens()
                .zip(lexed.tokens().skip(1))
                .any(|pair| matches!(pair, (Token::Period, Token::Word(word)) if short.is(&word.value)))
        };
        if matches!(written.0.as_slice(), [short] if is_qualified(short)) {
            return refuse(format_args!("a call of the function {} by both its short and its full name", call.name));
        }
        let (Some(arguments), true) = (sql::plain_arguments(call), body.functions.contains(&name)) else {
            return off_the_list();
        };
        let Some(function) = Securable::find(&*self.decider.facts, Kind::Function, &name)? else {
            bail!(InvalidPolicy, "{name} does not exist")
        };
        let arguments = arguments.into_iter().map(|argument| self.term(argument, frame)).collect::<Result<_>>()?;
        let inside = |outer: &SecurityContext| {
            let Reach { verdict, context, .. } = outer.reach(&function)?;
            verdict.require().and_then(|()| context.inside(&function))
        };
        let security = frame.security.map(inside).transpose()?;
        self.inline(&function, arguments, &Frame { depth: frame.depth + 1, security: security.as_ref(), ..*frame })
    }
}

fn type_of(written: &DataType) -> Type {
    let name = written.to_string().to_lowercase();
    Type::named(if name == "integer" { "int" } else { &name })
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
