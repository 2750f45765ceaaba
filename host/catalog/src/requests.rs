//! Access requests. Anyone who can see an object may ask, and whoever may grant may approve, but never their own.

use std::collections::BTreeMap;

use lakewarden_metastore::{AccessRequest, Answer, Transaction, now};
use lakewarden_policies::*;
use lakewarden_sql::Target;

use crate::caller::Caller;
use crate::done::Done;
use crate::grants::{replace_grant, require_grantable};

const MAX_OPEN: usize = 100;
/// For each principal. The audit has them all.
const MAX_ANSWERED: usize = 100;
const KEPT_SECONDS: i64 = 90 * 86_400;
const MAX_COMMENT_BYTES: usize = 1_000;

/// The statement that asks for what a denial has found missing, if the caller may ask for it.
pub(crate) fn request_for(caller: &Caller, verdict: &Verdict) -> Option<String> {
    let Missing { privilege, on } = verdict.missing_grant()?;
    let may_ask = *verdict.principal() == caller.decider().principal().name
        && on.kind().is_in_catalog()
        && privilege.applies_to(on.kind())
        && caller.is_visible(on).ok()?;
    may_ask.then(|| format!("REQUEST {privilege} ON {} COMMENT 'why'", on.as_sql()))
}

pub fn request_access(
    caller: &Caller,
    privileges: &[String],
    on: &Target,
    seconds: Option<i64>,
    comment: String,
) -> Result<Done> {
    let (store, principal, on) = (caller.store(), caller.decider().principal().id, caller.visible(on)?);
    let privileges = privileges.iter().map(|text| Privilege::on(text, on.kind())).collect::<Result<Vec<_>>>()?;
    if comment.len() > MAX_COMMENT_BYTES || privileges.len() > Privilege::ALL.len() {
        bail!(
            LimitExceeded,
            "A request names each privilege once, and its comment has at most {MAX_COMMENT_BYTES} bytes."
        );
    }
    let (all, made_at) = (store.access_requests()?, now());
    let number = all.last().map_or(1, |last| last.number + 1);
    let (mut open, mut answered) = (0, 0);
    for request in all.iter().rev() {
        let is_own = request.principal == principal;
        answered += usize::from(is_own && request.answer.is_some());
        let is_old = |answer: &Answer| answer.at < made_at - KEPT_SECONDS || is_own && answered > MAX_ANSWERED;
        if request.answer.as_ref().is_some_and(is_old) || !is_live(caller.store(), request)? {
            store.delete_access_request(request.number)?;
        } else if is_own && request.answer.is_none() {
            open += 1;
        }
    }
    if open >= MAX_OPEN {
        bail!(LimitExceeded, "A principal may have {MAX_OPEN} open requests. REJECT ACCESS REQUEST withdraws one.");
    }
    store.put_access_request(AccessRequest {
        number,
        principal,
        object: on.id,
        privileges,
        seconds,
        comment,
        made_at,
        answer: None,
        turn: next_turn(&all),
    })?;
    Ok(Done::notice(format!("A manager of {on} can now run: APPROVE ACCESS REQUEST {number}")))
}

fn next_turn(all: &[AccessRequest]) -> i64 {
    all.iter().map(|request| request.turn).max().unwrap_or_default() + 1
}

fn is_live(store: &Transaction, request: &AccessRequest) -> Result<bool> {
    Ok(store.holds_principal(request.principal)? && store.holds_object(request.object)?)
}

/// Its object, if the caller made the request and can still see that, or manages it.
fn object_of(caller: &Caller, request: &AccessRequest) -> Result<Option<Securable>> {
    if !is_live(caller.store(), request)? {
        return Ok(None);
    }
    let on = caller.load(request.object)?;
    let is_own = request.principal == caller.decider().principal().id && caller.is_visible(&on)?;
    Ok((is_own || caller.decider().may_inspect(&on)?.is_allowed()).then_some(on))
}

pub fn answer_request(caller: &Caller, number: i64, approves: bool) -> Result<Done> {
    let (store, me) = (caller.store(), caller.decider().principal());
    let request = store.access_requests()?.into_iter().find(|request| request.number == number);
    let on = request.as_ref().map(|request| object_of(caller, request)).transpose()?.flatten();
    // Numbers can be guessed, so another's request must look like none.
    let Some((mut request, on)) = request.zip(on) else {
        bail!(PermissionDenied, "SHOW ACCESS REQUESTS lists no request {number} for you to answer.");
    };
    if let Some(answer) = &request.answer {
        bail!(InvalidArgument, "{} has answered the request {number} already.", answer.by);
    }
    match (request.principal == me.id, approves) {
        (true, true) => bail!(PermissionDenied, "Nobody approves their own request. Ask another manager of {on}."),
        (true, false) => {}
        (false, false) => caller.require(Privilege::Manage, &on)?,
        (false, true) => {
            require_grantable(caller, Some(Effect::Allow), &request.privileges, &caller.authorize_on(&on)?)?
        }
    }
    let (at, to) = (now(), request.principal);
    for privilege in request.privileges.iter().filter(|_| approves) {
        let grant =
            Grant { until: request.seconds.map(|seconds| Until::from(at + seconds)), ..Grant::allow(*privilege) };
        let outlasts = |held: &Grant| {
            Grant { until: grant.until, ..*held } == grant
                && held.until.is_none_or(|held| grant.until.is_some_and(|new| new <= held))
        };
        if !store.grants(on.id, to)?.iter().any(outlasts) {
            replace_grant(store, &on, to, grant)?;
            let change = Reason::Grant { grant, on: on.clone(), to: store.principal(to)?.name.clone() }.to_string();
            caller.recorder().note(|action| action.changes.push(change));
        }
    }
    request.turn = next_turn(&store.access_requests()?);
    request.answer = Some(Answer { approves, by: me.name.clone(), at });
    store.put_access_request(request).map(|()| Done::default())
}

pub const REQUEST_COLUMNS: [&str; 11] = [
    "request_id",
    "principal",
    "privileges",
    "object_type",
    "object",
    "seconds",
    "comment",
    "requested_at",
    "status",
    "answered_by",
    "answered_at",
];

/// In the order of [`REQUEST_COLUMNS`].
fn cells(store: &Transaction, request: &AccessRequest, on: &Securable) -> Result<[String; 11]> {
    let (answer, time) = (request.answer.as_ref(), |seconds: i64| Until::from(seconds).to_string());
    Ok([
        request.number.to_string(),
        store.principal(request.principal)?.name.as_str().to_owned(),
        request.privileges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        on.kind().keyword().to_owned(),
        on.full_name().to_string(),
        request.seconds.map(|seconds| seconds.to_string()).unwrap_or_default(),
        request.comment.clone(),
        time(request.made_at),
        answer.map_or("OPEN", |answer| if answer.approves { "APPROVED" } else { "REJECTED" }).to_owned(),
        answer.map(|answer| answer.by.as_str().to_owned()).unwrap_or_default(),
        answer.map(|answer| time(answer.at)).unwrap_or_default(),
    ])
}

/// The caller's own, and those for objects that the caller manages.
pub fn list_requests(caller: &Caller) -> Result<Vec<[String; 11]>> {
    let mut rows = Vec::new();
    for request in caller.store().access_requests()? {
        rows.extend(object_of(caller, &request)?.map(|on| cells(caller.store(), &request, &on)).transpose()?);
    }
    Ok(rows)
}

/// Everyone's requests that were made or answered after a turn, in order of turn. Each has its listing's fields, and its object's owner.
pub fn requests_changed_after(store: &Transaction, turn: i64) -> Result<Vec<(i64, BTreeMap<&'static str, String>)>> {
    let mut found = Vec::new();
    for request in store.access_requests()? {
        if request.turn > turn && is_live(store, &request)? {
            let on = Securable::load(store, request.object)?;
            let owner = ("owner", store.principal(on.owner)?.name.as_str().to_owned());
            found.push((
                request.turn,
                REQUEST_COLUMNS.into_iter().zip(cells(store, &request, &on)?).chain([owner]).collect(),
            ));
        }
    }
    found.sort();
    Ok(found)
}
