//! The grants on one object.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use futures::TryStreamExt;
use lakewarden_engine::{Kind, Outcome, Privilege, cells};
use lakewarden_policies::{Effect, ErrorClass, FullName, Name, Result, bail};
use lakewarden_sql::{Show, Statement, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use super::changes::run_together;
use super::full_name;
use crate::http::gate::Input;
use crate::http::{Caller, Reply};

/// The official client refuses a reply that names any other.
const KNOWN_TO_CLIENTS: &[Privilege] = {
    use Privilege::*;
    &[
        CreateCatalog,
        UseCatalog,
        CreateSchema,
        UseSchema,
        CreateTable,
        Select,
        Modify,
        CreateFunction,
        Execute,
        CreateExternalLocation,
        ReadFiles,
        WriteFiles,
        CreateExternalTable,
        CreateManagedStorage,
        CreateStorageCredential,
    ]
};

struct Securable {
    kind: Kind,
    name: FullName,
}

impl Securable {
    fn new(kind: &str, name: &str) -> Result<Self> {
        let kind = match kind.to_lowercase().as_str() {
            "metastore" => return Ok(Self { kind: Kind::Metastore, name: FullName::default() }),
            "catalog" => Kind::Catalog,
            "schema" => Kind::Schema,
            "table" => Kind::Table,
            "function" => Kind::Function,
            "external_location" => Kind::ExternalLocation,
            "credential" | "storage_credential" => Kind::StorageCredential,
            _ => bail!(
                InvalidArgument,
                "The types are metastore, catalog, schema, table, function, external_location and credential."
            ),
        };
        Ok(Self { kind, name: full_name(kind, name)? })
    }

    fn target(&self) -> Target {
        Target { kind: self.kind, name: self.name.clone() }
    }

    fn privilege(&self, name: &str) -> Result<Privilege> {
        Privilege::parse(name, self.kind).map_or_else(|| Privilege::on(name, self.kind), Ok)
    }

    /// The holder and action of each grant and denial on the object itself.
    async fn grants(&self, caller: &Caller, whose: Option<&str>) -> Result<Vec<(String, String)>> {
        let show = Show::Grants { principal: whose.map(Name::of_principal).transpose()?, on: self.target() };
        let Outcome::Rows(mut listing) = caller.session.fork().execute(Statement::Show(show)).await? else {
            bail!(InternalError, "SHOW GRANTS gives rows.")
        };
        let mut grants = Vec::new();
        while let Some(batch) = listing.try_next().await? {
            let columns = batch.columns().iter().map(|column| cells(column)).collect::<Result<Vec<_>>>()?;
            let [holders, actions, _, objects] = columns.as_slice() else { continue };
            let rows = holders.iter().flatten().cloned().zip(actions.iter().flatten().cloned()).zip(objects);
            grants.extend(
                rows.filter(|(_, object)| object.as_deref().unwrap_or_default() == self.name.to_string())
                    .map(|(grant, _)| grant),
            );
        }
        Ok(grants)
    }

    /// `REVOKE` lifts denials too, which this API's clients cannot see. They also see `ALL PRIVILEGES` as its parts.
    async fn denials_lifted_with(
        &self,
        caller: &Caller,
        holder: &str,
        removed: &[Privilege],
    ) -> Result<Vec<Privilege>> {
        let (mut lifted, all) = (Vec::new(), Privilege::AllPrivileges);
        for (_, action) in
            self.grants(caller, Some(holder)).await?.iter().filter(|(own, _)| *own == holder.to_lowercase())
        {
            let denied = action.strip_prefix("DENIED_").and_then(|action| Privilege::parse(action, self.kind));
            lifted.extend(denied.filter(|denied| removed.iter().any(|privilege| privilege.covers(*denied))));
            if Privilege::parse(action, self.kind) == Some(all)
                && !removed.contains(&all)
                && removed.iter().any(|privilege| all.covers(*privilege))
            {
                bail!(InvalidArgument, "{holder} holds ALL PRIVILEGES. Remove that, and add what should stay.");
            }
        }
        Ok(lifted)
    }

    /// Those who do not manage it get their own.
    async fn assignments(&self, caller: &Caller, only: Option<&str>) -> Result<Json<Value>> {
        let grants = match self.grants(caller, only).await {
            Err(error) if error.class == ErrorClass::PermissionDenied && only.is_none() => {
                self.grants(caller, Some(caller.session.principal())).await?
            }
            other => other?,
        };
        let mut held = BTreeMap::<_, [BTreeSet<String>; 2]>::new();
        for (holder, action) in
            grants.into_iter().filter(|(holder, _)| only.is_none_or(|only| only.to_lowercase() == *holder))
        {
            let ([known, others], granted) = (held.entry(holder).or_default(), Privilege::parse(&action, self.kind));
            let covered = KNOWN_TO_CLIENTS
                .iter()
                .filter(|each| each.applies_to(self.kind) && granted.is_some_and(|granted| granted.covers(**each)));
            known.extend(covered.map(ToString::to_string));
            others.extend((!known.contains(&action)).then_some(action));
        }
        let assignment = |(holder, [known, others]): (String, [BTreeSet<String>; 2])| json!({"principal": holder, "privileges": known, "other_privileges": others});
        Ok(Json(json!({"privilege_assignments": held.into_iter().map(assignment).collect::<Vec<_>>()})))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Only {
    principal: Option<String>,
}

pub(super) async fn get(
    Extension(caller): Extension<Caller>,
    Path((kind, name)): Path<(String, String)>,
    Query(only): Query<Only>,
) -> Reply<Json<Value>> {
    Ok(Securable::new(&kind, &name)?.assignments(&caller, only.principal.as_deref()).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Changes {
    changes: Vec<Change>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    principal: String,
    add: Option<Vec<String>>,
    remove: Option<Vec<String>>,
}

pub(super) async fn change(
    Extension(caller): Extension<Caller>,
    Path((kind, name)): Path<(String, String)>,
    Input(input): Input<Changes>,
) -> Reply<Json<Value>> {
    let (object, mut statements) = (Securable::new(&kind, &name)?, Vec::new());
    for Change { principal: name, add, remove } in input.changes {
        let holder = Name::of_principal(&name)?;
        let grant = |effect, privilege: &Privilege| Statement::Grant {
            until: None,
            effect,
            privileges: vec![privilege.to_string()],
            on: object.target(),
            principals: vec![holder.clone()],
        };
        let [add, remove] = [add, remove]
            .map(|names| names.iter().flatten().map(|name| object.privilege(name)).collect::<Result<Vec<_>>>());
        let remove = remove?;
        statements.extend(remove.iter().map(|privilege| grant(None, privilege)));
        if !remove.is_empty() {
            let denials = object.denials_lifted_with(&caller, &name, &remove).await?;
            statements.extend(denials.iter().map(|privilege| grant(Some(Effect::Deny), privilege)));
        }
        statements.extend(add?.iter().map(|privilege| grant(Some(Effect::Allow), privilege)));
    }
    let has_changes = !statements.is_empty();
    run_together(&caller, statements).await?;
    // One who has just given up their own access sees nothing.
    match object.assignments(&caller, None).await {
        Err(error) if error.class == ErrorClass::PermissionDenied && has_changes => {
            Ok(Json(json!({"privilege_assignments": []})))
        }
        other => Ok(other?),
    }
}
