//! Statements that are given as text.

use datafusion::arrow::datatypes::SchemaRef;
use lakewarden_audit::without_secrets;
use lakewarden_policies::Result;
use lakewarden_query::{evaluate, text};
use lakewarden_sql::{Dynamic, Impact, parse, with_caret};

use crate::dispatch::result_columns;
use crate::rows::Outcome;
use crate::session::Session;
use crate::statement::Request;

impl Session {
    /// Runs one statement. Dropping the future cancels it.
    pub async fn sql(&mut self, statement: &str) -> Result<Outcome> {
        let statement = expanded(self, statement).await;
        if let (Err(_), Some(transaction)) = (&statement, &self.transaction) {
            transaction.fail().await;
        }
        let statement = statement?;
        self.run(without_secrets(&statement), Request::Sql(statement.clone()))
            .await
            .map_err(|error| with_caret(error, &statement))
    }

    /// What a statement would do, by its form alone.
    pub async fn impact(&self, statement: &str) -> Result<Impact> {
        let (text, prepared) = (expanded(self, statement).await?, self.settings.prepared.clone());
        self.engine.spawn(async move { parse(&text)?.0.impact(&prepared) }).finish().await
    }

    /// The columns that a statement would give. It changes nothing, and a query is only planned.
    pub async fn describe(&self, statement: &str) -> Result<SchemaRef> {
        let statement = expanded(self, statement).await?;
        let (description, text) = (format!("-- describe\n{}", without_secrets(&statement)), statement.clone());
        let columns = self.call("describeStatement", description, false, |context| async move {
            result_columns(&context, &text).await
        });
        columns.await.map_err(|error| with_caret(error, &statement))
    }
}

/// Fills in `IDENTIFIER` and `EXECUTE IMMEDIATE`, so that what is decided and audited is the statement that runs.
async fn expanded(session: &Session, statement: &str) -> Result<String> {
    let mut statement = statement.to_owned();
    // The text that `EXECUTE IMMEDIATE` runs can have computed names, but no second one of those.
    for is_first in [true, false] {
        if !Dynamic::may_be(&statement) {
            break;
        }
        let written = statement.clone();
        let found = session.engine.spawn(async move { Ok(Dynamic::of(&written)) }).finish().await?;
        let Some(mut dynamic) = found.filter(|dynamic| is_first || !dynamic.is_immediate()) else { break };
        // Its strings can hold rows, and the statement that they make is recorded next.
        let description = format!(
            "-- expand\n{}",
            if dynamic.is_immediate() { "EXECUTE IMMEDIATE".to_owned() } else { without_secrets(&statement) }
        );
        let expand = session.call("expandStatement", description, false, |context| async move {
            let mut values = Vec::new();
            for constant in std::mem::take(&mut dynamic.constants) {
                values.push(text(&evaluate(context.binder(), "SELECT CAST($1 AS STRING)", constant).await?)?);
            }
            dynamic.expand(&statement, values)
        });
        statement = expand.await?;
    }
    Ok(statement)
}
