//! Catalogs that hold a provider's share. Their tables are objects here, so that grants and policies can name them.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use lakewarden_catalog::{
    Authorized, Done, draft_record, place_of, require_distinct, require_unreserved, right, with_found_columns,
};
use lakewarden_connectors::SharingSource;
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_query::{Stores, client_of};
use lakewarden_sql::Create;

use crate::context::StatementContext;

const REQUESTS_AT_ONCE: usize = 8;

const MAX_TABLES: usize = 100_000;

const MAX_NOTES: usize = 10;

/// Each table's schema and name at the provider, with its columns and those that it is partitioned by.
type Found = Vec<([String; 2], Result<(Vec<Column>, Vec<String>)>)>;

async fn tables_at(stores: &Stores, provider: &Object, share: &str) -> Result<Found> {
    let client = client_of(stores, provider)?;
    let names = client.tables(share).await?;
    if names.len() > MAX_TABLES {
        bail!(LimitExceeded, "A share may bring at most {MAX_TABLES} tables.");
    }
    let describe = |[schema, table]: [String; 2]| {
        let source = SharingSource { client: client.clone(), name: [share.to_owned(), schema.clone(), table.clone()] };
        async move { ([schema, table], source.describe().await) }
    };
    let requests: Vec<_> = names.into_iter().map(describe).collect();
    Ok(stream::iter(requests).buffered(REQUESTS_AT_ONCE).collect().await)
}

pub(crate) async fn take_share(
    context: &StatementContext,
    create: &Create,
    provider: &Securable,
    share: String,
) -> Result<Done> {
    if place_of(context.caller(), create)?.is_none() {
        return Ok(Done::skipped(create));
    }
    let (found, writing) = (tables_at(context.stores(), provider, &share).await?, context.locked()?);
    let Some(place) = place_of(writing.caller(), create)? else { return Ok(Done::skipped(create)) };
    let (mut catalog, mut details) =
        (draft_record(writing.caller(), &place, create, || writing.store().new_object_id())?, Catalog::default());
    details.share = Some((writing.caller().load(provider.id)?.id, share));
    catalog.details = Details::Catalog(details);
    writing.store().put_object(&catalog)?;
    mirror(&writing, &place.parent.child(catalog), found)
}

pub(crate) async fn refresh_catalog(context: &StatementContext, catalog: &Authorized<right::Manage>) -> Result<Done> {
    let Some((provider, share)) = catalog.foreign_share() else {
        bail!(InvalidArgument, "The {catalog} holds no provider's share.")
    };
    let (found, writing) =
        (tables_at(context.stores(), &*context.store().object(*provider)?, share).await?, context.locked()?);
    mirror(
        &writing,
        writing.caller().authorize_on::<right::Manage>(&writing.caller().load(catalog.id)?)?.securable(),
        found,
    )
}

/// A table is known by its name at the provider, so one that was renamed here does not come again without its policies.
fn mirror(context: &StatementContext, catalog: &Securable, found: Found) -> Result<Done> {
    let key = |name: &[String; 2]| name.each_ref().map(|part| part.to_lowercase());
    let all = context.store().subtree(catalog)?;
    let known: HashMap<_, _> = all.iter().filter_map(|table| Some((key(table.shared_as()?), table))).collect();
    let mut notes = Vec::new();
    for (name, definition) in found {
        let put = definition.and_then(|(columns, partitions)| {
            put_foreign_table(context.store(), catalog, known.get(&key(&name)).copied(), &name, columns, partitions)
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
    context
        .commit(context.audit()?)
        .map(|()| Done { notice: (!notes.is_empty()).then(|| notes.join("\n")), ..Done::default() })
}

fn put_foreign_table(
    store: &Transaction,
    catalog: &Securable,
    known: Option<&Securable>,
    name: &[String; 2],
    columns: Vec<Column>,
    partitions: Vec<String>,
) -> Result<()> {
    require_distinct(columns.iter().map(|column| column.name.as_str()))?;
    let (mut table, columns) = match known {
        Some(table) => {
            let record = with_found_columns(store, table, columns, &store.rules_above(table)?)?;
            (record.clone(), record.columns)
        }
        None => {
            let [schema, table] = name;
            let (schema, table) = (Name::new(schema)?, Name::new(table)?);
            require_unreserved(Kind::Schema, &schema)?;
            let new = |parent, name| {
                Ok::<_, Error>(Object::new(store.new_object_id()?, Some(parent), name, catalog.owner, Details::Schema))
            };
            let schema = match store.child(catalog.id, Kind::Schema, &schema)? {
                Some(schema) => schema.id,
                None => new(catalog.id, schema).and_then(|schema| store.put_object(&schema).map(|()| schema.id))?,
            };
            if store.child(schema, Kind::Table, &table)?.is_some() {
                bail!(AlreadyExists(Kind::Table.namespace()), "Another table has that name here.");
            }
            (new(schema, table)?, columns)
        }
    };
    let mut details = Table::default();
    (details.location, details.partition_columns, details.shared_as) =
        (format!("share://{}/", table.id.0), partitions, Some(name.clone()));
    (table.columns, table.details) = (columns, Details::Table(details));
    store.put_object(&table)
}
