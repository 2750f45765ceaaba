use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::cedar::{self, Slice, Subject};
use crate::sql::Identity;
use crate::*;

/// Decides for one principal in one workspace, on one version of the facts.
pub struct Decider {
    pub(crate) facts: Arc<dyn Facts>,
    pub(crate) subject: Subject,
    workspace: Securable,
    /// The most that any question is subject to.
    bindings: Bindings,
    /// `USE` answers, which every object in a schema shares.
    usable: Mutex<HashMap<(ObjectId, Bindings), Answer>>,
}

/// Which of a catalog's workspace bindings a question is subject to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Bindings {
    All,
    AllButReadOnly,
    Ignored,
}

#[derive(Clone)]
struct Answer {
    allowed: bool,
    reasons: Vec<Reason>,
}

impl Decider {
    /// It does not check that the principal may enter the workspace: see [`Decider::enter`].
    pub fn new(facts: Arc<dyn Facts>, principal: &Name, workspace: &Name) -> Result<Self> {
        let principal = facts.require_principal(principal)?;
        let Some(workspace) = Securable::find(&*facts, Kind::Workspace, &FullName(vec![workspace.clone()]))? else {
            bail!(NotFound("WORKSPACE"), "There is no workspace named {workspace}. SHOW WORKSPACES lists them.");
        };
        Self::build(facts, principal, workspace)
    }

    /// A decider for another principal in the same workspace, such as the owner of a view.
    pub fn as_principal(&self, id: PrincipalId) -> Result<Self> {
        let other = Self::build(self.facts.clone(), self.facts.principal(id)?, self.workspace.clone())?;
        Ok(Self { bindings: self.bindings, ..other })
    }

    /// Answers as if every catalog were bound to this workspace. For checking policies, never for reading rows.
    #[must_use]
    pub fn ignoring_bindings(self) -> Self {
        Self { bindings: Bindings::Ignored, ..self }
    }

    fn build(facts: Arc<dyn Facts>, principal: Arc<Principal>, workspace: Securable) -> Result<Self> {
        let subject = Subject::load(&*facts, principal, &workspace)?;
        Ok(Self { facts, subject, workspace, bindings: Bindings::All, usable: Mutex::default() })
    }

    pub fn principal(&self) -> &Principal {
        &self.subject.principal
    }

    pub fn workspace(&self) -> &Securable {
        &self.workspace
    }

    /// Whether the principal is `id`, or is in the group `id`.
    pub fn acts_as(&self, id: PrincipalId) -> bool {
        self.subject.identities.iter().any(|identity| identity.id == id)
    }

    /// The principal's own id, and those of all its groups.
    pub fn identities(&self) -> impl Iterator<Item = PrincipalId> {
        self.subject.identities.iter().map(|identity| identity.id)
    }

    pub fn identity(&self) -> Identity {
        let groups = self.subject.identities.iter().filter(|identity| identity.is_group());
        Identity::new(self.principal().name.clone(), groups.map(|group| group.name.clone()))
    }

    /// Whether the principal may enter the workspace.
    pub fn enter(&self) -> Result<Verdict> {
        self.check(Privilege::UseWorkspace, &self.workspace)
    }

    /// The verdict, and for a table or view the filters and masks that bind the principal.
    pub fn decide(&self, privilege: Privilege, on: &Securable) -> Result<Decision> {
        let verdict = self.check(privilege, on)?;
        let touches_rows = matches!(privilege, Privilege::Select | Privilege::Modify) && on.kind().is_relation();
        let restrictions =
            if verdict.is_allowed() && touches_rows { self.restrictions(on)? } else { Restrictions::default() };
        Ok(Decision { verdict, restrictions })
    }

    /// The verdict alone.
    pub fn check(&self, privilege: Privilege, on: &Securable) -> Result<Verdict> {
        self.check_under(Bindings::All, privilege, on)
    }

    /// Whether the principal manages the object for the purpose of looking, which a read-only binding allows.
    pub fn may_inspect(&self, on: &Securable) -> Result<Verdict> {
        self.check_under(Bindings::AllButReadOnly, Privilege::Manage, on)
    }

    /// Whether the principal may change a catalog's bindings, which its managers may from any workspace.
    pub fn may_rebind(&self, catalog: &Securable) -> Result<Verdict> {
        self.check_under(Bindings::Ignored, Privilege::Manage, catalog)
    }

    fn check_under(&self, bindings: Bindings, privilege: Privilege, on: &Securable) -> Result<Verdict> {
        let (chain, bindings) = (on.chain(), bindings.max(self.bindings));
        // An owner manages everything below without USE on it. BROWSE needs no USE at all.
        let passed_through = |link: &&Securable| match privilege {
            Privilege::Manage => !self.acts_as(link.owner),
            Privilege::Browse => false,
            _ => link.id != on.id || link.kind().use_privilege() != Some(privilege),
        };
        let uses = chain.into_iter().take_while(passed_through);
        let uses = uses.filter_map(|link| Some((link.kind().use_privilege()?, link)));
        let also_select = (privilege == Privilege::Modify).then_some((Privilege::Select, on));

        let principal = self.principal().name.clone();
        let mut verdict = Verdict { principal, privilege, on: on.clone(), missing: None, reasons: Vec::new() };
        for (privilege, on) in uses.chain([(privilege, on)]).chain(also_select) {
            let answer = self.remembered(bindings, privilege, on)?;
            if !answer.allowed {
                verdict.missing = Some(Missing { privilege, on: on.clone() });
                verdict.reasons = answer.reasons;
                break;
            }
            verdict.reasons.extend(answer.reasons);
        }
        Ok(verdict)
    }

    fn remembered(&self, bindings: Bindings, privilege: Privilege, on: &Securable) -> Result<Answer> {
        if on.kind().use_privilege() != Some(privilege) {
            return self.ask(bindings, privilege, on);
        }
        let mut usable = self.usable.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = usable.get(&(on.id, bindings)) {
            return Ok(answer.clone());
        }
        let answer = self.ask(bindings, privilege, on)?;
        usable.insert((on.id, bindings), answer.clone());
        Ok(answer)
    }

    /// The rules whose scope can hold this principal and this object.
    pub(crate) fn rules(&self, on: &Securable, keep: impl Fn(&Rule) -> bool) -> Result<Vec<Arc<Rule>>> {
        let is_mine = |name: &Name| self.subject.identities.iter().any(|identity| identity.name == *name);
        let mut rules = self.facts.rules_above(on)?;
        rules.retain(|rule| keep(rule) && rule.principal.as_ref().is_none_or(is_mine));
        Ok(rules)
    }

    /// One Cedar request, on the few policies that name this principal and this object or its parents.
    fn ask(&self, bindings: Bindings, privilege: Privilege, on: &Securable) -> Result<Answer> {
        let mut slice = Slice::default();
        let chain = on.chain();
        if self.acts_as(on.owner) {
            slice.add(cedar::OWNER, Reason::Owner(on.clone()))?;
        } else if privilege == Privilege::Manage {
            slice.add(cedar::OWNER_ABOVE, Reason::OwnerAbove(on.clone()))?;
        }
        for link in chain.into_iter().filter(|link| link.id == on.id || link.kind() != Kind::Metastore) {
            for identity in &self.subject.identities {
                for grant in self.facts.grants(link.id, identity.id)? {
                    if grant.privilege.covers(privilege) {
                        let reason = Reason::Grant { grant, on: link.clone(), to: identity.name.clone() };
                        slice.add(&cedar::grant(grant, link, identity), reason)?;
                    }
                }
            }
            if bindings != Bindings::Ignored && !link.bindings().is_empty() {
                slice.add(&cedar::bound(&*self.facts, link)?, Reason::Unbound(link.clone()))?;
                if bindings == Bindings::All {
                    slice.add(&cedar::read_only(&*self.facts, link)?, Reason::ReadOnly(link.clone()))?;
                }
            }
        }
        for rule in self.rules(on, |rule| rule.covers(privilege))? {
            slice.add(&rule.text, Reason::Rule(rule.clone()))?;
        }
        if slice.is_empty() {
            return Ok(Answer { allowed: false, reasons: Vec::new() });
        }
        Ok(match slice.evaluate(&self.subject.request(&*self.facts, privilege, on)?) {
            Ok(outcome) => {
                Answer { allowed: outcome.allowed, reasons: outcome.deciding.into_iter().cloned().collect() }
            }
            Err(failed) => Answer { allowed: false, reasons: vec![Reason::Failed(failed.to_string())] },
        })
    }
}
