//! Counts connections. Only one that has signed in takes a permit, so strangers cannot crowd users out.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use lakewarden_engine::audit::Origin;
use lakewarden_engine::{OpenTransaction, Session, may_hold_secret};
use lakewarden_policies::{Result, bail};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::server::{Protocol, Shared};

/// Beyond the limit, so that an admin can always come in and revoke.
const ADMIN_PERMITS: usize = 5;
/// A principal may hold this many connections for each that is still free, so nobody gets the last ones.
const HELD_PER_FREE: usize = 3;
const SIGN_IN_TIME: Duration = Duration::from_secs(10);
/// Past it, the connection that has waited longest is closed.
const MAX_WAITING: usize = 400;
const MAX_AGENT_CHARS: usize = 200;

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Limiter {
    permits: Arc<Semaphore>,
    admin_permits: Arc<Semaphore>,
    /// For recipients, who so cannot crowd users out either.
    recipient_permits: Arc<Semaphore>,
    waiting: Mutex<VecDeque<Weak<ClientConnection>>>,
    /// Each connection with a permit holds a clone of its principal's.
    shares: Mutex<HashMap<String, Weak<()>>>,
}

/// One connection.
pub(crate) struct ClientConnection {
    pub(crate) protocol: Protocol,
    peer: IpAddr,
    /// The principal and workspace of its last request.
    identity: Mutex<[String; 2]>,
    permit: OnceLock<OwnedSemaphorePermit>,
    share: OnceLock<Arc<()>>,
    crowded_out: CancellationToken,
    /// For Flight SQL: what `USE` and `PREPARE` have set on this connection, for each identity.
    pub(crate) sessions: Mutex<Vec<Session>>,
    /// For Flight SQL, each with the session that began it. They are rolled back when the connection ends.
    pub(crate) transactions: Mutex<HashMap<Uuid, (Session, OpenTransaction)>>,
}

impl Limiter {
    pub(crate) fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            admin_permits: Arc::new(Semaphore::new(ADMIN_PERMITS)),
            recipient_permits: Arc::new(Semaphore::new(permits)),
            waiting: Mutex::default(),
            shares: Mutex::default(),
        }
    }

    pub(crate) fn arrive(&self, protocol: Protocol, peer: IpAddr) -> Arc<ClientConnection> {
        let (identity, permit, crowded_out, sessions, transactions, share) = Default::default();
        let (client, mut waiting) = (
            Arc::new(ClientConnection { protocol, peer, identity, permit, crowded_out, sessions, transactions, share }),
            locked(&self.waiting),
        );
        waiting.retain(|other| other.upgrade().is_some_and(|other| !other.has_permit()));
        if waiting.len() >= MAX_WAITING
            && let Some(oldest) = waiting.pop_front().and_then(|oldest| oldest.upgrade())
        {
            oldest.crowded_out.cancel();
        }
        waiting.push_back(Arc::downgrade(&client));
        client
    }
}

impl ClientConnection {
    pub(crate) fn origin(&self, agent: Option<&str>) -> Origin {
        let mut origin = Origin::new(self.protocol.name());
        origin.address = Some(self.peer.to_canonical().to_string());
        origin.agent =
            agent.filter(|agent| !may_hold_secret(agent)).map(|agent| agent.chars().take(MAX_AGENT_CHARS).collect());
        origin
    }

    /// Whether this is a login: its last request was not under that identity.
    pub(crate) fn meets(&self, session: &Session) -> bool {
        let identity = [session.principal(), session.workspace()].map(str::to_owned);
        std::mem::replace(&mut *locked(&self.identity), identity.clone()) != identity
    }

    pub(crate) fn take_permit(&self, shared: &Shared, session: &Session) -> Result<()> {
        if !self.has_permit() {
            let Limiter { permits, admin_permits, shares, .. } = &shared.limiter;
            let spare = || {
                shared
                    .engine
                    .is_admin(session.principal())
                    .ok()?
                    .then(|| admin_permits.clone().try_acquire_owned().ok())?
            };
            let mut shares = locked(shares);
            shares.retain(|_, share| share.strong_count() > 0);
            let share = shares.get(session.principal()).and_then(Weak::upgrade).unwrap_or_default();
            let is_within_share = Arc::strong_count(&share) - 1 < HELD_PER_FREE * permits.available_permits();
            let usual = is_within_share.then(|| permits.clone().try_acquire_owned().ok()).flatten();
            let Some(permit) = usual.or_else(spare) else {
                bail!(
                    LimitExceeded,
                    "The server has all the connections that it allows {}. Try again later.",
                    session.principal()
                )
            };
            shares.insert(session.principal().to_owned(), Arc::downgrade(self.share.get_or_init(|| share)));
            // If two requests race, one permit is enough.
            let _ = self.permit.set(permit);
        }
        Ok(())
    }

    /// Whether it has a permit now.
    pub(crate) fn take_recipient_permit(&self, shared: &Shared) -> bool {
        if !self.has_permit()
            && let Ok(permit) = shared.limiter.recipient_permits.clone().try_acquire_owned()
        {
            let _ = self.permit.set(permit);
        }
        self.has_permit()
    }

    pub(crate) fn has_permit(&self) -> bool {
        self.permit.get().is_some()
    }

    /// Never ready for a connection that has signed in.
    pub(crate) async fn overstayed(&self) {
        let _ = tokio::time::timeout(SIGN_IN_TIME, self.crowded_out.cancelled()).await;
        if self.has_permit() {
            std::future::pending().await
        }
    }
}
