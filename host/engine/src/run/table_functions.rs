//! What a `FROM` can read beside tables as they are: earlier versions, `table_changes` and `read_files`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use chrono::DateTime;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use lakewarden_interceptor::{Access, Names, explain_error};
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::{Error, ErrorClass, FullName, Kind, Name, Result, Verdict, bail};

use super::Run;
use super::merge::from_template;
use super::paths::Selection;
use super::read::{Rights, Sources};
use super::tables::restricted;
use crate::files::{FileSet, Options};
use crate::statement::Moment;
use crate::storage::{AsOf, OpenTable};

pub(super) enum Reading {
    Earlier(FullName, Box<Moment>),
    Changes(Vec<FunctionArg>),
    Files(Vec<FunctionArg>),
}

/// Puts a name of its own in the place of each, and gives those names with what they stand for.
pub(super) fn take_readings(tree: &mut impl VisitMut) -> Result<Vec<(FullName, Reading)>> {
    let mut taker = Taker(Vec::new());
    tree.visit(&mut taker).break_value().map_or(Ok(taker.0), Err)
}

struct Taker(Vec<(FullName, Reading)>);

impl VisitorMut for Taker {
    type Break = Error;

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
            (_, None, Some(TableVersion::VersionAsOf(version))) => {
                Reading::Earlier(full, Box::new(Moment::Version(version)))
            }
            (_, None, Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time))) => {
                Reading::Earlier(full, Box::new(Moment::Time(time)))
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

impl Run {
    pub(super) async fn reading(
        &self,
        reading: Reading,
        rights: &Rights,
        sources: &mut Sources,
    ) -> Result<LogicalPlan> {
        if self.stand_ins.is_some() || rights.is_in_policy() {
            bail!(InvalidPolicy, "A policy, or its test, cannot read files, earlier versions or changes.");
        }
        let state = self.gate().planner().state();
        let (verdict, provider) = match reading {
            Reading::Files(arguments) => return self.read_files(arguments, rights, sources).await,
            Reading::Earlier(name, moment) => {
                let (verdict, rights, open) = self.whole_table(&name, "Time travel", rights, sources).await?;
                let earlier = self.earlier_version(&verdict, &open, *moment, &rights).await?;
                (verdict, earlier.provider(state)?)
            }
            Reading::Changes(arguments) => {
                let (values, options) = self.arguments(arguments).await?;
                let (name, from, to) = match (&*values, &*options) {
                    ([name, from], []) => (text(name)?, as_of(from)?, None),
                    ([name, from, to], []) => (text(name)?, as_of(from)?, Some(as_of(to)?)),
                    _ => bail!(InvalidQuery, "Write table_changes('table', start [, end]), with versions or times."),
                };
                let (verdict, rights, open) =
                    self.whole_table(&FullName::parse(&name)?, "table_changes", rights, sources).await?;
                let (last, provider) = open.changes(state, from, to).await?;
                self.require_all_of(&verdict, &open, &last, &rights).await?;
                (verdict, provider)
            }
        };
        self.note_spellings(provider.schema().fields().iter().map(|field| field.name()));
        self.gate().govern_table(&Access { verdict: &verdict, restrictions: &[], names: &Default::default() }, provider)
    }

    async fn whole_table(
        &self,
        name: &FullName,
        operation: &str,
        rights: &Rights,
        sources: &mut Sources,
    ) -> Result<(Verdict, Rights, Arc<OpenTable>)> {
        let (verdict, rights) = self.reach(Kind::Table, name, rights, sources)?;
        sources.relations.push(verdict.object().full_name().clone());
        let open = self.open_unrestricted(&verdict, operation, &rights).await?;
        Ok((verdict, rights, open))
    }

    /// For someone who is known to be unrestricted on the table as it is now.
    pub(super) async fn earlier_version(
        &self,
        verdict: &Verdict,
        open: &OpenTable,
        moment: Moment,
        rights: &Rights,
    ) -> Result<OpenTable> {
        let (template, value) = match moment {
            Moment::Version(version) => ("SELECT CAST($1 AS BIGINT)", version),
            Moment::Time(time) => ("SELECT CAST($1 AS TIMESTAMP)", time),
        };
        let earlier = open.as_of(as_of(&self.constant(template, value).await?)?).await?;
        self.require_all_of(verdict, open, &earlier, rights).await.map(|()| earlier)
    }

    /// A rule can filter by, or mask, a column that only the earlier version has.
    pub(super) async fn require_all_of(
        &self,
        verdict: &Verdict,
        open: &OpenTable,
        earlier: &OpenTable,
        rights: &Rights,
    ) -> Result<()> {
        if earlier.schema() != open.schema() && self.is_restricted(verdict, open, &earlier.columns(), rights).await? {
            return Err(restricted("Reading an earlier version", verdict.object()));
        }
        let today = open.columns();
        self.opened().renames.entry(verdict.object().id).or_default();
        for old in earlier.columns().iter().filter(|old| old.id.is_some()) {
            if let Some(new) = today.iter().find(|new| new.id == old.id && new.name != old.name) {
                let names = (Name::new(&new.name)?, Name::new(&old.name)?);
                self.opened().renames.entry(verdict.object().id).or_default().push(names);
            }
        }
        Ok(())
    }

    async fn read_files(
        &self,
        arguments: Vec<FunctionArg>,
        rights: &Rights,
        sources: &mut Sources,
    ) -> Result<LogicalPlan> {
        let (values, named) = self.arguments(arguments).await?;
        let [path] = &*values else { bail!(InvalidQuery, "Write read_files('path' [, option => value, …]).") };
        let mut options = Options::default();
        options.extend(named);
        let path = text(path)?;
        sources.beyond_caller |= rights.authority.principal().id != self.caller.principal().id
            && !Selection::parse(&path).map_or(Ok(false), |selection| self.may_read_files_in(&selection.root))?;
        let withhold = |error: Error| match sources.beyond_caller {
            true => error.class.error("Its files cannot be read. Someone with READ FILES on them is told why."),
            false => error,
        };
        self.unit.opens_data();
        let (verdict, files) = self.files_at(&rights.authority, &path).await.map_err(withhold)?;
        self.opened().files.extend(files.iter().map(|file| {
            format!("{} {:?}", file.place.url, (file.meta.size, file.meta.last_modified, &file.meta.e_tag))
        }));
        let set = FileSet::inspect(files, options.try_into()?, None).await.map_err(withhold)?;
        self.note_spellings(set.schema.fields().iter().map(|field| field.name()));
        self.opened().notes.extend(set.notes.iter().filter(|_| !sources.beyond_caller).cloned());
        self.gate().govern_files(&verdict, self.provider_of(set))
    }

    /// The values of those without a name, and the others as text.
    async fn arguments(&self, arguments: Vec<FunctionArg>) -> Result<(Vec<ScalarValue>, Vec<(String, String)>)> {
        let (mut values, mut named) = (Vec::new(), Vec::new());
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                    values.push(self.constant("SELECT $1", value).await?)
                }
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    named.push((name.value, text(&self.constant("SELECT $1", value).await?)?))
                }
                _ => bail!(InvalidQuery, "An argument is a constant, or an option such as header => true."),
            }
        }
        Ok((values, named))
    }

    /// It can name no table and no user's function, so it needs no decision.
    async fn constant(&self, template: &str, value: Expr) -> Result<ScalarValue> {
        let plan = self.gate().planner().query(from_template(template, &[value])?, &Names::default())?;
        let batch = self.gate().verify(plan)?.execute().await?.try_next().await.map_err(explain_error)?;
        batch.map_or(Ok(ScalarValue::Null), |batch| {
            ScalarValue::try_from_array(batch.column(0), 0).map_err(explain_error)
        })
    }
}

fn text(value: &ScalarValue) -> Result<String> {
    if value.is_null() { Err(ErrorClass::InvalidArgument.error("An argument is NULL.")) } else { Ok(value.to_string()) }
}

/// A whole number is a version, and anything else a time.
fn as_of(value: &ScalarValue) -> Result<AsOf> {
    let moment = match value.cast_to(&lakewarden_interceptor::arrow_type("timestamp")?) {
        _ if value.data_type().is_integer() => value.to_string().parse().ok().map(AsOf::Version),
        Ok(ScalarValue::TimestampMicrosecond(Some(time), _)) => DateTime::from_timestamp_micros(time).map(AsOf::Time),
        _ => None,
    };
    moment.ok_or_else(|| ErrorClass::InvalidArgument.error(format_args!("{value} is neither a version nor a time.")))
}
