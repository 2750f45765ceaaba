use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use lakewarden_policies::sql::{Identity, Lexed};
use lakewarden_policies::translate::{Dialect, Input, Translator};
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::Policies;

/// What decisions read of a metastore, and nothing else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bundle {
    pub principals: Vec<Principal>,
    members: Vec<(PrincipalId, PrincipalId)>,
    pub objects: Vec<Object>,
    pub grants: Vec<(ObjectId, PrincipalId, Grant)>,
    pub rules: Vec<Rule>,
    /// Views and functions whose bodies speak of the caller.
    personal: BTreeSet<ObjectId>,
    /// In Unix seconds. From then on, every request is denied.
    pub expires: Option<i64>,
}

impl Bundle {
    /// Leaves out shares, locations, properties, comments, attributes that no rule reads, and bodies that no policy runs.
    pub fn new(
        principals: &[Arc<Principal>],
        members: &[(PrincipalId, PrincipalId)],
        objects: &[Arc<Object>],
        grants: &[(ObjectId, PrincipalId, Grant)],
        rules: &[Rule],
    ) -> Result<Self> {
        let mut bundle = Self {
            principals: principals.iter().map(|principal| Principal::clone(principal)).collect(),
            members: members.to_vec(),
            objects: objects
                .iter()
                .filter(|object| !object.kind().is_for_sharing())
                .map(|object| Object::clone(object))
                .collect(),
            grants: grants.to_vec(),
            rules: rules.to_vec(),
            personal: BTreeSet::new(),
            expires: None,
        };
        let policy_functions = policy_functions(&bundle.facts(), objects.iter().map(|object| &**object), rules)?;
        let in_wasm: HashSet<_> =
            objects.iter().filter(|object| object.wasm().is_some()).map(|object| object.id).collect();
        let inherited_rules = objects.iter().flat_map(|object| &object.inherited).filter_map(TablePolicy::rule);
        let read: HashSet<_> = rules.iter().chain(inherited_rules).flat_map(|rule| &rule.attributes).collect();
        for principal in &mut bundle.principals {
            principal.comment = None;
            principal.attributes.retain(|key, _| read.contains(key));
        }
        for object in &mut bundle.objects {
            if let Some(body) = object.body()
                && Identity::is_read_by(&Lexed::new(&body.text)?)
            {
                bundle.personal.insert(object.id);
            }
            // No dialect can run a Wasm function, so its constants, such as a key, stay at home.
            let masks = object.columns.iter_mut().filter_map(|column| column.mask.as_mut());
            let calls = object
                .row_filter
                .iter_mut()
                .chain(masks)
                .chain(object.policies.iter_mut().map(|policy| &mut policy.call))
                .chain(object.inherited.iter_mut().filter_map(|policy| policy.call.as_mut()));
            for argument in calls.filter(|call| in_wasm.contains(&call.function)).flat_map(|call| &mut call.arguments) {
                if let Argument::Constant(text) = argument {
                    *text = "NULL".to_owned();
                }
            }
            object.forget_what_no_decision_reads();
            object.comment = None;
            object.policies.iter_mut().for_each(|policy| policy.comment = None);
            match &mut object.details {
                Details::View(view) => view.body.text.clear(),
                Details::Function(function) if !policy_functions.contains(&object.id) => function.body.text.clear(),
                _ => {}
            }
        }
        Ok(bundle)
    }

    // Inlined, its large code is built with the guest's settings, for size.
    #[inline]
    pub fn from_json(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|error| ErrorClass::InvalidArgument.error(error))
    }

    fn facts(&self) -> MemoryFacts {
        self.facts_with(self.objects.iter().cloned())
    }

    fn facts_with(&self, objects: impl Iterator<Item = Object>) -> MemoryFacts {
        let mut facts = MemoryFacts::default();
        self.principals.iter().for_each(|principal| facts.put_principal(principal.clone()));
        self.members.iter().for_each(|(group, member)| facts.add_member(*group, *member));
        objects.for_each(|object| facts.put_object(object));
        self.grants.iter().for_each(|(object, principal, grant)| facts.add_grant(*object, *principal, *grant));
        self.rules.iter().for_each(|rule| facts.add_rule(rule.clone()));
        facts
    }

    /// It moves the objects, since a freed copy would stay in a module's memory, and so in its file.
    pub fn load(mut self) -> Policies {
        let objects = std::mem::take(&mut self.objects);
        let facts = Arc::new(self.facts_with(objects.into_iter()).prepared());
        Policies { facts, personal: self.personal, expires: self.expires, admitted: Default::default() }
    }

    /// A sentence for each filter or mask that some dialect cannot express, for at least some principals.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let facts = Arc::new(self.facts());
        let nobody = Decider::new(facts.clone(), &Name::new("account users")?, &Name::new("default")?)?;
        let mut uses: BTreeSet<_> = self.objects.iter().flat_map(uses_in).collect();
        for name in self.rules.iter().filter_map(|rule| rule.mask.as_ref()) {
            uses.extend(
                Securable::find(&*facts, Kind::Function, name)?
                    .map(|function| (function.id, vec![Input::Column(None)])),
            );
        }
        let mut dialects = BTreeMap::<_, BTreeSet<_>>::new();
        for (function, inputs) in uses {
            let function = Securable::load(&*facts, function)?;
            for dialect in Dialect::ALL {
                if let Err(cause) = Translator::exhaustive(&nobody, dialect).try_out(&function, &inputs) {
                    dialects.entry((function.full_name().clone(), cause.message)).or_default().insert(dialect.name());
                }
            }
        }
        let sentence = |((function, cause), dialects): ((FullName, String), BTreeSet<_>)| {
            format!(
                "In {}, those whom {function} restricts can be denied: {cause}.",
                Vec::from_iter(dialects).join(", ")
            )
        };
        Ok(dialects.into_iter().map(sentence).collect())
    }
}

fn uses_in(object: &Object) -> Vec<(ObjectId, Vec<Input>)> {
    let of = |call: &Call, masked: Option<Input>, is_attached: bool| {
        let input = |argument: &Argument| match argument {
            Argument::Column(name) => {
                Input::Column(object.column(name).filter(|_| is_attached).map(|column| column.data_type.clone()))
            }
            Argument::Constant(text) => Input::Constant(text.clone()),
        };
        (call.function, masked.into_iter().chain(call.arguments.iter().map(input)).collect())
    };
    let masks = object.columns.iter().filter_map(|column| {
        Some(of(column.mask.as_ref()?, Some(Input::Column(Some(column.data_type.clone()))), true))
    });
    let policies = object
        .policies
        .iter()
        .map(|policy| of(&policy.call, policy.on_column.as_ref().map(|_| Input::Column(None)), false));
    object.row_filter.iter().map(|call| of(call, None, true)).chain(masks).chain(policies).collect()
}
