use std::sync::Arc;

use crate::cedar::{self, Outcome, Subject};
use crate::memo::CacheKey;
use crate::sql::Identity;
use crate::translate::{Dialect, Translator};
use crate::*;

/// Decides for one principal in one workspace, on one version of the facts.
pub struct Decider {
    pub(crate) facts: Arc<dyn Facts>,
    pub(crate) subject: Subject,
    workspace: Securable,
    /// The most that any question is subject to.
    bindings: Bindings,
    /// Only a recipient has one of its own, with its properties.
    identity: Option<Identity>,
}

/// Which of a catalog's workspace bindings a question is subject to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Bindings {
    All,
    AllButReadOnly,
    Ignored,
}

/// What the index holds for one principal on an object and on all above it.
struct Found<'a> {
    chain: Vec<&'a Securable>,
    /// The depth of the object that each is on, and the position of the identity that it is to.
    grants: Vec<(usize, usize, Grant)>,
    rules: Vec<Arc<Rule>>,
}

/// One policy of a slice.
#[derive(Clone, Copy)]
enum Member<'a> {
    Owner,
    OwnerAbove,
    Grant(Grant, &'a Securable, &'a Principal),
    Bound(&'a Securable),
    ReadOnly(&'a Securable),
    Rule(&'a Arc<Rule>),
}

impl Member<'_> {
    fn text(&self, facts: &dyn Facts) -> Result<String> {
        match *self {
            Self::Owner => Ok(cedar::OWNER.to_owned()),
            Self::OwnerAbove => Ok(cedar::OWNER_ABOVE.to_owned()),
            Self::Grant(grant, on, to) => Ok(cedar::grant(grant, on, to)),
            Self::Bound(catalog) => cedar::bound(facts, catalog),
            Self::ReadOnly(catalog) => cedar::read_only(facts, catalog),
            Self::Rule(rule) => Ok(rule.text.clone()),
        }
    }

    fn reason(&self, on: &Securable) -> Reason {
        match *self {
            Self::Owner => Reason::Owner(on.clone()),
            Self::OwnerAbove => Reason::OwnerAbove(on.clone()),
            Self::Grant(grant, on, to) => Reason::Grant { grant, on: on.clone(), to: to.name.clone() },
            Self::Bound(catalog) => Reason::Unbound(catalog.clone()),
            Self::ReadOnly(catalog) => Reason::ReadOnly(catalog.clone()),
            Self::Rule(rule) => Reason::Rule(rule.clone()),
        }
    }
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

    /// The caller `recipient:NAME`, in the workspace `default`.
    pub fn of_recipient(facts: Arc<dyn Facts>, recipient: &Object) -> Result<Self> {
        let Some(details) = recipient.recipient() else { bail!(InternalError, "{} is no recipient.", recipient.name) };
        // Objects and principals draw their ids from one sequence.
        let principal =
            Principal::new(PrincipalId(recipient.id.0), Recipient::caller(&recipient.name)?, PrincipalKind::Recipient);
        let decider = Self::build(facts.clone(), principal.into(), Securable::load(&*facts, DEFAULT_WORKSPACE)?)?;
        let identity = decider.identity().clone().with_properties(details.properties.clone());
        Ok(Self { identity: identity.into(), ..decider })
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
        Ok(Self { facts, subject, workspace, bindings: Bindings::All, identity: None })
    }

    pub fn facts(&self) -> &dyn Facts {
        &*self.facts
    }

    pub fn principal(&self) -> &Principal {
        &self.subject.principal
    }

    /// Whether a filter, or the mask of a column, plainly leaves this principal everything.
    pub fn is_spared(&self, table: &Securable, restriction: &Restriction, masked: Option<&Name>) -> bool {
        let only = Restrictions::of_one(restriction.clone(), masked);
        Translator::new(self, Dialect::Spark).all(table, &only) == Ok((None, Default::default()))
    }

    pub fn workspace(&self) -> &Securable {
        &self.workspace
    }

    /// Whether the principal is `id`, or is in the group `id`.
    pub fn acts_as(&self, id: PrincipalId) -> bool {
        self.subject.is(id)
    }

    /// The principal's own id, and those of all its groups.
    pub fn identities(&self) -> impl Iterator<Item = PrincipalId> {
        let own = self.principal().id;
        [own].into_iter().chain(self.subject.ids.iter().copied().filter(move |id| *id != own))
    }

    pub fn identity(&self) -> &Identity {
        self.identity.as_ref().unwrap_or_else(|| self.subject.identity())
    }

    /// Whether the principal may enter the workspace.
    pub fn enter(&self) -> Result<Verdict> {
        let mut verdict = self.check(Privilege::UseWorkspace, &self.workspace)?;
        if self.principal().deactivated {
            verdict.missing = Some(Missing { privilege: Privilege::UseWorkspace, on: self.workspace.clone() });
            verdict.reasons = vec![Reason::Deactivated];
        }
        Ok(verdict)
    }

    /// The verdict, and for a table or view the filters and masks that bind the principal.
    pub fn decide(&self, privilege: Privilege, on: &Securable) -> Result<Decision> {
        if on.kind() == Kind::Workspace {
            return Ok(Decision { verdict: self.check(privilege, on)?, restrictions: Restrictions::default() });
        }
        let found = self.look_up(on)?;
        let verdict = self.judge(Bindings::All, privilege, on, &found)?;
        let touches_rows = matches!(privilege, Privilege::Select | Privilege::Modify) && on.kind().is_relation();
        let restrictions = if verdict.is_allowed() && touches_rows {
            self.restrictions_among(on, &found.rules, &|_, _| false)?
        } else {
            Restrictions::default()
        };
        Ok(Decision { verdict, restrictions })
    }

    /// Whether an owner, a grant or a rule at this schema or above could allow anything on a table or function in it.
    ///
    /// If not, only what is filed under that table or function itself can.
    pub fn may_inherit_from(&self, schema: &Securable) -> Result<bool> {
        let found = self.look_up(schema)?;
        let is_inherited = |Grant { effect, privilege, .. }: Grant| {
            let mut kinds = Kind::ALL.iter().filter(|kind| kind.parent() == Kind::Schema);
            effect == Effect::Allow && (privilege == Privilege::Browse || kinds.any(|kind| privilege.applies_to(*kind)))
        };
        Ok(found.chain.iter().any(|link| self.acts_as(link.owner))
            || found.grants.iter().any(|(.., grant)| is_inherited(*grant))
            || found.rules.iter().any(|rule| !rule.forbids))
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
        // Admins own every workspace, beside its own admin.
        if on.owner != ADMINS && on.kind() == Kind::Workspace && self.acts_as(ADMINS) {
            return self.check_as_if_admins_owned(privilege, on);
        }
        self.judge(bindings, privilege, on, &self.look_up(on)?)
    }

    /// Whether the principal manages principals and workspaces. That stays with `admins`, whoever owns the metastore.
    pub fn may_manage_account(&self) -> Result<Verdict> {
        self.check_as_if_admins_owned(Privilege::Manage, &Securable::load(&*self.facts, METASTORE)?)
    }

    /// For what stays with `admins`. The verdict holds the real record, since a command goes on to change and store that.
    pub fn check_as_if_admins_owned(&self, privilege: Privilege, on: &Securable) -> Result<Verdict> {
        let verdict = self.check(privilege, &on.with(Object { owner: ADMINS, ..on.object().clone() }))?;
        Ok(Verdict { on: on.clone(), ..verdict })
    }

    /// Whether the principal owns the metastore, and so manages every object.
    pub fn is_metastore_admin(&self) -> Result<bool> {
        Ok(self.acts_as(self.facts.object(METASTORE)?.owner))
    }

    /// The rules whose scope can hold this principal and this object.
    pub(crate) fn rules(&self, on: &Securable) -> Result<Vec<Arc<Rule>>> {
        let mut rules = self.facts.rules_above(on)?;
        rules.retain(|rule| rule.principal.as_ref().is_none_or(|name| self.subject.is_named(name)));
        Ok(rules)
    }

    fn look_up<'a>(&self, on: &'a Securable) -> Result<Found<'a>> {
        let (chain, rules, mut grants) = (on.chain(), self.rules(on)?, Vec::with_capacity(8));
        // Grants on the metastore reach nothing below it.
        for (depth, link) in chain.iter().enumerate().skip(usize::from(chain.len() > 1)) {
            self.facts.grants_among(link.id, &self.subject.ids, &mut |to, grant| grants.push((depth, to, grant)))?;
        }
        Ok(Found { chain, grants, rules })
    }

    fn judge(&self, bindings: Bindings, privilege: Privilege, on: &Securable, found: &Found) -> Result<Verdict> {
        // An owner manages everything below without USE on it. BROWSE needs no USE at all.
        let passed_through = |link: &&Securable| match privilege {
            Privilege::Manage => !self.acts_as(link.owner),
            Privilege::Browse => false,
            _ => link.id != on.id || link.kind().use_privilege() != Some(privilege),
        };
        let uses = found.chain.iter().copied().take_while(passed_through);
        let uses = uses.filter_map(|link| Some((link.kind().use_privilege()?, link)));
        let also_select = (privilege == Privilege::Modify).then_some((Privilege::Select, on));

        let (principal, mut slice, mut shape) =
            (self.principal().name.clone(), Vec::with_capacity(8), CacheKey::of(()));
        let mut verdict = Verdict { principal, privilege, on: on.clone(), missing: None, reasons: Vec::new() };
        for (privilege, on) in uses.chain([(privilege, on)]).chain(also_select) {
            self.fill_slice(bindings.max(self.bindings), privilege, on, found, &mut slice);
            let earlier = verdict.reasons.len();
            if !self.ask(privilege, on, &slice, &mut shape, &mut verdict.reasons)? {
                verdict.missing = Some(Missing { privilege, on: on.clone() });
                verdict.reasons.drain(..earlier);
                break;
            }
        }
        Ok(verdict)
    }

    /// The few policies that name this principal, and this object or its parents.
    fn fill_slice<'a>(
        &'a self,
        bindings: Bindings,
        privilege: Privilege,
        on: &Securable,
        found: &'a Found,
        slice: &mut Vec<Member<'a>>,
    ) {
        slice.clear();
        if self.acts_as(on.owner) {
            slice.push(Member::Owner);
        } else if privilege == Privilege::Manage {
            slice.push(Member::OwnerAbove);
        }
        let depth = on.full_name().0.len();
        let grants = found.grants.iter().filter(|(on, _, grant)| *on <= depth && grant.privilege.covers(privilege));
        slice.extend(grants.filter_map(|(on, to, grant)| {
            Some(Member::Grant(*grant, found.chain.get(*on)?, self.subject.principals.get(*to)?))
        }));
        if let Some(catalog) =
            found.chain.get(1).filter(|catalog| bindings != Bindings::Ignored && !catalog.bindings().is_empty())
        {
            slice.push(Member::Bound(catalog));
            slice.extend((bindings == Bindings::All).then_some(Member::ReadOnly(catalog)));
        }
        slice.extend(
            found.rules.iter().filter(|rule| rule.anchor.0.len() <= depth && rule.covers(privilege)).map(Member::Rule),
        );
    }

    /// One Cedar request. The policies that decided it are added to `reasons`.
    fn ask(
        &self,
        privilege: Privilege,
        on: &Securable,
        slice: &[Member],
        shape: &mut CacheKey,
        reasons: &mut Vec<Reason>,
    ) -> Result<bool> {
        if slice.is_empty() {
            return Ok(false);
        }
        shape.restart(("privilege", privilege));
        for member in slice {
            shape.add(std::mem::discriminant(member));
            let here = |catalog: &Securable| {
                let here = || catalog.bindings().iter().filter(|binding| binding.workspace == self.workspace.id);
                (here().count(), here().any(|binding| binding.read_only))
            };
            match *member {
                Member::Owner => {}
                Member::OwnerAbove => shape
                    .add(std::iter::successors(on.parent(), |link| link.parent()).any(|link| self.acts_as(link.owner))),
                // The index has matched its principal and its object. Whether a DENY spares an owner shows in `Owner`.
                Member::Grant(grant, ..) => shape.add((grant.effect, grant.privilege)),
                Member::Bound(catalog) | Member::ReadOnly(catalog) => shape.add(here(catalog)),
                Member::Rule(rule) => rule.observe(&*self.facts, &self.subject, on, shape)?,
            }
        }
        let request = || self.subject.request(&*self.facts, privilege, on);
        match cedar::evaluate(shape, slice, |member| member.text(&*self.facts), request)? {
            Outcome::Decided { allowed, deciding } => {
                reasons.extend(
                    deciding.iter().filter_map(|position| slice.get(*position)).map(|member| member.reason(on)),
                );
                Ok(allowed)
            }
            Outcome::Failed(position) => {
                reasons.extend(slice.get(position).map(|member| Reason::Failed(member.reason(on).to_string())));
                Ok(false)
            }
        }
    }
}
