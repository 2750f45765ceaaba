//! Reads a `.cedar` file into rules.

use std::ops::Range;

use cedar_policy::{ActionConstraint, Effect, Policy, PolicySet, PrincipalConstraint, ResourceConstraint};
use miette::Diagnostic;
use serde_json::{Value, json};

use super::internal;
use crate::{FullName, Name, Result, Rule, bail};

const MAX_DEPTH: usize = 200;

/// What is wrong with a rule, and the offset in its text.
pub type Flaw = (usize, String);

pub(super) fn flaw(error: &dyn Diagnostic) -> Flaw {
    let label = error.labels().and_then(|mut labels| labels.next());
    let hints = label.as_ref().and_then(|label| label.label().map(str::to_owned)).into_iter();
    let parts: Vec<_> =
        [error.to_string()].into_iter().chain(hints).chain(error.help().map(|help| help.to_string())).collect();
    (label.map_or(0, |label| label.offset()), parts.join(": "))
}

impl Rule {
    /// The rules of a file with the bytes that each takes, and what is wrong with the others.
    pub fn read_file(text: &str) -> (Vec<(Rule, Range<usize>)>, Vec<Flaw>) {
        let set = match PolicySet::from_str_with_depth_limit(text, MAX_DEPTH) {
            Ok(set) => set,
            Err(errors) => return (Vec::new(), errors.iter().map(|error| flaw(error)).collect()),
        };
        let templates = set.templates().map(|template| text.find(&template.to_string()).unwrap_or_default());
        let mut flaws: Vec<_> =
            templates.map(|start| (start, "A rule cannot be a template with ?slots.".to_owned())).collect();
        // Cedar numbers them in order: policy0, policy1, and so on.
        let mut policies: Vec<_> = set.policies().collect();
        policies.sort_by_key(|policy| (policy.id().to_string().len(), policy.id().to_string()));
        let (mut rules, mut end) = (Vec::new(), 0);
        for policy in policies {
            let source = policy.to_string();
            let start = end + text.get(end..).and_then(|rest| rest.find(&source)).unwrap_or_default();
            end = start + source.len();
            match Self::of(policy) {
                Ok(rule) => rules.push((rule, start..end)),
                Err(error) => flaws.push((start, error.message)),
            }
        }
        (rules, flaws)
    }

    fn of(written: &Policy) -> Result<Self> {
        let Some(id) = written.annotation("id").filter(|id| !id.trim().is_empty()) else {
            bail!(InvalidPolicy, "Each rule needs a name, as in @id(\"own-region-only\").");
        };
        let mut rule = Self { id: id.to_owned(), forbids: written.effect() == Effect::Forbid, ..Self::default() };
        for (key, value) in written.annotations() {
            match key {
                "mask" => rule.mask = Some(FullName::parse(value)?),
                "id" | "comment" | "description" => {}
                _ => bail!(InvalidPolicy, "@{key} is unknown. A rule takes @id, @mask and @comment."),
            }
        }
        let original = written.to_json().map_err(internal)?;
        let mut json = original.clone();
        for part in ["principal", "action", "resource", "conditions"] {
            json.get_mut(part).map_or(Ok(()), |part| rule.normalize(part))?;
        }
        let reads_context = json.get("conditions").is_some_and(|conditions| mentions(conditions, "context"));
        let policy =
            if json == original { written.clone() } else { Policy::from_json(None, json).map_err(internal)? };
        rule.text = policy.to_cedar().ok_or_else(|| internal("a rule has no text"))?;

        if let PrincipalConstraint::In(uid) | PrincipalConstraint::Eq(uid) | PrincipalConstraint::IsIn(_, uid) =
            policy.principal_constraint()
        {
            rule.principal = Some(Name::new(uid.id().unescaped())?);
        }
        if let ResourceConstraint::In(uid) | ResourceConstraint::Eq(uid) | ResourceConstraint::IsIn(_, uid) =
            policy.resource_constraint()
            && !uid.id().unescaped().is_empty()
        {
            rule.anchor = FullName::parse(uid.id().unescaped())?;
            rule.anchor.0.truncate(3);
        }
        rule.actions = match policy.action_constraint() {
            ActionConstraint::Any => Default::default(),
            ActionConstraint::Eq(action) if ["all_privileges", "changes"].contains(&action.id().unescaped()) => {
                bail!(InvalidPolicy, "{action} is a group of actions. Write `action in {action}`.")
            }
            ActionConstraint::Eq(action) => [action.id().unescaped().to_owned()].into(),
            ActionConstraint::In(actions) if actions.is_empty() => {
                bail!(InvalidPolicy, "The list of actions is empty.")
            }
            ActionConstraint::In(actions) => actions.iter().map(|action| action.id().unescaped().to_owned()).collect(),
        };
        if rule.actions.contains(super::BYPASS_FILTER) || rule.actions.contains(super::MATCH_COLUMN) {
            bail!(InvalidPolicy, "That action belongs to filters set in SQL. A rule uses read_row or unmask.");
        }
        if !rule.row_columns.is_empty() && !rule.actions.is_empty() && !rule.actions.contains(super::READ_ROW) {
            bail!(
                InvalidPolicy,
                "Only the action read_row has context.row. To mask by another column, use a SQL function."
            );
        }
        if rule.mask.is_some() && !rule.masks_columns() {
            bail!(InvalidPolicy, "@mask belongs on a rule that forbids the action unmask.");
        }
        rule.reads_workspace |= rule.entities.iter().any(|(entity_type, _)| entity_type == "Workspace");
        if !rule.row_columns.is_empty() || (reads_context && rule.filters_rows()) {
            super::residual::require_expressible(&policy)?;
        }
        Ok(rule)
    }

    /// Its text without comments and layout, for comparing.
    pub fn canonical(&self) -> Result<String> {
        let json = super::slice::parse(&self.text)?.to_json().map_err(internal)?;
        let text = Policy::from_json(None, json).map_err(internal)?.to_cedar();
        Ok(text.ok_or_else(|| internal("a rule has no text"))?.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    }

    /// Puts names in lower case, in Cedar's JSON form, and notes what the rule reads.
    fn normalize(&mut self, node: &mut Value) -> Result<()> {
        if let Some(items) = node.as_array_mut() {
            return items.iter_mut().try_for_each(|item| self.normalize(item));
        }
        let Some(fields) = node.as_object_mut() else { return Ok(()) };
        if let (Some(Value::String(entity_type)), Some(Value::String(id))) =
            (fields.get("type").cloned(), fields.get_mut("id"))
        {
            *id = match entity_type.as_str() {
                "Action" => id.to_lowercase().replace(' ', "_"),
                "User" | "Group" | "Owner" => Name::new(id)?.as_str().to_owned(),
                "Metastore" => String::new(),
                _ => FullName::parse(id)?.plain(),
            };
            self.entities.insert((entity_type, id.clone()));
            return Ok(());
        }
        for (operator, operands) in fields {
            // Only the request's own entities are loaded. Cedar would take any other for an empty one.
            if ["in", ".", "has", "hasTag", "getTag", "is"].contains(&operator.as_str())
                && operands.get("left").is_some_and(|left| mentions(left, "__entity"))
            {
                bail!(
                    InvalidPolicy,
                    "A rule can look into the principal and the resource, but not into an entity that it names."
                );
            }
            if ["hasTag", "getTag"].contains(&operator.as_str()) {
                let Some(Value::String(key)) = operands.pointer_mut("/right/Value") else {
                    bail!(InvalidPolicy, "The key of a tag must be a plain string.");
                };
                *key = key.to_lowercase();
                self.tag_keys.insert(Name::new(key)?);
            }
            if let Some(attribute) = operands.get_mut("attr") {
                *attribute = serde_json::from_str(&attribute.to_string().to_lowercase()).map_err(internal)?;
            }
            self.normalize(operands)?;
            self.note_access(operands)?;
        }
        Ok(())
    }

    fn note_access(&mut self, access: &Value) -> Result<()> {
        match path_of(access).as_deref() {
            Some(["context", "row", column, ..]) => drop(self.row_columns.insert(Name::new(column)?)),
            Some([_, "workspace", ..]) if mentions(access, "context") => self.reads_workspace = true,
            Some(["context", ..] | ["resource", ..]) | None => {}
            // A record can hold the principal, so any name on the way can be an attribute.
            Some([_, names @ ..]) => self.attributes.extend(names.iter().map(|name| (*name).to_owned())),
            Some(_) => {}
        }
        Ok(())
    }

    /// Each key and string that one comparison holds, as in `resource.getTag("pii") == "name"`.
    pub(crate) fn tag_values(&self) -> Result<Vec<(Name, String)>> {
        let json = super::slice::parse(&self.text)?.to_json().map_err(internal)?;
        let (mut pending, mut found) = (vec![&json], Vec::new());
        while let Some(node) = pending.pop() {
            for (one, other) in [("left", "right"), ("right", "left")] {
                let key = node.get(one).and_then(|side| side.pointer("/getTag/right/Value")?.as_str());
                let Some((key, other)) = key.zip(node.get(other)) else { continue };
                let values =
                    other.get("Set").and_then(Value::as_array).map_or(std::slice::from_ref(other), Vec::as_slice);
                for value in values.iter().filter_map(|value| value.get("Value")?.as_str()) {
                    found.push((Name::new(key)?, value.to_owned()));
                }
            }
            pending.extend(
                node.as_array()
                    .into_iter()
                    .flatten()
                    .chain(node.as_object().into_iter().flat_map(|fields| fields.values())),
            );
        }
        Ok(found)
    }

    /// The rule with each test of the context replaced by one unknown, so that it checks against any table.
    pub(super) fn without_row_tests(&self) -> Result<Policy> {
        let mut json = super::slice::parse(&self.text)?.to_json().map_err(internal)?;
        let conditions = json.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
        conditions.filter_map(|condition| condition.get_mut("body")).for_each(blur);
        Policy::from_json(None, json).map_err(internal)
    }
}

/// `principal.a.b` as its three names, from the operands of a `.` or `has`. Other roots are called `?`.
fn path_of(access: &Value) -> Option<Vec<&str>> {
    let (left, attribute) = (access.get("left")?, access.get("attr")?);
    let mut path =
        left.get(".").and_then(path_of).unwrap_or_else(|| vec![left.get("Var").and_then(Value::as_str).unwrap_or("?")]);
    path.extend(
        attribute.as_array().map_or(std::slice::from_ref(attribute), Vec::as_slice).iter().filter_map(Value::as_str),
    );
    Some(path)
}

fn mentions(node: &Value, key: &str) -> bool {
    match node {
        Value::Array(items) => items.iter().any(|item| mentions(item, key)),
        Value::Object(fields) => {
            fields.iter().any(|(name, value)| name == key || (name == "Var" && value == key) || mentions(value, key))
        }
        _ => false,
    }
}

fn blur(node: &mut Value) {
    let connective = ["&&", "||", "!", "if-then-else"].into_iter().find(|operator| node.get(operator).is_some());
    if let Some(operands) = connective.and_then(|operator| node.get_mut(operator)).and_then(Value::as_object_mut) {
        operands.values_mut().for_each(blur);
    } else if mentions(node, "context") {
        let workspace = json!({".": {"left": {"Var": "context"}, "attr": "workspace"}});
        *node = json!({"==": {"left": workspace, "right": {"Value": {"__entity": {"type": "Workspace", "id": ""}}}}});
    }
}
