//! What follows `FROM`: tables and views as the reader may see them, and joins.

use sqlparser::ast::{self, BinaryOperator as Op, Expr, JoinConstraint, JoinOperator, TableFactor};

use super::Dialect;
use super::plan::{JoinKind, Plan, Reading, Rows};
use super::scope::{Block, Field, Frame, Relation, Scope, only};
use super::term::{Term, Type};
use super::translator::{Protected, Translator, refuse};
use crate::sql::Lexed;
use crate::*;

impl Relation {
    pub(super) fn aliased(mut self, alias: &ast::TableAlias) -> Result<Self> {
        if alias.at.is_some() || !(alias.columns.is_empty() || alias.columns.len() == self.fields.len()) {
            return refuse("this kind of alias");
        }
        let table = FullName(vec![Name::new(&alias.name.value)?]);
        self.fields.iter_mut().for_each(|field| field.table = table.clone());
        for (field, column) in self.fields.iter_mut().zip(&alias.columns) {
            field.name = Some(Name::new(&column.name.value)?);
        }
        Ok(self)
    }
}

impl Translator<'_> {
    /// `filter` is the query's `WHERE`.
    pub(super) fn tables(
        &self,
        from: &[ast::TableWithJoins],
        filter: Option<&Expr>,
        frame: &Frame,
    ) -> Result<Option<Relation>> {
        let mut all: Option<Relation> = None;
        for tables in from {
            let mut rows = self.factor(&tables.relation, frame)?;
            for join in &tables.joins {
                rows = self.joined(rows, join, frame)?;
            }
            all = Some(match all {
                Some(left) => Relation {
                    plan: Plan::join(JoinKind::Inner, left.plan, rows.plan, None),
                    fields: [left.fields, rows.fields].concat(),
                },
                None => rows,
            });
        }
        if let (Some(Relation { plan: Plan::Table(reading, _), fields }), Some(filter)) = (&mut all, filter) {
            reading.part = self.part(&reading.table, fields, filter, frame);
        }
        Ok(all)
    }

    /// The parts of a condition that read nothing but the table's own columns, in Lakewarden's SQL.
    fn part(&self, table: &Securable, fields: &[Field], filter: &Expr, frame: &Frame) -> Option<String> {
        let real = |(field, column): (&Field, &Column)| {
            let value = Dialect::Spark.name_of(&column.name).map(|name| Term::atom(name, Type::of(column)));
            Field { value, ..field.clone() }
        };
        let fields: Vec<_> = fields.iter().zip(&table.columns).map(real).collect();
        let scope = Scope { fields: &fields, aliases: &[], grouping: None, outer: None };
        let frame = Frame { object: frame.object, scope: Some(&scope), ..Frame::outside(frame.identity) };
        let (own, mut pending, mut parts) = (Translator::new(self.decider, Dialect::Spark), vec![filter], Vec::new());
        while let Some(next) = pending.pop() {
            match next {
                Expr::Nested(inner) => pending.push(inner),
                Expr::BinaryOp { left, op: Op::And, right } => pending.extend([&**right, &**left]),
                test => parts.extend(own.term(test, &frame).and_then(|test| own.condition(test)).ok().flatten()),
            }
        }
        (!parts.is_empty()).then(|| format!("({})", parts.join(") AND (")))
    }

    fn factor(&self, factor: &TableFactor, frame: &Frame) -> Result<Relation> {
        let (rows, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                json_path: None,
                sample: None,
                index_hints,
            } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                (self.named_table(name, frame)?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery, frame)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                let rows = self.tables(std::slice::from_ref(table_with_joins), None, frame)?;
                return rows.map_or_else(|| refuse("this join"), Ok);
            }
            _ => return refuse("a table function, a sample, a pivot, LATERAL or time travel"),
        };
        alias.iter().try_fold(rows, Relation::aliased)
    }

    fn named_table(&self, name: &ast::ObjectName, frame: &Frame) -> Result<Relation> {
        let (name, written) = frame.full_name(name)?;
        if let Some((_, rows)) = frame.ctes.iter().rfind(|(own, _)| written.0 == [own.clone()]) {
            self.steps(rows.plan.size())?;
            // Each use needs columns of its own.
            return Ok(self.project(Some(rows.plan.clone()), None, rows.fields.clone(), Rows::All));
        }
        let is_known = frame.object.and_then(|object| object.body()).is_some_and(|body| body.relations.contains(&name));
        match (frame.security, Securable::find(&*self.decider.facts, Kind::Table, &name)?) {
            (Some(security), Some(object)) if is_known => self.governed(&object, security),
            _ => refuse(format_args!("reading {written}")),
        }
    }

    /// A table or view, with the filters and masks of everyone who is restricted there.
    pub(super) fn governed(&self, object: &Securable, security: &SecurityContext) -> Result<Relation> {
        self.step()?;
        let Reach { verdict, context, .. } = security.reach(object)?;
        let grant = context.read_grant(&verdict, object, &|_, _| false)?;
        let Relation { mut plan, fields } = match &object.details {
            Details::View(view) => self.view(object, view, &context)?,
            _ => self.raw(object, &context)?,
        };
        let sets = || context.restricted_as().iter().zip(grant.restrictions());
        let on = |block, viewer| Protected {
            table: object,
            fields: Some(&fields),
            viewer: Some(viewer),
            block: Some(block),
        };

        let (block, mut filter) = (Block::new(Some(plan.clone())), Term::flag(true));
        for (viewer, restrictions) in sets() {
            filter = self.connect(false, Ok(filter), self.filters(&on(&block, viewer), restrictions))?;
        }
        if let Some((filter, joined)) = self.condition(filter)?.zip(block.joined.take()) {
            plan = Plan::select(plan.outputs(), joined, Some(filter), Rows::All);
        }

        let (block, mut shown) = (Block::new(Some(plan.clone())), fields.clone());
        let mut is_masked = false;
        for field in &mut shown {
            let mut chosen: Option<(&Restriction, Result<Term>)> = None;
            for (viewer, restrictions) in sets() {
                let Some(mask) = restrictions.masks.iter().find(|mask| field.name.as_ref() == Some(&mask.column))
                else {
                    continue;
                };
                let calls_nothing =
                    mask.with.function.iter().filter_map(|it| it.body()).all(|body| body.functions.is_empty());
                if calls_nothing && chosen.as_ref().is_some_and(|(first, _)| first.same_as(&mask.with)) {
                    continue;
                }
                match (&chosen, self.mask(&on(&block, viewer), mask).transpose()) {
                    (_, None) => {}
                    (None, Some(value)) => chosen = Some((&mask.with, value)),
                    (Some((_, first)), Some(value)) if *first == value => {}
                    (Some((first, _)), Some(_)) => bail!(
                        PolicyConflict,
                        "Two different masks reach the column {} of {object}: {first} and {}.",
                        mask.column,
                        mask.with
                    ),
                }
            }
            if let Some((_, value)) = chosen {
                // What is computed from a `CHAR` is still compared as one.
                field.value = value.and_then(|value| Ok(Term { data_type: field.value.clone()?.data_type, ..value }));
                is_masked = true;
            }
        }
        let mut rows = if is_masked {
            self.project(block.joined.take(), None, shown, Rows::All)
        } else {
            Relation { plan, fields: shown }
        };
        rows.fields.iter_mut().for_each(|field| field.table = object.full_name().clone());
        Ok(rows)
    }

    fn raw(&self, table: &Securable, security: &SecurityContext) -> Result<Relation> {
        if table.columns.is_empty() {
            return refuse("a table without columns");
        }
        let (mut items, mut fields) = (Vec::new(), Vec::new());
        for column in &table.columns {
            let item = self.printer.item(self.dialect.name_of(&column.name)?, Type::of(column));
            fields
                .push(Field::new(Some(Name::new(&column.name)?), Ok(Term::atom(item.name.clone(), Type::of(column)))));
            items.push(item);
        }
        let looked_up_by = security.is_in_policy().then(|| security.definer().principal().name.clone());
        Ok(Relation { plan: Plan::Table(Reading { table: table.clone(), looked_up_by, part: None }, items), fields })
    }

    fn view(&self, object: &Securable, view: &View, outer: &SecurityContext) -> Result<Relation> {
        let security = outer.inside(object)?;
        // What no reader reaches must be intact too, as in the engine.
        super::sources(security.definer(), &view.body)?;
        let mut query = Lexed::new(&view.body.text)?.query()?;
        security.identity().fold_into(&mut query)?;
        let frame = Frame { object: Some(object), security: Some(&security), ..Frame::outside(security.identity()) };
        let Relation { plan, fields: given } = self.query(&query, &frame)?;
        let (is_aligned, mut unused) = (given.len() == view.outputs.len(), Vec::from_iter(given.into_iter().map(Some)));
        let mut fields = Vec::new();
        for (position, (output, column)) in view.outputs.iter().zip(&object.columns).enumerate() {
            let is_named = |field: &Option<Field>| {
                field.as_ref().is_some_and(|it| it.name.as_ref().is_some_and(|name| name.is(output)))
            };
            let is_nameless =
                |at: &usize| is_aligned && matches!(unused.get(*at), Some(Some(Field { name: None, .. })));
            let found = Some(position).filter(is_nameless).or_else(|| unused.iter().position(is_named));
            let Some(field) = found.and_then(|at| unused.get_mut(at)?.take()) else {
                bail!(InvalidPolicy, "the query of {object} no longer gives the column {}", column.name)
            };
            // A difference means that a source has changed, or that a type is worked out in another way here.
            let value =
                field.value.and_then(|value| match value.data_type.to_string() == column.data_type.to_lowercase() {
                    true => Ok(value),
                    false => refuse(format_args!(
                        "the column {} as {}, where {object} has {},",
                        column.name, value.data_type, column.data_type
                    )),
                });
            fields.push(Field::new(Some(Name::new(&column.name)?), value));
        }
        Ok(Relation { plan, fields })
    }

    fn joined(&self, left: Relation, join: &ast::Join, frame: &Frame) -> Result<Relation> {
        let (kind, constraint) = match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinKind::Inner, on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinKind::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinKind::Right, on),
            JoinOperator::FullOuter(on) => (JoinKind::Full, on),
            _ => return refuse("a semi or anti join"),
        };
        let right = self.factor(&join.relation, frame)?;
        let (mut fields, mut merged) = ([left.fields.clone(), right.fields.clone()].concat(), Vec::new());
        let on = match constraint {
            JoinConstraint::None => Term::flag(true),
            JoinConstraint::On(test) => {
                let scope = Scope { fields: &fields, aliases: &[], grouping: None, outer: frame.scope };
                self.term(test, &Frame { scope: Some(&scope), block: None, ..*frame })?
            }
            JoinConstraint::Using(names) => {
                let mut on = Term::flag(true);
                for name in names {
                    let name: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                    let (Some(first), Some(second)) = (only(&left.fields, &name)?, only(&right.fields, &name)?) else {
                        return refuse("USING");
                    };
                    let (own, other) = (first.value.clone()?, second.value.clone()?);
                    on = self.connect(false, Ok(on), self.binary(own.clone(), &Op::Eq, other.clone()))?;
                    let value = match kind {
                        JoinKind::Inner | JoinKind::Left => Ok(own),
                        JoinKind::Right => Ok(other),
                        JoinKind::Full => self.case(vec![(Ok(Self::is_null(&own, true)), Ok(own))], Ok(other)),
                    };
                    merged.push(Field::new(first.name.clone(), value));
                    fields.iter_mut().filter(|field| field.is_named(&name)).for_each(|field| field.is_hidden = true);
                }
                on
            }
            JoinConstraint::Natural => return refuse("a natural join"),
        };
        Ok(Relation {
            plan: Plan::join(kind, left.plan, right.plan, self.condition(on)?),
            fields: [merged, fields].concat(),
        })
    }
}
