//! The statements that a policy file may hold.

use lakewarden_catalog::complete;
use lakewarden_policies::*;
use lakewarden_policy_files::Statement as Declared;
use lakewarden_sql::{Change, Create, Definition, ModuleSource, NamedCall, Statement, Target, WasmDefinition, parse};

/// Parses a body where it stands, so that an error has the statement's line and column.
fn require_syntax(statement: &str, body: &str) -> Result<()> {
    let before = statement.rsplit_once(body).map_or("", |(before, _)| before);
    sql::Lexed::new(&(before.replace(|c| c != '\n', " ") + body))?.function_body().map(drop)
}

pub(crate) fn declaration(text: &str, schema: &FullName) -> Result<Declared> {
    let function = |call: &NamedCall| complete(&Target { kind: Kind::Function, name: call.function.clone() }, schema);
    let attachment = |table: &Target, masked, call: NamedCall| {
        Ok(Declared::Attachment {
            table: complete(table, schema)?,
            masked,
            function: function(&call)?,
            arguments: call.arguments,
        })
    };
    match parse(text)?.0 {
        Statement::Use(target) => {
            let mut name = complete(&target, schema)?;
            name.0.resize(2, Name::new("default")?);
            Ok(Declared::Use(name))
        }
        Statement::Create(Create {
            target,
            comment,
            definition: Definition::Function { parameters, returns, text: body, wasm },
            ..
        }) => {
            let mut definition = Function::default();
            (definition.parameters, definition.returns) = (parameters, returns);
            let module = match wasm {
                Some(WasmDefinition { source: ModuleSource::Path(path), handler }) => Some((path, handler)),
                Some(_) => {
                    bail!(UnsupportedStatement, "In a policy file, give a module as a path inside the directory.")
                }
                None => require_syntax(text, &body).map(|()| None)?,
            };
            (definition.body.text, definition.body.schema) = (body, schema.clone());
            Ok(Declared::Function { name: complete(&target, schema)?, definition, comment, module })
        }
        Statement::Alter { target, change: Change::RowFilter(Some(call)), .. } => attachment(&target, None, call),
        Statement::Alter { target, change: Change::Mask { column, call: Some(call) }, .. } => {
            attachment(&target, Some(column), call)
        }
        Statement::Alter { target, change: Change::CreatePolicy { policy, .. }, .. } => Ok(Declared::Policy {
            kind: target.kind,
            scope: complete(&target, schema)?,
            policy: Box::new(
                policy.with_call(Call { function: ObjectId(0), arguments: policy.call.arguments.clone() }),
            ),
            function: function(&policy.call)?,
            to: policy.to,
            except: policy.except,
        }),
        _ => bail!(
            UnsupportedStatement,
            "A policy file holds CREATE FUNCTION, CREATE POLICY, ALTER TABLE … SET ROW FILTER or SET MASK, and USE. \
             Principals, grants and tags go in .toml files. To drop something, remove it from the files."
        ),
    }
}
