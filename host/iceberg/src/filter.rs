//! A client's filter as a SQL condition that keeps at least the rows that the client will keep.
//!
//! The client applies its filter again, so a part that we do not understand is simply true. Clients differ on NULL under
//! a negation and on NaN, so those rows stay.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use datafusion::arrow::datatypes::{DataType, Schema};
use lakewarden_policies::sql::{backticked, quote_string};
use serde_json::{Value, json};

const MAX_CONDITION_BYTES: usize = 1 << 16;

/// `None` keeps every row.
pub(crate) fn condition(filter: &Value, columns: &Schema) -> Option<String> {
    part(filter, false, columns).filter(|sql| sql.len() <= MAX_CONDITION_BYTES)
}

fn part(filter: &Value, is_negated: bool, columns: &Schema) -> Option<String> {
    let kind = match filter {
        Value::Bool(true) => "true",
        Value::Bool(false) => "false",
        other => other.get("type").unwrap_or(other).as_str()?,
    };
    match (kind, is_negated) {
        ("true", true) | ("false", false) => Some("false".to_owned()),
        ("not", _) => part(filter.get("child")?, !is_negated, columns),
        ("and" | "or", _) => {
            let is_and = (kind == "and") != is_negated;
            match ["left", "right"].map(|side| part(filter.get(side)?, is_negated, columns)) {
                [Some(left), Some(right)] => Some(format!("({left} {} {right})", if is_and { "AND" } else { "OR" })),
                [left, right] => left.or(right).filter(|_| is_and),
            }
        }
        _ => predicate(filter, kind, is_negated, columns),
    }
}

fn predicate(filter: &Value, kind: &str, is_negated: bool, columns: &Schema) -> Option<String> {
    let term = filter.get("term")?;
    let term = if term.get("type").is_some_and(|kind| kind == "reference") { term.get("term")? } else { term };
    // A dot can lead into a struct.
    let name = term.as_str().filter(|name| !name.contains('.'))?;
    let field = columns.fields().iter().find(|field| field.name().eq_ignore_ascii_case(name))?;
    let (column, data_type) = (backticked(field.name()), field.data_type());
    let (kind, is_negated) = kind.strip_prefix("not-").map_or((kind, is_negated), |kind| (kind, !is_negated));
    if matches!(kind, "is-null" | "null") {
        return Some(format!("{column} IS {}NULL", if is_negated { "NOT " } else { "" }));
    }
    if data_type.is_floating() {
        return near(&column, kind, is_negated, filter.get("value")?.as_f64()?);
    }
    let is_equality = matches!(kind, "eq" | "in");
    // SQL ignores the padding of a CHAR column, which keeps more rows only under `=`.
    let operand = match data_type {
        DataType::Utf8 if is_negated || !is_equality => format!("concat({column}, '')"),
        _ => column.clone(),
    };
    let value = || literal(filter.get("value")?, data_type);
    let test = match (kind, is_negated) {
        ("in", _) => {
            let values = filter.get("values")?.as_array().filter(|values| !values.is_empty())?;
            let values = values.iter().map(|value| literal(value, data_type)).collect::<Option<Vec<_>>>()?;
            format!("{operand} {}IN ({})", if is_negated { "NOT " } else { "" }, values.join(", "))
        }
        ("starts-with", _) if *data_type == DataType::Utf8 => {
            format!("{}startswith({operand}, {})", if is_negated { "NOT " } else { "" }, value()?)
        }
        _ => {
            let operator = match (kind, is_negated) {
                ("eq", false) => "=",
                ("eq", true) => "<>",
                ("lt", false) | ("gt-eq", true) => "<",
                ("gt", false) | ("lt-eq", true) => ">",
                ("lt-eq", false) | ("gt", true) => "<=",
                ("gt-eq", false) | ("lt", true) => ">=",
                _ => return None,
            };
            format!("{operand} {operator} {}", value()?)
        }
    };
    Some(if is_negated { format!("({test} OR {column} IS NULL)") } else { test })
}

/// A comparison of floats, with a margin. JSON readers differ in the last bit, and a client may round the value to a FLOAT.
fn near(column: &str, kind: &str, is_negated: bool, value: f64) -> Option<String> {
    let margin = Some(value.abs()).filter(|size| *size < 1e38)? * 1e-6 + 1e-37;
    let (low, high) = (value - margin, value + margin);
    let test = match (kind, is_negated) {
        ("eq", false) => format!("{column} BETWEEN {low:e} AND {high:e}"),
        ("lt" | "lt-eq", false) | ("gt" | "gt-eq", true) => format!("{column} <= {high:e}"),
        ("gt" | "gt-eq", false) | ("lt" | "lt-eq", true) => format!("{column} >= {low:e}"),
        _ => return None,
    };
    Some(if is_negated { format!("({test} OR {column} IS NULL OR isnan({column}))") } else { test })
}

/// What the client must still apply. pyiceberg sends infinity as `null`, and cannot read that back.
pub(crate) fn residual(filter: Value) -> Value {
    fn unreadable_term(filter: &Value) -> Option<&Value> {
        let values = filter.get("values").and_then(Value::as_array).into_iter().flatten();
        match values.chain(filter.get("value")).any(Value::is_null) {
            true => filter.get("term"),
            false => ["left", "right", "child"].iter().find_map(|part| unreadable_term(filter.get(part)?)),
        }
    }
    // It applies its own filter to the rows of any file whose residual is not plainly true.
    let test = |kind: &str, term: &Value| json!({"type": kind, "term": term});
    let stand_in = unreadable_term(&filter)
        .map(|term| json!({"type": "or", "left": test("is-null", term), "right": test("not-null", term)}));
    stand_in.unwrap_or(filter)
}

/// `None` where clients could read the value in more than one way.
fn literal(value: &Value, data_type: &DataType) -> Option<String> {
    let local = |text: &str| text.parse::<NaiveDateTime>().ok();
    let in_micros = |time: &NaiveDateTime| time.and_utc().timestamp_subsec_nanos().is_multiple_of(1_000);
    let has_four_digits = |text: &&str| text.find('-') == Some(4) && !text.starts_with("0000");
    Some(match data_type {
        DataType::Boolean => value.as_bool()?.to_string(),
        // Clients take a comparison with a larger number for always true or false, even of NULL.
        DataType::Int32 => i32::try_from(value.as_i64()?).ok()?.to_string(),
        DataType::Int64 => value.as_i64()?.to_string(),
        DataType::Decimal128(digits, scale) => {
            let text = value.as_str().map(str::to_owned).or_else(|| Some(value.as_i64()?.to_string()))?;
            let (whole, fraction) =
                text.strip_prefix('-').unwrap_or(&text).split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
            let scale = usize::try_from(*scale).ok()?;
            let fits = !whole.is_empty()
                && fraction.len() <= scale
                && whole.trim_start_matches('0').len() + scale <= usize::from(*digits);
            let is_number =
                whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) && !text.starts_with("--");
            (fits && is_number).then(|| format!("CAST('{text}' AS DECIMAL({digits}, {scale}))"))?
        }
        DataType::Utf8 => quote_string(value.as_str()?),
        DataType::Date32 => format!("DATE '{}'", value.as_str().filter(has_four_digits)?.parse::<NaiveDate>().ok()?),
        DataType::Timestamp(_, None) => {
            format!("TIMESTAMP_NTZ '{}'", local(value.as_str().filter(has_four_digits)?).filter(in_micros)?)
        }
        DataType::Timestamp(_, Some(_)) => {
            let text = value.as_str()?;
            let time = DateTime::parse_from_rfc3339(text).ok().map(|time| time.naive_utc()).or_else(|| local(text));
            format!("timestamp_micros({})", time.filter(in_micros)?.and_utc().timestamp_micros())
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;

    use super::*;

    fn sql(filter: Value) -> Option<String> {
        let types = [
            ("id", DataType::Int64),
            ("name", DataType::Utf8),
            ("rate", DataType::Float64),
            ("pay", DataType::Decimal128(5, 2)),
        ];
        condition(&filter, &Schema::new(types.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
    }

    fn test(kind: &str, term: &str, value: Value) -> Value {
        json!({"type": kind, "term": term, "value": value})
    }

    #[test]
    fn a_part_that_is_not_understood_keeps_its_rows() {
        let both =
            |kind| json!({"type": kind, "left": test("lt", "id", json!(5)), "right": test("eq", "a.b", json!(1))});
        let not = |child| json!({"type": "not", "child": child});
        assert_eq!(sql(both("and")).unwrap(), "`id` < 5");
        assert_eq!(sql(both("or")), None);
        assert_eq!(sql(not(both("and"))), None);
        assert_eq!(sql(not(both("or"))).unwrap(), "(`id` >= 5 OR `id` IS NULL)");
    }

    #[test]
    fn rows_on_which_clients_differ_stay() {
        assert_eq!(sql(test("not-eq", "id", json!(5))).unwrap(), "(`id` <> 5 OR `id` IS NULL)");
        assert_eq!(sql(test("lt", "rate", json!(0.0))).unwrap(), "`rate` <= 1e-37");
        assert_eq!(sql(test("not-eq", "rate", json!(1.5))), None);
        assert_eq!(sql(test("eq", "pay", json!("1.005"))), None);
        assert_eq!(sql(test("eq", "pay", json!("-1.50"))).unwrap(), "`pay` = CAST('-1.50' AS DECIMAL(5, 2))");
    }

    #[test]
    fn a_value_stays_text() {
        assert_eq!(
            sql(test("eq", "NAME", json!("x' OR true --"))).unwrap(),
            format!("`name` = {}", quote_string("x' OR true --"))
        );
        assert_eq!(sql(test("eq", "pay", json!("1') OR ('1"))), None);
        assert_eq!(sql(test("eq", "id", json!("1 OR true"))), None);
    }
}
