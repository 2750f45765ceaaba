//! Catalogs that hold a provider's share. Their tables are objects here, so that grants and policies can name them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use lakewarden_metastore::digest;
use lakewarden_policies::*;

use super::skipped;
use crate::Done;
use crate::run::Run;
use crate::run::create::{require_distinct, require_unreserved};
use crate::statement::Create;
use crate::storage::OpenTable;

const REQUESTS_AT_ONCE: usize = 8;
const MAX_TABLES: usize = 100_000;
const MAX_NOTES: usize = 10;

/// Each table's schema and name at the provider, with its columns and those that it is partitioned by.
type Found = Vec<([String; 2], Result<(Vec<Column>, Vec<String>)>)>;

impl Run {
    pub(in crate::run) fn refuse_if_taken(&self, object: &Securable) -> Result<()> {
        if object.catalog().is_some_and(|catalog| catalog.taken_share().is_some()) && self.is_visible(object)? {
            bail!(PermissionDenied, "The {object} is read-only, since its catalog holds a provider's share.");
        }
        Ok(())
    }

    pub(in crate::run) async fn open_taken(
        &self,
        table: &Securable,
        [schema, name]: &[String; 2],
    ) -> Result<Arc<OpenTable>> {
        let Some((provider, share)) = table.catalog().and_then(|catalog| catalog.taken_share()) else {
            bail!(InternalError, "The {table} has no provider.")
        };
        let (client, name) =
            (self.client_of(&*self.store().object(*provider)?)?, [share, schema, name].map(String::clone));
        let listed = client.files(&name, None).await?;
        // Its log always has the version 0, so this tells a materialized view whether it has changed.
        let mut files: Vec<_> = listed.files.iter().map(|file| file.id.as_str()).collect();
        files.sort_unstable();
        self.opened().files.push(digest(format!("{} {files:?}", listed.version).as_bytes()));
        OpenTable::of_provider(client, name, listed).await.map(Arc::new)
    }

    async fn tables_at(&self, provider: &Object, share: &str) -> Result<Found> {
        let client = self.client_of(provider)?;
        let names = client.tables(share).await?;
        if names.len() > MAX_TABLES {
            bail!(LimitExceeded, "A share may bring at most {MAX_TABLES} tables.");
        }
        let describe = |[schema, table]: [String; 2]| {
            let (client, name) = (client.clone(), [share.to_owned(), schema.clone(), table.clone()]);
            async move {
                let open =
                    async { OpenTable::of_provider(client.clone(), name.clone(), client.metadata(&name).await?).await }
                        .await;
                ([schema, table], open.map(|open| (open.columns(), open.partition_columns())))
            }
        };
        let requests: Vec<_> = names.into_iter().map(describe).collect();
        Ok(stream::iter(requests).buffered(REQUESTS_AT_ONCE).collect().await)
    }

    pub(super) async fn take_share(&self, create: &Create, provider: &Securable, share: String) -> Result<Done> {
        if self.place(create)?.is_none() {
            return Ok(skipped(create));
        }
        let (found, writing) = (self.tables_at(provider, &share).await?, self.for_writing()?);
        let Some(place) = writing.place(create)? else { return Ok(skipped(create)) };
        let (mut catalog, mut details) =
            (writing.draft(&place, create, || writing.store().new_object_id())?, Catalog::default());
        details.share = Some((writing.load(provider.id)?.id, share));
        catalog.details = Details::Catalog(details);
        writing.store().put_object(&catalog)?;
        writing.mirror(&place.parent.child(catalog), found)
    }

    pub(super) async fn refresh_catalog(&self, catalog: &Securable) -> Result<Done> {
        let Some((provider, share)) = catalog.taken_share() else {
            bail!(InvalidArgument, "The {catalog} holds no provider's share.")
        };
        let (found, writing) = (self.tables_at(&*self.store().object(*provider)?, share).await?, self.for_writing()?);
        writing.mirror(&writing.allowed(Privilege::Manage, &writing.load(catalog.id)?)?.object().clone(), found)
    }

    /// A table is known by its name at the provider, so one that was renamed here does not come again without its policies.
    fn mirror(&self, catalog: &Securable, found: Found) -> Result<Done> {
        let key = |name: &[String; 2]| name.each_ref().map(|part| part.to_lowercase());
        let all = self.store().subtree(catalog)?;
        let known: HashMap<_, _> = all.iter().filter_map(|table| Some((key(table.shared_as()?), table))).collect();
        let mut notes = Vec::new();
        for (name, definition) in found {
            let put = definition.and_then(|(columns, partitions)| {
                self.put_taken(catalog, known.get(&key(&name)).copied(), &name, columns, partitions)
            });
            match put {
                Err(error) if error.class == ErrorClass::MetastoreError => return Err(error),
                Err(error) => notes.push(format!(
                    "Left out {:?}, which REFRESH CATALOG tries again: {}",
                    name.join("."),
                    error.message
                )),
                Ok(()) => {}
            }
        }
        let more = notes.split_off(notes.len().min(MAX_NOTES)).len();
        notes.extend((more > 0).then(|| format!("Left out {more} more.")));
        self.decided()?;
        self.commit().map(|()| Done { notice: (!notes.is_empty()).then(|| notes.join("\n")), ..Done::default() })
    }

    fn put_taken(
        &self,
        catalog: &Securable,
        known: Option<&Securable>,
        name: &[String; 2],
        columns: Vec<Column>,
        partitions: Vec<String>,
    ) -> Result<()> {
        require_distinct(columns.iter().map(|column| column.name.as_str()))?;
        let (mut table, columns) = match known {
            Some(table) => {
                let record = self.with_found_columns(table, columns, &self.store().rules_above(table)?)?;
                (record.clone(), record.columns)
            }
            None => {
                let [schema, table] = name;
                let (schema, table) = (Name::new(schema)?, Name::new(table)?);
                require_unreserved(Kind::Schema, &schema)?;
                let new = |parent, name| {
                    Ok::<_, Error>(Object::new(
                        self.store().new_object_id()?,
                        Some(parent),
                        name,
                        catalog.owner,
                        Details::Schema,
                    ))
                };
                let schema = match self.store().child(catalog.id, Kind::Schema, &schema)? {
                    Some(schema) => schema.id,
                    None => new(catalog.id, schema)
                        .and_then(|schema| self.store().put_object(&schema).map(|()| schema.id))?,
                };
                if self.store().child(schema, Kind::Table, &table)?.is_some() {
                    bail!(AlreadyExists(Kind::Table.namespace()), "Another table has that name here.");
                }
                (new(schema, table)?, columns)
            }
        };
        let mut details = Table::default();
        (details.location, details.partition_columns, details.shared_as) =
            (format!("share://{}/", table.id.0), partitions, Some(name.clone()));
        (table.columns, table.details) = (columns, Details::Table(details));
        self.store().put_object(&table)
    }
}
