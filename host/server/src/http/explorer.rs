//! What the explorer's page calls.

use axum::extract::Query;
use axum::routing::{get, post};
use axum::{Extension, Json};
use futures::TryStreamExt;
use lakewarden_engine::{Kind, Outcome, Rows, cells};
use lakewarden_policies::{Result, bail};
use lakewarden_sql::sql_type;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gate::Input;
use super::{Caller, Reply, Routes};

const USAGE_DAYS: u32 = 90;
const MAX_ROWS: usize = 10_000;
const MAX_RESULT_BYTES: usize = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    parent: String,
    after: String,
    q: String,
    kind: String,
    name: String,
    principal: String,
    workspace: Option<String>,
    days: Option<u32>,
}

impl Wanted {
    fn kind(&self) -> Result<Kind> {
        let kinds = || Kind::ALL.iter().copied().filter(|kind| kind.is_in_catalog() || *kind == Kind::Share);
        match kinds().find(|kind| kind.keyword().eq_ignore_ascii_case(&self.kind)) {
            Some(kind) => Ok(kind),
            None => bail!(
                InvalidArgument,
                "A kind is one of: {}.",
                kinds().map(|kind| kind.to_string()).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

fn answer(outcome: Result<impl Serialize>) -> Reply<Json<Value>> {
    Ok(Json(json!(outcome?)))
}

type Who = Extension<Caller>;
type What = Query<Wanted>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/me", get(async |who: Who| answer(who.session.viewer().await)))
        .route(
            "/children",
            get(async |who: Who, what: What| answer(who.session.children(&what.parent, &what.after).await)),
        )
        .route(
            "/search",
            get(async |who: Who, what: What| {
                answer(who.session.search(&what.q).await.map(|items| json!({"items": items})))
            }),
        )
        .route("/object", get(async |who: Who, what: What| answer(who.session.profile(what.kind()?, &what.name).await)))
        .route("/readers", get(async |who: Who, what: What| answer(who.session.readers(&what.name, &what.after).await)))
        .route(
            "/view-as",
            get(async |who: Who, what: What| {
                let workspace =
                    what.workspace.as_deref().filter(|name| !name.is_empty()).unwrap_or(who.session.workspace());
                answer(who.session.view_as_in(&what.name, &what.principal, workspace).await)
            }),
        )
        .route("/lineage", get(async |who: Who, what: What| answer(who.session.lineage(&what.name).await)))
        .route(
            "/usage",
            get(async |who: Who, what: What| {
                answer(who.session.usage(what.kind()?, &what.name, what.days.unwrap_or(USAGE_DAYS)).await)
            }),
        )
        .route(
            "/preview",
            post(async |who: Who, Input(change): Input<Change>| answer(who.session.preview(&change.sql).await)),
        )
        .route("/query", post(query))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    sql: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    sql: String,
    limit: Option<usize>,
}

#[derive(Default, Serialize)]
struct LastResult {
    columns: Vec<Value>,
    rows: Vec<Vec<Option<String>>>,
    truncated: bool,
    rows_written: Option<u64>,
    notice: Option<String>,
}

async fn first_rows(mut rows: Rows, limit: usize) -> Result<LastResult> {
    let schema = rows.schema();
    let columns =
        schema.fields().iter().map(|field| json!({"name": field.name(), "type": sql_type(field.data_type())}));
    let notice = rows.notice().map(str::to_owned);
    let (mut result, mut bytes) = (LastResult { columns: columns.collect(), notice, ..LastResult::default() }, 0);
    while let Some(batch) = rows.try_next().await? {
        for position in 0..batch.num_rows() {
            if result.rows.len() == limit || bytes > MAX_RESULT_BYTES {
                rows.enough();
                return Ok(LastResult { truncated: true, ..result });
            }
            let row = batch.columns().iter().map(|column| Ok(cells(&column.slice(position, 1))?.pop().flatten()));
            let row = row.collect::<Result<Vec<_>>>()?;
            bytes += row.iter().map(|cell| cell.as_ref().map_or(0, String::len) + size_of_val(cell)).sum::<usize>();
            result.rows.push(row);
        }
    }
    Ok(result)
}

async fn query(who: Who, Input(script): Input<Script>) -> Reply<Json<LastResult>> {
    let (mut session, mut last) = (who.session.fork(), LastResult::default());
    for statement in session.split(&script.sql).await?.into_iter().filter_map(|bytes| script.sql.get(bytes)) {
        last = match session.sql(statement).await? {
            Outcome::Rows(rows) => first_rows(rows, script.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS)).await?,
            Outcome::Done(done) => {
                LastResult { rows_written: done.rows_written, notice: done.notice, ..LastResult::default() }
            }
        };
    }
    session.require_no_transaction()?;
    Ok(Json(last))
}
