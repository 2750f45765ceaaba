//! The slots in which long statements run. A few principals cannot take them all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use lakewarden_policies::Name;
use tokio::sync::Notify;

pub(crate) struct Slots {
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    free: usize,
    held: HashMap<Name, usize>,
    queues: HashMap<Name, Weak<Queue>>,
}

/// One principal's statements get their slots in the order in which they ask.
type Queue = tokio::sync::Mutex<()>;

pub(crate) struct Slot(Arc<Slots>, Name);

impl Slots {
    pub(crate) fn new(count: usize) -> Arc<Self> {
        let state = State { free: count.max(1), held: HashMap::new(), queues: HashMap::new() };
        Arc::new(Self { state: state.into(), freed: Notify::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn queue_of(&self, principal: &Name) -> Arc<Queue> {
        let queues = &mut self.state().queues;
        queues.get(principal).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(principal.clone(), Arc::downgrade(&queue));
            queue
        })
    }

    /// A principal gets one only while they hold fewer than are free. So the last is for someone who has none.
    fn try_take(self: &Arc<Self>, principal: &Name) -> Option<Slot> {
        let mut state = self.state();
        (state.held.get(principal).copied().unwrap_or(0) < state.free).then(|| {
            state.free -= 1;
            *state.held.entry(principal.clone()).or_default() += 1;
            Slot(self.clone(), principal.clone())
        })
    }

    pub(crate) async fn take(self: &Arc<Self>, principal: &Name) -> Slot {
        let queue = self.queue_of(principal);
        let _first_in_line = queue.lock().await;
        loop {
            // It hears of every slot that is freed from here on.
            let freed = self.freed.notified();
            match self.try_take(principal) {
                Some(slot) => return slot,
                None => freed.await,
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.free += 1;
        state.held.get_mut(&self.1).into_iter().for_each(|held| *held -= 1);
        state.held.retain(|_, held| *held > 0);
        self.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn four_greedy_principals_leave_a_slot_and_a_freed_one_wakes_a_waiter() {
        let (slots, name) = (Slots::new(16), |text| Name::new(text).unwrap());
        let grab = |who| std::iter::from_fn(|| slots.try_take(&name(who))).collect::<Vec<_>>();
        let mut held = ["a", "b", "c", "d", "modest"].map(grab);
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1]);
        let late = name("late");
        let mut waiting = Box::pin(slots.take(&late));
        assert!(waiting.as_mut().now_or_never().is_none());
        held[0].pop();
        assert!(grab("a").is_empty() && waiting.now_or_never().is_some());
    }
}
