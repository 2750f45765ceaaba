//! Writes policy directories: a metastore's present state, or a first example.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use lakewarden_metastore::{Contents, Item, is_system};
use lakewarden_policies::sql::{quote_name, quote_string};
use lakewarden_policies::*;
use toml::{Table, Value};

use crate::read::FORMAT;
use crate::{SNAPSHOT_FILE, io_error};

const STARTER: [(&str, &str); 5] = [
    ("people.toml", include_str!("../starter/people.toml")),
    ("grants.toml", include_str!("../starter/grants.toml")),
    ("masks.sql", include_str!("../starter/masks.sql")),
    ("rules.cedar", include_str!("../starter/rules.cedar")),
    ("tests/access.toml", include_str!("../starter/tests/access.toml")),
];

/// Writes a small directory that works on a new home. Gives the names of its files.
pub fn init(folder: &Path) -> Result<Vec<String>> {
    write_new(folder, STARTER.map(|(name, text)| (name.to_owned(), text.into())).into())
}

/// Writes what a metastore holds as policy files, with a snapshot. Gives their names.
pub fn export(contents: &Contents, folder: &Path) -> Result<Vec<String>> {
    let managed = contents.managed.iter().map(|(item, _)| item).collect();
    let state = State { contents, facts: contents.facts(), objects: contents.securables()?, managed };
    let functions = state.functions()?;
    let definitions = functions.iter().filter_map(|function| match &function.details {
        Details::Function(definition) => Some(function_sql(function, definition)),
        _ => None,
    });
    let files = [
        ("people.toml", to_toml(state.people()?)),
        ("workspaces.toml", to_toml(state.workspaces()?)),
        ("owners.toml", to_toml(state.owners(&functions)?)),
        ("grants.toml", to_toml(state.grants()?)),
        ("tags.toml", to_toml(state.tags())),
        ("sharing.toml", to_toml(state.sharing()?)),
        ("functions.sql", definitions.map(|text| text + ";\n\n").collect()),
        ("policies.sql", state.attachments()?.into_iter().map(|text| text + ";\n\n").collect()),
        ("rules.cedar", contents.rules.iter().map(|rule| format!("{}\n\n", rule.text)).collect()),
    ];
    let files = files
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| (name, text.trim_end().replace("${", "$${") + "\n"));
    let texts = files
        .chain([(SNAPSHOT_FILE, crate::snapshot::to_json(contents)?)])
        .map(|(name, text)| (name.to_owned(), text.into_bytes()));
    let modules = functions.iter().filter_map(|function| contents.modules.get_key_value(&function.wasm()?.module));
    write_new(folder, texts.chain(modules.map(|(hash, module)| (module_path(hash), module.0.clone()))).collect())
}

/// The Cedar that decisions evaluate.
pub fn export_cedar(contents: &Contents) -> Result<String> {
    cedar_policies(&contents.facts(), &contents.securables()?, &contents.grants, &contents.rules)
}

fn write_new(folder: &Path, files: BTreeMap<String, Vec<u8>>) -> Result<Vec<String>> {
    let mut present = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    if let Some(name) = present.find(|name| !name.to_string_lossy().starts_with('.')) {
        bail!(
            InvalidArgument,
            "{} holds {} already. Choose a new or empty directory.",
            folder.display(),
            name.display()
        );
    }
    for (name, text) in &files {
        let path = folder.join(name);
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(&path, text));
        written.map_err(|error| io_error(&path, error))?;
    }
    Ok(files.into_keys().collect())
}

fn module_path(hash: &str) -> String {
    format!("modules/{hash}.wasm")
}

/// With the `USE` that gives its short names their meaning, if it has any.
pub(crate) fn function_sql(function: &Securable, definition: &Function) -> String {
    let Function { parameters, returns, body, wasm, .. } = definition;
    let code = match wasm {
        Some(WasmCode { module, handler }) => {
            format!("LANGUAGE WASM AS {} HANDLER {}", quote_string(&module_path(module)), quote_string(handler))
        }
        None => format!("RETURN {}", body.text),
    };
    let parameters: Vec<_> = parameters.iter().map(ToString::to_string).collect();
    let names_others = !body.relations.is_empty() || !body.functions.is_empty();
    let using = if names_others { format!("USE SCHEMA {};\n", body.schema) } else { String::new() };
    let comment =
        function.comment.as_ref().map(|comment| format!(" COMMENT {}", quote_string(comment))).unwrap_or_default();
    format!(
        "{using}CREATE FUNCTION {}({}) RETURNS {returns}{comment}\n{code}",
        function.full_name(),
        parameters.join(", ")
    )
}

fn to_toml(mut sections: Table) -> String {
    sections.retain(|_, section| section.as_table().is_none_or(|entries| !entries.is_empty()));
    if sections.is_empty() { String::new() } else { format!("format = {FORMAT}\n\n{sections}") }
}

pub(crate) fn table<K: ToString, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> Table {
    entries.into_iter().map(|(key, value)| (key.to_string(), value.into())).collect()
}

/// As files name a principal: bare, unless its own backticks would be read as quotes.
pub(crate) fn bare(name: &Name) -> String {
    if name.as_str().starts_with('`') { name.to_string() } else { name.as_str().to_owned() }
}

/// The stock masks and their schema, which every metastore has.
fn is_stock(object: &Securable) -> bool {
    is_system(object) && object.full_name().0.get(1).is_some_and(|schema| schema.is(StockMask::SCHEMA))
}

fn reference(object: &Securable) -> String {
    format!("{} {}", object.kind(), object.full_name()).trim_end().to_owned()
}

struct State<'a> {
    contents: &'a Contents,
    facts: MemoryFacts,
    objects: Vec<Securable>,
    managed: BTreeSet<&'a Item>,
}

impl State<'_> {
    fn name(&self, id: PrincipalId) -> Result<String> {
        Ok(bare(&self.facts.principal(id)?.name))
    }

    fn people(&self) -> Result<Table> {
        let mut members = BTreeMap::<_, BTreeMap<_, Value>>::new();
        for GroupMember(group, member, until) in &self.contents.members {
            let name = self.name(*member)?;
            let entry = until.map_or(name.clone().into(), |until| {
                table([("name", name.clone()), ("until", until.to_string())]).into()
            });
            members.entry(*group).or_default().insert(name, entry);
        }
        let mut sections = BTreeMap::<_, Table>::new();
        for principal in self.contents.principals.iter().filter(|principal| principal.id != ACCOUNT_USERS) {
            let is_external = self.managed.contains(&Item::Principal(principal.id))
                && !self.managed.contains(&Item::Members(principal.id));
            let attributes = table(principal.attributes.iter().map(|(key, value)| (key, attribute(value))));
            let (section, entry) = match principal.kind {
                PrincipalKind::Group if is_external => ("groups", table([("external", true)])),
                PrincipalKind::Group => (
                    "groups",
                    table([(
                        "members",
                        Vec::from_iter(members.remove(&principal.id).unwrap_or_default().into_values()),
                    )]),
                ),
                kind => (
                    if kind == PrincipalKind::User { "users" } else { "service_principals" },
                    table(
                        (!attributes.is_empty())
                            .then(|| ("attributes", Value::from(attributes)))
                            .into_iter()
                            .chain(principal.deactivated_by_files.then(|| ("deactivated", true.into()))),
                    ),
                ),
            };
            sections.entry(section).or_default().insert(bare(&principal.name), entry.into());
        }
        Ok(table(sections))
    }

    fn sharing(&self) -> Result<Table> {
        let mut sections = BTreeMap::<_, Table>::new();
        for (section, object, entry) in crate::sharing::entries(&self.facts, &self.objects)? {
            sections.entry(section).or_default().insert(bare(&object.name), entry.into());
        }
        Ok(table(sections))
    }

    /// Their members are among the grants.
    fn workspaces(&self) -> Result<Table> {
        let workspaces =
            self.objects.iter().filter(|object| object.kind() == Kind::Workspace && object.id != DEFAULT_WORKSPACE);
        let mut bindings = Table::new();
        for catalog in self.objects.iter().filter(|object| !object.bindings().is_empty()) {
            let mut lists = BTreeMap::<_, Vec<_>>::new();
            for binding in catalog.bindings() {
                let list = if binding.read_only { "read_only" } else { "read_write" };
                lists.entry(list).or_default().push(bare(&self.facts.object(binding.workspace)?.name));
            }
            bindings.insert(bare(&catalog.name), table(lists).into());
        }
        Ok(table([
            (
                "workspaces",
                table(workspaces.map(|workspace| (bare(&workspace.name), table(workspace.properties.clone())))),
            ),
            ("bindings", bindings),
        ]))
    }

    /// Tables are left out, since one that a file names cannot be renamed or dropped.
    fn owners(&self, functions: &[Securable]) -> Result<Table> {
        let is_listed = |object: &&Securable| {
            let is_managed = object.kind() != Kind::Share && self.managed.contains(&Item::Owner(object.id));
            matches!(object.kind(), Kind::Catalog | Kind::Schema | Kind::Recipient) && !is_stock(object)
                || is_managed
                || matches!(object.kind(), Kind::Metastore | Kind::Workspace) && object.owner != ADMINS
        };
        let owners = self
            .objects
            .iter()
            .filter(is_listed)
            .chain(functions)
            .map(|object| Ok((reference(object), self.name(object.owner)?)));
        Ok(table([("owners", table(owners.collect::<Result<Vec<_>>>()?))]))
    }

    fn grants(&self) -> Result<Table> {
        let mut privileges = BTreeMap::<_, Vec<_>>::new();
        for (on, to, grant) in self.contents.grants.iter().filter(|(on, ..)| *on != DEFAULT_WORKSPACE) {
            let key = (grant.effect, self.name(*to)?, reference(&Securable::load(&self.facts, *on)?), grant.until);
            privileges.entry(key).or_default().push(grant.privilege.to_string().to_lowercase());
        }
        let mut sections = BTreeMap::<_, Vec<Value>>::new();
        for ((effect, to, on, until), privileges) in privileges {
            let mut entry = table([("to", Value::from(to)), ("on", on.into()), ("privileges", privileges.into())]);
            entry.extend(until.map(|until| ("until".to_owned(), until.to_string().into())));
            sections.entry(if effect == Effect::Allow { "grants" } else { "denials" }).or_default().push(entry.into());
        }
        Ok(table(sections))
    }

    fn tags(&self) -> Table {
        let mut tagged = Vec::new();
        for object in &self.objects {
            tagged.push((reference(object), &object.tags));
            let columns = object.columns.iter().filter(|column| !column.tags.is_empty());
            tagged.extend(
                columns.map(|column| {
                    (format!("column {}.{}", object.full_name(), quote_name(&column.name)), &column.tags)
                }),
            );
        }
        tagged.retain(|(_, tags)| !tags.is_empty());
        let entry = |tags: &Tags| table(tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        table([("tags", table(tagged.into_iter().map(|(on, tags)| (on, entry(tags)))))])
    }

    /// Those that files manage, and those that any filter or mask rests on. The rest are not policy.
    fn functions(&self) -> Result<Vec<Securable>> {
        let mut used = policy_functions(&self.facts, self.objects.iter().map(Securable::object), &self.contents.rules)?;
        let functions = self.objects.iter().filter(|object| object.kind() == Kind::Function);
        used.extend(functions.map(|function| function.id).filter(|id| self.managed.contains(&Item::Object(*id))));
        Ok(self.objects.iter().filter(|object| used.contains(&object.id) && !is_stock(object)).cloned().collect())
    }

    fn attachments(&self) -> Result<Vec<String>> {
        let mut statements = Vec::new();
        for object in &self.objects {
            let name = object.full_name();
            if let Some(call) = &object.row_filter {
                statements.push(format!("ALTER TABLE {name} SET ROW FILTER {}", call.as_sql(&self.facts, "ON")?));
            }
            for (column, call) in
                object.columns.iter().filter_map(|column| Some((quote_name(&column.name), column.mask.as_ref()?)))
            {
                statements.push(format!(
                    "ALTER TABLE {name} ALTER COLUMN {column} SET MASK {}",
                    call.as_sql(&self.facts, "USING COLUMNS")?
                ));
            }
            for policy in &object.policies {
                statements.push(policy.as_sql(&self.facts, object)?);
            }
        }
        Ok(statements)
    }
}

fn attribute(value: &Attribute) -> Value {
    match value {
        Attribute::Flag(flag) => (*flag).into(),
        Attribute::Number(number) => (*number).into(),
        Attribute::Text(text) => text.as_str().into(),
        Attribute::Numbers(numbers) => numbers.clone().into(),
        Attribute::Texts(texts) => texts.clone().into(),
    }
}
