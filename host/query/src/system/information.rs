//! `information_schema`: which views there are, and the walk over what the caller's listings show.

use datafusion::logical_expr::{LogicalPlan, Operator};
use lakewarden_catalog::{Caller, complete};
use lakewarden_metastore::columns_in;
use lakewarden_policies::*;
use lakewarden_sql::Target;
use serde_json::Value;

use super::information_rows as rows;
use super::provider::{Hint, MadeTable, Pages};
use crate::binder::Binder;
use crate::stores::Stores;
use crate::system::provider::refuse_in_policy;

const SCHEMA: &str = "information_schema";

/// The columns that hold each part of an object's name.
const NAME_COLUMNS: [&[&str]; 3] = [
    &["catalog_name", "table_catalog", "constraint_catalog", "specific_catalog", "routine_catalog"],
    &["schema_name", "table_schema", "constraint_schema", "specific_schema", "routine_schema"],
    &["table_name", "specific_name", "routine_name"],
];

const TABLE: &str = "table_catalog string, table_schema string, table_name string";

const SHORT_TABLE: &str = "catalog_name string, schema_name string, table_name string";

const CONSTRAINT: &str = "constraint_catalog string, constraint_schema string, constraint_name string";

const SPECIFIC: &str = "specific_catalog string, specific_schema string, specific_name string";

const ROUTINE: &str = "routine_catalog string, routine_schema string, routine_name string";

const STAMPS: &str =
    "comment string, created timestamp, created_by string, last_altered timestamp, last_altered_by string";

const TYPE: &str = "full_data_type string, data_type string, character_maximum_length int, numeric_precision int,
    numeric_precision_radix int, numeric_scale int, datetime_precision int";

const GRANTEE: &str = "grantor string, grantee string";

const PRIVILEGE: &str = "privilege_type string, is_grantable string, inherited_from string";

const POLICY: &str = "policy_type string, policy_name string";

const TAG: &str = "tag_name string, tag_value string";

/// Its name, the kind of object that its rows are about, its columns, and the rows for one object.
type Definition = (&'static str, Kind, &'static [&'static str], fn(&Stores, &Securable) -> Result<Vec<Value>>);

#[rustfmt::skip]
const VIEWS: &[Definition] = &[
    ("catalogs", Kind::Catalog, &["catalog_name string, catalog_owner string", STAMPS], rows::object),
    ("schemata", Kind::Schema, &["catalog_name string, schema_name string, schema_owner string", STAMPS], rows::object),
    ("tables", Kind::Table, &[TABLE, "table_type string, is_insertable_into string, commit_action string, table_owner string",
        STAMPS, "data_source_format string, storage_path string"], rows::table),
    ("columns", Kind::Table, &[TABLE, "column_name string, ordinal_position int, column_default string, is_nullable string",
        TYPE, "is_identity string, is_generated string, is_updatable string, partition_index int, comment string"], rows::columns),
    ("views", Kind::Table, &[TABLE, "view_definition string, check_option string, is_updatable string,
        is_insertable_into string, is_materialized string"], rows::view),
    ("routines", Kind::Function, &[SPECIFIC, ROUTINE, "routine_owner string, routine_type string", TYPE,
        "routine_body string, routine_definition string, external_language string, security_type string", STAMPS], rows::routine),
    ("parameters", Kind::Function, &[SPECIFIC, "ordinal_position int, parameter_mode string, parameter_name string", TYPE],
        rows::parameters),
    ("table_constraints", Kind::Table, &[CONSTRAINT, TABLE, "constraint_type string, is_deferrable string,
        initially_deferred string, enforced string"], rows::constraints),
    ("check_constraints", Kind::Table, &[CONSTRAINT, "check_clause string"], rows::checks),
    ("key_column_usage", Kind::Table, &[CONSTRAINT, TABLE, "column_name string, ordinal_position int,
        position_in_unique_constraint int"], rows::key_columns),
    ("referential_constraints", Kind::Table, &[CONSTRAINT, "unique_constraint_catalog string, unique_constraint_schema string,
        unique_constraint_name string, match_option string, update_rule string, delete_rule string"], rows::references),
    ("catalog_privileges", Kind::Catalog, &[GRANTEE, "catalog_name string", PRIVILEGE], rows::privileges),
    ("schema_privileges", Kind::Schema, &[GRANTEE, "catalog_name string, schema_name string", PRIVILEGE], rows::privileges),
    ("table_privileges", Kind::Table, &[GRANTEE, TABLE, PRIVILEGE], rows::privileges),
    ("routine_privileges", Kind::Function, &[GRANTEE, SPECIFIC, ROUTINE, PRIVILEGE], rows::privileges),
    ("catalog_tags", Kind::Catalog, &["catalog_name string", TAG], rows::tags),
    ("schema_tags", Kind::Schema, &["catalog_name string, schema_name string", TAG], rows::tags),
    ("table_tags", Kind::Table, &[SHORT_TABLE, TAG], rows::tags),
    ("column_tags", Kind::Table, &[SHORT_TABLE, "column_name string", TAG], rows::column_tags),
    ("row_filters", Kind::Table, &[SHORT_TABLE, "filter_catalog string, filter_schema string, filter_name string,
        filter_col_usage string, table_catalog string, table_schema string, inherited_from string", POLICY], rows::row_filters),
    ("column_masks", Kind::Table, &[SHORT_TABLE, "column_name string, mask_catalog string, mask_schema string, mask_name string,
        mask_col_usage string, table_catalog string, table_schema string, inherited_from string", POLICY], rows::masks),
];

pub(crate) struct InformationView {
    catalog: Securable,
    definition: &'static Definition,
}

impl InformationView {
    fn columns(&self) -> Vec<Column> {
        self.definition.2.iter().flat_map(|list| columns_in(list)).collect()
    }

    /// For `DESCRIBE` alone. The metastore does not hold it.
    pub(crate) fn described(&self) -> Result<Securable> {
        let object = |name, details| Name::new(name).map(|name| Object::new(ObjectId(0), None, name, ADMINS, details));
        let mut view = object(self.definition.0, Details::View(View::default()))?;
        view.columns = self.columns();
        Ok(self.catalog.child(object(SCHEMA, Details::Schema)?).child(view))
    }
}

/// The one name that the query allows on a level, if there is one.
fn wanted(hints: &[Hint], level: usize) -> Option<String> {
    let names_level = |(column, operator, _): &&Hint| {
        *operator == Operator::Eq && NAME_COLUMNS.get(level).is_some_and(|columns| columns.contains(&column.as_str()))
    };
    hints.iter().filter(names_level).find_map(|(_, _, value)| value.try_as_str().flatten().map(str::to_owned))
}

/// `None` for a name outside every `information_schema`.
pub(crate) fn information_view(caller: &Caller, target: &Target, schema: &FullName) -> Result<Option<InformationView>> {
    let name = complete(target, schema)?;
    let (catalog, view) = match name.0.as_slice() {
        [catalog, schema, view] if schema.is(SCHEMA) && target.kind.is_relation() => (catalog, view),
        _ => return Ok(None),
    };
    let catalog = Target { kind: Kind::Catalog, name: FullName(vec![catalog.clone()]) };
    let catalog = caller.find(caller.decider(), &catalog, schema, Privilege::UseCatalog)?;
    let Some(definition) = VIEWS.iter().find(|(name, ..)| view.is(name)) else {
        let all: Vec<_> = VIEWS.iter().map(|(name, ..)| *name).collect();
        bail!(NotFound(Kind::Table.namespace()), "There is no view {name}. That schema has: {}.", all.join(", "))
    };
    Ok(Some(InformationView { catalog, definition }))
}

/// Even inside a view, the rows are the caller's.
pub(crate) fn information_rows(
    binder: &Binder,
    view: InformationView,
    security: &SecurityContext,
) -> Result<LogicalPlan> {
    let caller = binder.caller();
    refuse_in_policy(binder, security)?;
    if caller.settings().recipient.is_some() {
        bail!(PermissionDenied, "A view of information_schema cannot be shared.");
    }
    binder.opened().reads_caller = true;
    let (stores, columns) =
        (binder.stores().for_caller(caller.unobserved_as(caller.decider().principal().id)?), view.columns());
    binder
        .gate()?
        .callers_own(MadeTable::provider(&columns, move |hints| information_pages(stores.clone(), &view, hints))?)
}

fn visible_named(caller: &Caller, parent: &Securable, kind: Kind, only: Option<&str>) -> Result<Vec<Securable>> {
    let Some(only) = only else {
        return caller.visible_children(parent, |child| child.kind().namespace() == kind.namespace());
    };
    let child = Name::new(only).ok().map(|name| caller.store().child(parent.id, kind, &name)).transpose()?.flatten();
    let child = child.map(|child| parent.child(child)).filter(|child| !lakewarden_metastore::is_system(child));
    Ok(match child {
        Some(child) if caller.is_visible(&child)? => vec![child],
        _ => Vec::new(),
    })
}

/// A page for each parent of the objects that the view is about.
fn information_pages(stores: Stores, view: &InformationView, hints: &[Hint]) -> Result<Pages> {
    let &(_, kind, _, rows_of) = view.definition;
    let mut names = [0, 1, 2].map(|level| wanted(hints, level));
    if !lakewarden_metastore::is_system(&view.catalog) {
        names[0] = Some(view.catalog.name.as_str().to_owned());
    }
    let (mut levels, mut parents) = (kind.lineage().into_iter().zip(names), vec![stores.caller().load(METASTORE)?]);
    let only = levels.next_back().and_then(|(_, only)| only);
    for (kind, only) in levels {
        let children = parents.iter().map(|parent| visible_named(stores.caller(), parent, kind, only.as_deref()));
        parents = children.collect::<Result<Vec<_>>>()?.concat();
    }
    let page = move |parent: Securable| {
        let mut page = Vec::new();
        for object in visible_named(stores.caller(), &parent, kind, only.as_deref())? {
            let parts = NAME_COLUMNS.iter().zip(&object.full_name().0);
            let name = parts
                .flat_map(|(columns, part)| columns.iter().map(|column| ((*column).to_owned(), part.as_str().into())));
            let mut rows = rows_of(&stores, &object)?;
            rows.iter_mut().filter_map(Value::as_object_mut).for_each(|row| row.extend(name.clone()));
            page.extend(rows);
        }
        Ok(page)
    };
    Ok(Box::new(parents.into_iter().map(page)))
}
