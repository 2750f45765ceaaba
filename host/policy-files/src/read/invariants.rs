//! What `[[invariant]]` states.

use lakewarden_policies::{Column, Name};

use super::node::{self, Fields, Node};
use crate::lookup::Reference;
use crate::problems::{At, Place, Placed, Problems};

const KEYS: &[&str] = &["name", "who", "except", "recipients", "never_reads", "in", "allow_through"];

/// Some principals never get the raw values of the columns that have a tag.
pub(crate) struct Invariant {
    pub(crate) name: String,
    pub(crate) place: Place,
    pub(crate) who: Vec<At<Name>>,
    pub(crate) except: Vec<At<Name>>,
    pub(crate) recipients: bool,
    pub(crate) key: Name,
    /// With none, any value counts.
    pub(crate) value: Option<String>,
    /// Catalogs and schemas. With none, all count.
    pub(crate) within: Vec<At<Reference>>,
    /// Views, functions and copies that someone has found harmless.
    pub(crate) allowed: Vec<At<Reference>>,
}

impl Invariant {
    /// A value that differs only by case or spaces counts too, since a mask would miss it.
    pub(crate) fn covers(&self, column: &Column) -> bool {
        let plain = |text: &str| text.trim().to_lowercase();
        column.tags.get(&self.key).is_some_and(|own| self.value.as_ref().is_none_or(|value| plain(value) == plain(own)))
    }
}

pub(super) fn read(section: &Node, problems: &mut Problems) -> Vec<Invariant> {
    let one = |entry: Node| {
        let fields = entry.fields(KEYS, problems)?;
        problems.keep(invariant(&fields, entry.place))
    };
    section.list().into_iter().filter_map(one).collect()
}

fn invariant(fields: &Fields, place: Place) -> Placed<Invariant> {
    let list = |key| fields.get(key).map(Node::list).unwrap_or_default();
    let names = |key| list(key).iter().map(Node::name).collect::<Placed<Vec<_>>>();
    let references = |key| list(key).iter().map(Node::reference).collect::<Placed<Vec<_>>>();
    let tag = fields.require("never_reads")?;
    let (key, value) = match tag.entries().as_deref() {
        Ok([(key, value)]) => (node::name(key)?.value, Some(value.text()?.to_owned())),
        Ok(_) => return Err(tag.place.error("Name one tag, as in \"pii\" or { pii = \"email\" }.")),
        Err(_) => (tag.name()?.value, None),
    };
    let (who, recipients) = (names("who")?, fields.get("recipients").map_or(Ok(false), Node::flag)?);
    if who.is_empty() && !recipients {
        return Err(place.error("An invariant needs who, or recipients = true."));
    }
    Ok(Invariant {
        name: fields.get("name").map(Node::text).transpose()?.map_or_else(|| place.to_string(), str::to_owned),
        except: names("except")?,
        within: references("in")?,
        allowed: references("allow_through")?,
        who,
        recipients,
        key,
        value,
        place,
    })
}
