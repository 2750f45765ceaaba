//! Queries: set operations, select lists and groups. Any clause that is not named here is refused.

use std::cell::RefCell;
use std::ops::ControlFlow;

use sqlparser::ast::{self, Expr, GroupByExpr, SelectItem, SetExpr, SetOperator, SetQuantifier, Visit, Visitor};

use super::plan::{Item, Plan, Rows, Select};
use super::scope::{Block, Field, Frame, Grouping, Relation, Scope, only};
use super::term::{BIGINT, Term, Type};
use super::translator::{Translator, refuse};
use crate::{Name, Result, sql};

const AGGREGATES: [&str; 11] =
    ["count", "count_if", "min", "max", "sum", "avg", "bool_and", "every", "bool_or", "any", "some"];

/// A select list's entry, once wildcards are written out.
enum Output<'a> {
    Column(usize),
    Computed(&'a Expr, Option<Name>),
}

impl Translator<'_> {
    pub(super) fn query(&self, query: &ast::Query, frame: &Frame) -> Result<Relation> {
        // Rows have no order, so `ORDER BY` says nothing without a limit.
        let ast::Query {
            with,
            body,
            order_by: _,
            limit_clause: None,
            fetch: None,
            locks,
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators,
        } = query
        else {
            return refuse("LIMIT or OFFSET");
        };
        if !locks.is_empty() || !pipe_operators.is_empty() || with.as_ref().is_some_and(|with| with.recursive) {
            return refuse("a recursive query, or one with pipes,");
        }
        let mut ctes = frame.ctes.to_vec();
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let rows = self.query(&cte.query, &Frame { ctes: &ctes, ..*frame })?.aliased(&cte.alias)?;
            ctes.push((Name::new(&cte.alias.name.value)?, rows));
        }
        self.set_expression(body, &Frame { ctes: &ctes, ..*frame })
    }

    fn set_expression(&self, body: &SetExpr, frame: &Frame) -> Result<Relation> {
        self.step()?;
        match body {
            SetExpr::Select(select) => self.select(select, frame),
            SetExpr::Query(query) => self.query(query, frame),
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } => {
                let all = self.union(self.set_expression(left, frame)?, self.set_expression(right, frame)?)?;
                match set_quantifier {
                    SetQuantifier::All => Ok(all),
                    SetQuantifier::None | SetQuantifier::Distinct => self.distinct(all),
                    _ => refuse("UNION BY NAME"),
                }
            }
            _ => refuse("INTERSECT, EXCEPT or VALUES"),
        }
    }

    fn union(&self, left: Relation, right: Relation) -> Result<Relation> {
        if left.fields.len() != right.fields.len() {
            return refuse("a union of rows with other columns");
        }
        let (mut fields, mut items) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (first, second) in left.fields.into_iter().zip(right.fields) {
            let pair = [first.value?, second.value?];
            let (name, data_type) = (self.printer.new_name(), Self::common_type(&pair)?);
            for (side, value) in items.iter_mut().zip(pair) {
                let value = self.stored(self.convert(value, &data_type)?)?;
                side.push(Item { name: name.clone(), sql: value.sql, data_type: data_type.clone() });
            }
            fields.push(Field::new(first.name, Ok(Term::atom(name, data_type))));
        }
        let [first, second] = items;
        let sides =
            [Plan::select(first, left.plan, None, Rows::All), Plan::select(second, right.plan, None, Rows::All)];
        Ok(Relation { plan: Plan::Union(sides.into()), fields })
    }

    fn distinct(&self, rows: Relation) -> Result<Relation> {
        rows.fields.iter().try_for_each(|field| field.value.as_ref().map_err(Clone::clone)?.data_type.require_key())?;
        Ok(self.project(Some(rows.plan), None, rows.fields, Rows::Distinct))
    }

    /// Computes each field into a column of a new name.
    pub(super) fn project(
        &self,
        from: Option<Plan>,
        filter: Option<String>,
        mut fields: Vec<Field>,
        rows: Rows,
    ) -> Relation {
        let mut items = Vec::new();
        for field in &mut fields {
            field.value = field.value.clone().and_then(|value| self.named(value, &mut items));
        }
        if items.is_empty() {
            items.push(self.printer.item("1".to_owned(), super::term::INT));
        }
        Relation { plan: Plan::Select(Select { items, from, filter, rows }.into()), fields }
    }

    fn named(&self, value: Term, items: &mut Vec<Item>) -> Result<Term> {
        let value = self.stored(value)?;
        let item = self.printer.item(value.sql, value.data_type.clone());
        let column = Term { may_be_wider: value.may_be_wider, ..Term::atom(item.name.clone(), value.data_type) };
        items.push(item);
        Ok(column)
    }

    /// Each engine gives a bare number or NULL a type of its own choice.
    pub(super) fn stored(&self, value: Term) -> Result<Term> {
        match value.data_type {
            Type::Null => Ok(value),
            Type::Integer(_) | Type::Decimal { .. }
                if !value.is_atom || value.constant.is_some() || value.sql.contains(['(', ' ']) =>
            {
                self.cast(&value, &value.data_type)
            }
            _ if value.is_null() => self.cast(&value, &value.data_type),
            _ => Ok(value),
        }
    }

    /// `None` stands for a condition that every row passes.
    pub(super) fn condition(&self, test: Term) -> Result<Option<String>> {
        let test = self.convert(test, &Type::Boolean)?;
        Ok((test.truth() != Some(true)).then(|| if test.is_null() { Term::flag(false).sql } else { test.sql }))
    }

    fn select(&self, select: &ast::Select, outer: &Frame) -> Result<Relation> {
        let ast::Select {
            select_token: _,
            optimizer_hints: _,
            distinct: None | Some(ast::Distinct::All | ast::Distinct::Distinct),
            select_modifiers: None,
            top: None,
            top_before_distinct: _,
            projection,
            exclude: None,
            into: None,
            from,
            lateral_views,
            prewhere: None,
            selection,
            connect_by,
            group_by,
            cluster_by: _,
            distribute_by: _,
            sort_by: _,
            having,
            named_window: _,
            qualify: None,
            window_before_qualify: _,
            value_table_mode: None,
            flavor: ast::SelectFlavor::Standard,
        } = select
        else {
            return refuse("QUALIFY, or this form of SELECT,");
        };
        if !lateral_views.is_empty() || !connect_by.is_empty() {
            return refuse("LATERAL VIEW");
        }
        let (plan, fields) = self.tables(from, selection.as_ref(), outer)?.map(|rows| (rows.plan, rows.fields)).unzip();
        let (block, fields) = (Block::new(plan), fields.unwrap_or_default());
        let scope = Scope { fields: &fields, aliases: &[], grouping: None, outer: outer.scope };
        let frame = Frame { scope: Some(&scope), block: Some(&block), ..*outer };
        let filter = selection.as_ref().map(|test| self.condition(self.term(test, &frame)?)).transpose()?.flatten();
        let outputs = outputs(projection, &fields)?;
        let is_grouped = !matches!(group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            || having.is_some()
            || has_aggregate(projection);
        let rows = if is_grouped {
            self.grouped(select, &outputs, filter, &frame)?
        } else {
            let fields = self.list(&outputs, &scope, &frame)?;
            self.project(block.joined.take(), filter, fields, Rows::All)
        };
        if select.distinct == Some(ast::Distinct::Distinct) { self.distinct(rows) } else { Ok(rows) }
    }

    /// What cannot be translated could be an aggregate or a generator, and so change the number of rows.
    fn list(&self, outputs: &[Output], scope: &Scope, frame: &Frame) -> Result<Vec<Field>> {
        let (mut fields, mut aliases) = (Vec::new(), Vec::new());
        for output in outputs {
            match output {
                Output::Column(position) => fields.extend(
                    scope.fields.get(*position).map(|field| Field::new(field.name.clone(), field.value.clone())),
                ),
                Output::Computed(expr, alias) => {
                    let scope = Scope { aliases: &aliases, ..*scope };
                    let value = self.term(expr, &Frame { scope: Some(&scope), ..*frame });
                    let value = if as_name(expr).is_some() { value } else { Ok(value?) };
                    let field = Field::new(alias.clone().or_else(|| default_name(expr)), value);
                    aliases.extend(alias.as_ref().map(|_| field.clone()));
                    fields.push(field);
                }
            }
        }
        Ok(fields)
    }

    fn grouped(
        &self,
        select: &ast::Select,
        outputs: &[Output],
        filter: Option<String>,
        input: &Frame,
    ) -> Result<Relation> {
        let (Some(scope), Some(block)) = (input.scope, input.block) else { return refuse("GROUP BY") };
        let (mut arguments, mut keys, mut computed) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys_of(&select.group_by, outputs, scope.fields)? {
            let raw = match key {
                Output::Column(position) => {
                    scope.fields.get(position).map_or_else(|| refuse("GROUP BY"), |field| field.value.clone())?
                }
                Output::Computed(expr, _) => self.term(expr, input)?,
            };
            raw.data_type.require_key()?;
            let column = self.named(raw.clone(), &mut arguments)?;
            if let Output::Computed(expr, _) = key {
                computed.push((expr, column.clone()));
            }
            keys.push((raw.sql, column));
        }
        let as_key = |field: &Field| {
            let key = keys.iter().find(|(raw, _)| field.value.as_ref().is_ok_and(|value| value.sql == *raw));
            let value = key.map_or_else(|| refuse("a column that is not grouped"), |(_, column)| Ok(column.clone()));
            Field { value, ..field.clone() }
        };
        let (fields, names): (Vec<_>, Vec<_>) =
            (scope.fields.iter().map(as_key).collect(), keys.iter().map(|(_, column)| column.sql.clone()).collect());
        let aggregates = RefCell::new(arguments.iter().map(Item::passed_on).collect());
        let grouping = Grouping { input: *input, keys: computed, arguments: arguments.into(), aggregates };
        // It comes first, so that the step is an aggregation whichever of its columns are read.
        self.aggregate_into(&grouping, "count_rows", None, BIGINT)?;
        let scope = Scope { fields: &fields, aliases: &[], grouping: Some(&grouping), outer: scope.outer };
        let frame = Frame { scope: Some(&scope), block: None, ..*input };
        let list = self.list(outputs, &scope, &frame)?;
        let with_aliases = Scope { aliases: &list, ..scope };
        let having = select
            .having
            .as_ref()
            .map(|test| self.condition(self.term(test, &Frame { scope: Some(&with_aliases), ..frame })?));
        let having = having.transpose()?.flatten();

        let mut items = grouping.arguments.take();
        items.push(self.printer.item("1".to_owned(), super::term::INT));
        let rows = Plan::Select(Select { items, from: block.joined.take(), filter, rows: Rows::All }.into());
        let groups = Plan::select(grouping.aggregates.take(), rows, None, Rows::Grouped(names));
        Ok(self.project(Some(groups), having, list, Rows::All))
    }

    /// In the select list or `HAVING` of a grouped query: an aggregate, or an expression that it is grouped by.
    pub(super) fn of_group(&self, expr: &Expr, grouping: &Grouping) -> Option<Result<Term>> {
        match (expr, grouping.keys.iter().find(|(key, _)| *key == expr)) {
            (_, Some((_, column))) => Some(Ok(column.clone())),
            (Expr::Function(call), _) => aggregate_name(call).map(|name| self.aggregate(name, call, grouping)),
            _ => None,
        }
    }

    fn aggregate(&self, name: &str, call: &ast::Function, grouping: &Grouping) -> Result<Term> {
        let term = |expr: &Expr| self.term(expr, &grouping.input);
        let ast::FunctionArguments::List(list) = &call.args else { return refuse(name) };
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        let is_plain = list.clauses.is_empty() && call.within_group.is_empty() && call.null_treatment.is_none();
        let mut value = match list.args.as_slice() {
            [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value))] if is_plain => term(value)?,
            [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)] if name == "count" && !is_distinct => {
                Term::integer(1)
            }
            _ => return refuse(format_args!("{name} with these arguments")),
        };
        let null = || Ok(Term::null(Type::Null));
        if name == "count_if" {
            value = self.case(vec![(Ok(value), Ok(Term::integer(1)))], null())?;
        }
        if let Some(filter) = &call.filter {
            value = self.case(vec![(term(filter), Ok(value))], null())?;
        }
        let (own, of) = (value.data_type.clone(), |operation, result| {
            self.aggregate_into(grouping, operation, Some(value.clone()), result)
        });
        match (name, &own, is_distinct) {
            ("count" | "count_if", _, false) => of("count", BIGINT),
            ("count", _, true) => own.require_key().and_then(|()| of("count_distinct", BIGINT)),
            ("min" | "max", ..) => of(own.extreme(name == "max")?, own.clone()),
            ("bool_and" | "every", Type::Boolean, _) => of("bool_and", own.clone()),
            ("bool_or" | "any" | "some", Type::Boolean, _) => of("bool_or", own.clone()),
            ("sum", Type::Integer(_), false) => of("sum", BIGINT),
            // A wider one could wrap around in DataFusion.
            ("sum", Type::Decimal { precision: precision @ ..=28, scale }, false) => {
                of("sum", Type::Decimal { precision: precision + 10, scale: *scale })
            }
            ("avg", Type::Integer(..=32), false) => {
                let count = self.case(
                    vec![(self.binary(of("count", BIGINT)?, &ast::BinaryOperator::Eq, Term::integer(0)), null())],
                    of("count", BIGINT),
                )?;
                self.dialect.apply("divide", &[&of("sum", BIGINT)?, &count], Type::Double)
            }
            _ => refuse(format_args!("{name} of {}{own} values", if is_distinct { "distinct " } else { "" })),
        }
    }

    fn aggregate_into(&self, grouping: &Grouping, operation: &str, value: Option<Term>, result: Type) -> Result<Term> {
        let column = value.map(|value| self.named(value, &mut grouping.arguments.borrow_mut())).transpose()?;
        let (item, term) = self.aggregated(operation, column, result)?;
        grouping.aggregates.borrow_mut().push(item);
        Ok(term)
    }

    /// An aggregate as a column, and how to read that column.
    pub(super) fn aggregated(&self, operation: &str, column: Option<Term>, result: Type) -> Result<(Item, Term)> {
        let type_name = (operation == "sum").then(|| self.type_term(&result)).transpose()?;
        let call = self.dialect.apply(operation, &Vec::from_iter(column.iter().chain(&type_name)), result.clone())?;
        let item = self.printer.item(call.sql, result.clone());
        // Where a subquery has become a join, a group without rows is missing.
        let sql =
            if operation.starts_with("count") { format!("coalesce({}, 0)", item.name) } else { item.name.clone() };
        Ok((item, Term { may_be_wider: call.may_be_wider, ..Term::atom(sql, result) }))
    }
}

fn as_name(expr: &Expr) -> Option<&[ast::Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// Spark names any other column by the text of its expression, which is left without a name here.
fn default_name(expr: &Expr) -> Option<Name> {
    match expr {
        Expr::Nested(inner) => default_name(inner),
        Expr::Cast { expr: inner, .. } => Name::new(&as_name(inner)?.last()?.value).ok(),
        _ => Name::new(as_name(expr).and_then(|name| Some(name.last()?.value.as_str())).or(sql::as_string(expr))?).ok(),
    }
}

fn outputs<'a>(list: &'a [SelectItem], fields: &[Field]) -> Result<Vec<Output<'a>>> {
    let mut outputs = Vec::new();
    for item in list {
        let (table, options) = match item {
            SelectItem::UnnamedExpr(expr) => {
                outputs.push(Output::Computed(expr, None));
                continue;
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                outputs.push(Output::Computed(expr, Some(Name::new(&alias.value)?)));
                continue;
            }
            SelectItem::Wildcard(options) => (Vec::new(), options),
            SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                (table.0.iter().filter_map(|part| part.as_ident().cloned()).collect(), options)
            }
            _ => return refuse("this kind of select list"),
        };
        let ast::WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike: None,
            opt_exclude: None,
            opt_except,
            opt_replace: None,
            opt_rename: None,
            opt_alias: None,
        } = options
        else {
            return refuse("this kind of *");
        };
        let except: Vec<_> =
            opt_except.iter().flat_map(|it| [&it.first_element].into_iter().chain(&it.additional_elements)).collect();
        let is_left_out =
            |field: &Field| except.iter().any(|name| field.name.as_ref().is_some_and(|own| own.is(&name.value)));
        let in_table: Vec<_> = fields
            .iter()
            .enumerate()
            .filter(|(_, field)| field.is_in(&table) && !(field.is_hidden && table.is_empty()))
            .collect();
        // Otherwise a name means a struct or its field.
        if in_table.is_empty() || in_table.iter().filter(|(_, field)| is_left_out(field)).count() != except.len() {
            return refuse("* of a struct");
        }
        outputs.extend(
            in_table.iter().filter(|(_, field)| !is_left_out(field)).map(|(position, _)| Output::Column(*position)),
        );
    }
    Ok(outputs)
}

/// A key can be a position in the select list, or an alias from it that no column has as its name.
fn keys_of<'a>(group_by: &'a GroupByExpr, outputs: &[Output<'a>], fields: &[Field]) -> Result<Vec<Output<'a>>> {
    let copy = |output: &Output<'a>| match output {
        Output::Column(position) => Output::Column(*position),
        Output::Computed(expr, _) => Output::Computed(expr, None),
    };
    let key = |expr: &'a Expr| match expr {
        Expr::Value(literal) if let ast::Value::Number(digits, _) = &literal.value => {
            let output = digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
            output.map_or_else(|| refuse("GROUP BY this number"), |output| Ok(copy(output)))
        }
        Expr::Identifier(name) if only(fields, std::slice::from_ref(name))?.is_none() => {
            let aliased = outputs
                .iter()
                .find(|output| matches!(output, Output::Computed(_, Some(alias)) if alias.is(&name.value)));
            Ok(aliased.map_or(Output::Computed(expr, None), copy))
        }
        _ => Ok(Output::Computed(expr, None)),
    };
    match group_by {
        GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys.iter().map(key).collect(),
        GroupByExpr::All(modifiers) if modifiers.is_empty() => {
            // A constant beside other keys changes nothing.
            let is_key = |output: &&Output| match output {
                Output::Column(_) => true,
                Output::Computed(expr, _) => {
                    !has_aggregate(*expr)
                        && ast::visit_expressions(*expr, |part| {
                            as_name(part).map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
                        })
                        .is_break()
                }
            };
            let keys: Vec<_> = outputs.iter().filter(is_key).map(copy).collect();
            let is_constant = |output: &Output| matches!(output, Output::Computed(expr, _) if !has_aggregate(*expr));
            if keys.is_empty() && outputs.iter().any(is_constant) {
                refuse("GROUP BY ALL with only constant keys")
            } else {
                Ok(keys)
            }
        }
        _ => refuse("ROLLUP, CUBE or GROUPING SETS"),
    }
}

fn aggregate_name(call: &ast::Function) -> Option<&'static str> {
    let [name] = call.name.0.as_slice() else { return None };
    let name = name.as_ident().filter(|_| call.over.is_none())?;
    AGGREGATES.into_iter().find(|known| *known == name.value)
}

/// Those inside a subquery are that query's own.
fn has_aggregate(tree: &impl Visit) -> bool {
    struct Search(usize);
    impl Visitor for Search {
        type Break = ();

        fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            match expr {
                Expr::Function(call) if self.0 == 0 && aggregate_name(call).is_some() => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        }
    }
    tree.visit(&mut Search(0)).is_break()
}
