//! Objects as data, and access to a table's files for other engines.

use std::time::Duration;

use lakewarden_policies::*;

use super::Run;
use crate::sign_in::now;
use crate::statement::Target;
use crate::storage::Folder;
use crate::{Entry, EntryColumn, TableAccess};

/// The least that AWS grants.
const ACCESS_LIFETIME: Duration = Duration::from_secs(900);

impl Run {
    pub(crate) async fn entry(self, target: Target) -> Result<Entry> {
        self.located(&self.described(&target).await?).await
    }

    pub(crate) async fn entries(self, kind: Kind, parent: FullName, after: String, limit: usize) -> Result<Vec<Entry>> {
        let parent_kind = kind.lineage().into_iter().nth_back(1).unwrap_or(Kind::Metastore);
        let mut entries = Vec::new();
        for child in self.children_to_try(&self.visible(&Target { kind: parent_kind, name: parent })?)? {
            if entries.len() == limit {
                break;
            }
            if child.kind().namespace() == kind.namespace()
                && *child.name.as_str() > *after
                && self.is_visible(&child)?
            {
                entries.push(self.located(&child).await?);
            }
        }
        Ok(entries)
    }

    pub(crate) fn outline(&self, deepest: Kind, opens: &dyn Fn(&str) -> bool) -> Result<Vec<Entry>> {
        let (mut entries, mut level) = (Vec::new(), vec![self.load(METASTORE)?]);
        for kind in deepest.lineage() {
            for parent in std::mem::take(&mut level) {
                level.extend(self.visible_children(&parent, |child| child.kind().namespace() == kind.namespace())?);
            }
            entries.extend(level.iter().map(|object| self.as_entry(object)).collect::<Result<Vec<_>>>()?);
            level.retain(|object| kind != Kind::Catalog || opens(object.name.as_str()));
        }
        Ok(entries)
    }

    fn as_entry(&self, object: &Securable) -> Result<Entry> {
        let column = |Column { name, data_type, nullable, comment, .. }: Column| EntryColumn {
            name,
            data_type,
            nullable,
            comment,
        };
        let function = if let Details::Function(function) = &object.details { Some(function) } else { None };
        let parameters = function.into_iter().flat_map(|function| &function.parameters);
        let parameters = parameters.map(|parameter| Column::new(parameter.name.as_str(), &parameter.data_type));
        Ok(Entry {
            id: object.id.0,
            kind: object.kind(),
            name: object.full_name().0.iter().map(|part| part.as_str().to_owned()).collect(),
            owner: self.store().principal(object.owner)?.name.as_str().to_owned(),
            comment: object.comment.clone(),
            properties: object.properties.clone(),
            columns: object.columns.iter().cloned().chain(parameters).map(column).collect(),
            partition_columns: object.table().map(|table| table.partition_columns.clone()).unwrap_or_default(),
            is_managed: object.table().is_some_and(|table| table.managed),
            is_isolated: !object.bindings().is_empty(),
            definition: self.shown_body(object)?.map(str::to_owned),
            returns: function.map(|function| function.returns.clone()),
            location: None,
        })
    }

    async fn located(&self, object: &Securable) -> Result<Entry> {
        let mut entry = self.as_entry(object)?;
        if let Some(schema) = object.parent().filter(|_| object.kind().stores_rows())
            && self.caller.check(Privilege::ExternalUseSchema, schema)?.is_allowed()
        {
            let folder = self.folder_for_other_engines(object, Privilege::Select).await;
            entry.location = folder.ok().map(|folder| folder.shared_url());
        }
        Ok(entry)
    }

    async fn folder_for_other_engines(&self, table: &Securable, privilege: Privilege) -> Result<Folder> {
        let (Some(details), Some(schema)) = (table.table(), table.parent()) else {
            bail!(InvalidArgument, "The {table} has no files of its own.")
        };
        self.require(Privilege::ExternalUseSchema, schema)?;
        self.open_unrestricted(&self.allowed(privilege, table)?, "Direct access to files", &self.own_rights()).await?;
        self.folder_of(details)
    }

    pub(crate) async fn table_access(self, id: ObjectId, writes: bool) -> Result<TableAccess> {
        // Ids can be guessed, so a hidden table must look like none.
        let table = match self.store().holds_object(id)?.then(|| self.load(id)).transpose()? {
            Some(table) if table.kind().is_relation() && self.is_visible(&table)? => table,
            _ => bail!(NotFound(Kind::Table.namespace()), "There is no table with that id."),
        };
        if writes && table.table().is_some_and(|table| table.managed) {
            bail!(PermissionDenied, "Other engines may only read the managed {table}.");
        }
        let folder =
            self.folder_for_other_engines(&table, if writes { Privilege::Modify } else { Privilege::Select }).await?;
        if writes {
            self.require_writable(&folder)?;
        }
        self.decided()?;
        let expires_at = now() + ACCESS_LIFETIME.as_secs().cast_signed();
        let aws = match folder.local() {
            Some(_) => None,
            None => Some(self.credential_at(&folder.url)?.1.keys_for(&folder, writes, ACCESS_LIFETIME).await?),
        };
        Ok(TableAccess { url: folder.shared_url(), aws, expires_at })
    }
}
