//! `ALTER TABLE` for what the Delta log holds: columns, constraints and properties. Keys are kept beside them.

use futures::TryStreamExt;
use lakewarden_interceptor::Access;
use lakewarden_policies::*;

use super::Run;
use super::create_table::{delta_schema, require_storable};
use super::inheritance::{INHERIT_POLICIES, stops_inheriting};
use super::resolve::complete;
use crate::Done;
use crate::statement::{Constraint, ConstraintRule, InsertColumns, Reshape, TableDefinition, Target};
use crate::storage::{Blueprint, CONSTRAINT_PREFIX, Reads, Write, is_retention};

impl Run {
    pub(super) async fn reshape(&self, table: Securable, change: Reshape) -> Result<Done> {
        if table.kind() != Kind::Table {
            bail!(InvalidArgument, "The {table} takes its shape from its query, and cannot be changed in this way.");
        }
        let open = self.open_table(&table).await?;
        let (table, before) = (self.as_found(&table, &open)?, Blueprint::of(&open).await?);
        let (mut vouches, mut stops) = (false, None);
        let (name, after) = match &change {
            Reshape::Add(added) => {
                let after = self.with_columns(before.clone(), &table, added).await?;
                vouches =
                    added.constraints.iter().any(|constraint| matches!(constraint.rule, ConstraintRule::Check(_)));
                (
                    if added.columns.is_empty() { "ADD CONSTRAINT" } else { "ADD COLUMNS" },
                    self.with_checks(after, &table, &added.constraints).await?,
                )
            }
            Reshape::DropConstraint { name, if_exists } => {
                let is_it = |key: &&String| {
                    key.strip_prefix(CONSTRAINT_PREFIX).zip(name.as_ref()).is_some_and(|(found, name)| name.is(found))
                };
                let checks: Vec<_> = table.properties.keys().filter(is_it).cloned().collect();
                if checks.is_empty() && !keys_of(&table).iter().any(|key| is_named(key, name.as_ref())) && !if_exists {
                    bail!(
                        NotFound("CONSTRAINT"),
                        "The {table} has no such constraint. See DESCRIBE EXTENDED {}.",
                        table.full_name()
                    );
                }
                ("DROP CONSTRAINT", before.clone().without_properties(&checks).await?)
            }
            Reshape::Nullable(column, nullable) => {
                vouches = table.object().clone().column_mut(column)?.nullable && !nullable;
                if *nullable && keys_of(&table).iter().any(|key| is_named(key, None) && key.columns.contains(column)) {
                    bail!(DependentObjects, "The column {column} is in the primary key of {table}. Drop that first.");
                }
                ("CHANGE COLUMN", before.clone().with_nullable(column, *nullable).await?)
            }
            Reshape::Properties(changes) => {
                if changes.keys().any(|key| key.to_lowercase().starts_with(CONSTRAINT_PREFIX)) {
                    bail!(InvalidArgument, "That property is a constraint. Use ADD CONSTRAINT or DROP CONSTRAINT.");
                }
                // Files hold the columns under other names, and would read as NULL.
                if changes.keys().any(|key| key.to_lowercase().starts_with("delta.columnmapping.")) {
                    bail!(
                        UnsupportedStatement,
                        "Column mapping is chosen when a table is created, and cannot be changed."
                    );
                }
                if changes.keys().any(|key| is_retention(key)) {
                    let verdict = self.caller.check(Privilege::Modify, &table)?;
                    self.open_unrestricted(&verdict, "Changing how long history is kept", &self.own_rights()).await?;
                }
                let set = changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
                stops =
                    Some(stops_inheriting(&set.clone().collect())?).filter(|_| changes.contains_key(INHERIT_POLICIES));
                if stops == Some(true) {
                    self.require(Privilege::Manage, &table)?;
                    self.require_may_lift(&table, &table.inherited)?;
                }
                let unset: Vec<_> =
                    changes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect();
                let name = if unset.is_empty() { "SET TBLPROPERTIES" } else { "UNSET TBLPROPERTIES" };
                (name, before.clone().with_properties(set.collect()).await?.without_properties(&unset).await?)
            }
        };
        if after != before {
            self.open_to_write(&table).await?;
            let write = Write::onto(&open, after.clone())?;
            if vouches {
                self.require_rows_to_fit(&table, &after).await?;
            }
            self.decided()?;
            write.commit(Ok(self.operation(name, if vouches { Reads::AllRows } else { Reads::Nothing }))).await?;
        }
        let (writing, table) = self.record_to_update(table.id).await?;
        let mut record = table.object().clone();
        match (&change, &mut record.details) {
            (Reshape::Add(added), _) => {
                record = writing.with_masks_and_keys(&table, added).await?;
                for (column, _) in &added.masks {
                    writing.replace_inherited(&table, &mut record, Some(column))?;
                }
            }
            (Reshape::DropConstraint { name, .. }, Details::Table(details)) => {
                details.keys.retain(|key| !is_named(key, name.as_ref()))
            }
            (Reshape::Properties(changes), _) => record.properties.retain(|key, _| changes.get(key) != Some(&None)),
            _ => {}
        }
        stops.into_iter().try_for_each(|stops| writing.set_inheriting(&table, &mut record, stops))?;
        writing.keep_record(&record).map(|()| Done::default())
    }

    async fn with_columns(
        &self,
        blueprint: Blueprint,
        table: &Securable,
        added: &TableDefinition,
    ) -> Result<Blueprint> {
        let mut wider = table.object().clone();
        for column in &added.columns {
            let name = Name::new(&column.name)?;
            // A policy's column that another writer took away has closed the table. A new one must not open it.
            if table.column(&name).is_some() || table.policy_columns().any(|read| *read == name) {
                bail!(AlreadyExists("COLUMN"), "The {table} has a column {name} already.");
            } else if !column.nullable {
                bail!(
                    UnsupportedStatement,
                    "The rows that are there would have no {name}. Add it, fill it, and then SET NOT NULL."
                );
            }
            wider.columns.push(column.clone());
        }
        let wider = table.with(wider);
        self.with_masks_and_keys(&wider, added).await?;
        self.announce(&wider, &self.masks_of_new_columns(&wider, table)?)?;
        if added.columns.is_empty() {
            return Ok(blueprint);
        }
        require_storable(&added.columns)?;
        blueprint.with_columns(&delta_schema(&added.columns, &added.declared_types)?).await
    }

    /// The answer tells something of every row, so it takes the right to read them all.
    async fn require_rows_to_fit(&self, table: &Securable, blueprint: &Blueprint) -> Result<()> {
        let verdict = self.allowed(Privilege::Select, table)?;
        let open = self.open_unrestricted(&verdict, "Adding a constraint", &self.own_rights()).await?;
        let access = Access { verdict: &verdict, restrictions: &[], names: &Default::default() };
        let rows = self.gate().govern_table(&access, open.provider(self.gate().planner().state())?)?;
        let (rows, rules) = (self.fitted(rows, &InsertColumns::ByName, blueprint)?, self.row_rules(blueprint, None)?);
        self.decided()?;
        rules.admitted(rows).await?.try_all(|_| async { true }).await.map(drop)
    }

    pub(super) async fn with_checks(
        &self,
        mut blueprint: Blueprint,
        table: &Object,
        constraints: &[Constraint],
    ) -> Result<Blueprint> {
        for Constraint { name, rule } in constraints {
            if let ConstraintRule::Check(condition) = rule {
                let taken =
                    |name: &Name| blueprint.has_check(name) || keys_of(table).iter().any(|key| key.name == *name);
                let name = free_name(name.as_ref(), table, "check", taken)?;
                blueprint = blueprint.with_check(&name, condition).await?;
            }
        }
        Ok(blueprint)
    }

    /// The table's record with the masks and keys of a definition.
    pub(super) async fn with_masks_and_keys(&self, table: &Securable, definition: &TableDefinition) -> Result<Object> {
        let mut object = table.object().clone();
        for (column, call) in &definition.masks {
            object.column_mut(column)?.mask = Some(self.attachable(table, Some(column), call).await?);
        }
        let mut constraints: Vec<_> = definition.constraints.iter().collect();
        // A foreign key may refer to the table's own primary key.
        constraints.sort_by_key(|constraint| matches!(constraint.rule, ConstraintRule::ForeignKey(..)));
        for Constraint { name, rule } in constraints {
            let (columns, references) = match rule {
                ConstraintRule::Check(_) => continue,
                ConstraintRule::PrimaryKey(_) if keys_of(&object).iter().any(|key| is_named(key, None)) => {
                    bail!(AlreadyExists("CONSTRAINT"), "The {table} has a primary key already.")
                }
                ConstraintRule::PrimaryKey(columns) => (columns, None),
                ConstraintRule::ForeignKey(columns, other, theirs) => {
                    (columns, Some(self.referenced(&table.with(object.clone()), columns, other, theirs)?))
                }
            };
            super::create::require_distinct(columns.iter().map(Name::as_str))?;
            for column in columns {
                if object.column_mut(column)?.nullable && references.is_none() {
                    bail!(
                        InvalidArgument,
                        "The column {column} may be NULL, so it cannot be in a primary key. SET NOT NULL first."
                    );
                }
            }
            let taken = |name: &Name| {
                keys_of(&object).iter().any(|key| key.name == *name)
                    || object.properties.contains_key(&format!("{CONSTRAINT_PREFIX}{}", name.as_str()))
            };
            let name = free_name(name.as_ref(), &object, if references.is_some() { "fk" } else { "pk" }, taken)?;
            if let Details::Table(details) = &mut object.details {
                details.keys.push(Key { name, columns: columns.clone(), references });
            }
        }
        Ok(object)
    }

    fn referenced(
        &self,
        table: &Securable,
        own: &[Name],
        other: &Target,
        theirs: &[Name],
    ) -> Result<(ObjectId, Vec<Name>)> {
        let is_itself = complete(other, &self.settings.schema)? == *table.full_name();
        let other = if is_itself { table.clone() } else { self.visible(other)? };
        let is_meant = |key: &&Key| {
            is_named(key, None)
                && key.columns.len() == own.len()
                && (theirs.is_empty() || key.columns.iter().all(|column| theirs.contains(column)))
        };
        match keys_of(&other).iter().find(is_meant) {
            Some(key) if theirs.is_empty() => Ok((other.id, key.columns.clone())),
            Some(_) if theirs.len() == own.len() => Ok((other.id, theirs.to_vec())),
            _ => bail!(
                InvalidArgument,
                "A foreign key refers to a whole primary key, and {other} has none with those columns."
            ),
        }
    }

    /// As SQL. A table that it refers to is named only if the caller may see it.
    pub(super) fn key_as_sql(&self, key: &Key) -> Result<String> {
        let list = |names: &[Name]| names.iter().map(Name::to_string).collect::<Vec<_>>().join(", ");
        let Some((other, theirs)) = &key.references else {
            return Ok(format!("{} PRIMARY KEY ({})", key.name, list(&key.columns)));
        };
        let other = match self.store().holds_object(*other)?.then(|| self.load(*other)).transpose()? {
            Some(other) if self.is_visible(&other)? => format!("{} ({})", other.full_name(), list(theirs)),
            _ => "a table that is dropped, or that you cannot see".to_owned(),
        };
        Ok(format!("{} FOREIGN KEY ({}) REFERENCES {other}", key.name, list(&key.columns)))
    }
}

fn keys_of(table: &Object) -> &[Key] {
    table.table().map_or(&[], |table| &table.keys)
}

/// No name means the primary key.
fn is_named(key: &Key, name: Option<&Name>) -> bool {
    name.map_or(key.references.is_none(), |name| key.name == *name)
}

fn free_name(given: Option<&Name>, table: &Object, suffix: &str, is_taken: impl Fn(&Name) -> bool) -> Result<Name> {
    let (mut name, mut number) =
        (given.cloned().map_or_else(|| Name::new(&format!("{}_{suffix}", table.name.as_str())), Ok)?, 1);
    while is_taken(&name) {
        if given.is_some() {
            bail!(AlreadyExists("CONSTRAINT"), "The table has a constraint {name} already.");
        }
        number += 1;
        name = Name::new(&format!("{}_{suffix}{number}", table.name.as_str()))?;
    }
    Ok(name)
}
