//! Who can read a table, why, and how much of it. Nothing here reads a row.

use lakewarden_policies::*;

use super::PAGE;
use crate::explore::{Access, Limit, Page};
use crate::run::Run;
use crate::run::attach::arrow_schema;
use crate::statement::Target;

impl Run {
    async fn managed(&self, table: &Target) -> Result<Securable> {
        let table = self.described(table).await?;
        self.enforce(self.caller.may_inspect(&table)?).map(|()| table)
    }

    pub(crate) async fn view_as(self, table: Target, name: Name) -> Result<Access> {
        let (table, principal) = (self.managed(&table).await?, self.store().require_principal(&name));
        self.access_of(principal?.id, &table).await
    }

    pub(crate) async fn readers(self, table: Target, after: String) -> Result<Page<Access>> {
        let (table, mut people, mut items) = (self.managed(&table).await?, self.store().principals()?, Vec::new());
        people.retain(|principal| !principal.is_group() && *principal.name.as_str() > *after);
        people.sort_by(|left, right| left.name.cmp(&right.name));
        for principal in people {
            let access = self.access_of(principal.id, &table).await?;
            if access.allowed && items.len() == PAGE {
                return Ok(Page { next: items.last().map(|last: &Access| last.principal.as_str().to_owned()), items });
            }
            items.extend(access.allowed.then_some(access));
            tokio::task::consume_budget().await;
        }
        Ok(Page { items, next: None })
    }

    pub(super) async fn access_of(&self, principal: PrincipalId, table: &Securable) -> Result<Access> {
        let reader = self.unobserved_as(principal)?;
        let entry = reader.caller.enter()?;
        let verdict = if entry.is_allowed() { reader.caller.check(Privilege::Select, table)? } else { entry };
        let lacks = verdict.missing().map(|missing| format!("lacks {} on {}", missing.privilege, missing.on));
        let mut access = Access {
            principal: verdict.principal().clone(),
            allowed: verdict.is_allowed(),
            reasons: lacks.into_iter().chain(verdict.reasons().iter().map(ToString::to_string)).collect(),
            filters: Vec::new(),
            masks: Vec::new(),
            problem: None,
        };
        access.reasons.dedup();
        if verdict.is_allowed() {
            match self.limits(&reader, table).await {
                Ok(limits) => {
                    (access.masks, access.filters) = limits.into_iter().partition(|limit| limit.column.is_some())
                }
                Err(error) => access.problem = Some(error.to_string()),
            }
        }
        Ok(access)
    }

    async fn limits(&self, reader: &Self, table: &Securable) -> Result<Vec<Limit>> {
        let all = reader.restrictions_of(&reader.caller, table)?;
        let (names, columns) = (reader.policy_names(table, &all).await?, arrow_schema(&table.columns)?);
        let filters = all.filters.into_iter().map(|filter| (None, filter));
        let mut limits = Vec::new();
        for (column, restriction) in filters.chain(all.masks.into_iter().map(|mask| (Some(mask.column), mask.with))) {
            let alone = Restrictions::of_one(restriction.clone(), column.as_ref());
            if reader.gate().is_restricted(&alone, &names, &columns)? {
                let expression = self.shown_expression(&restriction)?;
                limits.push(Limit { column, name: restriction.name, origin: restriction.origin, expression });
            }
        }
        Ok(limits)
    }

    /// A folded expression tells the reader's groups and attributes, and any body can hold a salt.
    fn shown_expression(&self, restriction: &Restriction) -> Result<Option<String>> {
        let body = restriction.function.as_ref().map(|function| self.shown_body(function)).transpose()?;
        Ok(match body {
            Some(None) => None,
            _ if self.caller.acts_as(ADMINS) => Some(sql::simplify((*restriction.expression).clone()).to_string()),
            _ => body.flatten().map(str::to_owned),
        })
    }
}
