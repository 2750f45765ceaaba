//! What clients come back for: tickets, prepared statements and sessions. Each is only for the one who left it.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lakewarden_engine::Session;
use lakewarden_policies::{ErrorClass, Result};
use uuid::Uuid;

use crate::client::locked;

/// For each principal. Past either, what they used least lately is forgotten.
const MAX_ITEMS: usize = 1_000;
const MAX_BYTES: usize = 256 << 20;

struct Item<T> {
    id: Uuid,
    owner: Session,
    value: T,
    bytes: usize,
    used: Instant,
}

pub(crate) struct HandleStore<T> {
    /// Names its items in errors.
    kind: &'static str,
    lifetime: Duration,
    items: Mutex<HashMap<String, VecDeque<Item<T>>>>,
}

impl<T: Clone> HandleStore<T> {
    pub(crate) fn new(kind: &'static str, lifetime: Duration) -> Self {
        Self { kind, lifetime, items: Mutex::default() }
    }

    pub(crate) fn put(&self, owner: &Session, id: Uuid, value: T, bytes: usize) {
        let mut all = locked(&self.items);
        all.retain(|_, items| {
            while items.pop_front_if(|item| item.used.elapsed() > self.lifetime).is_some() {}
            !items.is_empty()
        });
        let items = all.entry(owner.principal().to_owned()).or_default();
        items.retain(|item| item.id != id);
        while !items.is_empty()
            && (items.len() >= MAX_ITEMS || items.iter().map(|item| item.bytes).sum::<usize>() + bytes > MAX_BYTES)
        {
            items.pop_front();
        }
        items.push_back(Item { id, owner: owner.fork(), value, bytes, used: Instant::now() });
    }

    /// With the session as it was then, under the asker's token.
    pub(crate) fn get(&self, asker: &Session, id: Uuid) -> Result<(Session, T)> {
        let mut all = locked(&self.items);
        let mut find = || {
            let items = all.get_mut(asker.principal())?;
            let position = items.iter().rposition(|item| item.id == id && item.owner.has_identity_of(asker))?;
            let item = items.remove(position).filter(|item| item.used.elapsed() <= self.lifetime)?;
            let found = (item.owner.fork(), item.value.clone());
            items.push_back(Item { used: Instant::now(), ..item });
            Some(found)
        };
        let (mut session, value) = find().ok_or_else(|| {
            let what = self.kind.to_lowercase().replace('_', " ");
            ErrorClass::NotFound(self.kind).error(format_args!("This {what} is used up, has expired, or is not yours."))
        })?;
        session.renew(asker).map(|()| (session, value))
    }

    pub(crate) fn remove(&self, owner: &Session, id: Uuid) {
        locked(&self.items).get_mut(owner.principal()).into_iter().for_each(|items| items.retain(|item| item.id != id));
    }
}
