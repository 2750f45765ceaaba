//! What a transaction has told its decisions, so that a newer version can be asked the same.

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_policies::*;

use crate::Transaction;

/// The lookups that the caches of objects, principals and rules do not show.
#[derive(Clone, Default)]
pub(crate) struct Answers {
    pub(crate) children: HashMap<(ObjectId, Kind, Name), Option<ObjectId>>,
    pub(crate) named: HashMap<Name, Option<Arc<Principal>>>,
    pub(crate) groups: HashMap<PrincipalId, Vec<PrincipalId>>,
    /// By the principals that were asked about. Each grant has its principal's position.
    grants: HashMap<Vec<PrincipalId>, HashMap<ObjectId, Grants>>,
}

pub(crate) type Grants = Vec<(usize, Grant)>;

impl Answers {
    pub(crate) fn note_grants(&mut self, object: ObjectId, principals: &[PrincipalId], grants: Grants) {
        match self.grants.get_mut(principals) {
            Some(known) => drop(known.insert(object, grants)),
            None => drop(self.grants.insert(principals.to_vec(), HashMap::from([(object, grants)]))),
        }
    }
}

fn without_remarks(object: &Object) -> Object {
    let mut object = object.clone();
    object.comment = None;
    object.properties.clear();
    object.columns.iter_mut().for_each(|column| column.comment = None);
    object
}

impl Transaction {
    /// Whether every decision that was made on this version would come out the same on `newer`.
    pub fn decides_as(&self, newer: &Self) -> Result<bool> {
        let (objects, principals, rules, answers) = {
            let state = self.lock();
            (state.objects.clone(), state.principals.clone(), state.rules.clone(), state.answers.clone())
        };
        let mut same = true;
        for (id, object) in objects {
            same &= newer.holds_object(id)? && without_remarks(&*newer.object(id)?) == without_remarks(&object);
        }
        for (id, principal) in principals {
            same &= newer.holds_principal(id)? && newer.principal(id)? == principal;
        }
        for (anchor, rules) in rules {
            same &= newer.rules(&anchor)? == rules;
        }
        for ((parent, kind, name), id) in answers.children {
            same &= newer.child(parent, kind, &name)?.map(|child| child.id) == id;
        }
        for (name, principal) in answers.named {
            same &= newer.principal_named(&name)? == principal;
        }
        for (member, groups) in answers.groups {
            same &= newer.groups_of(member)? == groups;
        }
        for (principals, objects) in answers.grants {
            for (object, grants) in objects {
                same &= newer.grants_to_any(object, &principals)? == grants;
            }
        }
        Ok(same)
    }

    /// Takes in a record that the same statement has since written in another transaction.
    pub fn catch_up(&self, object: Object) {
        self.lock().objects.insert(object.id, Arc::new(object));
    }
}
