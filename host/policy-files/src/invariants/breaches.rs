//! Looks for someone who breaks an invariant today: on a table, through a view, a function or a share, or in a copy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use lakewarden_metastore::Contents;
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

struct Search<'a> {
    terms: &'a Terms<'a>,
    host: &'a dyn Host,
    index: &'a AccessIndex,
    people: BTreeSet<&'a Name>,
    found: BTreeSet<String>,
}

pub(crate) fn require_no_breach(terms: &Terms, host: &dyn Host, index: &AccessIndex, staged: &Contents) -> Placed<()> {
    let members = |principals: &[Arc<Principal>]| -> BTreeSet<_> {
        principals.iter().filter_map(|principal| index.members.get(&principal.id)).flatten().collect()
    };
    let people = &members(&terms.who) - &members(&terms.except);
    let mut search = Search { terms, host, index, people, found: BTreeSet::new() };
    for (id, columns) in terms.invariant.place.of(search.guarded(staged))? {
        terms.invariant.place.of(index.object(id).and_then(|table| search.try_table(&table, &columns)))?;
    }
    let mut lines: Vec<_> =
        search.found.iter().take(MAX_LISTED).map(|line| line.replace(char::is_control, " ")).collect();
    lines.extend((search.found.len() > MAX_LISTED).then(|| "and more".to_owned()));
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
        let index = self.index;
        let entries = [vec![table], index.users_of(table, &|user| !self.is_allowed(user.id))].concat();
        for entry in &entries {
            for workspace in &index.workspaces {
                for name in index.holders(entry, entry.kind().main_privilege(), workspace)?.iter() {
                    if self.people.contains(name) && self.found.len() <= MAX_LISTED {
                        let reader = Arc::new(Decider::new(index.facts.clone(), name, &workspace.name)?);
                        let security = SecurityContext::of_caller(reader, FullName::default());
                        self.try_entry(&name.to_string(), &security, entry, table, columns)?;
                    }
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
                        self.try_entry(&who, &security, entry, table, columns)?;
                    }
                }
            }
        }
        Ok(())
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

    fn try_entry(
        &mut self,
        who: &str,
        security: &SecurityContext,
        entry: &Securable,
        table: &Securable,
        columns: &Guarded,
    ) -> Result<()> {
        // Their query would fail too.
        let Ok(sources) = security.sources(entry, &|_, _| false) else { return Ok(()) };
        let mut raw = BTreeSet::new();
        for (grant, readers) in sources.grants.iter().filter(|(grant, _)| grant.relation().id == table.id) {
            for column in columns.keys() {
                let mut masks = grant.restrictions().iter().zip(readers).flat_map(|(set, reader)| {
                    set.masks.iter().filter(|mask| mask.column == *column).map(move |mask| (&mask.with, reader))
                });
                let may_show = |(mask, reader): (&Restriction, &Arc<Decider>)| {
                    let exposure = Exposure { facts: self.index.facts(), reader: reader.identity(), knows_name: true };
                    mask.function.as_ref().is_some_and(|function| exposure.passes(function, 0, 0) != Ok(false))
                };
                raw.extend(masks.all(may_show).then_some(column));
            }
        }
        let is_planned = !raw.is_empty() && entry.id != table.id && entry.kind() == Kind::View;
        let shown = is_planned.then(|| self.host.columns_shown(entry, security).ok()).flatten();
        for column in raw {
            let name = table.full_name().child(column);
            if entry.id == table.id
                || shown.as_ref().map_or_else(|| self.is_named_above(table, column), |shown| shown.contains(&name))
            {
                let copy = columns.get(column).into_iter().flatten().map(|origin| format!(", a copy of {origin}"));
                let way = (entry.id != table.id).then(|| format!(", through the {entry}"));
                self.found.insert(format!("{who} can read {name}{}.", copy.chain(way).collect::<String>()));
            }
        }
        Ok(())
    }

    /// For what cannot be planned alone: whether a body that reads the table names the column, or could take it unnamed.
    fn is_named_above(&self, table: &Securable, column: &Name) -> bool {
        let mut bodies = self.index.users_of(table, &|_| true).into_iter().filter_map(|user| user.body());
        let names_it =
            |token: &Token| matches!(token, Token::Word(word) if column.is(&word.value)) || *token == Token::Mul;
        bodies.any(|body| {
            body.relations.contains(table.full_name())
                && Lexed::new(&body.text).map_or(true, |text| text.tokens().any(names_it))
        })
    }
}
