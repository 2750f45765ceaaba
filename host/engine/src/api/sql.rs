//! Statements that are given as text.

use crate::commands::temporary::{objects_mut, written_by};
use datafusion::arrow::datatypes::SchemaRef;
use lakewarden_audit::without_secrets;
use lakewarden_policies::Result;
use lakewarden_policies::bail;
use lakewarden_query::table_at;
use lakewarden_query::{evaluate, text};
use lakewarden_sql::Statement;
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

    /// What a statement would do, by its form and the session's temporary objects.
    pub async fn impact(&self, statement: &str) -> Result<Impact> {
        let (text, settings) = (expanded(self, statement).await?, self.settings.clone());
        let impact = async move {
            match parse(&text)?.0 {
                Statement::Drop { target, .. } if settings.objects.find(target.kind, &target.name).is_some() => {
                    Ok(Impact::ChangesSession)
                }
                statement if written_by(&settings, &statement).is_some() => Ok(Impact::ChangesSession),
                statement => statement.impact(&settings.prepared),
            }
        };
        self.engine.spawn(impact).finish().await
    }

    /// Drops the session's variables and temporary objects.
    pub fn discard_temporary(&mut self) {
        let objects = objects_mut(&mut self.settings);
        (objects.temporaries, objects.variables) = Default::default();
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
        // The port has respelled the statement, and could not respell the one in its text.
        if dynamic.is_immediate() && session.settings.is_postgres {
            bail!(
                UnsupportedStatement,
                "EXECUTE IMMEDIATE is not supported on the PostgreSQL port. Use PREPARE and EXECUTE."
            );
        }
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
            dynamic.expand(&statement, values, |path| table_at(context.stores(), path))
        });
        statement = expand.await?;
    }
    Ok(statement)
}
