//! What the gate takes: a decision, with what the names inside its filters and masks mean.

use std::collections::BTreeMap;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use lakewarden_dialect::Names;
use lakewarden_policies::{ReadGrant, Restriction, Restrictions};

/// The right to read one relation, and what limits it.
pub struct Access {
    grant: ReadGrant,
    /// By the name of each filter and mask.
    pub names: BTreeMap<String, Names>,
    /// Filters that apply beside those of the grant.
    narrowing: Restrictions,
    /// Set once the gate has found that the grant's filters and masks come to nothing.
    is_unrestricted: bool,
}

impl Access {
    pub fn new(grant: ReadGrant, names: BTreeMap<String, Names>) -> Self {
        Self { grant, names, narrowing: Restrictions::default(), is_unrestricted: false }
    }

    pub fn grant(&self) -> &ReadGrant {
        &self.grant
    }

    /// With one more row filter, such as the partitions of a share.
    #[must_use]
    pub fn narrowed(mut self, filter: Option<Restriction>) -> Self {
        self.narrowing.filters.extend(filter);
        self
    }

    pub fn restrictions(&self) -> Vec<&Restrictions> {
        let of_grant = self.grant.restrictions().iter().filter(|_| !self.is_unrestricted);
        [&self.narrowing].into_iter().chain(of_grant).collect()
    }
}

/// Proof that no filter or mask hides anything of a table. Only [`crate::Gate::unrestricted`] makes one.
///
/// It is the only way to read without the grant's restrictions, as time travel does.
///
/// ```compile_fail,E0624
/// fn forge(access: lakewarden_interceptor::Access) {
///     lakewarden_interceptor::Unrestricted::new(access);
/// }
/// ```
pub struct Unrestricted(Access);

impl Unrestricted {
    pub(crate) fn new(access: Access) -> Self {
        Self(Access { is_unrestricted: true, ..access })
    }

    pub fn access(&self) -> &Access {
        &self.0
    }

    pub fn into_access(self) -> Access {
        self.0
    }
}

/// Rows that need no decision of their own: the caller has brought them, or they were decided on as they were made.
///
/// No table's scan has this trait, so the gate cannot be made to clear one.
pub trait CallersOwn: TableProvider + 'static {}

/// A verified plan of the same statement has filled it.
impl CallersOwn for MemTable {}
