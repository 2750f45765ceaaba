//! `from_xml`, `to_xml` and `schema_of_xml`. An attribute is a field whose name starts with `_`.

use std::collections::BTreeMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, exec_err, not_impl_err, plan_err};
use lakewarden_functions::nested::{holds, parts};
use lakewarden_functions::scalar::native::{Native, argument, text_at};
use lakewarden_sql::is_variant;
use roxmltree::Node;

use super::{document, text_of};
use crate::options::{Options, schema, texts, value_and_texts};
use crate::shape::{FOR_TEXT, Shape};
use crate::value::{Value, each_value};

pub(crate) const OPTIONS: &[&str] = &["excludeAttribute"];
/// The field for the text of an element that also has attributes.
const OWN_TEXT: &str = "_VALUE";

pub(crate) const ALL: &[&Native] = &[
    &Native::shaped("from_xml", texts, |types, constants| record(&schema(types, constants)?), from_xml),
    &Native::strict("to_xml", value_and_texts, |types| record(argument(types, 0)?).map(|_| DataType::Utf8), to_xml),
];

fn record(of: &DataType) -> Result<DataType> {
    let is_unusual = |part: &DataType| match part {
        DataType::List(item) => matches!(item.data_type(), DataType::List(_)),
        other => is_variant(other) || matches!(other, DataType::Map(..)),
    };
    match of {
        _ if holds(of, is_unusual) => not_impl_err!("In XML, a map, a VARIANT or an array of arrays is not supported."),
        DataType::Struct(_) => Ok(of.clone()),
        _ => plan_err!("A record of XML is a struct."),
    }
}

fn elements<'a>(node: Node<'a, 'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(Node::is_element)
}

fn own_text(node: Node) -> String {
    node.children().filter(Node::is_text).filter_map(|text| text.text()).collect::<String>().trim().to_owned()
}

fn from_xml(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let options = Options::among(arguments, 2, OPTIONS)?.for_reading()?;
    let has_attributes = !options.flag("excludeAttribute", false)?;
    each_value(arguments, 1, to, |row| match document(text_at(arguments, 0, row)?) {
        Some(document) => read(document.root_element(), to, &options, has_attributes),
        None => Ok(Value::Struct(Vec::new())),
    })
}

fn read(node: Node, to: &DataType, options: &Options, has_attributes: bool) -> Result<Value> {
    // Spark would drop some of the record's other fields too.
    let plain = |text: &str, to: &DataType| match options.read_value(text.trim(), to) {
        None if !text.trim().is_empty() => {
            exec_err!("A value in the XML does not fit its type. Read it as a STRING, and use try_cast.")
        }
        value => Ok(value.unwrap_or_default()),
    };
    if !to.is_nested() {
        return match elements(node).next() {
            Some(_) if to.is_string() => not_impl_err!("An element with others in it cannot be read as a STRING."),
            Some(_) => Ok(Value::Null),
            None => plain(&text_of(node), to),
        };
    }
    let field = |field: &FieldRef| {
        let (name, to) = (field.name(), field.data_type());
        let attribute = name.strip_prefix('_').filter(|_| has_attributes).and_then(|name| node.attribute(name));
        let found: Vec<_> =
            elements(node).filter(|element| element.tag_name().name().eq_ignore_ascii_case(name)).collect();
        let value = match (found.last(), to) {
            _ if name == OWN_TEXT => {
                Some(own_text(node)).filter(|text| !text.is_empty()).map_or(Ok(Value::Null), |text| plain(&text, to))?
            }
            (None, _) => attribute.map_or(Ok(Value::Null), |text| plain(text, to))?,
            (_, DataType::List(item)) => Value::List(
                found.iter().map(|one| read(*one, item.data_type(), options, has_attributes)).collect::<Result<_>>()?,
            ),
            (Some(last), _) => read(*last, to, options, has_attributes)?,
        };
        Ok((String::new(), value))
    };
    parts(to).iter().map(field).collect::<Result<_>>().map(Value::Struct)
}

fn to_xml(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let options = Options::among(arguments, 1, &["rowTag"])?;
    each_value(arguments, 1, &DataType::Utf8, |row| {
        let mut lines = Vec::new();
        write(
            options.text("rowTag").unwrap_or("ROW"),
            &Value::at(argument(arguments, 0)?, row)?,
            0,
            &options,
            &mut lines,
        )?;
        Ok(Value::Text(lines.join("\n")))
    })
}

fn write(name: &str, value: &Value, depth: usize, options: &Options, lines: &mut Vec<String>) -> Result<()> {
    if !name.starts_with(|c: char| c.is_alphabetic()) || !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    {
        return not_impl_err!("to_xml writes elements only, and {name} is no name of one.");
    }
    let indent = "    ".repeat(depth);
    match value {
        Value::Null => {}
        Value::List(items) => items.iter().try_for_each(|item| write(name, item, depth, options, lines))?,
        Value::Struct(fields) => {
            let mut inner = Vec::new();
            fields.iter().try_for_each(|(name, value)| write(name, value, depth + 1, options, &mut inner))?;
            lines.push(match inner.is_empty() {
                true => format!("{indent}<{name}/>"),
                false => format!("{indent}<{name}>\n{}\n{indent}</{name}>", inner.join("\n")),
            });
        }
        plain => {
            let text = options.write_value(plain)?.replace('&', "&amp;").replace('<', "&lt;").replace("]]>", "]]&gt;");
            lines.push(format!("{indent}<{name}>{text}</{name}>"));
        }
    }
    Ok(())
}

pub(crate) fn schema_of(sample: &str, options: &Options) -> Result<String> {
    let Some(document) = document(sample) else { return exec_err!("The sample is not XML.") };
    let fields = fields(document.root_element(), options, !options.flag("excludeAttribute", false)?);
    Ok(Shape::Object(fields).spelled(&FOR_TEXT))
}

fn fields(node: Node, options: &Options, has_attributes: bool) -> BTreeMap<String, Shape> {
    let plain = |text: &str| Shape::of_text(text.trim(), &[(DataType::Int64, "BIGINT")], options);
    let attributes = node.attributes().filter(|_| has_attributes);
    let mut found: BTreeMap<_, _> = attributes.map(|one| (format!("_{}", one.name()), plain(one.value()))).collect();
    found.extend(Some(own_text(node)).filter(|text| !text.is_empty()).map(|text| (OWN_TEXT.to_owned(), plain(&text))));
    for element in elements(node) {
        let mut inner = fields(element, options, has_attributes);
        let is_plain = inner.keys().all(|name| name == OWN_TEXT);
        let shape = if is_plain { inner.remove(OWN_TEXT).unwrap_or_default() } else { Shape::Object(inner) };
        let name = element.tag_name().name().to_owned();
        let merged = match found.remove(&name) {
            None => shape,
            Some(Shape::Array(earlier)) => Shape::Array(earlier.merged(shape).into()),
            Some(earlier) => Shape::Array(earlier.merged(shape).into()),
        };
        found.insert(name, merged);
    }
    found
}
