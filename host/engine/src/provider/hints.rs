//! A recipient's hints, as one condition on partition columns. What is not understood is left out, and so keeps files.

use lakewarden_policies::sql::ast::{BinaryOperator, Expr, Value};
use lakewarden_policies::sql::{Lexed, backticked, quote_string};
use serde::Deserialize;

const MAX_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    op: String,
    #[serde(default)]
    children: Vec<Node>,
    name: Option<String>,
    value: Option<String>,
    value_type: Option<String>,
}

fn column(name: &str, columns: &[String]) -> Option<String> {
    let name = name.to_lowercase();
    columns.iter().any(|known| known.to_lowercase() == name).then(|| backticked(&name))
}

impl Node {
    fn operand(&self, columns: &[String]) -> Option<String> {
        let data_type = match self.value_type.as_deref()? {
            "bool" => "boolean",
            "long" => "bigint",
            same @ ("int" | "string" | "date" | "float" | "double" | "timestamp") => same,
            _ => return None,
        };
        let value = match self.op.as_str() {
            "column" => column(self.name.as_deref()?, columns)?,
            "literal" => quote_string(self.value.as_deref()?),
            _ => return None,
        };
        Some(format!("CAST({value} AS {data_type})"))
    }

    fn test(&self, columns: &[String]) -> Option<String> {
        let comparison = match (self.op.as_str(), self.children.as_slice()) {
            ("and" | "or", [_, ..]) => {
                let parts = self.children.iter().map(|child| child.test(columns)).collect::<Option<Vec<_>>>()?;
                return Some(format!("({})", parts.join(&format!(" {} ", self.op))));
            }
            ("not", [child]) => return Some(format!("(NOT {})", child.test(columns)?)),
            ("isNull", [child]) => return Some(format!("({} IS NULL)", child.operand(columns)?)),
            ("equal", _) => "=",
            ("lessThan", _) => "<",
            ("lessThanOrEqual", _) => "<=",
            ("greaterThan", _) => ">",
            ("greaterThanOrEqual", _) => ">=",
            _ => return None,
        };
        let [left, right] = self.children.as_slice() else { return None };
        Some(format!("({} {comparison} {})", left.operand(columns)?, right.operand(columns)?))
    }

    fn conjuncts(&self, columns: &[String]) -> Vec<String> {
        match self.op.as_str() {
            "and" => self.children.iter().flat_map(|child| child.conjuncts(columns)).collect(),
            _ => Vec::from_iter(self.test(columns)),
        }
    }
}

/// It is written anew from its parts, so nothing else of the recipient's SQL runs.
fn sql_test(hint: &Expr, columns: &[String]) -> Option<String> {
    use BinaryOperator::*;
    let operand = |expr: &Expr| match expr {
        Expr::Identifier(name) => column(&name.value, columns),
        Expr::Value(constant) => match &constant.value {
            Value::SingleQuotedString(text) => Some(quote_string(text)),
            Value::Number(digits, false) => Some(digits.clone()),
            Value::Boolean(flag) => Some(flag.to_string()),
            _ => None,
        },
        _ => None,
    };
    Some(match hint {
        Expr::Nested(inner) => sql_test(inner, columns)?,
        Expr::IsNull(value) => format!("({} IS NULL)", operand(value)?),
        Expr::IsNotNull(value) => format!("({} IS NOT NULL)", operand(value)?),
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } => {
            format!("({} {op} {})", operand(left)?, operand(right)?)
        }
        _ => return None,
    })
}

pub(crate) fn hinted_condition(json: Option<&str>, sql: &[String], columns: &[String]) -> Option<Expr> {
    if json.map_or(0, str::len) + sql.iter().map(String::len).sum::<usize>() > MAX_BYTES {
        return None;
    }
    let mut tests = json
        .and_then(|json| serde_json::from_str::<Node>(json).ok())
        .map(|node| node.conjuncts(columns))
        .unwrap_or_default();
    tests.extend(sql.iter().filter_map(|hint| sql_test(&Lexed::new(hint).ok()?.function_body().ok()?, columns)));
    Lexed::new(&tests.join(" AND ")).ok()?.function_body().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_must_hold_of_partitions_is_kept() {
        let is_null = |name| {
            format!(r#"{{"op": "isNull", "children": [{{"op": "column", "name": "{name}", "valueType": "long"}}]}}"#)
        };
        let joined = |op| format!(r#"{{"op": "{op}", "children": [{}, {}]}}"#, is_null("P"), is_null("other"));
        let kept = |json: &str, sql: &str| {
            hinted_condition(Some(json), &[sql.to_owned()], &["p".to_owned()]).map(|kept| kept.to_string())
        };
        assert_eq!(kept(&joined("and"), "other = 1").unwrap(), "(CAST(`p` AS BIGINT) IS NULL)");
        assert_eq!(kept(&joined("or"), "('a' < P)").unwrap(), "('a' < `p`)");
        assert_eq!(kept("{", "p = repeat('x', 9)"), None);
    }
}
