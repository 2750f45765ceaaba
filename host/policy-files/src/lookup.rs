//! Objects and actions as files and the command line name them.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::problems::suggestion;

/// Such as `table shop.sales.orders`. Without a kind, the number of parts says what it is.
#[derive(Clone)]
pub(crate) struct Reference {
    pub(crate) kind: Option<Kind>,
    pub(crate) name: FullName,
    pub(crate) column: Option<Name>,
}

impl Reference {
    pub(crate) fn new(kind: Kind, name: FullName) -> Self {
        Self { kind: Some(kind), name, column: None }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        if text == "metastore" {
            return Ok(Self::new(Kind::Metastore, FullName::default()));
        }
        let after = |word: &str| text.strip_prefix(word).filter(|rest| rest.starts_with(' ')).map(str::trim);
        let kinds = Kind::ALL.iter().filter(|kind| **kind != Kind::Metastore).map(|kind| (kind.to_string(), *kind));
        if let Some((kind, name)) =
            kinds.chain([("database".to_owned(), Kind::Schema)]).find_map(|(word, kind)| Some((kind, after(&word)?)))
        {
            return Ok(Self::new(kind, FullName::parse(name)?));
        }
        let mut name = FullName::parse(after("column").unwrap_or(&text))?;
        let column = if name.0.len() > 3 || after("column").is_some() { name.0.pop() } else { None };
        Ok(Self { kind: column.as_ref().map(|_| Kind::Table), name, column })
    }

    /// The object, or for a column its table.
    pub(crate) fn find(&self, store: &Transaction) -> Result<Securable> {
        let is_function = || Securable::find(store, Kind::Function, &self.name).map(|found| found.is_some());
        let kind = match (self.kind, self.name.0.len()) {
            (Some(kind), _) => kind,
            (None, 1) => Kind::Catalog,
            (None, 2) => Kind::Schema,
            _ if Securable::find(store, Kind::Table, &self.name)?.is_none() && is_function()? => Kind::Function,
            _ => Kind::Table,
        };
        find(store, kind, &self.name)
    }
}

pub(crate) fn find(store: &Transaction, wanted: Kind, name: &FullName) -> Result<Securable> {
    let lineage = wanted.lineage();
    if lineage.len() != name.0.len() {
        let parts: Vec<_> = lineage.iter().map(Kind::to_string).collect();
        bail!(NotFound(wanted.namespace()), "{name} is not the full name of a {wanted}. Write {}.", parts.join("."));
    }
    let mut found = Securable::load(store, METASTORE)?;
    for (kind, part) in lineage.into_iter().zip(&name.0) {
        let Some(child) = store.child(found.id, kind, part)? else {
            let siblings = store.children(&found)?;
            let siblings = siblings.iter().filter(|sibling| sibling.kind().namespace() == kind.namespace());
            let hint = suggestion(part.as_str(), siblings.map(|sibling| sibling.name.as_str()));
            bail!(NotFound(wanted.namespace()), "There is no {kind} {}.{hint}", found.full_name().child(part));
        };
        found = found.child(child);
    }
    Ok(found)
}

pub(crate) fn column<'a>(table: &'a Securable, name: &Name) -> Result<&'a Column> {
    table.column(name).ok_or_else(|| {
        let hint = suggestion(name.as_str(), table.columns.iter().map(|column| column.name.as_str()));
        ErrorClass::NotFound("COLUMN").error(format_args!("The {table} has no column {name}.{hint}"))
    })
}

pub(crate) fn principal(store: &Transaction, name: &Name) -> Result<std::sync::Arc<Principal>> {
    store.require_principal(name).or_else(|mut error| {
        let known = store.principals()?;
        error.message += &suggestion(name.as_str(), known.iter().map(|principal| principal.name.as_str()));
        Err(error)
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Privilege(Privilege),
    /// Reading every row of a table.
    ReadRow,
    /// Reading the raw values of a column.
    Unmask,
}

/// An action on an object that exists.
pub(crate) struct Question {
    pub(crate) action: Action,
    pub(crate) object: Securable,
    pub(crate) column: Option<Name>,
}

impl Question {
    pub(crate) fn new(store: &Transaction, action: &str, mut on: Reference) -> Result<Self> {
        let action = action.trim().to_lowercase().replace(' ', "_");
        if action == "execute" && on.kind.is_none() && on.name.0.len() == 3 {
            on.kind = Some(Kind::Function);
        }
        let object = on.find(store)?;
        on.column.iter().try_for_each(|name| column(&object, name).map(drop))?;
        let action = match (action.as_str(), &on.column) {
            ("unmask" | "read_row", _) if object.kind() == Kind::View => {
                bail!(
                    InvalidArgument,
                    "What {object} shows depends on its query. Ask about its tables, or test it with a query."
                )
            }
            ("unmask", Some(_)) => Action::Unmask,
            ("unmask", None) | (_, Some(_)) => {
                bail!(InvalidPrivilege, "unmask is the one action on a column, named as catalog.schema.table.column.")
            }
            ("read_row", None) if object.kind().stores_rows() => Action::ReadRow,
            ("manage", None) => Action::Privilege(Privilege::Manage),
            (other, None) => Action::Privilege(Privilege::on(other, object.kind())?),
        };
        Ok(Self { action, object, column: on.column })
    }

    pub(crate) fn privilege(&self) -> Privilege {
        match self.action {
            Action::Privilege(privilege) => privilege,
            Action::ReadRow | Action::Unmask => Privilege::Select,
        }
    }
}
