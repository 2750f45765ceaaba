//! Reads Databricks SQL text into `sqlparser` trees, and writes names and strings back safely.

mod dialect;
mod identity;
mod intervals;
mod lexer;
mod limits;
mod parse;
mod simplify;
mod typed_case;

pub use identity::Identity;
pub(crate) use identity::Questions;
pub use parse::{Lexed, split_script, syntax_error};
pub use simplify::{decided, not, simplify};
pub use sqlparser::parser::Parser;
pub use sqlparser::tokenizer::Token;
pub use sqlparser::{ast, keywords};

pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_') && name.chars().all(lexer::is_word_char)
}

/// A name as SQL, in backticks where it needs them.
pub fn quote_name(name: &str) -> String {
    if is_plain_name(name) { name.to_owned() } else { backticked(name) }
}

/// A name as SQL, always in backticks, so that it cannot be taken for a keyword.
pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string literal. `sqlparser` prints some strings ambiguously, so its output is never parsed again.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

pub fn string(text: &str) -> ast::Expr {
    ast::Expr::value(ast::Value::SingleQuotedString(text.to_owned()))
}

pub fn boolean(value: bool) -> ast::Expr {
    ast::Expr::value(ast::Value::Boolean(value))
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = ast::Expr>) -> ast::Expr {
    let args = arguments.into_iter().map(|argument| ast::FunctionArg::Unnamed(argument.into())).collect();
    ast::Expr::Function(ast::Function {
        name: vec![ast::Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: vec![],
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

/// The name and arguments of a call that has a one-part name and no clauses.
pub fn as_plain_call(expr: &ast::Expr) -> Option<(&str, Vec<&ast::Expr>)> {
    let ast::Expr::Function(function) = expr else { return None };
    let [name] = function.name.0.as_slice() else { return None };
    Some((&name.as_ident()?.value, plain_arguments(function)?))
}

pub(crate) fn plain_arguments(function: &ast::Function) -> Option<Vec<&ast::Expr>> {
    if function.over.is_some() || function.filter.is_some() || !function.within_group.is_empty() {
        return None;
    }
    let arguments = match &function.args {
        ast::FunctionArguments::None => &[],
        ast::FunctionArguments::List(list) if list.duplicate_treatment.is_none() && list.clauses.is_empty() => {
            list.args.as_slice()
        }
        _ => return None,
    };
    let arguments = arguments.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    arguments.collect()
}

pub fn as_string(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}
