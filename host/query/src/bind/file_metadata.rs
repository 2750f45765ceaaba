//! The column `_metadata` of files, which a query has only if it names it, and which `*` leaves out.

use std::ops::ControlFlow::{Break, Continue};

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::boolean;
use lakewarden_storage::METADATA_COLUMN;

fn names_it(select: &Select) -> bool {
    let flow = visit_expressions(select, |expr| match expr {
        Expr::Identifier(name) if name.value == METADATA_COLUMN => Break(()),
        Expr::CompoundIdentifier(parts) if parts.iter().take(2).any(|name| name.value == METADATA_COLUMN) => Break(()),
        _ => Continue(()),
    });
    flow.is_break()
}

/// Gives the column to each `read_files` whose select names it. It gives `true` if such a select reads `relation`.
pub fn offer_file_metadata(body: &mut SetExpr, relation: Option<&str>) -> bool {
    let select = match body {
        SetExpr::SetOperation { left, right, .. } => {
            return offer_file_metadata(left, relation) | offer_file_metadata(right, relation);
        }
        SetExpr::Select(select) => select,
        _ => return false,
    };
    let is_files = |factor: &TableFactor| {
        let TableFactor::Table { name, args, .. } = factor else { return false };
        let wanted = if args.is_some() { Some("read_files") } else { relation };
        matches!(&*name.0, [ObjectNamePart::Identifier(name)] if Some(name.value.as_str()) == wanted)
    };
    let reads_files =
        |from: &TableWithJoins| is_files(&from.relation) || from.joins.iter().any(|join| is_files(&join.relation));
    if !select.from.iter().any(reads_files) || !names_it(select) {
        return false;
    }
    let factors = select
        .from
        .iter_mut()
        .flat_map(|from| [&mut from.relation].into_iter().chain(from.joins.iter_mut().map(|join| &mut join.relation)));
    let (mut aliases, mut reads_relation) = (Vec::new(), false);
    for factor in factors.filter(|factor| is_files(factor)) {
        if let TableFactor::Table { args, alias, .. } = factor {
            let arg = FunctionArgExpr::Expr(boolean(true));
            let option =
                FunctionArg::Named { name: "withMetadata".into(), arg, operator: FunctionArgOperator::RightArrow };
            args.iter_mut().for_each(|args| args.args.push(option.clone()));
            aliases.extend(alias.as_ref().map(|alias| alias.name.value.clone()));
            reads_relation |= args.is_none();
        }
    }
    for item in &mut select.projection {
        let is_theirs = |name: &ObjectName| {
            name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| aliases.contains(&name.value))
        };
        let except = match item {
            SelectItem::Wildcard(options) => &mut options.opt_except,
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
                if is_theirs(name) =>
            {
                &mut options.opt_except
            }
            _ => continue,
        };
        let own = except.get_or_insert_with(|| ExceptSelectItem {
            first_element: METADATA_COLUMN.into(),
            additional_elements: Vec::new(),
        });
        if [&own.first_element].into_iter().chain(&own.additional_elements).all(|name| name.value != METADATA_COLUMN) {
            own.additional_elements.push(METADATA_COLUMN.into());
        }
    }
    reads_relation
}
