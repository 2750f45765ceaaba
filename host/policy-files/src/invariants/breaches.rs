//! Looks for someone who breaks an invariant today: on a table, through a view, a function or a share, or in a copy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use lakewarden_metastore::Contents;
use lakewarden_policies::sql::ast::{Expr, TableFactor, Visit, Visitor};
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::*;

use super::Terms;
use super::exposure::Exposure;
use crate::Host;
use crate::access::AccessIndex;
use crate::problems::Placed;

const MAX_LISTED: usize = 20;

/// A table's or view's columns that must stay hidden. A copy's come with the tagged column that they were made from.
type Guarded = BTreeMap<Name, Option<FullName>>;

struct Way {
    who: String,
    security: SecurityContext,
    entry: Securable,
}

struct Search<'a> {
    terms: &'a Terms<'a>,
    host: &'a dyn Host,
    index: &'a AccessIndex,
    people: BTreeSet<&'a Name>,
    /// The functions with which rules mask.
    rule_masks: Vec<&'a FullName>,
    found: BTreeSet<String>,
}

pub(crate) fn require_no_breach(terms: &Terms, host: &dyn Host, index: &AccessIndex, staged: &Contents) -> Placed<()> {
    let members = |principals: &[Arc<Principal>]| -> BTreeSet<_> {
        principals.iter().filter_map(|principal| index.members.get(&principal.id)).flatten().collect()
    };
    let people = &members(&terms.who) - &members(&terms.except);
    let mut search = Search {
        terms,
        host,
        index,
        people,
        rule_masks: staged.rules.iter().filter_map(|rule| rule.mask.as_ref()).collect(),
        found: BTreeSet::new(),
    };
    for (id, columns) in terms.invariant.place.of(search.guarded(staged))? {
        terms.invariant.place.of(index.object(id).and_then(|table| search.try_table(&table, &columns)))?;
    }
    let mut lines: Vec<_> =
        search.found.iter().take(MAX_LISTED).map(|line| line.replace(char::is_control, " ")).collect();
    lines.extend((search.found.len() > MAX_LISTED).then(|| "and more".to_owned()));
    lines.extend(
        lines
            .iter()
            .any(|line| line.contains(" the mask "))
            .then(|| "If a mask hides enough, name it in allow_through.".to_owned()),
    );
    if lines.is_empty() {
        Ok(())
    } else {
        Err(terms.invariant.place.error(format_args!("It does not hold.\n  {}", lines.join("\n  "))))
    }
}

impl Search<'_> {
    fn is_allowed(&self, id: ObjectId) -> bool {
        self.terms.allowed.iter().any(|object| object.id == id)
    }

    fn guarded(&self, staged: &Contents) -> Result<BTreeMap<ObjectId, Guarded>> {
        let (mut guarded, mut targets) = (BTreeMap::<_, Guarded>::new(), HashMap::<_, Vec<_>>::new());
        staged.flows.iter().for_each(|[from, to]| targets.entry(from).or_default().push(to));
        let mut seen = self.terms.tagged(self.index);
        seen.retain(|(id, _)| !self.is_allowed(*id));
        for source in seen.clone() {
            guarded.entry(source.0).or_default().insert(source.1.clone(), None);
            let (origin, mut pending) = (self.index.object(source.0)?.full_name().child(&source.1), vec![&source]);
            while let Some(from) = pending.pop() {
                for to in targets
                    .get(from)
                    .into_iter()
                    .flatten()
                    .filter(|to| !self.is_allowed(to.0) && seen.insert((**to).clone()))
                {
                    // What a view shows is decided on its sources.
                    if self
                        .index
                        .object(to.0)
                        .is_ok_and(|copy| copy.kind().stores_rows() && copy.column(&to.1).is_some())
                    {
                        guarded.entry(to.0).or_default().insert(to.1.clone(), Some(origin.clone()));
                    }
                    pending.push(to);
                }
            }
        }
        Ok(guarded)
    }

    fn try_table(&mut self, table: &Securable, columns: &Guarded) -> Result<()> {
        for way in self.ways_to(table)? {
            self.try_way(&way, table, columns)?;
        }
        // A mask of any table can look values up in this one, with its owner's rights.
        let lookups = self.index.users_of(table, &|user| !self.is_allowed(user.id));
        let is_lookup = |id: ObjectId| lookups.iter().any(|user| user.id == id);
        let in_rules = self.rule_masks.iter().any(|name| lookups.iter().any(|user| user.full_name() == *name));
        let may_use = |other: &&Securable| {
            in_rules || other.chain().iter().flat_map(|link| link.calls()).any(|call| is_lookup(call.function))
        };
        let named: Vec<_> = columns.keys().filter(|column| self.is_named_above(table, column)).collect();
        for other in
            self.index.objects().iter().filter(|other| other.kind().is_relation() && !named.is_empty()).filter(may_use)
        {
            for Way { who, security, entry } in self.ways_to(other)? {
                let grants = security.sources(&entry, &|_, _| false).unwrap_or_default().grants;
                for (mask, reader) in grants.iter().flat_map(masks_of) {
                    let Some(function) = mask.with.function.as_ref().filter(|function| is_lookup(function.id)) else {
                        continue;
                    };
                    if self.exposure(reader).looks_up(function)? {
                        let names = named.iter().map(|column| table.full_name().child(column));
                        self.found.extend(names.map(|name| {
                            format!("{who} can read {name}, which the mask {} looks up.", function.full_name())
                        }));
                    }
                }
            }
        }
        Ok(())
    }

    fn exposure<'a>(&'a self, reader: &'a Decider) -> Exposure<'a> {
        Exposure {
            facts: self.index.facts(),
            trusted: &self.terms.allowed,
            reader: Some(reader.identity()),
            knows_name: true,
        }
    }

    /// Each object by which someone whom the invariant covers may get to the table's rows.
    fn ways_to(&self, table: &Securable) -> Result<Vec<Way>> {
        let (index, mut ways) = (self.index, Vec::new());
        if self.found.len() > MAX_LISTED {
            return Ok(ways);
        }
        let entries = [vec![table], index.users_of(table, &|user| !self.is_allowed(user.id))].concat();
        for entry in &entries {
            for workspace in &index.workspaces {
                for name in index
                    .holders(entry, entry.kind().main_privilege(), workspace)?
                    .iter()
                    .filter(|name| self.people.contains(name))
                {
                    let reader = Arc::new(Decider::new(index.facts.clone(), name, &workspace.name)?);
                    ways.push(Way {
                        who: name.to_string(),
                        security: SecurityContext::of_caller(reader, FullName::default()),
                        entry: (*entry).clone(),
                    });
                }
            }
        }
        for (share, details) in index.objects().iter().filter_map(|object| Some((object, object.share()?))) {
            let children = |schema: &Securable| {
                Ok(entries.iter().filter(|it| it.object().parent == Some(schema.id)).map(|it| (*it).clone()).collect())
            };
            let shared = details.tables(|item| Ok(index.object(item.object).ok()), children)?;
            for (entry, _) in shared.values().filter(|(shared, _)| entries.iter().any(|entry| entry.id == shared.id)) {
                for recipient in details.recipients.iter().filter_map(|id| index.object(*id).ok()) {
                    let reader = Arc::new(Decider::of_recipient(index.facts.clone(), &recipient)?);
                    let owner = Arc::new(reader.as_principal(share.owner)?);
                    if let Some(who) = self.who_is_behind(&recipient, share)?
                        && owner.enter()?.is_allowed()
                    {
                        let security = SecurityContext::of_caller(reader, FullName::default()).shared_by(owner);
                        ways.push(Way { who, security, entry: entry.clone() });
                    }
                }
            }
        }
        Ok(ways)
    }

    /// Whoever manages a recipient can give it a token of their own.
    fn who_is_behind(&self, recipient: &Securable, share: &Securable) -> Result<Option<String>> {
        if self.terms.invariant.recipients {
            return Ok(Some(format!("The {recipient}, by the {share},")));
        }
        let managers = self.index.holders(recipient, Privilege::Manage, &self.index.object(DEFAULT_WORKSPACE)?)?;
        Ok(managers
            .iter()
            .find(|name| self.people.contains(name))
            .map(|name| format!("{name}, as the {recipient} of the {share},")))
    }

    fn try_way(&mut self, Way { who, security, entry }: &Way, table: &Securable, columns: &Guarded) -> Result<()> {
        // If it fails, so would their query.
        let grants = security.sources(entry, &|_, _| false).unwrap_or_default().grants;
        // Each guarded column, with the column that carries its values and the mask that lets them through.
        let mut exposed = BTreeSet::new();
        for grant in grants.iter().filter(|(grant, _)| grant.relation().id == table.id) {
            for column in columns.keys() {
                let gives_it = |(mask, reader): &(&Mask, &Decider)| {
                    let mut given = mask
                        .with
                        .bindings
                        .iter()
                        .enumerate()
                        .filter(|(_, it)| it.argument == Argument::Column(column.clone()));
                    let passes = |function| {
                        given.any(|(position, _)| self.exposure(reader).passes(function, position, 0) != Ok(false))
                    };
                    mask.with.function.as_ref().is_some_and(passes)
                };
                let (own, others): (Vec<_>, Vec<_>) = masks_of(grant).partition(|(mask, _)| mask.column == *column);
                if own.iter().all(gives_it) {
                    exposed.insert((column, column, own.first().map(|(mask, _)| &mask.with.name)));
                }
                exposed.extend(
                    others.into_iter().filter(gives_it).map(|(mask, _)| (column, &mask.column, Some(&mask.with.name))),
                );
            }
        }
        let is_planned = !exposed.is_empty() && entry.id != table.id && entry.kind() == Kind::View;
        let shown = is_planned.then(|| self.host.columns_shown(entry, security).ok()).flatten();
        for (column, carrier, mask) in exposed {
            let is_shown = |shown: &Vec<FullName>| shown.contains(&table.full_name().child(carrier));
            if entry.id == table.id || shown.as_ref().map_or_else(|| self.is_named_above(table, carrier), is_shown) {
                let copy = columns.get(column).into_iter().flatten().map(|origin| format!(", a copy of {origin}"));
                let way = (entry.id != table.id).then(|| format!(", through the {entry}"));
                let mask = mask.map(|name| format!(", unless the mask {name} hides it"));
                self.found.insert(format!(
                    "{who} can read {}{}.",
                    table.full_name().child(column),
                    copy.chain(way).chain(mask).collect::<String>()
                ));
            }
        }
        Ok(())
    }

    /// For what cannot be planned alone: whether a body that reads the table names the column, or could take it unnamed.
    fn is_named_above(&self, table: &Securable, column: &Name) -> bool {
        let takes_it = |text: Lexed| {
            let names_it =
                |token: &Token| matches!(token, Token::Word(word) if column.is(&word.value)) || *token == Token::Mul;
            let tree = text.query().map(Expr::Subquery).or_else(|_| text.function_body());
            text.tokens().any(names_it) || tree.map_or(true, |tree| tree.visit(&mut ColumnAliases).is_break())
        };
        let mut bodies = self.index.users_of(table, &|_| true).into_iter().filter_map(|user| user.body());
        bodies.any(|body| body.relations.contains(table.full_name()) && Lexed::new(&body.text).map_or(true, takes_it))
    }
}

fn masks_of((grant, readers): &(ReadGrant, Vec<Arc<Decider>>)) -> impl Iterator<Item = (&Mask, &Decider)> {
    grant
        .restrictions()
        .iter()
        .zip(readers)
        .flat_map(|(set, reader)| set.masks.iter().map(move |mask| (mask, &**reader)))
}

/// Stops at a table whose columns get new names by position.
struct ColumnAliases;

impl Visitor for ColumnAliases {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { alias: Some(alias), .. } if !alias.columns.is_empty() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}
