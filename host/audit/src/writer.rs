//! One thread that writes all that is waiting in one transaction.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;
use rusqlite::{Connection, TransactionBehavior};

use crate::chain::{Head, extend};
use crate::failure;
use crate::record::Event;
use crate::store::connect;

/// How long a record that nobody waits for stays back, to share the sync of one that somebody does.
const PATIENCE: Duration = Duration::from_millis(100);

type Timed = (DateTime<Utc>, Event);
type Reply = SyncSender<Result<i64>>;
type Job = (Option<Timed>, Option<Reply>);

pub(crate) struct Writer(Option<(Sender<Job>, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(path: PathBuf) -> Result<Self> {
        let (jobs, queue) = channel();
        let thread = std::thread::Builder::new().name("lakewarden-audit".to_owned());
        Ok(Self(Some((jobs, thread.spawn(move || work(&path, &queue)).map_err(failure)?))))
    }

    pub(crate) fn write(&self, time: DateTime<Utc>, event: Event) {
        self.send(Some((time, event)), None);
    }

    pub(crate) fn write_and_wait(&self, event: Option<Timed>) -> Result<i64> {
        let (reply, answer) = sync_channel(1);
        self.send(event, Some(reply));
        answer.recv().map_err(|_| failure("its writer has stopped"))?
    }

    fn send(&self, event: Option<Timed>, reply: Option<Reply>) {
        if let Some((jobs, _)) = &self.0 {
            // Whoever waits learns of a failure, as the reply is dropped.
            let _ = jobs.send((event, reply));
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

fn work(path: &Path, queue: &Receiver<Job>) {
    let mut connection = None;
    while let Ok(first) = queue.recv() {
        let (mut jobs, latest) = (vec![first], Instant::now() + PATIENCE);
        while jobs.last().is_some_and(|(_, reply)| reply.is_none())
            && let Some(left) = latest.checked_duration_since(Instant::now())
            && let Ok(next) = queue.recv_timeout(left)
        {
            jobs.push(next);
        }
        let (events, replies): (Vec<_>, Vec<_>) = jobs.into_iter().chain(queue.try_iter()).unzip();
        let sequences = write(path, &mut connection, events);
        for (position, reply) in
            replies.into_iter().enumerate().filter_map(|(position, reply)| Some((position, reply?)))
        {
            let sequence = sequences.as_ref().map(|all| all.get(position).copied().unwrap_or_default());
            let _ = reply.send(sequence.map_err(Clone::clone));
        }
    }
}

fn write(path: &Path, connection: &mut Option<Connection>, events: Vec<Option<Timed>>) -> Result<Vec<i64>> {
    if events.iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let connection = match connection {
        // SQLite would go on writing to a file that has no name.
        Some(_) if !path.exists() => return Err(failure("its file was removed")),
        Some(connection) => connection,
        None => connection.insert(connect(path)?),
    };
    let change = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    let (mut head, mut sequences) = (Head::read(&change)?, Vec::new());
    for event in events {
        event.map(|(time, event)| extend(&change, &mut head, time, event)).transpose()?;
        sequences.push(head.sequence);
    }
    head.write(&change)?;
    change.commit().map_err(failure).map(|()| sequences)
}
