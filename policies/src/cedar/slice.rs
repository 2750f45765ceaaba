//! Evaluates a handful of policies, and says which of them decided.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use cedar_policy::{AuthorizationError, Authorizer, Decision, Policy, PolicyId, PolicySet};

use super::entities::Request;
use super::internal;
use crate::Result;
use crate::memo::{CacheKey, Memo};

static AUTHORIZER: LazyLock<Authorizer> = LazyLock::new(Authorizer::new);

/// With a number that no other text ever gets.
pub(super) fn parse_numbered(text: &str) -> Result<(u64, Arc<Policy>)> {
    static PARSED: Memo<(u64, Arc<Policy>)> = Memo::new(20_000);
    static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
    PARSED.get(&CacheKey::of(text), || {
        let number = LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1;
        Ok((number, Arc::new(Policy::parse(Some(PolicyId::new(number.to_string())), text).map_err(internal)?)))
    })
}

pub(super) fn parse(text: &str) -> Result<Arc<Policy>> {
    parse_numbered(text).map(|(_, policy)| policy)
}

/// Policies are given by their positions in the slice.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// `deciding` holds the satisfied forbids or, without any, the satisfied permits.
    Decided { allowed: bool, deciding: Arc<[usize]> },
    /// Cedar skips a policy that fails, which could skip a forbid.
    Failed(usize),
}

/// Cedar's answer on these policies. It is asked once for each `shape`, which must hold all that they can tell of the request.
pub(crate) fn evaluate<T>(
    shape: &CacheKey,
    slice: &[T],
    text: impl Fn(&T) -> Result<String>,
    request: impl FnOnce() -> Result<Request>,
) -> Result<Outcome> {
    static OUTCOMES: Memo<Outcome> = Memo::new(200_000);
    OUTCOMES.get(shape, || {
        let (mut set, mut ids) = (PolicySet::new(), Vec::new());
        for member in slice {
            let policy = parse(&text(member)?)?;
            ids.push(policy.id().clone());
            if set.policy(policy.id()).is_none() {
                set.add(Policy::clone(&policy)).map_err(internal)?;
            }
        }
        let request = request()?;
        let response = AUTHORIZER.is_authorized(&request.request, &set, &request.entities);
        let has_failed = |id| {
            response
                .diagnostics()
                .errors()
                .any(|AuthorizationError::PolicyEvaluationError(error)| error.policy_id() == id)
        };
        let deciding =
            ids.iter().enumerate().filter(|(_, id)| response.diagnostics().reason().any(|reason| reason == *id));
        Ok(match ids.iter().position(has_failed) {
            Some(position) => Outcome::Failed(position),
            None => Outcome::Decided {
                allowed: response.decision() == Decision::Allow,
                deciding: deciding.map(|(position, _)| position).collect(),
            },
        })
    })
}
