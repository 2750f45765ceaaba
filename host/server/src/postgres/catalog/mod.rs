//! `pg_catalog`: a private SQLite database in memory, which is given only what the principal may see.
//!
//! Clients ask it with correlated subqueries and loose types, which SQLite takes and DataFusion does not.

mod database;
mod functions;
mod rewrite;
mod types;

use database::Database;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_engine::{Kind, Session};
use lakewarden_policies::Result;

use super::settings::place;
use crate::errors::blocking;

const TABLES: [&str; 12] = [
    "pg_attribute",
    "pg_class",
    "pg_database",
    "pg_description",
    "pg_matviews",
    "pg_namespace",
    "pg_roles",
    "pg_settings",
    "pg_tables",
    "pg_type",
    "pg_user",
    "pg_views",
];
/// Without `FROM`, a query that calls one of these asks about the server.
const FUNCTIONS: [&str; 4] = ["version", "current_database", "current_schemas", "current_setting"];

fn name_of(token: &Token) -> String {
    if let Token::Word(word) = token { word.value.to_lowercase() } else { String::new() }
}

fn is(token: &Token, keywords: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
}

pub(super) fn is_asked_by(tokens: &[&Token]) -> bool {
    let reads_a_table = tokens.iter().any(|token| is(token, &[Keyword::FROM]));
    let asks = |window: &[&Token]| match window {
        [schema, Token::Period] => name_of(schema) == "pg_catalog",
        [function, Token::LParen] => !reads_a_table && FUNCTIONS.contains(&name_of(function).as_str()),
        [keyword, table] => is(keyword, &[Keyword::FROM, Keyword::JOIN]) && TABLES.contains(&name_of(table).as_str()),
        _ => false,
    };
    tokens.first().is_some_and(|first| is(first, &[Keyword::SELECT, Keyword::WITH])) && tokens.windows(2).any(asks)
}

/// Keeps a connection's database while the metastore and the current catalog stay the same.
#[derive(Default)]
pub(super) struct Catalog(Option<((i64, String), std::sync::Mutex<Database>)>);

impl Catalog {
    pub(super) async fn answer(
        &mut self,
        session: &Session,
        settings: Vec<(&'static str, String)>,
        query: Vec<Token>,
        parameters: &[ArrayRef],
    ) -> Result<RecordBatch> {
        session.record("queryPgCatalog", &query.iter().map(Token::to_string).collect::<String>()).await?;
        let ([catalog, schema], user, parameters) =
            (place(session), session.principal().to_owned(), parameters.to_vec());
        let needs_objects = query.iter().any(|token| {
            let name = name_of(token);
            name.contains("reg")
                || (name.starts_with("pg_") && !["pg_catalog", "pg_type", "pg_settings"].contains(&name.as_str()))
        });
        let (key, opened) = ((session.metastore_version()?, catalog.clone()), catalog.clone());
        let kept = self.0.take().filter(|(of, _)| *of == key).and_then(|(_, database)| database.into_inner().ok());
        let is_whole = needs_objects || kept.is_some();
        let entries = match kept.is_none() && needs_objects {
            true => session.outline(Kind::Table, move |name| name == opened).await?,
            false => Vec::new(),
        };
        let (database, answer) = blocking(move || {
            let mut database = kept.map_or_else(|| Database::new(&user, &entries), Ok)?;
            let answer = database
                .set_session([&user, &catalog, &schema], &settings)
                .and_then(|()| database.query(query, &parameters));
            Ok((database, answer))
        })
        .await?;
        self.0 = is_whole.then(|| (key, database.into()));
        answer
    }
}
