//! The part of XPath that takes time in step with the document: paths, simple tests, `sum` and `count`.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, not_impl_err};
use lakewarden_functions::budget;
use lakewarden_functions::scalar::native::{Native, text_at};
use lakewarden_functions::takes;
use roxmltree::Node;

use super::{document, text_of};
use crate::json::lookups::strings;
use crate::value::{Value, each_value};

macro_rules! xpath {
    ($name:literal, $to:expr, $value:expr) => {
        &Native::nullable($name, takes![Text, Text], |_| Ok($to), |both| evaluate(both, &$to, $value))
    };
}

pub(crate) const ALL: &[&Native] = &[
    xpath!("xpath", strings(), |found| match found {
        Found::Nodes(nodes) => {
            Ok(Value::List(
                nodes
                    .into_iter()
                    .map(|(text, is_element)| if is_element { Value::Null } else { Value::Text(text) })
                    .collect(),
            ))
        }
        Found::Number(_) => exec_err!("xpath takes a path to nodes. Use xpath_double for a number."),
    }),
    xpath!("xpath_string", DataType::Utf8, |found| Ok(Value::Text(found.text()))),
    xpath!("xpath_boolean", DataType::Boolean, |found| Ok(Value::Bool(match found {
        Found::Nodes(nodes) => !nodes.is_empty(),
        Found::Number(number) => number != 0.0 && !number.is_nan(),
    }))),
    xpath!("xpath_number", DataType::Float64, |found| Ok(Value::Double(found.number()))),
    xpath!("xpath_double", DataType::Float64, |found| Ok(Value::Double(found.number()))),
    xpath!("xpath_float", DataType::Float32, |found| Ok(Value::Float(found.number() as f32))),
    xpath!("xpath_long", DataType::Int64, |found| Ok(Value::Int(found.number() as i64))),
    xpath!("xpath_int", DataType::Int32, |found| Ok(Value::Int((found.number() as i32).into()))),
    xpath!("xpath_short", DataType::Int16, |found| Ok(Value::Int((found.number() as i32 as i16).into()))),
];

enum Found {
    /// The text of each, and whether it is an element.
    Nodes(Vec<(String, bool)>),
    Number(f64),
}

fn number(text: &str) -> f64 {
    let is_plain = text.trim().chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | '-'));
    text.trim().parse().ok().filter(|_| is_plain).unwrap_or(f64::NAN)
}

impl Found {
    fn text(self) -> String {
        match self {
            Self::Nodes(nodes) => nodes.into_iter().next().unwrap_or_default().0,
            Self::Number(number) => number.to_string(),
        }
    }

    fn number(self) -> f64 {
        if let Self::Number(number) = self { number } else { number(&self.text()) }
    }
}

fn evaluate(arguments: &[ArrayRef], to: &DataType, value: fn(Found) -> Result<Value>) -> Result<ArrayRef> {
    each_value(arguments, 2, to, |row| {
        let (text, path) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?.trim());
        if text.is_empty() || path.is_empty() {
            return Ok(Value::Null);
        }
        let Some(document) = document(text) else { return exec_err!("A text is not XML, or has a DTD.") };
        if document.descendants().any(|node| node.namespaces().next().is_some()) {
            return not_impl_err!("xpath does not support namespaces. Use from_xml.");
        }
        let inside = |function| path.strip_prefix(function).and_then(|rest: &str| rest.strip_suffix(')'));
        value(match (inside("sum("), inside("count(")) {
            (Some(path), _) => {
                Found::Number(select(document.root(), path)?.iter().fold(0.0, |sum, (text, _)| sum + number(text)))
            }
            (_, Some(path)) => Found::Number(select(document.root(), path)?.len() as f64),
            _ => Found::Nodes(select(document.root(), path)?),
        })
    })
}

fn unsupported<T>() -> Result<T> {
    not_impl_err!(
        "This XPath is not supported. There are a/b, //b, *, @id, text(), b[2], b[@id=\"x\"], sum() and count()."
    )
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

fn select<'a>(root: Node<'a, 'a>, path: &str) -> Result<Vec<(String, bool)>> {
    let (mut nodes, mut depth) = (vec![root], 0);
    let is_slash = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == '/' && depth == 0
    };
    let steps: Vec<_> = path.strip_prefix('/').unwrap_or(path).split(is_slash).collect();
    for (position, step) in steps.iter().enumerate() {
        budget::check()?;
        let (test, condition) =
            step.strip_suffix(']').and_then(|step| step.split_once('[')).map_or((*step, None), |(a, b)| (a, Some(b)));
        let is_last = position + 1 == steps.len();
        if let Some(name) = step.strip_prefix('@').filter(|name| is_name(name) && is_last) {
            return Ok(nodes.iter().filter_map(|node| Some((node.attribute(name)?.to_owned(), false))).collect());
        }
        let mut next = Vec::new();
        for node in &nodes {
            let passes = |child: &Node| match test {
                "text()" => child.is_text(),
                name => child.is_element() && (name == "*" || child.tag_name().name() == name),
            };
            match *step {
                "" if !is_last => next.extend(node.descendants()),
                "." => next.push(*node),
                _ if !is_name(test) && !matches!(test, "*" | "text()") => return unsupported(),
                _ => next.extend(narrowed(node.children().filter(passes).collect(), condition)?),
            }
        }
        next.sort();
        next.dedup();
        nodes = next;
    }
    Ok(nodes.into_iter().map(|node| (text_of(node), !node.is_text())).collect())
}

fn narrowed<'a>(mut nodes: Vec<Node<'a, 'a>>, condition: Option<&str>) -> Result<Vec<Node<'a, 'a>>> {
    let Some(condition) = condition.map(str::trim) else { return Ok(nodes) };
    if let Some(place) = condition.parse::<usize>().ok().or((condition == "last()").then_some(nodes.len())) {
        return Ok(place.checked_sub(1).and_then(|index| nodes.get(index)).into_iter().copied().collect());
    }
    let (name, wanted) =
        condition.split_once('=').map_or((condition, None), |(name, text)| (name.trim(), Some(text.trim())));
    let unquoted = |text: &str| {
        ['"', '\''].into_iter().find_map(|quote| {
            Some(text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))?.to_owned())
        })
    };
    let wanted = match wanted.map(unquoted) {
        _ if !is_name(name.strip_prefix('@').unwrap_or(name)) => return unsupported(),
        Some(None) => return unsupported(),
        wanted => wanted.flatten(),
    };
    let is_wanted = |text: &str| wanted.as_ref().is_none_or(|wanted| wanted == text);
    nodes.retain(|node| match name.strip_prefix('@') {
        Some(attribute) => node.attribute(attribute).is_some_and(is_wanted),
        None => node
            .children()
            .any(|child| child.is_element() && child.tag_name().name() == name && is_wanted(&text_of(child))),
    });
    Ok(nodes)
}
