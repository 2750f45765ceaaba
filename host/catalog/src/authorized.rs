//! Authorization as a type. A command takes an [`Authorized`] object, so it cannot be called without the check.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::Ordering;

use lakewarden_policies::*;
use lakewarden_sql::Target;

use crate::caller::Caller;
use crate::resolve::require_changeable;
use crate::right;
use crate::right::Right;

/// It bounds views that each name another view twice, and so double at every level.
const MAX_USES: usize = 5_000;

/// An object on which the right `R` has been allowed. Only a [`Caller`] makes one.
///
/// ```compile_fail,E0451
/// use lakewarden_catalog::{Authorized, right};
///
/// fn forge(verdict: lakewarden_policies::Verdict) -> Authorized<right::Manage> {
///     Authorized { verdict, right: std::marker::PhantomData }
/// }
/// ```
pub struct Authorized<R> {
    verdict: Verdict,
    right: PhantomData<fn() -> R>,
}

impl<R> Authorized<R> {
    pub fn securable(&self) -> &Securable {
        self.verdict.object()
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }
}

impl<R> Deref for Authorized<R> {
    type Target = Securable;

    fn deref(&self) -> &Securable {
        self.securable()
    }
}

impl<R> fmt::Display for Authorized<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.securable().fmt(f)
    }
}

/// A name in a query, once it is authorized.
pub struct Reached {
    pub object: Authorized<right::Read>,
    /// The security context from this object down.
    pub security: SecurityContext,
    /// Whether the caller could not have used the object directly.
    pub is_beyond_caller: bool,
}

impl Caller {
    /// Resolves a name, and stops unless the caller has the right on it.
    pub fn authorize<R: Right>(&self, target: &Target) -> Result<Authorized<R>> {
        let object = self.find_named(target, R::PRIVILEGE)?;
        if R::PRIVILEGE == Privilege::Modify {
            require_changeable(&object)?;
            self.refuse_if_foreign(&object)?;
            if object.kind() != Kind::Table && self.is_visible(&object)? {
                bail!(InvalidArgument, "The {object} cannot be written to.");
            }
        }
        self.authorize_on(&object)
    }

    pub fn authorize_on<R: Right>(&self, object: &Securable) -> Result<Authorized<R>> {
        self.accept(self.decider().check(R::PRIVILEGE, object)?)
    }

    pub fn account_admin(&self) -> Result<Authorized<right::AccountAdmin>> {
        self.accept(self.decider().may_manage_account()?)
    }

    pub fn metastore_admin(&self) -> Result<Authorized<right::MetastoreAdmin>> {
        self.authorize_on(&self.load(METASTORE)?)
    }

    /// Records the verdict, and stops at a denial.
    pub(crate) fn accept<R: Right>(&self, verdict: Verdict) -> Result<Authorized<R>> {
        if verdict.privilege() != R::PRIVILEGE && !R::ALTERNATIVES.contains(&verdict.privilege()) {
            bail!(InternalError, "{} was asked for in place of {}.", verdict.privilege(), R::PRIVILEGE);
        }
        self.enforce(verdict.clone()).map(|()| Authorized { verdict, right: PhantomData })
    }

    /// The object, once the caller is known to hold a privilege that the statement has chosen.
    pub fn require_named(&self, target: &Target, privilege: Privilege) -> Result<Securable> {
        let object = self.find_named(target, privilege)?;
        self.require(privilege, &object).map(|()| object)
    }

    /// That of the statement's own SQL.
    pub fn security_context(&self) -> SecurityContext {
        SecurityContext::of_caller(self.decider().clone(), self.settings().schema.clone())
    }

    pub fn count_use(&self) -> Result<()> {
        if self.uses.fetch_add(1, Ordering::Relaxed) >= MAX_USES {
            bail!(
                LimitExceeded,
                "A statement may use at most {MAX_USES} tables, views and functions, counting each use."
            );
        }
        Ok(())
    }

    /// Resolves and authorizes one name in a query. A table's verdict is recorded with its [`Caller::read_grant`].
    pub fn reach(&self, kind: Kind, name: &FullName, security: &SecurityContext) -> Result<Reached> {
        self.count_use()?;
        let object = self.find(
            security.definer(),
            &Target { kind, name: name.clone() },
            security.schema(),
            kind.main_privilege(),
        )?;
        let Reach { verdict, context: security, is_beyond_caller } = security.reach(&object)?;
        if !verdict.is_allowed() || kind == Kind::Function {
            self.enforce(verdict.clone())?;
        }
        Ok(Reached { object: Authorized { verdict, right: PhantomData }, security, is_beyond_caller })
    }

    /// Works out and records the filters and masks. `current` is the same relation, with the columns that it has now.
    pub fn read_grant<R>(
        &self,
        relation: &Authorized<R>,
        current: &Securable,
        security: &SecurityContext,
        hides_nothing: HidesNothing,
    ) -> Result<ReadGrant> {
        let grant = security.read_grant(relation.verdict(), current, hides_nothing);
        self.recorder().record(relation.verdict(), grant.as_ref().map_or(&[], ReadGrant::restrictions));
        grant
    }
}
