use std::fmt;
use std::sync::Arc;

use crate::{ADMINS, Effect, Error, ErrorClass, Grant, Kind, Name, Privilege, Restrictions, Result, Rule, Securable};

/// Why Cedar allowed or denied.
#[derive(Clone, Debug)]
pub enum Reason {
    /// The principal owns the object.
    Owner(Securable),
    /// The principal owns something above the object, and so manages it.
    OwnerAbove(Securable),
    Grant {
        grant: Grant,
        on: Securable,
        to: Name,
    },
    Rule(Arc<Rule>),
    /// The catalog is bound to other workspaces.
    Unbound(Securable),
    /// The catalog is bound to this workspace for reading only.
    ReadOnly(Securable),
    /// Cedar could not evaluate a policy, which is a denial.
    Failed(String),
    Deactivated,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner(object) => write!(f, "owns {object}"),
            Self::OwnerAbove(object) => write!(f, "owns an object above {object}"),
            Self::Grant { grant, on, to } => {
                write!(f, "{} {} ON {} TO {to}", grant.effect.keyword(), grant.privilege, on.as_sql())?;
                grant.until.iter().try_for_each(|until| write!(f, " UNTIL '{until}'"))
            }
            Self::Rule(rule) => write!(f, "the rule {} ({})", rule.id, rule.place),
            Self::Unbound(catalog) => write!(f, "{catalog} is not bound to this workspace"),
            Self::ReadOnly(catalog) => write!(f, "{catalog} is read-only in this workspace"),
            Self::Failed(policy) => write!(f, "{policy} could not be evaluated"),
            Self::Deactivated => f.write_str("the principal is deactivated"),
        }
    }
}

/// The first privilege that was missing, from the top down.
#[derive(Clone, Debug)]
pub struct Missing {
    pub privilege: Privilege,
    pub on: Securable,
}

/// Whether a principal may use a privilege, the `USE` privileges above the object included.
///
/// Only a [`crate::Decider`] makes one, so holding one is proof that the question was asked.
#[must_use]
#[derive(Clone, Debug)]
pub struct Verdict {
    pub(crate) principal: Name,
    pub(crate) privilege: Privilege,
    pub(crate) on: Securable,
    pub(crate) missing: Option<Missing>,
    pub(crate) reasons: Vec<Reason>,
}

impl Verdict {
    pub fn principal(&self) -> &Name {
        &self.principal
    }

    pub fn privilege(&self) -> Privilege {
        self.privilege
    }

    pub fn object(&self) -> &Securable {
        &self.on
    }

    pub fn is_allowed(&self) -> bool {
        self.missing.is_none()
    }

    pub fn missing(&self) -> Option<&Missing> {
        self.missing.as_ref()
    }

    /// The true reasons, for an audit. They can name groups and objects that the principal cannot see.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }

    /// What is missing, if nothing but a grant is.
    pub fn missing_grant(&self) -> Option<&Missing> {
        self.missing.as_ref().filter(|_| self.obstacle().is_none())
    }

    /// Turns a denial into what the principal is told.
    pub fn require(&self) -> Result<()> {
        self.missing.as_ref().map_or(Ok(()), |missing| Err(self.denial(missing)))
    }

    fn obstacle(&self) -> Option<String> {
        self.reasons.iter().find_map(|reason| match reason {
            Reason::Unbound(_) | Reason::ReadOnly(_) | Reason::Failed(_) | Reason::Deactivated => {
                Some(format!("The cause: {reason}."))
            }
            Reason::Grant { grant, .. } if grant.effect == Effect::Deny => {
                Some("A DENY withholds it, until its manager runs REVOKE.".to_owned())
            }
            Reason::Rule(rule) if rule.forbids => Some(format!("The rule {} forbids it.", rule.id)),
            _ => None,
        })
    }

    fn denial(&self, Missing { privilege, on }: &Missing) -> Error {
        let who = &self.principal;
        if on.id == self.on.id && on.kind() == Kind::Metastore && on.owner != self.on.owner {
            return ErrorClass::PermissionDenied
                .error(format_args!("Only members of admins may do this, and {who} is none."));
        }
        let next = self.obstacle().unwrap_or_else(|| match (on.kind(), privilege) {
            (Kind::Metastore | Kind::Workspace, Privilege::Manage) if on.owner != ADMINS => {
                "Only its owner may do this.".to_owned()
            }
            (Kind::Metastore | Kind::Workspace, Privilege::Manage) => "Only members of admins may do this.".to_owned(),
            (Kind::Workspace, _) => format!("An admin can run: ALTER {} ADD USER {who}", on.as_sql()),
            _ => format!("Its manager can run: GRANT {privilege} ON {} TO {who}", on.as_sql()),
        });
        ErrorClass::PermissionDenied.error(format_args!("{who} does not have {privilege} on {on}. {next}"))
    }
}

/// A verdict with the row filters and masks that go with it.
#[must_use]
#[derive(Clone, Debug)]
pub struct Decision {
    pub(crate) verdict: Verdict,
    pub(crate) restrictions: Restrictions,
}

impl Decision {
    pub fn is_allowed(&self) -> bool {
        self.verdict.is_allowed()
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Empty unless the decision allows reading or writing a table or view.
    pub fn restrictions(&self) -> &Restrictions {
        &self.restrictions
    }
}
