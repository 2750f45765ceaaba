//! Names ignore case, except where they become data: keys in a path, fields of a new struct, and labels of `UNPIVOT`.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, TableFactor, VisitorMut};
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Puts every word in lower case but the keys of a path such as `payload:Items[0].Name`.
pub(super) fn fold(tokens: &mut [TokenWithSpan]) {
    let (mut in_path, mut expects_key) = (false, false);
    for token in tokens {
        (in_path, expects_key) = match &mut token.token {
            Token::Colon => (true, true),
            Token::Period => (in_path, in_path),
            Token::Word(_) if expects_key => (true, false),
            Token::Word(word) => {
                word.value = word.value.to_lowercase();
                (false, false)
            }
            Token::LBracket | Token::RBracket | Token::Number(..) | Token::SingleQuotedString(_) | Token::Mul => {
                (in_path, false)
            }
            _ => (false, false),
        };
    }
}

/// Gives fields and labels the case of these tokens again.
pub(super) struct Respell<'a>(pub(super) &'a [TokenWithSpan]);

impl Respell<'_> {
    fn name(&self, name: &mut Ident) {
        let typed = self.0.binary_search_by_key(&name.span.start, |token| token.span.start).ok();
        if let Some(Token::Word(word)) = typed.and_then(|index| self.0.get(index)).map(|token| &token.token) {
            name.value.clone_from(&word.value);
        }
    }

    fn last_name(&self, value: &mut Expr) {
        match value {
            Expr::Named { name, .. } | Expr::Identifier(name) => self.name(name),
            Expr::CompoundIdentifier(parts) => parts.last_mut().into_iter().for_each(|name| self.name(name)),
            _ => {}
        }
    }
}

impl VisitorMut for Respell<'_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        let is_zip = super::as_plain_call(expr).is_some_and(|(name, _)| name == "arrays_zip");
        match expr {
            Expr::Struct { values, .. } => values.iter_mut().for_each(|value| self.last_name(value)),
            Expr::Function(Function { args: FunctionArguments::List(list), .. }) if is_zip => {
                for argument in &mut list.args {
                    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                        self.last_name(value);
                    }
                }
            }
            _ => {}
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Unpivot { columns, .. } = factor else { return Continue(()) };
        for column in columns {
            column.alias.iter_mut().for_each(|alias| self.name(alias));
            match &mut column.expr {
                Expr::Tuple(names) => names.iter_mut().for_each(|name| self.last_name(name)),
                name => self.last_name(name),
            }
        }
        Continue(())
    }
}
