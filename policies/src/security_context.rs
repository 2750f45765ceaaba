//! With whose rights a piece of SQL reads, and whose filters and masks apply to what it reads.

use std::sync::Arc;

use crate::*;

/// It starts as the caller's, and changes on the way into each view, function, policy or share.
#[derive(Clone)]
pub struct SecurityContext {
    caller: Arc<Decider>,
    /// Whose privileges count: the caller's, or those of the owner of the view or function that the SQL belongs to.
    definer: Arc<Decider>,
    /// Whose filters and masks apply: the caller's, and those of owners who would otherwise pass on more than they see.
    restricted_as: Vec<Arc<Decider>>,
    /// One who gets to keep the rows, and so is restricted on whatever they do not manage.
    share_owner: Option<Arc<Decider>>,
    /// Whom `current_user()` speaks of: the caller, or inside a filter or mask the one whom it restricts.
    invoker: Arc<Decider>,
    /// The `catalog.schema` that completes short names.
    schema: FullName,
    /// The views and functions that are being expanded, the outermost first.
    within: Vec<Securable>,
    /// Whether the SQL comes from the metastore, and not from the statement.
    is_stored: bool,
    /// Inside a filter or mask, the table that it protects.
    protecting: Option<ObjectId>,
}

/// The answer for one name in a query.
pub struct Reach {
    /// The definer's.
    pub verdict: Verdict,
    /// The context from this object down.
    pub context: SecurityContext,
    /// Whether the caller could not have used the object directly.
    pub is_beyond_caller: bool,
}

/// The right to a relation's rows, together with all that limits it. Only [`SecurityContext::read_grant`] makes one.
///
/// ```compile_fail,E0451
/// use lakewarden_policies::{ReadGrant, Securable, Verdict};
///
/// fn forge(verdict: Verdict, relation: Securable) -> ReadGrant {
///     ReadGrant { verdict, relation, restrictions: Vec::new() }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ReadGrant {
    verdict: Verdict,
    relation: Securable,
    restrictions: Vec<Restrictions>,
}

/// All that reading a table, a view or a function comes to.
#[derive(Default)]
pub struct Sources {
    /// Each relation from the top down, with those to whom its sets of restrictions belong.
    pub grants: Vec<(ReadGrant, Vec<Arc<Decider>>)>,
    /// Whether a view or function among them asks who reads.
    pub depends_on_reader: bool,
}

impl ReadGrant {
    /// It is never a denial.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// With the columns that the restrictions were worked out for.
    pub fn relation(&self) -> &Securable {
        &self.relation
    }

    /// One set for each of [`SecurityContext::restricted_as`], in that order.
    pub fn restrictions(&self) -> &[Restrictions] {
        &self.restrictions
    }

    /// Renames one filter or mask, whose text is the same for others but which calls something that asks who reads.
    ///
    /// `position` counts as [`Restrictions::iter`] does.
    pub fn set_apart(&mut self, set: usize, position: usize, name: &str) {
        if let Some(Restrictions { filters, masks }) = self.restrictions.get_mut(set)
            && let Some(restriction) =
                filters.iter_mut().chain(masks.iter_mut().map(|mask| &mut mask.with)).nth(position)
        {
            name.clone_into(&mut restriction.name);
        }
    }
}

impl SecurityContext {
    /// How deep views and functions may nest.
    pub const MAX_DEPTH: usize = 32;

    pub fn of_caller(caller: Arc<Decider>, schema: FullName) -> Self {
        Self {
            definer: caller.clone(),
            restricted_as: vec![caller.clone()],
            share_owner: None,
            invoker: caller.clone(),
            caller,
            schema,
            within: Vec::new(),
            is_stored: false,
            protecting: None,
        }
    }

    /// For checking the new body of a view or function. Whoever writes it must be able to read its sources.
    #[must_use]
    pub fn writing(self, object: &Securable) -> Self {
        Self { within: vec![object.clone()], ..self }
    }

    /// For a temporary view or function, which completes short names as the session did when it was made.
    #[must_use]
    pub fn in_schema(self, schema: FullName) -> Self {
        Self { schema, ..self }
    }

    /// A share reads as its owner.
    #[must_use]
    pub fn shared_by(self, owner: Arc<Decider>) -> Self {
        Self { definer: owner.clone(), ..self }.stored_for(owner)
    }

    /// For rows that this principal gets to keep, such as one who refreshes a materialized view.
    #[must_use]
    pub fn stored_for(self, principal: Arc<Decider>) -> Self {
        Self { share_owner: Some(principal), ..self }
    }

    /// The stored body of a view or function reads as its owner.
    pub fn inside(&self, object: &Securable) -> Result<Self> {
        if self.within.iter().any(|open| open.id == object.id) {
            let class =
                if object.kind() == Kind::Function { ErrorClass::InvalidPolicy } else { ErrorClass::InvalidQuery };
            return Err(class.error(format_args!("The {object} would depend on itself.")));
        }
        if self.within.len() >= Self::MAX_DEPTH {
            bail!(LimitExceeded, "Views and functions may nest at most {} deep.", Self::MAX_DEPTH);
        }
        Ok(Self {
            definer: Arc::new(self.caller.as_principal(object.owner)?),
            schema: object.body().map(|body| body.schema.clone()).unwrap_or_default(),
            within: [self.within.as_slice(), std::slice::from_ref(object)].concat(),
            is_stored: true,
            ..self.clone()
        })
    }

    /// Readers need nothing on a policy's function or on its lookup tables, since those are read as its owner.
    pub fn inside_policy(self, function: &Securable, table: ObjectId, invoker: Arc<Decider>) -> Result<Self> {
        let mut context = Self { protecting: Some(table), invoker, ..self }.inside(function)?;
        context.restricted_as.push(context.definer.clone());
        Ok(context)
    }

    pub fn caller(&self) -> &Arc<Decider> {
        &self.caller
    }

    pub fn definer(&self) -> &Arc<Decider> {
        &self.definer
    }

    /// The caller comes first.
    pub fn restricted_as(&self) -> &[Arc<Decider>] {
        &self.restricted_as
    }

    pub fn schema(&self) -> &FullName {
        &self.schema
    }

    /// The view or function that the SQL belongs to.
    pub fn body(&self) -> Option<&Securable> {
        self.within.last()
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn is_in_policy(&self) -> bool {
        self.protecting.is_some()
    }

    pub fn identity(&self) -> &sql::Identity {
        self.invoker.identity()
    }

    /// For SQL that asks who reads. A share's owner can make up recipients, and so could be whomever it asks for.
    pub fn require_may_ask_identity(&self) -> Result<()> {
        match self.share_owner.as_ref().zip(self.body()) {
            Some((owner, body)) if !owner.may_inspect(body)?.is_allowed() => bail!(
                PolicyRestrictsOperation,
                "The {body} depends on who reads it, so only one who manages it may pass its rows on."
            ),
            _ => Ok(()),
        }
    }

    /// Decides on a table, view or function that the SQL names, and works out who is restricted from there down.
    pub fn reach(&self, object: &Securable) -> Result<Reach> {
        let (privilege, definer) = (object.kind().main_privilege(), &self.definer);
        let mut reach =
            Reach { verdict: definer.check(privilege, object)?, context: self.clone(), is_beyond_caller: false };
        if !reach.verdict.is_allowed() {
            return Ok(reach);
        }
        let mut is_passed_on = false;
        for reader in self.restricted_as.iter().filter(|reader| reader.principal().id != definer.principal().id) {
            // What `account users` may read, a recipient still reads only through an owner.
            let is_denied =
                reader.principal().kind == PrincipalKind::Recipient || !reader.check(privilege, object)?.is_allowed();
            is_passed_on |= is_denied;
            reach.is_beyond_caller |= is_denied && Arc::ptr_eq(reader, &self.caller);
        }
        for owner in Some(definer).filter(|_| is_passed_on).into_iter().chain(&self.share_owner) {
            let restricted_as = &mut reach.context.restricted_as;
            if restricted_as.iter().all(|known| known.principal().id != owner.principal().id)
                && !owner.may_inspect(object)?.is_allowed()
            {
                restricted_as.push(owner.clone());
            }
        }
        Ok(reach)
    }

    /// `relation` is the verdict's object, with the columns that it has now.
    pub fn read_grant(
        &self,
        verdict: &Verdict,
        relation: &Securable,
        hides_nothing: HidesNothing,
    ) -> Result<ReadGrant> {
        verdict.require()?;
        if verdict.object().id != relation.id {
            bail!(InternalError, "A verdict on {} says nothing of {relation}.", verdict.object());
        }
        let restrictions =
            self.restricted_as.iter().map(|principal| principal.restrictions_with(relation, hides_nothing));
        let restrictions = restrictions.collect::<Result<Vec<_>>>()?;
        if self.protecting.is_some_and(|table| table == relation.id || !restrictions.iter().all(Restrictions::is_empty))
        {
            bail!(InvalidPolicy, "it reads {relation}, and a lookup table may not have a filter or mask itself");
        }
        Ok(ReadGrant { verdict: verdict.clone(), relation: relation.clone(), restrictions })
    }

    /// Decides on an object and on all that it reads, from the metastore alone. It fails where a query of it would be denied.
    pub fn sources(&self, object: &Securable, hides_nothing: HidesNothing) -> Result<Sources> {
        let (mut found, mut seen) = (Sources::default(), std::collections::BTreeSet::new());
        let mut pending = vec![(object.clone(), self.clone())];
        while let Some((object, context)) = pending.pop() {
            let Reach { verdict, context, .. } = context.reach(&object)?;
            verdict.require()?;
            if !seen.insert((object.id, Vec::from_iter(context.restricted_as.iter().map(|it| it.principal().id)))) {
                continue;
            }
            if object.kind().is_relation() {
                found
                    .grants
                    .push((context.read_grant(&verdict, &object, hides_nothing)?, context.restricted_as.clone()));
            }
            let Some(body) = object.body() else { continue };
            let inside = context.inside(&object)?;
            if sql::Identity::is_read_by(&sql::Lexed::new(&body.text)?) {
                inside.require_may_ask_identity()?;
                found.depends_on_reader = true;
            }
            let relations = body.relations.iter().map(|name| (Kind::Table, name));
            for (kind, name) in relations.chain(body.functions.iter().map(|name| (Kind::Function, name))) {
                match Securable::find(self.caller.facts(), kind, name)? {
                    Some(source) => pending.push((source, inside.clone())),
                    None if name.0.get(1).is_some_and(|schema| schema.is("information_schema")) => {
                        found.depends_on_reader = true
                    }
                    None => bail!(NotFound(kind.namespace()), "The {object} reads {name}, which is gone."),
                }
            }
        }
        Ok(found)
    }
}
