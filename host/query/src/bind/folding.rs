//! Calls whose values are known before a statement is planned.

use std::convert::Infallible;
use std::ops::ControlFlow;

use lakewarden_connectors::SharingIdentity;
use lakewarden_policies::sql::ast::{VisitMut, visit_expressions_mut};
use lakewarden_policies::*;

use crate::binder::Binder;

pub(crate) fn fold_current_schema(tree: &mut impl VisitMut, schema: &FullName) {
    let _ = visit_expressions_mut(tree, |expr| {
        let part = match sql::as_plain_call(expr) {
            Some(("current_catalog", arguments)) if arguments.is_empty() => schema.0.first(),
            Some(("current_schema" | "current_database", arguments)) if arguments.is_empty() => schema.0.last(),
            _ => None,
        };
        if let Some(part) = part {
            *expr = sql::string(part.as_str());
        }
        ControlFlow::<Infallible>::Continue(())
    });
}

pub(crate) fn fold_current_metastore(binder: &Binder, tree: &mut impl VisitMut) -> Result<()> {
    let flow = visit_expressions_mut(tree, |expr| {
        if sql::as_plain_call(expr).is_some_and(|(name, arguments)| name == "current_metastore" && arguments.is_empty())
        {
            // Policy files are checked where there may be no home.
            match binder
                .fixtures()
                .is_none()
                .then(|| SharingIdentity::of(&binder.stores().resources().key_file))
                .transpose()
            {
                Ok(identity) => *expr = sql::string(&identity.map(|identity| identity.id).unwrap_or_default()),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    });
    flow.break_value().map_or(Ok(()), Err)
}
