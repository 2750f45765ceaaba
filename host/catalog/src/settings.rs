//! Who a session is, and what its statements have set.

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_audit::Origin;
use lakewarden_policies::{DEFAULT_CATALOG, Facts, FullName, Kind, METASTORE, Name, Result};
use lakewarden_sql::Prepared;

use crate::credentials::{RecipientCredential, UserCredential};
use crate::temporary::SessionObjects;

/// What statements such as `USE` and `PREPARE` change.
#[derive(Clone)]
pub struct Settings {
    pub principal: Name,
    pub workspace: Name,
    pub schema: FullName,
    pub prepared: HashMap<Name, Arc<Prepared>>,
    pub objects: Arc<SessionObjects>,
    pub may_switch_identity: bool,
    pub checks_retention: bool,
    pub is_postgres: bool,
    /// Whether a read is refused where a filter or mask would change it.
    pub needs_raw_rows: bool,
    pub credential: Option<UserCredential>,
    /// Set for the recipient of shares, who is no principal of the metastore.
    pub recipient: Option<RecipientCredential>,
    pub origin: Origin,
}

impl Settings {
    /// Goes to the workspace's default catalog, if it has one.
    pub fn enter_default_catalog(&mut self, facts: &dyn Facts) -> Result<()> {
        let workspace = facts.child(METASTORE, Kind::Workspace, &self.workspace)?;
        if let Some(catalog) = workspace.as_ref().and_then(|workspace| workspace.properties.get(DEFAULT_CATALOG)) {
            self.schema = FullName(vec![Name::new(catalog)?, Name::new("default")?]);
        }
        Ok(())
    }

    pub fn new(principal: Name, workspace: Name) -> Result<Self> {
        let schema = FullName::parse("main.default")?;
        Ok(Self {
            principal,
            workspace,
            schema,
            prepared: HashMap::new(),
            objects: Arc::default(),
            may_switch_identity: false,
            checks_retention: true,
            is_postgres: false,
            needs_raw_rows: false,
            credential: None,
            recipient: None,
            origin: Origin::new("library"),
        })
    }
}
