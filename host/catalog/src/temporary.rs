//! What only one session has. No stored view, function or policy can see any of it.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakewarden_policies::*;
use lakewarden_sql::{Target, session_name};
use serde::{Deserialize, Serialize};

const MAX_OBJECTS: usize = 1_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionObjects {
    /// Views, tables and functions.
    pub temporaries: Vec<Temporary>,
    pub variables: BTreeMap<Name, Variable>,
    /// `None` is UTC.
    pub time_zone: Option<String>,
    /// Whether each `MERGE` and `INSERT` has `WITH SCHEMA EVOLUTION`.
    pub merges_schemas: bool,
    /// Whether `INSERT OVERWRITE` replaces only the partitions that it writes to.
    pub overwrites_partitions: bool,
}

/// Its value and its default are SQL.
#[derive(Clone, Serialize, Deserialize)]
pub struct Variable {
    pub data_type: String,
    pub value: String,
    pub default: Option<String>,
    /// Set if the value came from under a filter, a mask or a propagating tag, to the principal who read it.
    pub protected_for: Option<PrincipalId>,
}

/// A view or function is kept as text, and bound anew at each use, so it never outlives a grant.
#[derive(Clone, Serialize, Deserialize)]
pub struct Temporary {
    pub object: Object,
    /// The one-part names in its body that meant temporary objects when it was made. Later ones do not take others over.
    pub uses: BTreeSet<(bool, Name)>,
    /// The session's when it was made.
    pub time_zone: Option<String>,
    /// For a table. They stay in the memory of one server.
    #[serde(skip)]
    pub rows: Option<Arc<dyn Any + Send + Sync>>,
}

impl Temporary {
    /// Functions have their names apart from tables and views.
    pub fn key(&self) -> (bool, Name) {
        (self.object.kind() == Kind::Function, self.object.name.clone())
    }
}

impl SessionObjects {
    /// A temporary object wins over a stored one with the same one-part name.
    pub fn find(&self, kind: Kind, name: &FullName) -> Option<&Temporary> {
        let name = session_name(name)?;
        self.temporaries
            .iter()
            .find(|own| own.object.name == *name && own.object.kind().namespace() == kind.namespace())
    }

    /// For a statement that would otherwise work on a stored object which the user did not mean.
    pub(crate) fn require_stored(&self, target: &Target) -> Result<()> {
        match self.find(target.kind, &target.name) {
            Some(own) => bail!(
                UnsupportedStatement,
                "{} is a temporary {}, to which this statement does not apply. To mean a stored one, give its schema too.",
                target.name,
                own.object.kind()
            ),
            None => Ok(()),
        }
    }

    pub fn require_within_limits(&self) -> Result<()> {
        let bodies = self.temporaries.iter().filter_map(|own| own.object.body()).map(|body| body.text.len());
        let values = self.variables.values().map(|own| own.value.len() + own.default.as_ref().map_or(0, String::len));
        if self.temporaries.len() + self.variables.len() > MAX_OBJECTS
            || bodies.chain(values).sum::<usize>() > MAX_TEXT_BYTES
        {
            bail!(
                LimitExceeded,
                "A session may hold {MAX_OBJECTS} variables and temporary objects, with {} MiB of text in all. Drop some.",
                MAX_TEXT_BYTES >> 20
            );
        }
        Ok(())
    }
}
