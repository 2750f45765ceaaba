//! Facts in little memory. A module's file holds its memory, and a metastore is mostly tables that look alike.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::fast::RandomState;
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

/// Past this many, the relations that were unpacked are forgotten.
const MAX_UNPACKED: usize = 4_096;

/// Tables and views, with each distinct column and each distinct rest of a record held once.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Relations {
    /// In order of parent and name.
    entries: Vec<Entry>,
    /// Records without their ids, names, owners and columns.
    shapes: Vec<Object>,
    /// Positions in `columns`.
    column_lists: Vec<usize>,
    columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    parent: ObjectId,
    name: Name,
    id: ObjectId,
    owner: PrincipalId,
    shape: usize,
    /// In `column_lists`.
    columns: Range<usize>,
}

/// The value's position, which it is given if it is new. Its JSON tells it from others.
fn position_of<T: Serialize>(value: T, all: &mut Vec<T>, known: &mut HashMap<Vec<u8>, usize>) -> Result<usize> {
    let json = serde_json::to_vec(&value).map_err(|error| ErrorClass::InternalError.error(error))?;
    Ok(*known.entry(json).or_insert_with(|| {
        all.push(value);
        all.len() - 1
    }))
}

impl Relations {
    pub(crate) fn pack(objects: Vec<Object>) -> Result<Self> {
        let (mut packed, mut shapes, mut columns) = (Self::default(), HashMap::new(), HashMap::new());
        let nameless = Name::new("table")?;
        for mut object in objects {
            let start = packed.column_lists.len();
            for column in std::mem::take(&mut object.columns) {
                let column = Column { id: None, nullable: true, ..column };
                packed.column_lists.push(position_of(column, &mut packed.columns, &mut columns)?);
            }
            let (parent, name, id, owner) = (object.parent.unwrap_or(METASTORE), object.name, object.id, object.owner);
            let shape = Object { parent: None, name: nameless.clone(), id: METASTORE, owner: ADMINS, ..object };
            let (shape, columns) =
                (position_of(shape, &mut packed.shapes, &mut shapes)?, start..packed.column_lists.len());
            packed.entries.push(Entry { parent, name, id, owner, shape, columns });
        }
        packed.entries.sort_by(|left, right| (left.parent, &left.name).cmp(&(right.parent, &right.name)));
        Ok(packed)
    }

    fn unpack(&self, Entry { parent, name, id, owner, shape, columns }: &Entry) -> Result<Arc<Object>> {
        let unpack = || {
            let columns =
                self.column_lists.get(columns.clone())?.iter().map(|position| self.columns.get(*position).cloned());
            let (columns, shape) = (columns.collect::<Option<_>>()?, self.shapes.get(*shape)?.clone());
            Some(Object { parent: Some(*parent), name: name.clone(), id: *id, owner: *owner, columns, ..shape })
        };
        unpack().map(Arc::new).ok_or_else(|| ErrorClass::InternalError.error("The module's tables are damaged."))
    }
}

/// Clones share all but the time.
#[derive(Clone)]
pub(crate) struct PackedFacts {
    /// Everything but the relations.
    rest: Arc<MemoryFacts>,
    relations: Arc<Relations>,
    unpacked: Arc<Mutex<HashMap<FullName, Securable, RandomState>>>,
    /// By group and member.
    member_ends: Arc<BTreeMap<[PrincipalId; 2], Until>>,
    now: Option<i64>,
}

impl PackedFacts {
    pub(crate) fn new(rest: MemoryFacts, relations: Relations, members: &[GroupMember]) -> Self {
        let ends = members.iter().filter_map(|GroupMember(group, member, until)| Some(([*group, *member], (*until)?)));
        let (rest, member_ends) = (Arc::new(rest.prepared()), Arc::new(ends.collect()));
        Self { rest, relations: relations.into(), unpacked: Arc::default(), member_ends, now: None }
    }

    pub(crate) fn at(&self, now: Option<i64>) -> Self {
        Self { now, ..self.clone() }
    }

    /// Leaving it out would not do, since a denial or a group's filter can end too.
    fn holds(&self, until: Option<Until>) -> Result<bool> {
        match (until, self.now) {
            (Some(_), None) => bail!(
                InvalidArgument,
                "A grant or a membership ends at some time, so the request must give the time as `now`."
            ),
            (_, now) => Ok(Until::holds(until, now.unwrap_or_default())),
        }
    }

    /// By schema.
    pub(crate) fn relations(&self) -> impl Iterator<Item = (ObjectId, impl Iterator<Item = Result<Arc<Object>>>)> {
        let schemas = self.relations.entries.chunk_by(|left, right| left.parent == right.parent);
        schemas.filter_map(|entries| {
            Some((entries.first()?.parent, entries.iter().map(|entry| self.relations.unpack(entry))))
        })
    }
}

impl Facts for PackedFacts {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        // Decisions find a relation by its name, so this search is rare.
        let search = |missing| {
            self.relations
                .entries
                .iter()
                .find(|entry| entry.id == id)
                .map_or(Err(missing), |entry| self.relations.unpack(entry))
        };
        self.rest.object(id).or_else(search)
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        if !kind.is_relation() {
            return self.rest.child(parent, kind, name);
        }
        let entries = &self.relations.entries;
        let position = entries.binary_search_by(|entry| (entry.parent, &entry.name).cmp(&(parent, name))).ok();
        position.and_then(|position| entries.get(position)).map(|entry| self.relations.unpack(entry)).transpose()
    }

    fn securable(&self, kind: Kind, name: &FullName) -> Result<Option<Securable>> {
        let Some((own, schema)) = name.0.split_last().filter(|_| kind.is_relation()) else {
            return self.rest.securable(kind, name);
        };
        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = unpacked.get(name) {
            return Ok(Some(known.clone()));
        } else if unpacked.len() >= MAX_UNPACKED {
            unpacked.clear();
        }
        let Some(schema) = self.rest.securable(Kind::Schema, &FullName(schema.to_vec()))? else { return Ok(None) };
        let found = self.child(schema.id, kind, own)?.map(|relation| schema.child(relation));
        unpacked.extend(found.iter().map(|found| (name.clone(), found.clone())));
        Ok(found)
    }

    fn function(&self, id: ObjectId) -> Option<&Securable> {
        self.rest.function(id)
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        self.rest.principal(id)
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        self.rest.principal_named(name)
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        let mut groups = Vec::new();
        for group in self.rest.groups_of(member)? {
            groups.extend(self.holds(self.member_ends.get(&[group, member]).copied())?.then_some(group));
        }
        Ok(groups)
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        self.grants_among(object, &[principal].into(), &mut |_, grant| grants.push(grant)).map(|()| grants)
    }

    fn grants_among(
        &self,
        object: ObjectId,
        principals: &Arc<[PrincipalId]>,
        found: &mut dyn FnMut(usize, Grant),
    ) -> Result<()> {
        let mut outcome = Ok(());
        self.rest.grants_among(object, principals, &mut |position, grant| match self.holds(grant.until) {
            Ok(true) => found(position, grant),
            Ok(false) => {}
            Err(error) => outcome = Err(error),
        })?;
        outcome
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        self.rest.rules(anchor)
    }

    fn rules_above(&self, object: &Securable) -> Result<Vec<Arc<Rule>>> {
        self.rest.rules_above(object)
    }
}
