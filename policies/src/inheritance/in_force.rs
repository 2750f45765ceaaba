//! Lists every filter and mask that can reach anyone on a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::*;

impl TablePolicy {
    /// Those that are attached, that tag policies and rules bring, and that the table has inherited.
    ///
    /// `may_reach` says whether a rule could filter the table, or mask a column of it, for anyone.
    pub fn in_force(
        facts: &dyn Facts,
        table: &Securable,
        may_reach: &dyn Fn(&Rule, Option<&Column>) -> Result<bool>,
    ) -> Result<Vec<Self>> {
        let attached = |column, call: &Call| Self::new(table, table, Audience::Everyone, column, Some(call.clone()));
        let masks = table.columns.iter().filter_map(|column| Some(attached(Some(column), column.mask.as_ref()?)));
        let mut found = table.row_filter.iter().map(|call| attached(None, call)).chain(masks).collect::<Vec<_>>();
        for scope in table.chain() {
            for policy in &scope.policies {
                found.extend(Self::of_tag_policy(table, scope, policy)?.into_iter().map(Ok));
            }
        }
        for rule in facts.rules_above(table)? {
            if rule.filters_rows() && may_reach(&rule, None)? {
                found.push(Self::of_rule(facts, table, &rule, None));
            }
            // Asking is slow, and most columns look alike to a rule.
            let mut known = BTreeMap::new();
            for column in table.columns.iter().filter(|_| rule.masks_columns()) {
                let key = (rule.names_columns().then_some(&column.name), read_by(&rule, &column.tags));
                if known.entry(key).or_insert_with(|| may_reach(&rule, Some(column))).clone()? {
                    found.push(Self::of_rule(facts, table, &rule, Some(column)));
                }
            }
        }
        found.into_iter().chain(table.inherited.iter().cloned().map(Ok)).collect()
    }

    fn new(
        table: &Securable,
        scope: &Object,
        audience: Audience,
        masked: Option<&Column>,
        call: Option<Call>,
    ) -> Result<Self> {
        let rule = if let Audience::Rule { rule, .. } = &audience { Some(rule) } else { None };
        let by_rule = rule.iter().filter(|_| masked.is_none()).flat_map(|rule| &rule.row_columns);
        let read = call.iter().flat_map(Call::columns).chain(by_rule).filter_map(|name| table.column(name));
        let mut inputs = Vec::<Column>::new();
        for column in masked.into_iter().chain(read) {
            if inputs.iter().all(|known| known.name != column.name) {
                let tags = rule.map(|rule| read_by(rule, &column.tags)).unwrap_or_default();
                inputs.push(Column { tags, padded: column.padded, ..Column::new(&column.name, &column.data_type) });
            }
        }
        Ok(Self {
            source: table.full_name().clone(),
            source_id: table.id,
            scope: scope.id,
            scope_owner: scope.owner,
            column: masked.map(|column| Name::new(&column.name)).transpose()?,
            arguments: Some(inputs.iter().map(|input| Name::new(&input.name)).collect::<Result<_>>()?),
            audience,
            call,
            inputs,
            writer: None,
            by_name: false,
            is_fallback: false,
        })
    }

    /// What a policy of `scope` comes to on one table.
    pub fn of_tag_policy(table: &Securable, scope: &Securable, policy: &TagPolicy) -> Result<Vec<Self>> {
        let matching = |alias: &Name| {
            let test = policy.matches.iter().find(|found| found.alias == *alias).map(|found| &found.condition);
            table.columns.iter().filter(move |column| test.is_some_and(|test| test.holds(&column.tags)))
        };
        let on = |masked: Option<&Column>| {
            // An alias that matches no column, or two, closes the table for those whom the policy reaches.
            let bind = |argument: &Argument| {
                let Argument::Column(alias) = argument else { return Some(argument.clone()) };
                let column = match masked.filter(|_| policy.on_column.as_ref() == Some(alias)) {
                    Some(column) => column,
                    None => matching(alias).next().filter(|_| matching(alias).count() == 1)?,
                };
                Name::new(&column.name).ok().map(Argument::Column)
            };
            let arguments = policy.call.arguments.iter().map(bind).collect::<Option<_>>();
            let (name, to, except) = (policy.name.clone(), policy.to.clone(), policy.except.clone());
            let call = arguments.map(|arguments| Call { function: policy.call.function, arguments });
            Self::new(table, scope, Audience::Policy { name, to, except }, masked, call)
        };
        match &policy.on_column {
            _ if !policy.reaches(table) => Ok(Vec::new()),
            Some(alias) => matching(alias).map(Some).map(on).collect(),
            None => Ok(vec![on(None)?]),
        }
    }

    fn of_rule(facts: &dyn Facts, table: &Securable, rule: &Rule, masked: Option<&Column>) -> Result<Self> {
        let name = rule.mask.as_ref().filter(|_| masked.is_some());
        let function = name.map(|name| Securable::find(facts, Kind::Function, name)).transpose()?.flatten();
        let chain = table.chain();
        let audience = Audience::Rule {
            // The function is held by its id, and an edit above the rule in its file changes nothing.
            rule: Arc::new(Rule { mask: None, place: "inherited".to_owned(), ..rule.clone() }),
            tags: read_by(rule, &table.effective_tags()),
            owners: chain.iter().skip(1).filter(|_| rule.reads_owners()).map(|link| link.owner).collect(),
        };
        let call = function.map(|function| Call { function: function.id, arguments: Vec::new() });
        Self::new(table, &*facts.object(METASTORE)?, audience, masked, call)
    }
}

fn read_by(rule: &Rule, tags: &Tags) -> Tags {
    rule.tag_keys.iter().filter_map(|key| Some((key.clone(), tags.get(key)?.clone()))).collect()
}
