//! `PREPARE`, `EXECUTE` and `DEALLOCATE`.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use lakewarden_catalog::{Done, Settings};
use lakewarden_policies::sql::ast::{CastKind, Expr, Query, Value, ValueWithSpan, visit_expressions_mut};
use lakewarden_policies::*;
use lakewarden_query::{Binder, bind_tree};
use lakewarden_sql::{Prepared, Statement, parse};

const MAX_PREPARED: usize = 1_000;

const MAX_PREPARED_BYTES: usize = 16 << 20;

pub(crate) async fn prepare(
    binder: &Binder,
    session: &mut Arc<Settings>,
    name: Name,
    prepared: Prepared,
) -> Result<Done> {
    let caller = binder.caller();
    if caller.settings().prepared.contains_key(&name) {
        bail!(AlreadyExists("PREPARED_STATEMENT"), "{name} is prepared already. DEALLOCATE it first.");
    }
    let held: usize = caller.settings().prepared.values().map(|held| held.text.len()).sum();
    if caller.settings().prepared.len() >= MAX_PREPARED || held + prepared.text.len() > MAX_PREPARED_BYTES {
        bail!(
            LimitExceeded,
            "A session may hold {MAX_PREPARED} prepared statements, of {} MiB in all. DEALLOCATE some.",
            MAX_PREPARED_BYTES >> 20
        );
    }
    // Names and privileges are checked now as a courtesy, and again at each EXECUTE.
    let (mut statement, _) = parse(&prepared.text)?;
    bind_tree(binder, query_of(&mut statement)?, &caller.security_context()).await?;
    Arc::make_mut(session).prepared.insert(name, Arc::new(prepared));
    Ok(Done::default())
}

pub(crate) fn bind_prepared(binder: &Binder, name: &Name, arguments: Vec<Expr>) -> Result<Statement> {
    let prepared = binder.caller().settings().prepared.get(name).cloned().ok_or_else(|| unknown(name))?;
    let (mut statement, spellings) = parse(&prepared.text)?;
    binder.set_spellings(spellings);
    let (mut wanted, mut anonymous) = (prepared.types.len(), 0);
    let _ = visit_expressions_mut(query_of(&mut statement)?, |expr| {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) = expr {
            anonymous += usize::from(mark == "?");
            let number = mark.trim_start_matches('$').parse().unwrap_or(anonymous);
            wanted = wanted.max(number);
            if let Some(argument) = number.checked_sub(1).and_then(|position| arguments.get(position)) {
                let value = Box::new(argument.clone());
                *expr = match prepared.types.get(number - 1).cloned() {
                    Some(data_type) => {
                        Expr::Cast { kind: CastKind::Cast, expr: value, data_type, array: false, format: None }
                    }
                    None => Expr::Nested(value),
                };
            }
        }
        ControlFlow::<Infallible>::Continue(())
    });
    if wanted != arguments.len() {
        bail!(InvalidArgument, "{name} takes {wanted} argument(s), and was given {}.", arguments.len());
    }
    Ok(statement)
}

fn query_of(statement: &mut Statement) -> Result<&mut Box<Query>> {
    match statement {
        Statement::Query(query) => Ok(query),
        Statement::Insert(insert) => Ok(&mut insert.source),
        _ => bail!(UnsupportedStatement, "Only a query or an INSERT can be prepared."),
    }
}

pub(crate) fn unknown(name: &Name) -> Error {
    ErrorClass::NotFound("PREPARED_STATEMENT")
        .error(format_args!("This session has prepared no statement named {name}."))
}

pub(crate) fn deallocate(settings: &mut Settings, name: Option<Name>) -> Result<Done> {
    match name {
        Some(name) => drop(settings.prepared.remove(&name).ok_or_else(|| unknown(&name))?),
        None => settings.prepared.clear(),
    }
    Ok(Done::default())
}
