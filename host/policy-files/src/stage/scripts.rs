//! What `.sql` files declare: functions, attachments and tag policies, in any order.

use std::collections::HashMap;

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Stage;
use crate::Statement;
use crate::access::AccessIndex;
use crate::lookup::Reference;
use crate::problems::{At, Place, Placed, Problem};

impl Stage<'_> {
    pub(super) fn read_scripts(&mut self) -> Vec<At<Statement>> {
        let mut statements = Vec::new();
        self.each(&self.directory.scripts, |stage, file| {
            let mut schema = FullName::parse("main.default")?;
            let ranges = sql::split_script(&file.text).map_err(|error| located(&file.at(0), &file.text, error))?;
            stage.each(ranges, |stage, bytes| {
                let (place, text) = (file.at(bytes.start), file.text.get(bytes).unwrap_or_default());
                match stage.host.parse(text, &schema).map_err(|error| located(&place, text, error))? {
                    Statement::Use(name) => schema = name,
                    statement => statements.push(place.holding(statement)),
                }
                Ok(())
            });
            Ok(())
        });
        statements
    }

    /// Stores each function unchecked, so that grants and other functions can name it.
    pub(super) fn put_functions(&mut self, statements: &[At<Statement>], author: PrincipalId) -> Vec<At<ObjectId>> {
        let mut functions = Vec::new();
        self.each(statements, |stage, At { value, place }| {
            let Statement::Function { name, definition, comment, module } = value else { return Ok(()) };
            let Some((own_name, path)) = name.0.split_last() else { return Ok(()) };
            let schema = stage.object(Kind::Schema, &FullName(path.to_vec()), place)?;
            let mut function = match stage.store.child(schema.id, Kind::Function, own_name)? {
                Some(existing) => Object::clone(&existing),
                None => Object::new(
                    stage.store.new_object_id()?,
                    Some(schema.id),
                    own_name.clone(),
                    author,
                    Details::Schema,
                ),
            };
            stage.claim(Item::Object(function.id), place, format_args!("The function {name}"))?;
            let mut definition = definition.clone();
            if let Some((path, handler)) = module {
                let module = stage.store.put_module(&place.of(stage.directory.read_module(path))?)?;
                place.of(definition.implement_with(WasmCode { module, handler: handler.clone() }))?;
            }
            (function.details, function.comment) = (Details::Function(definition), comment.clone());
            functions.push(place.holding(function.id));
            Ok(stage.store.put_object(&function)?)
        });
        functions
    }

    pub(super) fn define_functions(&mut self, functions: &[At<ObjectId>]) {
        self.each(functions, |stage, At { value: id, place }| {
            let function = place.of(stage.host.define_function(&Securable::load(stage.store, *id)?))?;
            if let Some(body) = function.body() {
                for name in &body.relations {
                    let source = stage.object(Kind::Table, name, place)?;
                    if source.kind() == Kind::View {
                        stage
                            .problems
                            .add(place.warning(format_args!("The owner of {source} can change it without a review.")));
                    }
                }
                body.functions.iter().try_for_each(|name| stage.policy_function(name, place).map(drop))?;
                stage.pin_groups(body, place)?;
            }
            Ok(stage.store.put_object(&function)?)
        });
    }

    /// A filter such as `NOT is_member('guests')` opens up when that group is mistyped or dropped.
    fn pin_groups(&mut self, body: &Body, place: &Place) -> Result<()> {
        for name in sql::Identity::groups_read(&sql::Lexed::new(&body.text)?.function_body()?).unwrap_or_default() {
            if let Err(unknown) = self.principal(&place.at_word(name.as_str()).holding(name)) {
                self.problems.add(unknown.into_warning());
            }
        }
        Ok(())
    }

    pub(super) fn put_attachments(&mut self, statements: &[At<Statement>]) {
        self.each(statements, |stage, At { value, place }| match value {
            Statement::Attachment { table, masked, function, arguments } => {
                let reference = Reference { column: masked.clone(), ..Reference::new(Kind::Table, table.clone()) };
                let table = stage.resolve(&place.holding(reference))?;
                if !table.kind().stores_rows() {
                    return Err(place.error(format_args!(
                        "The {table} cannot have a filter or mask attached. Use a policy or a rule."
                    )));
                }
                let call =
                    Some(Call { function: stage.policy_function(function, place)?.id, arguments: arguments.clone() });
                let mut object = table.object().clone();
                match masked {
                    Some(column) => {
                        stage.claim(
                            Item::Mask(table.id, column.clone()),
                            place,
                            format_args!("The mask of {column}"),
                        )?;
                        object.column_mut(column)?.mask = call;
                    }
                    None => {
                        stage.claim(Item::RowFilter(table.id), place, format_args!("The row filter of {table}"))?;
                        object.row_filter = call;
                    }
                }
                Ok(stage.store.put_object(&object)?)
            }
            Statement::Policy { kind, scope, policy, function, to, except } => {
                let mut policy = TagPolicy::clone(policy);
                [policy.to, policy.except] = [to, except].map(|names| {
                    let found: Vec<_> = names
                        .iter()
                        .map(|name| Ok(stage.principal(&place.at_word(name.as_str()).holding(name.clone()))?.id))
                        .collect();
                    stage.problems.keep_all(found)
                });
                let (scope, function) = (stage.object(*kind, scope, place), stage.policy_function(function, place));
                let Some((scope, function)) = stage.problems.keep(scope).zip(stage.problems.keep(function)) else {
                    return Ok(());
                };
                policy.call.function = function.id;
                stage.claim(
                    Item::Policy(scope.id, policy.name.clone()),
                    place,
                    format_args!("The policy {} on {scope}", policy.name),
                )?;
                Ok(stage.edit(scope.id, |scope| {
                    scope.policies.retain(|other| other.name != policy.name);
                    scope.policies.push(policy);
                    scope.policies.sort_by(|left, right| left.name.cmp(&right.name));
                })?)
            }
            Statement::Use(_) | Statement::Function { .. } => Ok(()),
        });
    }

    pub(super) fn policy_function(&mut self, name: &FullName, place: &Place) -> Placed<Securable> {
        let place = &place.at_word(name.0.last().map_or("", Name::as_str));
        let function = self.object(Kind::Function, name, place)?;
        if StockMask::named(name).is_none() && !self.managed.contains_key(&Item::Object(function.id)) {
            self.problems.add(place.warning(format_args!(
                "The {function} is not in these files, so its owner can change it without a review."
            )));
        }
        Ok(function)
    }

    /// Every filter, mask and policy in the metastore, since the files can break those that SQL made too.
    pub(super) fn check_calls(&mut self, index: &AccessIndex) {
        let mut checked = HashMap::new();
        for holder in index.objects() {
            let masks =
                holder.columns.iter().filter_map(|column| Some((Name::new(&column.name).ok(), column.mask.as_ref()?)));
            for (masked, call) in holder.row_filter.iter().map(|call| (None, call)).chain(masks) {
                let read = |column: &&Column| masked.iter().chain(call.columns()).any(|name| name.is(&column.name));
                let types: Vec<_> =
                    holder.columns.iter().filter(read).map(|column| (&column.name, &column.data_type)).collect();
                let key = (call, masked.clone(), types);
                let result =
                    checked.entry(key).or_insert_with(|| self.host.check_call(holder, masked.as_ref(), call)).clone();
                self.report_call(
                    holder,
                    masked.map_or(Item::RowFilter(holder.id), |column| Item::Mask(holder.id, column)),
                    call,
                    result,
                );
            }
            for policy in &holder.policies {
                self.report_call(
                    holder,
                    Item::Policy(holder.id, policy.name.clone()),
                    &policy.call,
                    self.host.check_policy(holder, policy),
                );
            }
        }
    }

    fn report_call(&mut self, holder: &Securable, item: Item, call: &Call, result: Result<()>) {
        let Err(mut error) = result else { return };
        error.message = format!("On {holder}: {}", error.message);
        self.problems.add(match self.managed.get(&item).or(self.managed.get(&Item::Object(call.function))) {
            Some(place) => place.blame(error),
            None => Problem::from(error).into_warning(),
        });
    }
}

/// Moves a syntax error from the start of `text` to its own line and column.
fn located(start: &Place, text: &str, mut error: Error) -> Problem {
    let mut offset = 0;
    if let Some((Position { line, column }, syntax)) = error.position().zip(error.cause::<SyntaxError>()) {
        offset = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        offset += text
            .get(offset..)
            .unwrap_or_default()
            .chars()
            .take(column.saturating_sub(1))
            .map(char::len_utf8)
            .sum::<usize>();
        error.message = format!("{}.", SyntaxError { position: None, ..syntax.clone() });
    }
    start.ahead(offset).blame(error)
}
