//! The statements that a policy file may hold.

use lakewarden_policies::*;
use lakewarden_policy_files::Statement as Declared;

use crate::run::resolve::complete;
use crate::statement::*;

pub(super) fn declaration(text: &str, schema: &FullName) -> Result<Declared> {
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
            definition: Definition::Function { parameters, returns, text },
            ..
        }) => {
            let mut definition = Function::default();
            (definition.parameters, definition.returns) = (parameters, returns);
            (definition.body.text, definition.body.schema) = (text, schema.clone());
            Ok(Declared::Function { name: complete(&target, schema)?, definition, comment })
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
