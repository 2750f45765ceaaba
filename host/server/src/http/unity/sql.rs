//! The pieces of the statements that requests become.

use std::collections::BTreeMap;

use lakewarden_policies::FullName;
use lakewarden_policies::sql::{backticked, quote_string};

pub(super) type Properties = BTreeMap<String, String>;

pub(super) fn as_sql(name: &FullName) -> String {
    name.0.iter().map(|part| backticked(part.as_str())).collect::<Vec<_>>().join(".")
}

pub(super) fn clause(keyword: &str, text: &Option<String>) -> String {
    text.as_deref().map_or(String::new(), |text| format!(" {keyword} {}", quote_string(text)))
}

pub(super) fn listed(keyword: &str, items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
        .map_or(String::new(), |list| format!(" {keyword} ({list})"))
}

pub(super) fn pairs(keyword: &str, properties: &Properties) -> String {
    listed(keyword, properties.iter().map(|(key, value)| format!("{} = {}", quote_string(key), quote_string(value))))
}
