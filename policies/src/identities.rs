//! A principal with all the groups that hold it.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use crate::sql::Identity;
use crate::{ACCOUNT_USERS, Facts, Name, Principal, PrincipalId, Result};

pub struct Identities {
    pub(crate) principal: Arc<Principal>,
    pub(crate) ids: Arc<[PrincipalId]>,
    /// In the order of `ids`.
    pub(crate) principals: Vec<Arc<Principal>>,
    /// The digest of each name, with its position, sorted.
    names: Vec<(u16, usize)>,
    identity: OnceLock<Identity>,
}

impl Identities {
    pub fn load<F: Facts + ?Sized>(facts: &F, principal: Arc<Principal>) -> Result<Arc<Self>> {
        let mut ids = facts.groups_above(principal.id)?;
        ids.extend([principal.id, ACCOUNT_USERS]);
        ids.sort_unstable();
        ids.dedup();
        let load = |id: &PrincipalId| if *id == principal.id { Ok(principal.clone()) } else { facts.principal(*id) };
        let principals = ids.iter().map(load).collect::<Result<Vec<_>>>()?;
        let mut names: Vec<_> = principals.iter().map(|identity| digest(&identity.name)).zip(0..).collect();
        names.sort_unstable();
        Ok(Arc::new(Self { principal, ids: ids.into(), principals, names, identity: OnceLock::new() }))
    }

    /// The ids of the principal itself and of every group that holds it, in order.
    pub fn ids(&self) -> &[PrincipalId] {
        &self.ids
    }

    /// What `current_user()` and `is_member()` say.
    pub(crate) fn identity(&self) -> &Identity {
        let groups = self.principals.iter().filter(|identity| identity.is_group());
        self.identity.get_or_init(|| Identity::new(self.principal.name.clone(), groups.map(|group| group.name.clone())))
    }

    /// Whether the principal is this one, or is in this group.
    pub(crate) fn is(&self, id: PrincipalId) -> bool {
        self.ids.binary_search(&id).is_ok()
    }

    pub(crate) fn is_named(&self, name: &Name) -> bool {
        let wanted = digest(name);
        let from_first = self.names.iter().skip(self.names.partition_point(|(digest, _)| *digest < wanted));
        from_first
            .take_while(|(digest, _)| *digest == wanted)
            .any(|(_, position)| self.principals.get(*position).is_some_and(|identity| identity.name == *name))
    }
}

/// Names can share one, so callers compare the names too.
pub(crate) fn digest(name: &Name) -> u16 {
    foldhash::fast::FixedState::default().hash_one(name) as u16
}
