//! Decisions for other engines: JSON in, and JSON out with filters and masks in that engine's SQL.
//!
//! The Wasm module is this code behind four exports.

mod bundle;
mod packed;
mod slice;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

pub use bundle::{Bundle, Options, Packed};
use foldhash::fast::RandomState;
use lakewarden_policies::translate::{Dialect, Enforcement, Features, Translator, sources};
use lakewarden_policies::*;
use packed::PackedFacts;
use serde::{Deserialize, Serialize};
pub use slice::Slice;

/// What `lw_abi_version` returns. Requests and replies may gain fields without changing it.
pub const ABI_VERSION: i32 = 1;
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The engine's limit on the views and functions that one statement uses.
const MAX_BODIES: usize = 5_000;
const MAX_ADMITTED: usize = 20_000;

#[derive(Deserialize)]
struct Request {
    principal: String,
    action: String,
    resource: String,
    dialect: Option<String>,
    workspace: Option<String>,
    now: Option<f64>,
    #[serde(default)]
    features: Vec<String>,
}

#[derive(Default, Serialize)]
struct Reply {
    allow: bool,
    reasons: Vec<String>,
    #[serde(flatten)]
    enforcement: Enforcement,
    /// Any other column is unknown to the policies, so an adapter leaves it out.
    columns: Vec<String>,
    types: Vec<String>,
    /// For the action `list_tables`.
    #[serde(skip_serializing_if = "Option::is_none")]
    tables: Option<Vec<Listed>>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    parts: Vec<Name>,
}

/// A principal, a workspace, and how many of the ends have passed.
type Admission = ([Name; 2], Option<usize>);

/// A bundle, indexed for deciding.
pub struct Policies {
    facts: PackedFacts,
    /// The times at which grants and memberships end, in order.
    ends: Vec<i64>,
    personal: BTreeSet<ObjectId>,
    options: Options,
    /// The facts never change, so these cannot go stale.
    admitted: Mutex<HashMap<Admission, Arc<Decider>, RandomState>>,
}

impl Policies {
    /// Anything that is wrong, with the request or with a policy, is a denial that says so.
    pub fn decide(&self, request: &[u8]) -> Vec<u8> {
        let request = serde_json::from_slice(request)
            .map_err(|error| ErrorClass::InvalidArgument.error(format_args!("The request cannot be read: {error}.")));
        let reply = request.and_then(|request| self.answer(&request));
        let reply = reply.unwrap_or_else(|error| Reply { reasons: vec![error.to_string()], ..Reply::default() });
        serde_json::to_vec(&reply).unwrap_or_default()
    }

    fn answer(&self, request: &Request) -> Result<Reply> {
        match (self.options.expires, request.now) {
            (Some(_), None) => bail!(InvalidArgument, "This module expires, so a request must give the time as `now`."),
            (Some(expires), Some(now)) if now >= expires as f64 => {
                bail!(PermissionDenied, "This module expired at {expires}. Compile it again.")
            }
            _ => {}
        }
        let dialect = request.dialect.as_deref().map(Dialect::named).transpose()?;
        let workspace = Name::new(request.workspace.as_deref().unwrap_or("default"))?;
        let decider =
            self.admit([Name::of_principal(&request.principal)?, workspace], request.now.map(|now| now as i64))?;
        if request.action == "list_tables" {
            return Ok(Reply {
                allow: true,
                tables: Some(self.readable(&decider, &request.resource)?),
                ..Reply::default()
            });
        }
        let (privilege, object) = self.question(&request.action, &request.resource)?;
        let decision = decider.decide(privilege, &object)?;
        let denial = decision.verdict().require().err().map(|error| error.to_string());
        let reasons = denial.into_iter().chain(decision.verdict().reasons().iter().map(ToString::to_string)).collect();
        if !decision.is_allowed() {
            return Ok(Reply { reasons, ..Reply::default() });
        }
        // A feature that this module does not know is one that its replies never use.
        let has = |feature: &str| request.features.iter().any(|asked| asked == feature);
        let printed = dialect.unwrap_or(Dialect::Spark);
        let features = Features { lookups: has("lookups"), views: has("views"), functions: has("functions") };
        let features = self.options.allowing(features, printed);
        let on_own_rows = || {
            if matches!(privilege, Privilege::Select | Privilege::Execute) {
                self.require_same_for_everyone(&[&decider], &object, &mut 0)?;
            }
            Enforcement::of_rows(&decider, printed, features, &object, decision.restrictions())
        };
        let enforcement =
            if features.views && dialect.is_some() && object.kind() == Kind::View && privilege == Privilege::Select {
                Enforcement::of_query(&decider, printed, features, &object)
                    .or_else(|error| on_own_rows().map_err(|_| error))?
            } else {
                on_own_rows()?
            };
        if dialect.is_none() && enforcement.restricts() {
            bail!(InvalidArgument, "A filter or mask applies, so the request must name a `dialect`.");
        }
        let (columns, types) =
            object.columns.iter().map(|column| (column.name.clone(), column.data_type.clone())).unzip();
        Ok(Reply { allow: true, reasons, enforcement, columns, types, tables: None })
    }

    /// The tables and views that the principal may read, in a catalog, in a schema, or with no name in all.
    fn readable(&self, decider: &Decider, within: &str) -> Result<Vec<Listed>> {
        let within = if within.is_empty() { FullName::default() } else { FullName::parse(within)? };
        let mut names = Vec::new();
        for (schema, relations) in self.facts.relations() {
            let schema = Securable::load(&self.facts, schema)?;
            let is_asked = schema.full_name().0.starts_with(&within.0) && self.options.slice.has_object(&schema);
            if is_asked && decider.check(Privilege::UseSchema, &schema)?.is_allowed() {
                for relation in relations {
                    let relation = schema.child(relation?);
                    names.extend(
                        decider.check(Privilege::Select, &relation)?.is_allowed().then(|| relation.full_name().clone()),
                    );
                }
            }
        }
        names.sort();
        Ok(names.into_iter().map(|name| Listed { name: name.to_string(), parts: name.0 }).collect())
    }

    fn admit(&self, who: [Name; 2], now: Option<i64>) -> Result<Arc<Decider>> {
        let key = (who, now.map(|now| self.ends.partition_point(|end| *end <= now)));
        let admitted = || self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(decider) = admitted().get(&key) {
            return Ok(decider.clone());
        }
        let [principal, workspace] = &key.0;
        if !self.options.slice.has_principal(principal) {
            bail!(PermissionDenied, "This module was compiled for other principals than {principal}.");
        }
        let decider = Arc::new(Decider::new(Arc::new(self.facts.at(now)), principal, workspace)?);
        if decider.principal().is_group() {
            bail!(InvalidArgument, "{principal} is a group. Ask about one of its members.");
        }
        decider.enter()?.require()?;
        let mut admitted = admitted();
        if admitted.len() >= MAX_ADMITTED {
            admitted.clear();
        }
        admitted.insert(key, decider.clone());
        Ok(decider)
    }

    /// The action says which kind of object a name of one or three parts means.
    fn question(&self, action: &str, resource: &str) -> Result<(Privilege, Securable)> {
        let name = if resource.is_empty() { FullName::default() } else { FullName::parse(resource)? };
        // A catalog comes first, since a location or a credential can have its name.
        let kinds = [Kind::Catalog].into_iter().chain(Kind::ALL.iter().copied());
        let mut refusal = None;
        for kind in kinds {
            let found = Securable::find(&self.facts, kind, &name)?;
            let Some(object) = found.filter(|object| self.options.slice.has_object(object)) else { continue };
            match Privilege::on(action, object.kind()) {
                Ok(privilege) if privilege.is_asked_of(object.kind()) => return Ok((privilege, object)),
                Ok(privilege) => {
                    refusal = Some(
                        ErrorClass::InvalidPrivilege
                            .error(format_args!("{privilege} is only granted on {object}. Ask about what it covers.")),
                    )
                }
                Err(error) => refusal = Some(error),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            ErrorClass::NotFound("OBJECT").error(format_args!("The module knows nothing named {name}."))
        }))
    }

    /// Another engine runs a view or function in its own way, so nothing inside one may depend on who reads it.
    ///
    /// `readers` are the caller and the owners so far, any of whom the engine can bind.
    fn require_same_for_everyone(&self, readers: &[&Decider], object: &Securable, steps: &mut usize) -> Result<()> {
        let (Some(body), Some(caller)) = (object.body(), readers.first()) else { return Ok(()) };
        *steps += 1;
        if readers.len() > SecurityContext::MAX_DEPTH || *steps > MAX_BODIES {
            bail!(LimitExceeded, "Views and functions nest too deep in {object}.");
        } else if self.personal.contains(&object.id) {
            bail!(InvalidPolicy, "The {object} depends on who calls it, which another engine cannot enforce.");
        }
        let owner = caller.as_principal(object.owner)?;
        let readers = [readers, &[&owner]].concat();
        for source in sources(&owner, body)? {
            for reader in readers.iter().filter(|_| source.kind() != Kind::Function) {
                let restrictions = Translator::new(reader, Dialect::Spark).all(&source, &reader.restrictions(&source)?);
                if restrictions != Ok((None, BTreeMap::new())) {
                    bail!(
                        InvalidPolicy,
                        "The {object} reads {source}, which is filtered or masked. Ask with the feature views, or build on that."
                    );
                }
            }
            self.require_same_for_everyone(&readers, &source, steps)?;
        }
        Ok(())
    }
}
