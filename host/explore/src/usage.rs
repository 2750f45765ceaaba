//! Who has read an object, and which of its tables and grants nobody has used.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{TimeDelta, Utc};
use lakewarden_audit::Entry;
use lakewarden_catalog::Caller;
use lakewarden_policies::*;
use lakewarden_query::{Binder, is_restricted_on};
use lakewarden_sql::Target;

use crate::types::{Reader, Unread, UnusedGrant, Usage};

const MAX_DAYS: u32 = 3_660;
const MAX_LISTED: usize = 1_000;
const USES: [Privilege; 3] = [Privilege::Select, Privilege::Modify, Privilege::Execute];

/// What the audit's records have shown so far.
struct Tally<'a> {
    objects: HashMap<i64, &'a Securable>,
    /// For records from before they held ids.
    names: HashMap<(String, String), &'a Securable>,
    readers: BTreeMap<(String, String, Option<String>), Reader>,
    read: HashSet<ObjectId>,
    /// For each object, the reasons for which it or something below it was used.
    reasons: HashMap<ObjectId, HashSet<String>>,
}

impl Tally<'_> {
    fn add(&mut self, Entry { time, action, .. }: Entry) {
        let mut has_read = false;
        for access in action.accesses.iter().filter(|access| access.allowed && action.refusal.is_none()) {
            let by_name = || self.names.get(&(access.kind.clone(), access.object.clone()));
            let object = access.id.map_or_else(by_name, |id| self.objects.get(&id));
            let Some((object, privilege)) = object.zip(USES.iter().find(|it| it.to_string() == access.privilege))
            else {
                continue;
            };
            if *privilege == Privilege::Select {
                self.read.insert(object.id);
                has_read = true;
            }
            for link in object.chain() {
                self.reasons.entry(link.id).or_default().extend(access.reasons.iter().cloned());
            }
        }
        if has_read {
            let (principal, service, client) = (action.principal, action.origin.service, action.origin.agent);
            let key = (principal.clone(), service.clone(), client.clone());
            let reader = self.readers.entry(key).or_insert(Reader {
                principal,
                service,
                client,
                statements: 0,
                last_read: time,
            });
            (reader.statements, reader.last_read) = (reader.statements + 1, time);
        }
    }

    /// A reason has the names of its time. One whose grantee has no such name now may be this grantee's.
    fn has_used(&self, caller: &Caller, on: &Securable, privilege: Privilege, to: &Name) -> Result<bool> {
        let start = format!("GRANT {privilege} ON {} ", on.kind().keyword());
        for reason in self.reasons.get(&on.id).into_iter().flatten().filter(|reason| reason.starts_with(&start)) {
            let grantee = reason.split(" UNTIL '").next().and_then(|grant| grant.rsplit_once(" TO "));
            let Some(grantee) = grantee.and_then(|(_, name)| FullName::parse(name).ok()?.0.pop()) else {
                return Ok(true);
            };
            if grantee == *to || caller.store().principal_named(&grantee)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// It is made of the audit's records, so the caller must be able to read all of those.
fn require_whole_audit(binder: &Binder) -> Result<()> {
    let audit = Target { kind: Kind::Table, name: FullName::parse("system.access.audit")? };
    if is_restricted_on(binder, &binder.caller().require_named(&audit, Privilege::Select)?)? {
        bail!(PolicyRestrictsOperation, "Usage needs the whole audit, and a filter or mask restricts you there.");
    }
    Ok(())
}

pub async fn usage_of(binder: &Binder, target: Target, days: u32) -> Result<Usage> {
    let caller = binder.caller();
    if !(1..=MAX_DAYS).contains(&days) {
        bail!(InvalidArgument, "days must be from 1 to {MAX_DAYS}.");
    }
    let scope = caller.visible(&target)?;
    caller.enforce(caller.decider().may_inspect(&scope)?)?;
    require_whole_audit(binder)?;
    let objects = caller.store().subtree(&scope)?;
    let mut tally = Tally {
        objects: objects.iter().map(|object| (object.id.0, object)).collect(),
        names: objects
            .iter()
            .map(|object| ((object.kind().to_string(), object.full_name().to_string()), object))
            .collect(),
        readers: BTreeMap::new(),
        read: HashSet::new(),
        reasons: HashMap::new(),
    };
    let (mut usage, start) = (Usage { days, ..Usage::default() }, Utc::now() - TimeDelta::days(days.into()));
    for page in binder.stores().resources().audit.entries(start.timestamp_micros()..i64::MAX)? {
        for entry in page? {
            usage.since.get_or_insert(entry.time);
            tally.add(entry);
        }
        tokio::task::yield_now().await;
    }
    for object in &objects {
        let (kind, name) = (object.kind().to_string(), object.full_name().to_string());
        for (to, Grant { effect, privilege, .. }) in caller.store().grants_on(object.id)? {
            let principal = caller.store().principal(to)?.name.clone();
            if effect == Effect::Allow
                && USES.iter().any(|used| privilege.covers(*used))
                && !tally.has_used(caller, object, privilege, &principal)?
            {
                usage.unused_grants.push(UnusedGrant {
                    principal,
                    privilege: privilege.to_string(),
                    kind: kind.clone(),
                    name: name.clone(),
                });
            }
        }
        usage
            .unread
            .extend((object.kind().is_relation() && !tally.read.contains(&object.id)).then_some(Unread { kind, name }));
    }
    usage.readers = tally.readers.into_values().collect();
    usage.readers.sort_by_key(|reader| std::cmp::Reverse(reader.last_read));
    usage.truncated = usage.readers.len().max(usage.unread.len()).max(usage.unused_grants.len()) > MAX_LISTED;
    usage.readers.truncate(MAX_LISTED);
    usage.unread.truncate(MAX_LISTED);
    usage.unused_grants.truncate(MAX_LISTED);
    Ok(usage)
}
