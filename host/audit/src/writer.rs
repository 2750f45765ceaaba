//! One thread that writes all that is waiting in one transaction.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;

use crate::chain::{Head, extend};
use crate::connection::Connection;
use crate::failure;
use crate::place::Place;
use crate::record::Event;

/// How long a record that nobody waits for stays back, to share the sync of one that somebody does.
const PATIENCE: Duration = Duration::from_millis(100);
/// How many of those it holds on to while the log cannot be reached.
const MAX_HELD_BACK: usize = 100_000;

type Timed = (DateTime<Utc>, Event);
type Reply = SyncSender<Result<i64>>;
type Job = (Option<Timed>, Option<Reply>);

pub(crate) struct Writer(Option<(Sender<Job>, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(place: Place) -> Result<Self> {
        let (jobs, queue) = channel();
        let thread = std::thread::Builder::new().name("lakewarden-audit".to_owned());
        Ok(Self(Some((jobs, thread.spawn(move || work(&place, &queue)).map_err(failure)?))))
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

fn work(place: &Place, queue: &Receiver<Job>) {
    let (mut connection, mut was_opened, mut held_back) = (None, false, Vec::new());
    while let Ok(first) = queue.recv() {
        let (mut jobs, latest) = (vec![first], Instant::now() + PATIENCE);
        while jobs.last().is_some_and(|(_, reply)| reply.is_none())
            && let Some(left) = latest.checked_duration_since(Instant::now())
            && let Ok(next) = queue.recv_timeout(left)
        {
            jobs.push(next);
        }
        let jobs = held_back.drain(..).map(|event| (Some(event), None)).chain(jobs).chain(queue.try_iter());
        let (events, replies): (Vec<_>, Vec<Option<Reply>>) = jobs.unzip();
        let sequences =
            match events.iter().any(Option::is_some).then(|| begin(place, connection.take(), &mut was_opened)) {
                None => Ok(Vec::new()),
                Some(Ok((change, head))) => write(change, head, events).map(|(change, sequences)| {
                    // One of PostgreSQL goes back to its pool, which notices if it is lost.
                    connection = Some(change).filter(|change| matches!(change, Connection::Sqlite(_)));
                    sequences
                }),
                // None of them can have been written, so a later try doubles nothing.
                Some(Err(error)) => {
                    let unawaited = events.into_iter().zip(&replies).filter(|(_, reply)| reply.is_none());
                    held_back.extend(unawaited.filter_map(|(event, _)| event).take(MAX_HELD_BACK));
                    Err(error)
                }
            };
        for (position, reply) in
            replies.into_iter().enumerate().filter_map(|(position, reply)| Some((position, reply?)))
        {
            let sequence = sequences.as_ref().map(|all| all.get(position).copied().unwrap_or_default());
            let _ = reply.send(sequence.map_err(Clone::clone));
        }
    }
}

fn begin(place: &Place, open: Option<Connection>, was_opened: &mut bool) -> Result<(Connection, Head)> {
    // SQLite would go on writing to a file that has no name, or start a new chain.
    if *was_opened && matches!(place, Place::File(path) if !path.exists()) {
        return Err(failure("its file was removed"));
    }
    let mut connection = open.map_or_else(|| place.connect(), Ok)?;
    *was_opened = true;
    connection.begin_writing()?;
    Head::read(&mut connection).map(|head| (connection, head))
}

fn write(mut change: Connection, mut head: Head, events: Vec<Option<Timed>>) -> Result<(Connection, Vec<i64>)> {
    let mut sequences = Vec::new();
    for event in events {
        event.map(|(time, event)| extend(&mut change, &mut head, time, event)).transpose()?;
        sequences.push(head.sequence);
    }
    head.write(&mut change)?;
    change.commit().map(|()| (change, sequences))
}
