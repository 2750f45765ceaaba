//! A dropped table as it was, and what it needs to come back.

use std::sync::Arc;

use lakewarden_metastore::{Dropped, Transaction};
use lakewarden_policies::*;

use crate::caller::Caller;
use crate::in_force::forget_dropped_functions;

/// The table, and a decider for the principal that sees the grants that it had. If its owner is gone, its schema's has it.
pub fn as_it_was(
    caller: &Caller,
    principal: &Decider,
    schema: &Securable,
    dropped: &Dropped,
) -> Result<(Decider, Securable)> {
    let mut table = dropped.table.clone();
    if !caller.store().holds_principal(table.owner)? {
        table.owner = schema.owner;
    }
    let facts = Arc::new(WithDropped { store: caller.transaction(), dropped: dropped.clone() });
    Ok((Decider::new(facts, &principal.principal().name, &principal.workspace().name)?, schema.child(table)))
}

/// As [`as_it_was`], if a table with this id can still come back.
pub fn dropped_as_seen_by(caller: &Caller, principal: &Decider, id: ObjectId) -> Result<Option<(Decider, Securable)>> {
    caller.store().dropped(id)?.map(|(schema, dropped)| as_it_was(caller, principal, &schema, &dropped)).transpose()
}

/// Functions and principals may have been dropped since. A lost function gets a stand-in that shows nothing, whose name is given.
pub fn mend_policies(store: &Transaction, schema: &Securable, table: &mut Object) -> Result<Vec<String>> {
    let (store, owner, mut stand_ins) = (store, table.owner, Vec::new());
    let mut mend = |call: &mut Call, masks: Option<&str>| {
        if store.holds_object(call.function)? {
            return Ok(());
        }
        let (id, mut function) = (store.new_object_id()?, Function::default());
        let value = Name::new("value")?;
        function.parameters.extend(masks.map(|data_type| Parameter::new(value, data_type)));
        function.returns = masks.unwrap_or("boolean").to_owned();
        (function.body.text, function.body.schema) =
            (if masks.is_some() { "NULL" } else { "false" }.to_owned(), schema.full_name().clone());
        let object = Object::new(
            id,
            Some(schema.id),
            Name::new(&format!("hide_all_{}", id.0))?,
            owner,
            Details::Function(function),
        );
        *call = Call { function: id, arguments: Vec::new() };
        store.put_object(&object).map(|()| stand_ins.push(schema.child(object).to_string()))
    };
    table.row_filter.iter_mut().try_for_each(|call| mend(call, None))?;
    for column in &mut table.columns {
        column.mask.iter_mut().try_for_each(|call| mend(call, Some(&column.data_type)))?;
    }
    for policy in &mut table.policies {
        mend(&mut policy.call, policy.on_column.as_ref().map(|_| "string"))?;
        for principals in [&mut policy.to, &mut policy.except] {
            let held = principals.iter().map(|id| store.holds_principal(*id).map(|held| held.then_some(*id)));
            *principals = held.filter_map(Result::transpose).collect::<Result<_>>()?;
        }
    }
    forget_dropped_functions(store, &mut table.inherited)?;
    table.policies.retain(|policy| !policy.to.is_empty());
    Ok(stand_ins)
}

/// The metastore, with the grants that a dropped table had.
struct WithDropped {
    store: Arc<Transaction>,
    dropped: Dropped,
}

impl Facts for WithDropped {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        self.store.object(id)
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        self.store.child(parent, kind, name)
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        self.store.principal(id)
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        self.store.principal_named(name)
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        self.store.groups_of(member)
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        if object != self.dropped.table.id {
            return self.store.grants(object, principal);
        }
        Ok(self.dropped.grants.iter().filter(|(to, _)| *to == principal).map(|(_, grant)| *grant).collect())
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        self.store.rules(anchor)
    }
}
