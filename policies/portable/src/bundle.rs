use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use lakewarden_policies::sql::{Identity, Lexed};
use lakewarden_policies::translate::{Dialect, Features, Input, Translator};
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::packed::{PackedFacts, Relations};
use crate::{Policies, Slice};

/// What a module is to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    /// In Unix seconds. From then on, every request is denied.
    pub expires: Option<i64>,
    pub slice: Slice,
    /// Whether adapters may run Wasm functions, and so learn their code and their constant arguments.
    pub wasm_functions: bool,
}

impl Options {
    /// Those of an adapter's features that this module can serve in that dialect.
    pub(crate) fn allowing(&self, features: Features, dialect: Dialect) -> Features {
        let can_call = self.wasm_functions && matches!(dialect, Dialect::DataFusion | Dialect::DuckDb | Dialect::Spark);
        Features { functions: features.functions && can_call, ..features }
    }
}

/// What decisions read of a metastore, and nothing else.
#[derive(Clone)]
pub struct Bundle {
    pub principals: Vec<Principal>,
    pub(crate) members: Vec<GroupMember>,
    pub objects: Vec<Object>,
    pub grants: Vec<(ObjectId, PrincipalId, Grant)>,
    pub rules: Vec<Rule>,
    /// Views and functions whose bodies speak of the caller.
    personal: BTreeSet<ObjectId>,
    options: Options,
}

/// A bundle as a module takes it.
#[derive(Serialize, Deserialize)]
pub struct Packed {
    principals: Vec<Principal>,
    members: Vec<GroupMember>,
    relations: Relations,
    others: Vec<Object>,
    grants: Vec<(ObjectId, PrincipalId, Grant)>,
    rules: Vec<Rule>,
    personal: BTreeSet<ObjectId>,
    options: Options,
}

fn facts_of(
    principals: Vec<Principal>,
    members: &[GroupMember],
    objects: Vec<Object>,
    grants: &[(ObjectId, PrincipalId, Grant)],
    rules: Vec<Rule>,
) -> MemoryFacts {
    let mut facts = MemoryFacts::default();
    principals.into_iter().for_each(|principal| facts.put_principal(principal));
    members.iter().for_each(|GroupMember(group, member, _)| facts.add_member(*group, *member));
    objects.into_iter().for_each(|object| facts.put_object(object));
    grants.iter().for_each(|(object, principal, grant)| facts.add_grant(*object, *principal, *grant));
    rules.into_iter().for_each(|rule| facts.add_rule(rule));
    facts
}

impl Packed {
    // Inlined, its large code is built with the guest's settings, for size.
    #[inline]
    pub fn from_json(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|error| ErrorClass::InvalidArgument.error(error))
    }

    pub fn load(self) -> Policies {
        let rest = facts_of(self.principals, &self.members, self.others, &self.grants, self.rules);
        let ends = self.grants.iter().map(|(.., grant)| grant.until).chain(self.members.iter().map(|member| member.2));
        let ends = ends.flatten().map(Until::seconds).collect::<BTreeSet<_>>().into_iter().collect();
        Policies {
            facts: PackedFacts::new(rest, self.relations, &self.members),
            ends,
            personal: self.personal,
            options: self.options,
            admitted: Default::default(),
        }
    }
}

impl Bundle {
    /// Leaves out shares, locations, properties, comments, attributes that no rule reads, and functions that no policy or view runs.
    pub fn new(
        principals: &[Arc<Principal>],
        members: &[GroupMember],
        objects: &[Arc<Object>],
        grants: &[(ObjectId, PrincipalId, Grant)],
        rules: &[Rule],
        options: Options,
    ) -> Result<Self> {
        let objects = objects.iter().filter(|object| !object.kind().is_for_sharing());
        let mut bundle = Self {
            principals: principals.iter().map(|principal| Principal::clone(principal)).collect(),
            members: members.to_vec(),
            objects: objects.map(|object| Object::clone(object)).collect(),
            grants: grants.to_vec(),
            rules: rules.to_vec(),
            personal: BTreeSet::new(),
            options: options.clone(),
        };
        if !options.slice.is_whole() {
            options.slice.cut(&mut bundle)?;
        }
        bundle.forget_what_no_decision_reads().map(|()| bundle)
    }

    fn forget_what_no_decision_reads(&mut self) -> Result<()> {
        let used = self.used_functions()?;
        let in_wasm: HashSet<_> = self
            .objects
            .iter()
            .filter(|object| object.wasm().is_some() && !self.options.wasm_functions)
            .map(|object| object.id)
            .collect();
        let inherited_rules = self.objects.iter().flat_map(|object| &object.inherited).filter_map(TablePolicy::rule);
        let read: HashSet<_> = self.rules.iter().chain(inherited_rules).flat_map(|rule| &rule.attributes).collect();
        for principal in &mut self.principals {
            principal.comment = None;
            principal.attributes.retain(|key, _| read.contains(key));
        }
        for object in &mut self.objects {
            if let Some(body) = object.body()
                && Identity::is_read_by(&Lexed::new(&body.text)?)
            {
                self.personal.insert(object.id);
            }
            // Unless adapters are to run a Wasm function, its constants, such as a key, stay at home.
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
            object.governed_tags.clear();
            object.properties.clear();
            object.policies.iter_mut().for_each(|policy| policy.comment = None);
            match &mut object.details {
                Details::Function(function) if !used.contains(&object.id) => {
                    function.body.text.clear();
                    function.wasm = None;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Those that policies and views run, however indirectly.
    fn used_functions(&self) -> Result<BTreeSet<ObjectId>> {
        let facts = self.facts();
        let mut used = policy_functions(&facts, self.objects.iter(), &self.rules)?;
        let views = self.objects.iter().filter(|object| object.kind() == Kind::View);
        let mut pending: Vec<_> = views.filter_map(Object::body).flat_map(|body| body.functions.clone()).collect();
        while let Some(name) = pending.pop() {
            let function = Securable::find(&facts, Kind::Function, &name)?.filter(|function| used.insert(function.id));
            pending
                .extend(function.iter().filter_map(|function| function.body()).flat_map(|body| body.functions.clone()));
        }
        Ok(used)
    }

    pub(crate) fn facts(&self) -> MemoryFacts {
        facts_of(self.principals.clone(), &self.members, self.objects.clone(), &self.grants, self.rules.clone())
    }

    pub fn pack(self) -> Result<Packed> {
        let Self { principals, members, objects, grants, rules, personal, options } = self;
        let (relations, others) = objects.into_iter().partition(|object| object.kind().is_relation());
        Ok(Packed {
            principals,
            members,
            relations: Relations::pack(relations)?,
            others,
            grants,
            rules,
            personal,
            options,
        })
    }

    pub fn load(self) -> Result<Policies> {
        self.pack().map(Packed::load)
    }

    /// A sentence for each filter or mask that some dialect cannot express, for at least some principals.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let facts = Arc::new(self.facts());
        let nobody = Arc::new(
            Decider::new(facts.clone(), &Name::new("account users")?, &Name::new("default")?)?.ignoring_bindings(),
        );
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
                if let Err(cause) = Translator::exhaustive(
                    &nobody,
                    dialect,
                    self.options.allowing(Features { lookups: true, views: false, functions: true }, dialect),
                )
                .try_out(&function, &inputs)
                {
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
