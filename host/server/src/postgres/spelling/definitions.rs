//! The types of columns and parameters, in `CREATE`, `ALTER` and `PREPARE`.

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::Result;

use super::draft::Draft;
use super::{Scope, type_names};

fn is_type_position(draft: &Draft, at: usize) -> bool {
    let opens_item = |at: usize| matches!(draft.token(at), Token::LParen | Token::Comma | Token::Lt);
    let (name, before_name) = (at.wrapping_sub(1), at.wrapping_sub(2));
    if draft.has(0, "prepare") {
        return opens_item(name);
    }
    let is_added = draft.has(0, "alter")
        && (draft.is(before_name, &["add", "column", "columns"]) || draft.has(at.wrapping_sub(3), "not exists"));
    let is_keyword = draft.is(name, &["column", "columns", "constraint"]);
    draft.has(name, "returns")
        || (matches!(draft.token(name), Token::Word(_)) && !is_keyword && (opens_item(before_name) || is_added))
}

pub(super) fn respell(draft: &mut Draft, scope: Scope) -> Result<()> {
    let (mut at, mut depth) = (0, 0_usize);
    while at < draft.len() && !(depth == 0 && draft.is(at, &["as", "return"])) {
        let found = is_type_position(draft, at).then(|| type_names::read(draft, at, scope)).flatten();
        if let Some(name) = found {
            let (tokens, ours) = (at..name.end, name.supported()?.in_engine());
            at = tokens.end;
            // The engine knows these under the same name, and shows a function as it was written.
            if !["TEXT", ours.as_str()].contains(&draft.written(tokens.clone(), 100).to_uppercase().as_str()) {
                draft.replace(tokens, &ours);
            }
        } else if let Some(condition) = draft.parenthesized(at + 1).filter(|_| draft.has(at, "check")) {
            at = condition.end + 1;
        } else {
            match draft.token(at) {
                Token::LParen => depth += 1,
                Token::RParen => depth = depth.saturating_sub(1),
                _ => {}
            }
            at += 1;
        }
    }
    Ok(())
}
