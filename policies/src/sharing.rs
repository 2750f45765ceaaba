//! Shares, recipients and providers. Their JSON form is part of the metastore's format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::sql::{Lexed, quote_string};
use crate::*;

const MAX_ITEMS: usize = 10_000;
const MAX_PARTITION_TESTS: usize = 500;
const MAX_PROPERTIES: usize = 100;
const MAX_NETWORKS: usize = 100;

/// What was dropped since it was added is passed over, as ids are never used twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub items: Vec<SharedItem>,
    pub recipients: BTreeSet<ObjectId>,
}

/// A table, a view or a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedItem {
    pub object: ObjectId,
    /// `schema.table`, or for a schema one part.
    pub alias: FullName,
    /// A partition is shared if it passes all tests of any one list. With no list, all are.
    pub partitions: Vec<Vec<PartitionTest>>,
    pub history: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionTest {
    pub column: Name,
    /// Whether the value is a pattern.
    pub like: bool,
    pub value: PartitionValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionValue {
    Constant(String),
    /// The key of a property of the recipient.
    Property(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipient {
    pub properties: BTreeMap<Name, String>,
    /// Addresses and networks. With none, any address will do.
    pub ip_access_list: Vec<String>,
    /// For another Lakewarden, which signs its requests and gets no token.
    pub sharing_id: Option<String>,
}

/// Its token, if it has one, is kept apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub endpoint: String,
}

/// By the schema and name that recipients see.
pub type SharedTables<'a> = BTreeMap<[Name; 2], (Securable, &'a SharedItem)>;

impl Object {
    pub fn share(&self) -> Option<&Share> {
        if let Details::Share(share) = &self.details { Some(share) } else { None }
    }

    pub fn recipient(&self) -> Option<&Recipient> {
        if let Details::Recipient(recipient) = &self.details { Some(recipient) } else { None }
    }

    /// For a catalog that holds another organization's share: its provider, and the share's name.
    pub fn foreign_share(&self) -> Option<&(ObjectId, String)> {
        if let Details::Catalog(catalog) = &self.details { catalog.share.as_ref() } else { None }
    }

    /// For a table of such a catalog: its schema and name at the provider.
    pub fn shared_as(&self) -> Option<&[String; 2]> {
        self.table()?.shared_as.as_ref()
    }
}

impl Share {
    /// The property of the metastore that turns sharing on or off.
    pub const SWITCH_PROPERTY: &str = "delta_sharing";

    /// Fails for a name that the protocol does not allow. Its clients also read `#` and `?` as parts of a URL.
    pub fn require_name(name: &Name) -> Result<()> {
        if name.as_str().contains([' ', '/', '.', '#', '?']) {
            bail!(
                InvalidArgument,
                "Delta Sharing allows no space, /, ., # or ? in a name, and so not {name}. AS gives a table another."
            );
        }
        Ok(())
    }

    pub fn add(&mut self, item: SharedItem) -> Result<()> {
        if self.items.iter().any(|other| other.alias == item.alias) {
            bail!(AlreadyExists("SHARED_OBJECT"), "The share holds {} already.", item.alias);
        } else if self.items.len() >= MAX_ITEMS {
            bail!(LimitExceeded, "A share may hold at most {MAX_ITEMS} items. Add whole schemas.");
        }
        self.items.push(item);
        Ok(())
    }

    /// A table that was added by itself wins over one that a schema brings under the same name.
    pub fn tables(
        &self,
        load: impl Fn(&SharedItem) -> Result<Option<Securable>>,
        children: impl Fn(&Securable) -> Result<Vec<Securable>>,
    ) -> Result<SharedTables<'_>> {
        let mut tables = SharedTables::new();
        for item in &self.items {
            match (load(item)?, item.alias.0.as_slice()) {
                (Some(table), [schema, name]) => drop(tables.insert([schema.clone(), name.clone()], (table, item))),
                (Some(parent), [schema]) => {
                    let fits =
                        |child: &Securable| child.kind().is_relation() && Self::require_name(&child.name).is_ok();
                    for table in children(&parent)?.into_iter().filter(fits) {
                        tables.entry([schema.clone(), table.name.clone()]).or_insert((table, item));
                    }
                }
                _ => {}
            }
        }
        Ok(tables)
    }
}

impl SharedItem {
    pub fn new(
        object: &Securable,
        alias: Option<FullName>,
        partitions: Vec<Vec<PartitionTest>>,
        history: bool,
    ) -> Result<Self> {
        let own = object.full_name().0.iter().skip(1).cloned().collect::<Vec<_>>();
        if !object.kind().is_relation() && object.kind() != Kind::Schema {
            bail!(InvalidArgument, "A share holds tables, views and schemas, and not the {object}.");
        } else if object.catalog().is_some_and(|catalog| catalog.foreign_share().is_some() || catalog.name.is("system"))
        {
            bail!(InvalidArgument, "The {object} can be shared only through a view.");
        } else if alias.as_ref().is_some_and(|alias| alias.0.len() != own.len()) {
            bail!(InvalidArgument, "A table is shared as schema.name, and a schema under one name.");
        } else if partitions.iter().map(Vec::len).sum::<usize>() > MAX_PARTITION_TESTS {
            bail!(LimitExceeded, "A shared table may have at most {MAX_PARTITION_TESTS} tests of partitions.");
        } else if partitions.iter().any(Vec::is_empty) {
            bail!(InvalidArgument, "A partition needs at least one test.");
        } else if history && object.kind() == Kind::View {
            bail!(InvalidArgument, "A view has no history.");
        }
        let partition_columns = object.table().map_or(&[][..], |table| &table.partition_columns);
        for PartitionTest { column, .. } in partitions.iter().flatten() {
            if !partition_columns.iter().any(|name| column.is(name)) {
                bail!(
                    InvalidArgument,
                    "The {object} is not partitioned by {column}. Share a view that picks the rows."
                );
            }
        }
        let alias = alias.unwrap_or(FullName(own));
        alias.0.iter().try_for_each(Share::require_name)?;
        Ok(Self { object: object.id, alias, partitions, history, comment: None })
    }

    pub fn partitions_as_sql(&self) -> String {
        let list = |tests: &Vec<PartitionTest>| {
            format!("({})", tests.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        };
        self.partitions.iter().map(list).collect::<Vec<_>>().join(", ")
    }

    /// The row filter that keeps this recipient's partitions.
    pub fn partition_filter(&self, table: &Object, recipient: &Recipient) -> Result<Option<Restriction>> {
        let test = |PartitionTest { column, like, value }: &PartitionTest| {
            let Some(Column { data_type, .. }) = table.column(column) else {
                bail!(InvalidPolicy, "The share picks partitions by {column}, which {} no longer has.", table.name)
            };
            let value = match value {
                PartitionValue::Constant(value) => Some(value),
                PartitionValue::Property(key) => recipient.properties.get(key),
            };
            let column = crate::sql::backticked(column.as_str());
            Ok(match value.map(|value| quote_string(value)) {
                None => "false".to_owned(),
                Some(pattern) if *like => format!("CAST({column} AS STRING) LIKE {pattern}"),
                Some(value) => format!("{column} = TRY_CAST({value} AS {data_type})"),
            })
        };
        let all = |tests: &Vec<PartitionTest>| Ok(tests.iter().map(test).collect::<Result<Vec<_>>>()?.join(" AND "));
        let condition = self.partitions.iter().map(all).collect::<Result<Vec<_>>>()?.join(" OR ");
        if condition.is_empty() {
            return Ok(None);
        }
        let columns: BTreeSet<_> = self.partitions.iter().flatten().map(|test| test.column.clone()).collect();
        let (name, expression) =
            (format!("partitions {}", self.partitions_as_sql()), Lexed::new(&condition)?.function_body()?);
        Ok(Some(Restriction::of_expression(
            name,
            "the share".to_owned(),
            table,
            expression.into(),
            &Vec::from_iter(columns),
        )))
    }
}

/// As SQL.
impl fmt::Display for PartitionTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.column, if self.like { "LIKE" } else { "=" })?;
        match &self.value {
            PartitionValue::Constant(value) => f.write_str(&quote_string(value)),
            PartitionValue::Property(key) => write!(f, "current_recipient({})", quote_string(key.as_str())),
        }
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from)).ok()
}

impl Recipient {
    /// The property of the metastore that holds the usual lifetime of a recipient's token.
    pub const TOKEN_SECONDS_PROPERTY: &str = "recipient_token_seconds";

    /// A sharing identifier is this, and then an Ed25519 public key in hexadecimal.
    pub const ID_PREFIX: &str = "lakewarden:";

    /// What `current_user()` gives for it.
    pub fn caller(name: &Name) -> Result<Name> {
        Name::new(&format!("recipient:{}", name.as_str()))
    }

    pub fn check(&self) -> Result<()> {
        let is_key = |key: &str| key.len() == 64 && key.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        if self.properties.len() > MAX_PROPERTIES || self.ip_access_list.len() > MAX_NETWORKS {
            bail!(
                LimitExceeded,
                "A recipient may have at most {MAX_PROPERTIES} properties and {MAX_NETWORKS} networks."
            );
        } else if let Some(text) = self.ip_access_list.iter().find(|text| network(text).is_none()) {
            bail!(InvalidArgument, "{text:?} is neither an IP address nor a network such as 203.0.113.0/24.");
        } else if self.sharing_id.as_ref().is_some_and(|id| !id.strip_prefix(Self::ID_PREFIX).is_some_and(is_key)) {
            bail!(
                InvalidArgument,
                "That is no sharing identifier. The recipient gets theirs from SELECT current_metastore()."
            );
        }
        self.properties.values().try_for_each(|value| require_tag_value(value))
    }

    pub fn admits(&self, address: Option<IpAddr>) -> bool {
        let holds =
            |text: &String| network(text).zip(address).is_some_and(|(network, address)| network.contains(&address));
        self.ip_access_list.is_empty() || self.ip_access_list.iter().any(holds)
    }
}
