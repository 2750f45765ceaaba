//! Builds the few entities that one request can touch.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use cedar_policy::{Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, RestrictedExpression as Value};

use super::{column_id, internal};
use crate::*;

static TYPES: LazyLock<HashMap<&str, EntityTypeName>> = LazyLock::new(|| {
    let names = ["Action", "User", "Group", "Owner", "Column"].into_iter();
    let names = names.chain(Kind::ALL.iter().map(|kind| kind.entity_type()));
    names.filter_map(|name| Some((name, name.parse().ok()?))).collect()
});

fn uid(entity_type: &str, id: &str) -> Result<EntityUid> {
    let entity_type = TYPES.get(entity_type).ok_or_else(|| internal(entity_type))?;
    Ok(EntityUid::from_type_name_and_id(entity_type.clone(), EntityId::new(id)))
}

fn object_uid(object: &Securable) -> Result<EntityUid> {
    uid(object.kind().entity_type(), &object.full_name().plain())
}

/// A request with the entities that it needs.
pub(crate) struct Request {
    pub(super) request: cedar_policy::Request,
    pub(super) entities: Entities,
}

/// A principal in a workspace, ready to be asked about.
pub(crate) struct Subject {
    identities: Arc<Identities>,
    pub(super) workspace: Name,
}

impl std::ops::Deref for Subject {
    type Target = Identities;

    fn deref(&self) -> &Identities {
        &self.identities
    }
}

impl Subject {
    pub(crate) fn load(facts: &dyn Facts, principal: Arc<Principal>, workspace: &Securable) -> Result<Self> {
        Ok(Self { identities: facts.identities(principal)?, workspace: workspace.name.clone() })
    }

    pub(super) fn workspace_id(&self) -> String {
        FullName(vec![self.workspace.clone()]).plain()
    }

    fn entity(&self) -> Result<Entity> {
        let (principal, mut parents) = (&self.principal, HashSet::new());
        for identity in &self.principals {
            parents.insert(uid("Owner", identity.name.as_str())?);
            parents.extend((identity.id != principal.id).then(|| uid("Group", identity.name.as_str())).transpose()?);
        }
        let own_uid = uid(if principal.is_group() { "Group" } else { "User" }, principal.name.as_str())?;
        let attributes = principal.attributes.iter().map(|(name, value)| (name.clone(), attribute_value(value)));
        Entity::new_with_tags(own_uid, attributes, parents, []).map_err(internal)
    }

    pub(crate) fn request(&self, facts: &dyn Facts, privilege: Privilege, on: &Securable) -> Result<Request> {
        let groups =
            [("all_privileges", Privilege::AllPrivileges.covers(privilege)), ("changes", privilege.changes_catalog())];
        let groups = groups.into_iter().filter(|(group, is_in)| *is_in && *group != privilege.action());
        let groups = groups.map(|(group, _)| uid("Action", group)).collect::<Result<_>>()?;
        let action = Entity::new_no_attrs(uid("Action", privilege.action())?, groups);
        self.assemble(action.uid(), object_entity(facts, on)?, Some(action))
    }

    /// A request about a table's rows, or about one of its columns.
    pub(crate) fn data_request(
        &self,
        facts: &dyn Facts,
        action: &str,
        table: &Securable,
        column: Option<&Column>,
    ) -> Result<Request> {
        let (action, table_entity) = (uid("Action", action)?, object_entity(facts, table)?);
        let Some(column) = column else { return self.assemble(action, table_entity, None) };
        let attributes = [("table".to_owned(), Value::new_entity_uid(table_entity.uid()))];
        let column_uid = uid("Column", &column_id(table, column)?)?;
        let entity = Entity::new_with_tags(column_uid, attributes, [table_entity.uid()], tag_values(&column.tags));
        self.assemble(action, entity.map_err(internal)?, Some(table_entity))
    }

    fn assemble(&self, action: EntityUid, resource: Entity, other: Option<Entity>) -> Result<Request> {
        let workspace = ("workspace".to_owned(), Value::new_entity_uid(uid("Workspace", &self.workspace_id())?));
        let (principal, context) = (self.entity()?, Context::from_pairs([workspace]).map_err(internal)?);
        let request = cedar_policy::Request::new(principal.uid(), action, resource.uid(), context, None);
        let entities = Entities::from_entities([principal, resource].into_iter().chain(other), None);
        Ok(Request { request: request.map_err(internal)?, entities: entities.map_err(internal)? })
    }
}

fn attribute_value(attribute: &Attribute) -> Value {
    match attribute {
        Attribute::Flag(flag) => Value::new_bool(*flag),
        Attribute::Number(number) => Value::new_long(*number),
        Attribute::Text(text) => Value::new_string(text.clone()),
        Attribute::Numbers(numbers) => Value::new_set(numbers.iter().copied().map(Value::new_long)),
        Attribute::Texts(texts) => Value::new_set(texts.iter().cloned().map(Value::new_string)),
    }
}

fn tag_values(tags: &Tags) -> Vec<(String, Value)> {
    tags.iter().map(|(key, value)| (key.as_str().to_owned(), Value::new_string(value.clone()))).collect()
}

fn object_entity(facts: &dyn Facts, object: &Securable) -> Result<Entity> {
    let owner = |link: &Securable| Ok(Value::new_entity_uid(uid("Owner", facts.principal(link.owner)?.name.as_str())?));
    let above = || std::iter::successors(object.parent(), |link| link.parent());
    let attributes = [
        ("owner".to_owned(), owner(object)?),
        ("owners_above".to_owned(), Value::new_set(above().map(owner).collect::<Result<Vec<_>>>()?)),
    ];
    // Grants on the metastore reach nothing below it, so it is nobody's parent.
    let parents = above().filter(|link| link.kind() != Kind::Metastore).map(object_uid).collect::<Result<Vec<_>>>()?;
    Entity::new_with_tags(object_uid(object)?, attributes, parents, tag_values(&object.effective_tags()))
        .map_err(internal)
}
