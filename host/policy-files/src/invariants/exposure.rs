//! Whether a mask can give a reader a value that it is handed. In doubt, it can.

use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{Identity, Lexed};
use lakewarden_policies::{Body, Details, Facts, Kind, Name, Result, Securable, SecurityContext, StockMask, sql};

/// Built-in functions whose result never holds an argument.
const HIDING: [&str; 20] = [
    "sha",
    "sha1",
    "sha2",
    "md5",
    "hash",
    "xxhash64",
    "crc32",
    "aes_encrypt",
    "mask",
    "length",
    "len",
    "char_length",
    "instr",
    "year",
    "quarter",
    "month",
    "isnull",
    "isnotnull",
    "typeof",
    "count",
];
/// So many characters of a value do not count as the value.
const MAX_SHOWN: u64 = 4;

pub(super) struct Exposure<'a> {
    pub(super) facts: &'a dyn Facts,
    /// Functions that someone has found to hide enough.
    pub(super) trusted: &'a [Securable],
    /// Without one, each test of the reader can go either way.
    pub(super) reader: Option<&'a Identity>,
    /// If not, a test of `current_user()` can.
    pub(super) knows_name: bool,
}

fn holds(tree: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |expr| if test(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn number(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => number(expr)?.checked_neg(),
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => digits.parse().ok(),
        _ => None,
    }
}

fn is_short(start: Option<&Expr>, length: Option<&Expr>) -> bool {
    let count = length.map_or_else(|| start.and_then(number).filter(|start| *start < 0), number);
    count.is_some_and(|count| count.unsigned_abs() <= MAX_SHOWN)
}

/// A test tells one bit, and these functions a small part or a digest.
fn hides(expr: &Expr) -> bool {
    use BinaryOperator::*;
    match (expr, sql::as_plain_call(expr)) {
        (Expr::BinaryOp { op, .. }, _) => matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship),
        (
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList { .. } | Expr::InSubquery { .. } | Expr::Exists { .. },
            _,
        ) => true,
        (Expr::Between { .. } | Expr::Like { .. } | Expr::ILike { .. } | Expr::RLike { .. }, _) => true,
        (Expr::Substring { substring_from, substring_for, .. }, _) => {
            is_short(substring_from.as_deref(), substring_for.as_deref())
        }
        (_, Some((name, arguments))) => match (name, arguments.as_slice()) {
            ("left" | "right", [_, length]) => is_short(None, Some(length)),
            ("substr" | "substring", [_, start, length @ ..]) => is_short(Some(start), length.first().copied()),
            ("split_part", [_, _, part]) => number(part).is_some_and(|part| part > 1),
            ("trunc", [_, unit]) | ("date_trunc", [unit, _]) => {
                sql::as_string(unit).is_some_and(|unit| ["year", "quarter", "month"].contains(&&*unit.to_lowercase()))
            }
            _ => HIDING.contains(&name),
        },
        _ => false,
    }
}

impl Exposure<'_> {
    /// Whether the function can give the value of its parameter at this position.
    pub(super) fn passes(&self, function: &Securable, position: usize, depth: usize) -> Result<bool> {
        let Details::Function(definition) = &function.details else { return Ok(true) };
        let Some(parameter) = definition.parameters.get(position).filter(|_| depth < SecurityContext::MAX_DEPTH) else {
            return Ok(true);
        };
        let is_it = |expr: &Expr| match expr {
            Expr::Identifier(own) => parameter.name.is(&own.value),
            Expr::CompoundIdentifier(parts) => parts.iter().any(|own| parameter.name.is(&own.value)),
            _ => false,
        };
        Ok(holds(&self.result_of(function, depth)?, is_it))
    }

    /// Whether its result can hold what it reads from a table.
    pub(super) fn looks_up(&self, function: &Securable) -> Result<bool> {
        let Some(body) = function.body() else { return Ok(true) };
        let reads = |expr: &Expr| match expr {
            Expr::Function(call) => {
                stored_as(call, body).next().is_some() || matches!(call.args, FunctionArguments::Subquery(_))
            }
            other => matches!(other, Expr::Subquery(_)),
        };
        Ok(holds(&self.result_of(function, 0)?, reads))
    }

    /// The body, with NULL in the place of all that cannot get into the result.
    fn result_of(&self, function: &Securable, depth: usize) -> Result<Expr> {
        let is_trusted =
            self.trusted.iter().any(|it| it.id == function.id) || StockMask::named(function.full_name()).is_some();
        let Some(body) = function.body().filter(|_| !is_trusted) else { return Ok(Expr::value(Value::Null)) };
        let mut tree = Lexed::new(&body.text)?.function_body()?;
        match self.reader {
            Some(reader) if self.knows_name => reader.fold_into(&mut tree)?,
            Some(reader) => reader.fold_groups_into(&mut tree)?,
            None => {}
        }
        let mut tree = sql::decided(tree);
        let flow = visit_expressions_mut(&mut tree, |expr| {
            self.prune(expr, body, depth).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        flow.break_value().map_or(Ok(tree), Err)
    }

    fn prune(&self, expr: &mut Expr, body: &Body, depth: usize) -> Result<()> {
        let null = || Expr::value(Value::Null);
        match expr {
            Expr::Function(call) if stored_as(call, body).next().is_some() => {
                let called = stored_as(call, body).map(|name| Securable::find(self.facts, Kind::Function, name));
                let called = called.collect::<Result<Vec<_>>>()?;
                let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
                for (position, argument) in list.args.iter_mut().enumerate() {
                    let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else { continue };
                    let drops_it = |function: &Option<Securable>| {
                        function.as_ref().is_some_and(|it| self.passes(it, position, depth + 1) == Ok(false))
                    };
                    if called.iter().all(drops_it) {
                        *value = null();
                    }
                }
            }
            Expr::Case { operand, conditions, .. } => {
                *operand = None;
                conditions.iter_mut().for_each(|branch| branch.condition = null());
            }
            _ if hides(expr) => *expr = null(),
            _ => {}
        }
        Ok(())
    }
}

/// The stored functions that a call in this body could mean.
fn stored_as<'a>(call: &Function, body: &'a Body) -> impl Iterator<Item = &'a lakewarden_policies::FullName> + use<'a> {
    let name = call.name.0.last().and_then(|part| Name::new(&part.as_ident()?.value).ok());
    body.functions.iter().filter(move |own| own.0.last() == name.as_ref())
}
