//! A governed scan as data.

use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::Reached;
use lakewarden_metastore::outdated;
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::bind::policies::access_to;
use crate::bind::tables::govern;
use crate::binder::Binder;
use crate::sources::{SourceSpec, source_spec};
use crate::tables::{as_found, open_table, open_version};

/// One governed scan as data, which another process can turn into the same rows. It holds no secret of the source.
///
/// Only the process that planned the statement may make one. It pins a version, so a client could travel in time with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanSpec {
    pub table: FullName,
    pub source: SourceSpec,
    pub version: u64,
    /// The files to read, as the log spells them. `None` stands for all.
    pub files: Option<Vec<String>>,
    pub policies: Vec<PolicySpec>,
}

/// A row filter, or with `column` a mask, with the principal folded in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    pub column: Option<Name>,
    pub name: String,
    pub expression: String,
    pub arguments: Vec<Argument>,
}

fn policies_of(grant: &ReadGrant) -> Vec<PolicySpec> {
    let spec = |column: Option<&Name>, restriction: &Restriction| PolicySpec {
        column: column.cloned(),
        name: restriction.name.clone(),
        expression: restriction.expression.to_string(),
        arguments: restriction.bindings.iter().map(|binding| binding.argument.clone()).collect(),
    };
    let of_set = |set: &Restrictions| {
        let masks = set.masks.iter().map(|mask| spec(Some(&mask.column), &mask.with));
        set.filters.iter().map(|filter| spec(None, filter)).chain(masks).collect::<Vec<_>>()
    };
    grant.restrictions().iter().flat_map(of_set).collect()
}

/// Describes the caller's scan of a whole table, at the version that this statement sees.
pub async fn describe_scan(binder: &Binder, table: &FullName) -> Result<ScanSpec> {
    let Reached { object, security, .. } =
        binder.caller().reach(Kind::Table, table, &binder.caller().security_context())?;
    let open = open_table(binder, &object).await?;
    let access = access_to(binder, &object, &as_found(binder.store(), &object, &*open)?, &security).await?;
    Ok(ScanSpec {
        table: object.full_name().clone(),
        source: source_spec(binder.stores(), &object)?,
        version: open.version(),
        files: None,
        policies: policies_of(access.grant()),
    })
}

/// Plans a described scan. It decides again, and fails unless the source and the policies are still those described.
pub async fn bind_scan(binder: &Binder, spec: &ScanSpec) -> Result<LogicalPlan> {
    let Reached { object, security, .. } =
        binder.caller().reach(Kind::Table, &spec.table, &binder.caller().security_context())?;
    if source_spec(binder.stores(), &object)? != spec.source {
        return Err(outdated());
    }
    let open = open_version(binder, &object, &spec.source, Some(spec.version)).await?;
    let access = access_to(binder, &object, &as_found(binder.store(), &object, &*open)?, &security).await?;
    if policies_of(access.grant()) != spec.policies {
        return Err(outdated());
    }
    let Some(files) = &spec.files else { return govern(binder, &access, &*open) };
    let Some(history) = open.history() else {
        bail!(UnsupportedStatement, "The {object} cannot be read a file at a time.")
    };
    govern(binder, &access, &history.with_only(files).await?)
}
