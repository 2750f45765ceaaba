//! The functions whose names both dialects have.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::sql::quote_string;
use lakewarden_policies::{Result, bail};

use super::draft::Draft;
use super::{Kind, Piece, Scope, clauses};

/// Units that only Databricks has.
const DATABRICKS_UNITS: [&str; 8] = ["dayofweek", "dayofweek_iso", "dow_iso", "yearofweek", "yyyy", "yy", "mm", "dd"];
/// The fields that the engine reads from a date or timestamp as PostgreSQL does.
const SHARED_FIELDS: [&str; 8] = ["year", "quarter", "month", "week", "day", "doy", "hour", "minute"];

struct Call {
    name: String,
    at: usize,
    /// Where its `)` is.
    close: usize,
    /// After `FILTER`, `OVER` and the like.
    end: usize,
    arguments: Vec<Piece>,
    /// The commas, and the `FROM` and `FOR` that some functions have in their place.
    separators: Vec<usize>,
}

impl Call {
    fn rename(&self, draft: &mut Draft, name: &str) {
        draft.replace(self.at..self.at + 1, name);
        for at in self.separators.iter().copied() {
            if *draft.token(at) != Token::Comma {
                draft.replace(at..at + 1, ", ");
            }
        }
    }

    /// To the engine's function that has PostgreSQL's meaning.
    fn prefix(&self, draft: &mut Draft) {
        self.rename(draft, &format!("pg_{}", self.name));
    }

    fn tokens(&self) -> Range<usize> {
        self.at..self.end
    }
}

/// The call starts at `at`, and `inside` is between its parentheses.
pub(super) fn read(draft: &mut Draft, at: usize, inside: Range<usize>, scope: Scope) -> Result<Piece> {
    let pieces = clauses::sequence(draft, inside.clone(), scope)?;
    let end = suffixes(draft, inside.end + 1, scope)?;
    let separates = |piece: &Piece| {
        let is_keyword = draft.is(piece.start, &["from", "for"]) && !draft.has(piece.start - 1, "distinct");
        piece.kind == Kind::Mark && (is_keyword || *draft.token(piece.start) == Token::Comma)
    };
    let quantifier = usize::from(draft.is(inside.start, &["distinct", "all"]));
    let arguments = pieces.get(quantifier..).unwrap_or_default().split(separates).filter_map(Piece::of).collect();
    let separators = pieces.iter().filter(|piece| separates(piece)).map(|piece| piece.start).collect();
    let call = Call { name: draft.name(at), at, close: inside.end, end, arguments, separators };
    refuse_ambiguous(draft, &call, scope)?;
    let kind = match everywhere(draft, &call, scope) {
        Some(kind) => kind,
        None if scope.is_function() => Kind::Unknown,
        None if scope.is_in_query
            && let Some(kind) = in_queries(draft, &call) =>
        {
            kind
        }
        None => outside_functions(draft, &call),
    };
    Ok(Piece::new(call.tokens(), kind))
}

fn suffixes(draft: &mut Draft, mut at: usize, scope: Scope) -> Result<usize> {
    loop {
        let is_ordered_set = draft.has(at, "within group");
        let group = draft.parenthesized(at + 1 + usize::from(is_ordered_set));
        at = match group.filter(|_| is_ordered_set || draft.is(at, &["filter", "over"])) {
            Some(inside) => clauses::sequence(draft, inside.clone(), scope).map(|_| inside.end + 1)?,
            None if draft.has(at, "over") || (draft.is(at, &["ignore", "respect"]) && draft.has(at + 1, "nulls")) => {
                at + 2
            }
            None => return Ok(at),
        };
    }
}

fn refuse_ambiguous(draft: &Draft, call: &Call, scope: Scope) -> Result<()> {
    let has_comma = call.separators.iter().any(|at| *draft.token(*at) == Token::Comma);
    let is_query = !scope.is_function();
    let advice = match (call.name.as_str(), call.arguments.as_slice()) {
        ("log", [_]) => "Write log10(x) or ln(x).",
        ("ltrim", [_, _]) => "Write trim(LEADING characters FROM text).",
        ("rtrim", [_, _]) => "Write trim(TRAILING characters FROM text).",
        ("trim", _) if has_comma => "Write trim(BOTH characters FROM text).",
        ("regexp_replace", [_, _, _]) if is_query => {
            "Add the flags as a fourth argument: 'g' replaces every match, and '' the first."
        }
        ("regexp_replace", [_, _, _, start, ..]) if is_query && start.kind == Kind::Whole => {
            "In place of a position, give the flags: 'g' replaces every match, and '' the first."
        }
        ("regexp_count" | "regexp_instr" | "regexp_substr", _) if is_query => {
            "Use substring(text FROM pattern) with PostgreSQL's patterns, or regexp_extract_all with Java's."
        }
        ("substring" | "substr", [_, start, ..])
            if is_query && has_comma && *draft.token(start.start) == Token::Minus =>
        {
            "Write right(text, n) for the last n characters, or substring(text FROM start FOR length)."
        }
        ("substring" | "substr", [_, start, _]) if !is_query && draft.count(start.tokens()) == Some(0) => {
            "Count from 1, as in substring(text, 1, n)."
        }
        ("to_char" | "to_date" | "to_timestamp", [_, pattern])
            if draft.string(pattern.tokens()).is_some_and(|pattern| pattern.contains(":mm")) =>
        {
            "To PostgreSQL mm is the month. Write 'HH24:MI:SS', or use date_format with Java's patterns."
        }
        ("greatest" | "least", arguments) if arguments.iter().any(|argument| argument.kind == Kind::Interval) => {
            "Compare extract(epoch FROM x) in place of the intervals."
        }
        ("to_hex", _) if is_query => "Write lower(hex(x)), which gives a negative number 64 bits.",
        ("array_dims" | "array_ndims", _) if is_query => "Write cardinality(a).",
        ("array_position", [_, item]) if is_query && draft.has(item.start, "null") => {
            "Write array_position(transform(a, x -> x IS NULL), true)."
        }
        ("generate_series", _) if scope.is_in_select_list => "Put it in FROM for rows, or use sequence for an array.",
        _ => return Ok(()),
    };
    bail!(UnsupportedStatement, "PostgreSQL and Databricks read this call of {} differently. {advice}", call.name)
}

/// What also a function's body reads as PostgreSQL does. `None` for any other call.
fn everywhere(draft: &mut Draft, call: &Call, scope: Scope) -> Option<Kind> {
    let is_text = |draft: &Draft, piece: &Piece| draft.string(piece.tokens()).is_some();
    let is_negative = |draft: &Draft, piece: &Piece| *draft.token(piece.start) == Token::Minus;
    let kind = match (call.name.as_str(), call.arguments.as_slice()) {
        ("extract" | "date_part", [field, _]) => return Some(extract(draft, call, *field, scope)),
        ("date", [_]) | ("make_date", _) | ("current_date", []) => return Some(Kind::Date),
        ("trim", [first, _])
            if first.tokens().len() == 1 && draft.is(first.start, &["both", "leading", "trailing"]) =>
        {
            let side = [("leading", "ltrim"), ("trailing", "rtrim")];
            let name = side.into_iter().find(|(side, _)| draft.has(first.start, side)).map_or("trim", |(_, name)| name);
            draft.replace(call.at..call.at + 1, name);
            draft.replace(first.start..first.end + 1, "");
            return Some(Kind::Text);
        }
        ("substring", [_, _]) if call.separators.iter().all(|at| draft.has(*at, "for")) => {
            call.rename(draft, "left");
            return Some(Kind::Unknown);
        }
        ("age", [moment]) => {
            draft.wrap(moment.tokens(), "current_date, ", "");
            Kind::Interval
        }
        ("age", [_, _]) => Kind::Interval,
        ("timezone" | "to_timestamp", [_, _]) => Kind::Unknown,
        ("to_char", [_, _]) => Kind::Text,
        ("to_date", [_, _]) => Kind::Date,
        ("regexp_replace", [_, _, _, flags]) if is_text(draft, flags) || !scope.is_function() => Kind::Text,
        ("regexp_like" | "regexp_match", [_, _, _]) => Kind::Unknown,
        ("regexp_match", [_, _]) => {
            draft.append(call.close, ", ''");
            Kind::Unknown
        }
        ("substring", [_, pattern]) if is_text(draft, pattern) => Kind::Text,
        ("left" | "right", [_, count]) if is_negative(draft, count) => Kind::Text,
        ("trunc", [_]) => Kind::Unknown,
        ("trunc", [number, places]) if !is_text(draft, places) => {
            draft.pass_to("pg_numeric", number.tokens());
            call.rename(draft, "pg_trunc_to");
            if let Some(count) = draft.count(places.tokens()) {
                draft.wrap(call.tokens(), "round(", &format!(", {count})"));
                show_places(draft, call, *places);
            } else if places.kind == Kind::Whole && is_negative(draft, places) && places.tokens().len() == 2 {
                draft.wrap(call.tokens(), "round(", ", 0)");
            }
            return Some(Kind::Numeric);
        }
        _ => return None,
    };
    call.prefix(draft);
    Some(kind)
}

/// PostgreSQL's `round(1.5, 2)` is 1.50. Up to six places, a sum keeps all that its operands have.
fn show_places(draft: &mut Draft, call: &Call, places: Piece) {
    if let Some(places @ 1..=6) = draft.count(places.tokens()) {
        draft.wrap(call.tokens(), "(", &format!(" + 0.{})", "0".repeat(places as usize)));
    }
}

fn extract(draft: &mut Draft, call: &Call, field: Piece, scope: Scope) -> Kind {
    let is_bare = call.name == "extract" && field.tokens().len() == 1 && !draft.name(field.start).is_empty();
    let name = draft.string(field.tokens()).map(str::to_lowercase).unwrap_or_default();
    let name = if is_bare { draft.name(field.start) } else { name };
    if DATABRICKS_UNITS.contains(&name.as_str()) || (scope.is_function() && SHARED_FIELDS.contains(&name.as_str())) {
        return Kind::Unknown;
    }
    if is_bare {
        draft.replace(field.tokens(), &quote_string(&name));
    }
    call.rename(draft, "pg_extract");
    let (ours, kind) = match name.as_str() {
        _ if call.name == "date_part" => ("DOUBLE", Kind::Unknown),
        "" | "epoch" | "second" | "seconds" | "sec" | "secs" | "s" => return Kind::Numeric,
        "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" | "mseconds" => ("DECIMAL(8, 3)", Kind::Numeric),
        _ => ("DECIMAL(10, 0)", Kind::Numeric),
    };
    draft.wrap(call.tokens(), "CAST(", &format!(" AS {ours})"));
    kind
}

/// What a `CHECK` leaves to the engine, so that other engines can still write to its table.
fn in_queries(draft: &mut Draft, call: &Call) -> Option<Kind> {
    let kind = match (call.name.as_str(), call.arguments.as_slice()) {
        ("acos" | "acosh" | "asin" | "atanh" | "cos" | "cot" | "sin" | "tan" | "cardinality", [_])
        | ("exp" | "ln" | "log10" | "sqrt" | "sign" | "factorial", [_])
        | ("log" | "power", [_, _])
        | ("width_bucket", [_, _, _, _]) => Kind::Unknown,
        ("pow", [_, _]) => {
            call.rename(draft, "pg_power");
            return Some(Kind::Unknown);
        }
        ("sum", [value]) if matches!(value.kind, Kind::Numeric | Kind::Interval) => value.kind,
        ("sum", [_]) => Kind::Unknown,
        ("string_agg", _) if draft.has(call.at + 2, "distinct") => Kind::Text,
        ("stddev" | "stddev_samp" | "stddev_pop" | "variance" | "var_samp" | "var_pop", [_]) => {
            draft.pass_to("pg_spread", call.tokens());
            return Some(Kind::Unknown);
        }
        _ => return None,
    };
    call.prefix(draft);
    Some(kind)
}

fn outside_functions(draft: &mut Draft, call: &Call) -> Kind {
    let count = |draft: &Draft, piece: &Piece| draft.count(piece.tokens());
    let kind = match (call.name.as_str(), call.arguments.as_slice()) {
        // With constants that are not negative, the two agree.
        ("left" | "right", [_, length]) if count(draft, length).is_some() => return Kind::Unknown,
        ("substring" | "substr", [_, start, rest @ ..])
            if count(draft, start) > Some(0) && rest.iter().all(|length| count(draft, length).is_some()) =>
        {
            return Kind::Unknown;
        }
        // The engine refuses a length before the start.
        ("substring", _) if call.separators.first().is_some_and(|at| draft.has(*at, "for")) => return Kind::Unknown,
        ("substring" | "substr", [_, _] | [_, _, _]) => {
            call.rename(draft, "pg_substring");
            return Kind::Text;
        }
        ("left" | "right", [_, _]) | ("concat", [_, ..]) | ("concat_ws", [_, _, ..]) | ("initcap" | "chr", [_]) => {
            Kind::Text
        }
        ("array_to_string", [_, _, _]) => Kind::Text,
        ("array_to_string", [_, _]) => {
            draft.append(call.close, ", NULL");
            Kind::Text
        }
        ("regexp_like", [_, _]) => {
            draft.append(call.close, ", ''");
            Kind::Unknown
        }
        ("round" | "floor" | "ceil" | "ceiling", [number]) => {
            call.rename(draft, &format!("pg_{}", call.name.trim_end_matches("ing")));
            return if number.kind == Kind::Numeric { Kind::Numeric } else { Kind::Unknown };
        }
        ("array_agg", _) => Kind::Unknown,
        ("date_trunc", [unit, _])
            if !draft.string(unit.tokens()).is_some_and(|unit| DATABRICKS_UNITS.contains(&&*unit.to_lowercase())) =>
        {
            Kind::Unknown
        }
        _ => return adjust(draft, call),
    };
    call.prefix(draft);
    kind
}

/// The calls that stay the engine's, with a change to an argument or to the result.
fn adjust(draft: &mut Draft, call: &Call) -> Kind {
    match (call.name.as_str(), call.arguments.as_slice()) {
        ("avg", [number]) => {
            draft.pass_to("pg_averaged", number.tokens());
            return if number.kind == Kind::Interval { Kind::Interval } else { Kind::Numeric };
        }
        ("round", [number, places]) => {
            show_places(draft, call, *places);
            return if number.kind == Kind::Numeric { Kind::Numeric } else { Kind::Unknown };
        }
        ("min" | "max" | "abs" | "nullif" | "coalesce", [first, ..])
            if matches!(first.kind, Kind::Numeric | Kind::Interval) =>
        {
            return first.kind;
        }
        ("make_interval", _) => return Kind::Interval,
        ("to_timestamp", [_]) => call.rename(draft, "pg_from_epoch"),
        ("generate_series", [first, last, _]) if first.kind == Kind::Date && last.kind == Kind::Date => {
            draft.wrap(first.tokens(), "CAST(", " AS TIMESTAMP)");
            draft.wrap(last.tokens(), "CAST(", " AS TIMESTAMP)");
        }
        ("array_position" | "array_length", [_, _]) => draft.pass_to("pg_nonzero", call.tokens()),
        ("array_append", [array, _]) => draft.wrap(array.tokens(), "coalesce(", ", array())"),
        ("array_remove", [array, item]) if item.tokens().len() == 1 && draft.has(item.start, "null") => {
            call.rename(draft, "array_compact");
            draft.replace(array.end..item.end, "");
        }
        _ => {}
    }
    Kind::Unknown
}
