//! Checks row filters and masks when they are attached, and when what they use changes.

use datafusion::arrow::datatypes::{Field, Schema};
use lakewarden_interceptor::arrow_type;
use lakewarden_policies::*;

use super::Run;
use crate::statement::{NamedCall, Target};

pub(super) fn arrow_schema(columns: &[Column]) -> Result<Schema> {
    let fields =
        columns.iter().map(|column| Ok(Field::new(&column.name, arrow_type(&column.data_type)?, column.nullable)));
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
}

impl Run {
    /// Resolves the function, which the caller must be able to execute.
    pub(super) fn resolve_call(&self, call: &NamedCall) -> Result<Call> {
        let function =
            self.authorized(&Target { kind: Kind::Function, name: call.function.clone() }, Privilege::Execute)?;
        Ok(Call { function: function.id, arguments: call.arguments.clone() })
    }

    /// A row filter, or with `masked` a mask, that is known to work on this table.
    pub(super) async fn attachable(&self, table: &Securable, masked: Option<&Name>, call: &NamedCall) -> Result<Call> {
        if !table.kind().stores_rows() {
            bail!(
                UnsupportedStatement,
                "The {table} cannot have a filter or mask. Put it in the view's query, or on its tables."
            );
        }
        let call = self.resolve_call(call)?;
        self.check_call(table, masked, &call).await?;
        let dependents = self.policies_using(table, false)?;
        if !dependents.is_empty() {
            bail!(
                InvalidPolicy,
                "A policy on {} looks rows up in {table}, so it may not have a filter or mask.",
                self.visible_list(dependents)?
            );
        }
        Ok(call)
    }

    pub(super) async fn check_call(&self, table: &Securable, masked: Option<&Name>, call: &Call) -> Result<()> {
        let arguments = masked.cloned().map(Argument::Column).into_iter().chain(call.arguments.iter().cloned());
        let restriction = Restriction::of_function(
            &self.load(call.function)?,
            arguments.collect(),
            Scope::Table,
            self.caller.identity(),
        )?;
        let restrictions = Restrictions::of_one(restriction, masked);
        let names = self.policy_names(table, &restrictions).await?;
        self.gate().is_restricted(&restrictions, &names, &arrow_schema(&table.columns)?).map(drop)
    }

    /// Every filter, mask and tag policy that is set on this object itself.
    pub(super) async fn check_attachments(&self, holder: &Securable) -> Result<()> {
        if let Some(call) = &holder.row_filter {
            self.check_call(holder, None, call).await?;
        }
        for column in &holder.columns {
            if let Some(call) = &column.mask {
                self.check_call(holder, Some(&Name::new(&column.name)?), call).await?;
            }
        }
        for policy in &holder.policies {
            self.check_policy(holder, policy).await?;
        }
        Ok(())
    }

    pub(super) async fn recheck_policies_using(&self, changed: &Securable) -> Result<()> {
        for holder in self.policies_using(changed, false)? {
            self.check_attachments(&holder).await?;
        }
        Ok(())
    }
}
