//! The difference in effective access between two metastores.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use lakewarden_metastore::Contents;
use lakewarden_policies::*;
use serde::Serialize;

use super::ends::{add_later, as_text, changed_ends, once_ended};
use super::index::{AccessIndex, Memo, People};
use super::sharing_diff::{self, SharingChange};
use super::visibility::{Class, Sight};
use crate::inventory::{Declaration, beside_files, declarations};

/// Who gains and loses what. Its JSON form may gain fields.
#[derive(Debug, Serialize)]
pub struct Plan {
    pub gains: Vec<AccessChange>,
    pub losses: Vec<AccessChange>,
    /// For those who can read a table afterwards. Those that show more come first.
    pub restrictions: Vec<RestrictionChange>,
    /// What leaves the organization through shares.
    pub sharing: Vec<SharingChange>,
    /// The edits that bring this about.
    pub declarations: Vec<Declaration>,
    /// The grants and memberships that SQL has given. They are no change, and `apply` leaves them.
    pub beside_files: Vec<String>,
    /// Each group's people, afterwards and before, for summing up.
    #[serde(skip)]
    pub(super) groups: [Vec<(Name, Vec<Name>)>; 2],
}

/// Each of the principals gains, or loses, each of the privileges on each of the objects.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AccessChange {
    /// Set if it begins only when a grant or membership ends.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    pub from: Option<Until>,
    pub principals: Vec<Name>,
    pub privileges: Vec<Privilege>,
    /// Such as `table shop.sales.orders`.
    pub objects: Vec<String>,
    /// Set where bindings or rules tell workspaces apart.
    pub workspace: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RestrictionChange {
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    pub from: Option<Until>,
    pub principals: Vec<Name>,
    pub objects: Vec<String>,
    pub workspace: Option<Name>,
    /// `filter`, `mask`, or `error` for a table that cannot be read at all.
    pub kind: &'static str,
    /// The column of a mask.
    pub column: Option<Name>,
    /// `None` when there is no restriction, or there was no access.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shift {
    kind: &'static str,
    column: Option<Name>,
    before: Option<String>,
    after: Option<String>,
}

/// Numbers each set of people, so that tables with the same change are grouped without comparing names.
#[derive(Default)]
struct Sets {
    numbers: HashMap<Vec<Name>, usize>,
    names: Vec<Vec<Name>>,
}

impl Sets {
    fn number(&mut self, names: Vec<Name>) -> usize {
        *self.numbers.entry(names).or_insert_with_key(|names| {
            self.names.push(names.clone());
            self.names.len() - 1
        })
    }

    fn names(&self, number: usize) -> Vec<Name> {
        self.names.get(number).cloned().unwrap_or_default()
    }
}

/// An object in a workspace, on one side of the change. Either may not exist there.
#[derive(Clone, Copy)]
struct Side<'a> {
    index: &'a AccessIndex,
    found: Option<(&'a Securable, &'a Securable)>,
}

impl Side<'_> {
    fn holders(self, privilege: Privilege) -> Result<People> {
        let nobody = || Ok(self.index.intern(Vec::new()));
        self.found.map_or_else(nobody, |(object, workspace)| self.index.holders(object, privilege, workspace))
    }

    fn reading(self) -> Result<Option<(People, Rc<Class>)>> {
        let table = self.found.filter(|(object, _)| object.kind().is_relation());
        table
            .map(|(table, workspace)| {
                Ok((self.index.readers(table, workspace)?, self.index.class_of(table, workspace)?))
            })
            .transpose()
    }
}

/// The ids of a table's readers and of its class, where the table exists.
type Reading = Option<(usize, usize)>;
/// Whether it is a gain, the people, the workspace and the privileges.
type AccessKey = (bool, usize, Option<Name>, Vec<Privilege>);

#[derive(Default)]
struct Comparison {
    sets: Sets,
    /// Those of one set who are not in another.
    differences: Memo<(usize, usize), Option<usize>>,
    shifts: Memo<[Reading; 2], Rc<Vec<(Shift, usize)>>>,
    access: BTreeMap<AccessKey, Vec<String>>,
    restrictions: BTreeMap<(Shift, usize, Option<Name>), Vec<String>>,
}

impl Plan {
    pub fn between(before: &Contents, after: &Contents) -> Result<Self> {
        let plan = Self::of_access(before, after, &|_| true)?;
        Ok(Self { declarations: declarations(before, after)?, beside_files: beside_files(after)?, ..plan })
    }

    /// For one who may not see every function's body, every reader's attributes or every share.
    #[must_use]
    pub fn without_details(mut self) -> Self {
        let restrictions = self.restrictions.iter_mut().flat_map(|change| [&mut change.before, &mut change.after]);
        let sharing = self.sharing.iter_mut().flat_map(|change| {
            change.shared_as = "a shared table".to_owned();
            Name::new("?").into_iter().for_each(|nobody| change.recipient = nobody);
            [&mut change.before, &mut change.after]
        });
        restrictions.chain(sharing).flatten().for_each(|text| "restricted".clone_into(text));
        self
    }

    /// The change in access to those objects that are `wanted`, with no declarations.
    pub fn of_access(before: &Contents, after: &Contents, wanted: &dyn Fn(&Securable) -> bool) -> Result<Self> {
        let mut plan = Self::today(before, after, wanted)?;
        for end in changed_ends(before, after) {
            let later = Self::today(&once_ended(before, end), &once_ended(after, end), wanted)?;
            add_later(&mut plan.gains, later.gains, end, |change| &mut change.from);
            add_later(&mut plan.losses, later.losses, end, |change| &mut change.from);
            add_later(&mut plan.restrictions, later.restrictions, end, |change| &mut change.from);
        }
        Ok(plan)
    }

    fn today(before: &Contents, after: &Contents, wanted: &dyn Fn(&Securable) -> bool) -> Result<Self> {
        let censuses = [AccessIndex::new(before)?, AccessIndex::new(after)?];
        let mut objects = BTreeMap::<_, [Option<&Securable>; 2]>::new();
        for (side, index) in censuses.iter().enumerate() {
            for object in index.objects() {
                objects
                    .entry((object.full_name(), object.kind()))
                    .or_default()
                    .iter_mut()
                    .skip(side)
                    .take(1)
                    .for_each(|slot| *slot = Some(object));
            }
        }
        let workspaces: Vec<_> =
            objects.iter().filter(|((_, kind), _)| *kind == Kind::Workspace).map(|(_, pair)| *pair).collect();
        let (mut comparison, [old, new]) = (Comparison::default(), &censuses);
        for &[was, is] in objects.values() {
            let Some(object) = is.or(was).filter(|_| [was, is].into_iter().flatten().any(wanted)) else { continue };
            let varies_in = |index: &AccessIndex, object: Option<&Securable>| {
                object.map_or(Ok(false), |object| index.varies_by_workspace(object))
            };
            let varies = varies_in(old, was)? || varies_in(new, is)?;
            for &[old_workspace, new_workspace] in &workspaces {
                let Some(workspace) = new_workspace.or(old_workspace) else { continue };
                let is_the_one = if object.kind() == Kind::Workspace {
                    workspace.name == object.name
                } else {
                    workspace.id == DEFAULT_WORKSPACE
                };
                if varies || is_the_one {
                    let sides = [
                        Side { index: old, found: was.zip(old_workspace) },
                        Side { index: new, found: is.zip(new_workspace) },
                    ];
                    comparison.add(object, varies.then(|| workspace.name.clone()), sides)?;
                }
            }
        }
        let plan = comparison.finish([groups(new), groups(old)]);
        Ok(Self { sharing: sharing_diff::changes(old, new)?, ..plan })
    }

    pub fn changes_access(&self) -> bool {
        !(self.gains.is_empty() && self.losses.is_empty() && self.restrictions.is_empty() && self.sharing.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_access() && self.declarations.is_empty()
    }
}

fn groups(index: &AccessIndex) -> Vec<(Name, Vec<Name>)> {
    let groups = index.principals.iter().filter(|principal| principal.is_group());
    let mut groups: Vec<_> =
        groups.filter_map(|group| Some((group.name.clone(), index.members.get(&group.id)?.clone()))).collect();
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    groups
}

impl Comparison {
    fn add(&mut self, object: &Securable, workspace: Option<Name>, [before, after]: [Side; 2]) -> Result<()> {
        let mut changed = BTreeMap::<_, Vec<_>>::new();
        for &privilege in Privilege::ALL.iter().filter(|privilege| privilege.is_asked_of(object.kind())) {
            let (old, new) = (before.holders(privilege)?, after.holders(privilege)?);
            for (is_gain, these, not_those) in [(true, &new, &old), (false, &old, &new)] {
                let people = self.differences.get((these.id(), not_those.id()), || {
                    let names: Vec<_> = these.iter().filter(|name| !not_those.holds(name)).cloned().collect();
                    Ok((!names.is_empty()).then(|| self.sets.number(names)))
                })?;
                people.into_iter().for_each(|people| changed.entry((is_gain, people)).or_default().push(privilege));
            }
        }
        for ((is_gain, people), privileges) in changed {
            self.access.entry((is_gain, people, workspace.clone(), privileges)).or_default().push(object.to_string());
        }

        let (old, new) = (before.reading()?, after.reading()?);
        let key = [&old, &new].map(|side| side.as_ref().map(|(readers, class)| (readers.id(), class.id())));
        let shifts = self.shifts.get(key, || {
            let mut people = BTreeMap::<_, Vec<_>>::new();
            for (reader, class) in
                new.iter().flat_map(|(readers, class)| readers.iter().map(move |reader| (reader, class)))
            {
                let was = old
                    .as_ref()
                    .filter(|(readers, _)| readers.holds(reader))
                    .map(|(_, class)| before.index.visibility(class, reader));
                for shift in shifts(&was.transpose()?.unwrap_or_default(), &*after.index.visibility(class, reader)?) {
                    people.entry(shift).or_default().push(reader.clone());
                }
            }
            Ok(Rc::new(people.into_iter().map(|(shift, names)| (shift, self.sets.number(names))).collect()))
        })?;
        for (shift, people) in shifts.iter() {
            self.restrictions.entry((shift.clone(), *people, workspace.clone())).or_default().push(object.to_string());
        }
        Ok(())
    }

    fn finish(self, groups: [Vec<(Name, Vec<Name>)>; 2]) -> Plan {
        let mut plan = Plan {
            gains: Vec::new(),
            losses: Vec::new(),
            restrictions: Vec::new(),
            sharing: Vec::new(),
            declarations: Vec::new(),
            beside_files: Vec::new(),
            groups,
        };
        for ((is_gain, people, workspace, privileges), objects) in self.access {
            let change =
                AccessChange { from: None, principals: self.sets.names(people), privileges, objects, workspace };
            if is_gain { plan.gains.push(change) } else { plan.losses.push(change) }
        }
        for ((Shift { kind, column, before, after }, people, workspace), objects) in self.restrictions {
            plan.restrictions.push(RestrictionChange {
                from: None,
                principals: self.sets.names(people),
                objects,
                workspace,
                kind,
                column,
                before,
                after,
            });
        }
        for changes in [&mut plan.gains, &mut plan.losses] {
            changes.sort_by_key(|change| !change.privileges.contains(&Privilege::Select));
        }
        plan.restrictions.sort_by_key(|change| (change.before.is_none(), change.after.is_some()));
        plan
    }
}

fn shifts(before: &Sight, after: &Sight) -> Vec<Shift> {
    let filter = |visibility: &Sight| {
        let parts: Vec<_> = visibility
            .filters
            .iter()
            .map(|text| if visibility.filters.len() > 1 { format!("({text})") } else { text.clone() })
            .collect();
        Some(parts.join(" AND ")).filter(|text| !text.is_empty())
    };
    let mut found =
        vec![Shift { kind: "error", column: None, before: before.closed.clone(), after: after.closed.clone() }];
    // A table that closes has not lost its masks.
    if after.closed.is_none() {
        found.push(Shift { kind: "filter", column: None, before: filter(before), after: filter(after) });
        for column in before.masks.keys().chain(after.masks.keys()).collect::<BTreeSet<_>>() {
            let [before, after] = [before, after].map(|visibility| visibility.masks.get(column).cloned());
            found.push(Shift { kind: "mask", column: Some(column.clone()), before, after });
        }
    }
    found.retain(|shift| shift.before != shift.after);
    found
}
