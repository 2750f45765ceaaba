//! What a `FROM` can read beside tables as they are: earlier versions, `table_changes`, `table_history`, `read_files` and users' functions.

use crate::bind::file_metadata::offer_file_metadata;
use lakewarden_catalog::policies_in_force;
use lakewarden_catalog::renames_between;
use lakewarden_policies::{Column, Securable};
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use chrono::DateTime;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::{Authorized, Reached};
use lakewarden_dialect::{SessionZone, is_built_in};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::{Error, ErrorClass, FullName, Kind, Name, Result, SecurityContext, bail};
use lakewarden_sql::{Options, TimeTravel};
use lakewarden_storage::{AsOf, DeltaSnapshot, FileSet, History, TableSnapshot};

use crate::bind::constants::{constant, evaluate, text};
use crate::bind::names::{Sources, note_spellings};
use crate::bind::session::Surroundings;
use crate::bind::table_valued::bind_call;
use crate::bind::tables::{WholeTable, open_unrestricted, restricted_operation, unrestricted_on};
use crate::binder::Binder;
use crate::history::history_rows;
use crate::lineage::derivation::plan_of_files;
use crate::literals::literal;
use crate::paths::{Selection, files_at, may_read_files_in};

pub(crate) enum Reading {
    Earlier(FullName, Box<TimeTravel>),
    Changes(Vec<FunctionArg>),
    History(Vec<FunctionArg>),
    Files(Vec<FunctionArg>),
    Call(FullName, Vec<FunctionArg>),
}

/// Puts a name of its own in the place of each, and gives those names with what they stand for.
pub(crate) fn take_readings(tree: &mut impl VisitMut) -> Result<Vec<(FullName, Reading)>> {
    let mut taker = Taker(Vec::new());
    tree.visit(&mut taker).break_value().map_or(Ok(taker.0), Err)
}

struct Taker(Vec<(FullName, Reading)>);

impl VisitorMut for Taker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        offer_file_metadata(&mut query.body, None);
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.take(factor).map_or_else(Break, Continue)
    }
}

impl Taker {
    fn take(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, version, .. } = factor else { return Ok(()) };
        if args.is_none() && version.is_none() {
            return Ok(());
        }
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let full = FullName(parts.iter().map(|part| Name::new(&part.value)).collect::<Result<_>>()?);
        let reading = match (full.plain().as_str(), args.as_ref().map(|args| args.args.clone()), version.clone()) {
            ("read_files", Some(arguments), None) => Reading::Files(arguments),
            ("table_changes", Some(arguments), None) => Reading::Changes(arguments),
            ("table_history", Some(arguments), None) => Reading::History(arguments),
            (own, Some(arguments), None) if !is_built_in(own) => Reading::Call(full, arguments),
            (_, None, Some(TableVersion::VersionAsOf(version))) => {
                Reading::Earlier(full, Box::new(TimeTravel::Version(version)))
            }
            (_, None, Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time))) => {
                Reading::Earlier(full, Box::new(TimeTravel::Time(time)))
            }
            _ => return Ok(()),
        };
        let private = format!("__lakewarden_reading_{}", self.0.len());
        *alias = alias
            .take()
            .or_else(|| Some(TableAlias { explicit: true, name: parts.last()?.clone(), columns: vec![], at: None }));
        (*name, *args, *version) = (vec![Ident::new(&private)].into(), None, None);
        self.0.push((FullName::parse(&private)?, reading));
        Ok(())
    }
}

pub(crate) async fn bind_reading<'a>(
    binder: &'a Binder,
    reading: Reading,
    around: &Surroundings<'a>,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<LogicalPlan> {
    if !matches!(reading, Reading::Call(..)) && (binder.fixtures().is_some() || security.is_in_policy()) {
        bail!(InvalidPolicy, "A policy, or its test, cannot read files, earlier versions or changes.");
    }
    let zone = sources.names.time_zone.clone();
    let stored = |name: FullName| match around.temporary(binder.caller(), Kind::Table, &name, security)? {
        Some(_) => Err(ErrorClass::UnsupportedStatement
            .error(format_args!("{name} is temporary, and so has no earlier versions."))),
        None => Ok(name),
    };
    let (whole, provider) = match reading {
        Reading::Call(name, arguments) => return bind_call(binder, (name, arguments), around, security, sources).await,
        Reading::History(arguments) => {
            let (values, options) = evaluate_arguments(binder, arguments, &zone).await?;
            let ([name], []) = (&*values, &*options) else { bail!(InvalidQuery, "Write table_history('table').") };
            let name = stored(FullName::parse(&text(name)?)?)?;
            let (_, whole) = whole_table(binder, &name, "DESCRIBE HISTORY", security, sources).await?;
            let rows = history_rows(&whole, None).await?;
            note_spellings(binder, rows.schema_ref().fields().iter().map(|field| field.name()));
            return binder.own_rows(rows.schema(), vec![rows]);
        }
        Reading::Files(arguments) => return read_files(binder, arguments, security, sources).await,
        Reading::Earlier(name, moment) => {
            let (reached, whole) = whole_table(binder, &stored(name)?, "Time travel", security, sources).await?;
            let (template, value) = as_query(*moment);
            let earlier = whole
                .history
                .as_of(as_of(binder, &constant(binder, template, value, &zone).await?, &zone).await?)
                .await?;
            require_all_of(binder, &reached.object, &whole.history, &earlier, &reached.security).await?;
            let provider = earlier.scan(whole.unrestricted.access().grant())?;
            (whole, provider)
        }
        Reading::Changes(arguments) => {
            let (values, options) = evaluate_arguments(binder, arguments, &zone).await?;
            let (name, from, to) = match (&*values, &*options) {
                ([name, from], []) => (text(name)?, as_of(binder, from, &zone).await?, None),
                ([name, from, to], []) => {
                    (text(name)?, as_of(binder, from, &zone).await?, Some(as_of(binder, to, &zone).await?))
                }
                _ => bail!(InvalidQuery, "Write table_changes('table', start [, end]), with versions or times."),
            };
            let (reached, whole) =
                whole_table(binder, &stored(FullName::parse(&name)?)?, "table_changes", security, sources).await?;
            let (last, provider) = whole.history.changes(whole.unrestricted.access().grant(), from, to).await?;
            require_all_of(binder, &reached.object, &whole.history, &last, &reached.security).await?;
            (whole, provider)
        }
    };
    note_spellings(binder, provider.schema().fields().iter().map(|field| field.name()));
    binder.gate()?.govern_table(whole.unrestricted.access(), provider)
}

async fn whole_table(
    binder: &Binder,
    name: &FullName,
    operation: &str,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<(Reached, WholeTable)> {
    let reached = binder.caller().reach(Kind::Table, name, security)?;
    sources.beyond_caller |= reached.is_beyond_caller;
    sources.relations.push(reached.object.full_name().clone());
    let whole = open_unrestricted(binder, &reached.object, operation, &reached.security).await?;
    Ok((reached, whole))
}

fn as_query(moment: TimeTravel) -> (&'static str, Expr) {
    match moment {
        TimeTravel::Version(version) => ("SELECT CAST($1 AS BIGINT)", version),
        TimeTravel::Time(time) => ("SELECT CAST($1 AS TIMESTAMP)", time),
    }
}

/// For someone who is known to be unrestricted on the table as it is now.
pub async fn earlier_version<R>(
    binder: &Binder,
    table: &Authorized<R>,
    open: &History,
    moment: TimeTravel,
    security: &SecurityContext,
) -> Result<History> {
    let (template, value) = as_query(moment);
    let earlier =
        open.as_of(as_of(binder, &evaluate(binder, template, value).await?, &binder.time_zone()).await?).await?;
    require_all_of(binder, table, open, &earlier, security).await.map(|()| earlier)
}

/// A rule can filter by, or mask, a column that only the earlier version has.
pub async fn require_all_of<R>(
    binder: &Binder,
    table: &Authorized<R>,
    open: &DeltaSnapshot,
    earlier: &DeltaSnapshot,
    security: &SecurityContext,
) -> Result<()> {
    if earlier.schema() != open.schema()
        && unrestricted_on(binder, table, open, &earlier.columns(), security).await?.is_none()
    {
        return Err(restricted_operation("Reading an earlier version", table));
    }
    let renames = earlier_names(binder, table, open, earlier).await?;
    let (mut opened, generated) =
        (binder.opened(), earlier.columns().into_iter().filter(|it| !it.generated_from.is_empty()));
    opened.renames.entry(table.id).or_default().extend(renames);
    opened.generated_earlier.entry(table.id).or_default().extend(generated);
    Ok(())
}

/// Each column that had another name in the earlier version, by its names today and then.
///
/// A replacement gives new ids, and policies cross it by name. So where one may lie between, each step is followed.
pub async fn earlier_names(
    binder: &Binder,
    table: &Securable,
    open: &DeltaSnapshot,
    earlier: &DeltaSnapshot,
) -> Result<Vec<(Name, Name)>> {
    let (then, today) = (earlier.columns(), open.columns());
    let is_protected = table.columns.iter().any(|column| !column.tags.is_empty())
        || !policies_in_force(binder.store(), table)?.is_empty();
    if !is_protected || then.iter().all(|column| column.id.is_some() && today.iter().any(|own| own.id == column.id)) {
        return renames_between(&today, &then);
    }
    let (mut followed, mut before): (Vec<_>, _) =
        (then.iter().map(|column| (column.clone(), &column.name)).collect(), then.clone());
    for after in History(open.clone()).definitions_after(earlier.version()).await? {
        let successor = |column: &Column| {
            let is_namesake = |own: &&Column| {
                own.name.to_lowercase() == column.name.to_lowercase()
                    && !before.iter().any(|other| other.is_stored_as(own))
            };
            after.iter().find(|own| own.is_stored_as(column)).or_else(|| after.iter().find(is_namesake)).cloned()
        };
        followed = followed.into_iter().filter_map(|(column, name)| Some((successor(&column)?, name))).collect();
        before = after;
    }
    let mut names = followed
        .iter()
        .map(|(column, name)| Ok((Name::new(&column.name)?, Name::new(name)?)))
        .collect::<Result<Vec<_>>>()?;
    names.retain(|(today, then)| today != then);
    Ok(names)
}

async fn read_files(
    binder: &Binder,
    arguments: Vec<FunctionArg>,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<LogicalPlan> {
    let caller = binder.caller();
    let (values, named) = evaluate_arguments(binder, arguments, &sources.names.time_zone).await?;
    let [path] = &*values else { bail!(InvalidQuery, "Write read_files('path' [, option => value, …]).") };
    let mut options = Options::default();
    options.extend(named);
    let path = text(path)?;
    sources.beyond_caller |= security.definer().principal().id != caller.decider().principal().id
        && !Selection::parse(&path).map_or(Ok(false), |selection| may_read_files_in(caller, &selection.root))?;
    let withhold = |error: Error| match sources.beyond_caller {
        true => error.class.error("Its files cannot be read. Someone with READ FILES on them is told why."),
        false => error,
    };
    binder.stores().opens_data();
    let files = files_at(binder.stores(), security.definer(), &path).await.map_err(withhold)?;
    binder.opened().files.extend(
        files.iter().map(|file| {
            format!("{} {:?}", file.place.url, (file.meta.size, file.meta.last_modified, &file.meta.e_tag))
        }),
    );
    let set = FileSet::inspect(files, options.try_into()?, None).await.map_err(withhold)?;
    note_spellings(binder, set.schema.fields().iter().map(|field| field.name()));
    set.notes.iter().filter(|_| !sources.beyond_caller).for_each(|note| caller.notice(note.clone()));
    plan_of_files(binder, set, &sources.names.time_zone)
}

/// The values of those without a name, and the others as text.
async fn evaluate_arguments(
    binder: &Binder,
    arguments: Vec<FunctionArg>,
    zone: &SessionZone,
) -> Result<(Vec<ScalarValue>, Vec<(String, String)>)> {
    let (mut values, mut named) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                values.push(constant(binder, "SELECT $1", value, zone).await?)
            }
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                named.push((name.value, text(&constant(binder, "SELECT $1", value, zone).await?)?))
            }
            _ => bail!(InvalidQuery, "An argument is a constant, or an option such as header => true."),
        }
    }
    Ok((values, named))
}

/// A whole number is a version, and anything else a time.
async fn as_of(binder: &Binder, value: &ScalarValue, zone: &SessionZone) -> Result<AsOf> {
    let given = Lexed::new(&literal(&value.to_array().map_err(explain_error)?, 0)?)?.expression()?;
    let moment = match constant(binder, "SELECT CAST($1 AS TIMESTAMP)", given, zone).await {
        _ if value.data_type().is_integer() => value.to_string().parse().ok().map(AsOf::Version),
        Ok(ScalarValue::TimestampMicrosecond(Some(time), _)) => DateTime::from_timestamp_micros(time).map(AsOf::Time),
        _ => None,
    };
    moment.ok_or_else(|| ErrorClass::InvalidArgument.error(format_args!("{value} is neither a version nor a time.")))
}
