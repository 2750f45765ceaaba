//! A world as a server holds it: in a metastore's file, with the index in memory.

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_audit::Recorder;
use lakewarden_catalog::{Caller, Reached, Settings};
use lakewarden_metastore::Metastore;
use lakewarden_policies::*;
use tempfile::TempDir;

use crate::{Request, World, name};

pub struct Served {
    metastore: Metastore,
    sessions: HashMap<Name, Arc<Settings>>,
    _folder: TempDir,
}

impl World {
    pub fn store_in(&self, metastore: &Metastore) {
        let store = metastore.write().unwrap();
        self.principals.iter().for_each(|principal| store.put_principal(principal).unwrap());
        self.members.iter().for_each(|(group, member)| store.add_member(*group, *member).unwrap());
        self.objects.iter().for_each(|object| store.put_object(object).unwrap());
        self.grants.iter().for_each(|(object, to, grant)| store.add_grant(*object, *to, *grant).unwrap());
        store.set_rules(&self.rules).unwrap();
        store.commit().unwrap();
    }

    /// With this many requests that are allowed, each of which it has seen once.
    pub fn serve(&self, count: usize) -> (Served, Vec<Request>) {
        let folder = tempfile::tempdir().unwrap();
        let metastore = Metastore::open(&folder.path().join("metastore.db")).unwrap();
        self.store_in(&metastore);
        let session =
            |user: &Principal| (user.name.clone(), Settings::new(user.name.clone(), name("default")).unwrap().into());
        let served = Served {
            metastore: metastore.with_index().unwrap(),
            sessions: self.users().map(session).collect(),
            _folder: folder,
        };
        let mut requests = self.requests(&self.prepare(), 3 * count);
        requests.retain(|request| request.allow);
        requests.truncate(count);
        requests.iter().for_each(|request| drop(served.authorize(request)));
        (served, requests)
    }
}

impl Served {
    /// What a query does for one table: it pins the newest version, admits the session, resolves the name and decides.
    pub fn authorize(&self, request: &Request) -> ReadGrant {
        let (store, settings) = (self.metastore.read().unwrap(), self.sessions[&request.principal].clone());
        let caller = Caller::begin(store.into(), settings, Recorder::unobserved()).unwrap();
        let Reached { object, security, .. } =
            caller.reach(Kind::Table, &request.table, &caller.security_context()).unwrap();
        caller.read_grant(&object, &object, &security, &|_, _| false).unwrap()
    }
}
