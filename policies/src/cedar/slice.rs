//! Evaluates a handful of policies, and says which of them decided.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cedar_policy::{AuthorizationError, Authorizer, Decision, Policy, PolicyId, PolicySet};

use super::entities::Request;
use super::internal;
use crate::Result;

const MAX_CACHED_POLICIES: usize = 20_000;

/// Parsed policies by their text. A key that is the whole content cannot go stale.
#[derive(Default)]
struct Parsed {
    policies: HashMap<String, Arc<Policy>>,
    last_id: u64,
}

static PARSED: LazyLock<Mutex<Parsed>> = LazyLock::new(Mutex::default);
static AUTHORIZER: LazyLock<Authorizer> = LazyLock::new(Authorizer::new);

pub(super) fn parse(text: &str) -> Result<Arc<Policy>> {
    let mut parsed = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(policy) = parsed.policies.get(text) {
        return Ok(policy.clone());
    }
    if parsed.policies.len() >= MAX_CACHED_POLICIES {
        parsed.policies.clear();
    }
    parsed.last_id += 1;
    let policy = Arc::new(Policy::parse(Some(PolicyId::new(parsed.last_id.to_string())), text).map_err(internal)?);
    parsed.policies.insert(text.to_owned(), policy.clone());
    Ok(policy)
}

/// Policies, each with a `T` that says where it came from.
#[derive(Clone)]
pub(crate) struct Slice<T> {
    set: PolicySet,
    sources: Vec<(PolicyId, T)>,
}

pub(crate) struct Outcome<'a, T> {
    pub(crate) allowed: bool,
    /// The satisfied forbids or, without any, the satisfied permits.
    pub(crate) deciding: Vec<&'a T>,
}

impl<T> Default for Slice<T> {
    fn default() -> Self {
        Self { set: PolicySet::new(), sources: Vec::new() }
    }
}

impl<T> Slice<T> {
    pub(crate) fn add(&mut self, text: &str, source: T) -> Result<()> {
        let policy = parse(text)?;
        self.sources.push((policy.id().clone(), source));
        if self.set.policy(policy.id()).is_none() {
            self.set.add(Policy::clone(&policy)).map_err(internal)?;
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// Cedar skips a policy that fails, which could skip a forbid. Here it is an error that holds its source.
    pub(crate) fn evaluate(&self, request: &Request) -> Result<Outcome<'_, T>, &T> {
        let response = AUTHORIZER.is_authorized(&request.request, &self.set, &request.entities);
        let mut deciding = Vec::new();
        for (id, source) in &self.sources {
            let failed = |AuthorizationError::PolicyEvaluationError(error): &_| error.policy_id() == id;
            if response.diagnostics().errors().any(failed) {
                return Err(source);
            }
            if response.diagnostics().reason().any(|reason| reason == id) {
                deciding.push(source);
            }
        }
        Ok(Outcome { allowed: response.decision() == Decision::Allow, deciding })
    }
}
