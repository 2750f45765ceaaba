//! Statements about files, and about the upkeep of tables.

use crate::columns::FieldPath;
use lakewarden_policies::sql::ast::{Expr, Query, SetExpr};
use lakewarden_policies::sql::{Lexed, Token, syntax_error};
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::options::Options;
use crate::statement::{Statement, Target};

/// What the `SELECT` of a `COPY INTO` calls the files.
pub const COPIED_FILES: &str = "__lakewarden_files";

#[derive(Clone)]
pub enum MaintenanceTask {
    Truncate,
    /// To a version or a time.
    Restore(Box<TimeTravel>),
    /// `only` holds partition columns, comparisons and values.
    Optimize {
        only: Vec<(Name, String, String)>,
        rewrites: Rewrites,
    },
    Vacuum {
        hours: Option<f64>,
        dry_run: bool,
    },
}

/// Which files `OPTIMIZE` and `REORG` write again.
#[derive(Clone, PartialEq)]
pub enum Rewrites {
    /// Small ones, those with deleted rows, and in a clustered table those that are not yet clustered.
    Compact,
    /// Those of the partition with the most small files, if it has many.
    Crowded,
    /// All, in the order of these columns, or else of those that the table is clustered by.
    Sort(Vec<FieldPath>),
    /// Those that still hold deleted rows or dropped columns.
    Purge,
}

#[derive(Clone)]
pub enum TimeTravel {
    Version(Expr),
    Time(Expr),
}

#[derive(Clone)]
pub enum Undrop {
    Named(Target),
    WithId(ObjectId),
}

#[derive(Clone)]
pub struct CopyInto {
    pub table: Target,
    pub paths: Vec<String>,
    /// Reads [`COPIED_FILES`].
    pub select: Option<Box<Query>>,
    pub options: Options,
    pub force: bool,
    /// Whether the table gets the columns that only the files have.
    pub evolves: bool,
}

impl Cursor<'_> {
    /// `None` if the statement is of another kind.
    pub(crate) fn storage_statement(&mut self) -> Result<Option<Statement>> {
        Ok(Some(match () {
            _ if self.eat("COPY INTO") => Statement::CopyInto(self.copy_into()?),
            _ if self.eat("COPY") => self.copy_to()?,
            _ if self.eat("SYNC SCHEMA") => {
                let schema = self.named(Kind::Schema)?;
                self.expect("FROM")?;
                Statement::Sync { schema, url: self.string()?, dry_run: self.eat("DRY RUN") }
            }
            _ if self.eat("VALIDATE EXTERNAL LOCATION") => {
                Statement::ValidateLocation(self.named(Kind::ExternalLocation)?)
            }
            _ if self.eat("VALIDATE STORAGE CREDENTIAL") => {
                let credential = self.named(Kind::StorageCredential)?;
                self.expect("ON")?;
                self.eat("URL");
                Statement::ValidateCredential { credential, url: self.string()?, read_only: self.eat("READ ONLY") }
            }
            _ if self.eat_any(&["UNDROP TABLE", "UNDROP MATERIALIZED VIEW"]) => {
                Statement::Undrop(match self.eat("WITH ID") {
                    true => Undrop::WithId(ObjectId(self.number("an id from SHOW TABLES DROPPED")?)),
                    false => Undrop::Named(self.named(Kind::Table)?),
                })
            }
            _ if self.eat("REFRESH MATERIALIZED VIEW") => {
                Statement::Refresh { view: self.named(Kind::MaterializedView)?, full: self.eat("FULL") }
            }
            _ if self.eat("VACUUM DROPPED TABLES") => Statement::Purge { dry_run: self.eat("DRY RUN") },
            _ if self.eat("REFRESH TABLE") => Statement::Reopen(self.named(Kind::Table)?),
            _ if self.eat("ANALYZE TABLE") => self.analyze()?,
            _ if self.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) => {
                self.maintenance(|cursor| cursor.refuse(&["PARTITION"]).map(|()| MaintenanceTask::Truncate))?
            }
            _ if self.eat_any(&["RESTORE TABLE", "RESTORE"]) => self.maintenance(Self::restore)?,
            _ if self.eat("OPTIMIZE") => self.maintenance(Self::optimize)?,
            _ if self.eat_any(&["REORG TABLE", "REORG"]) => self.maintenance(Self::reorganize)?,
            _ if self.eat("CONVERT TO DELTA") => self.convert()?,
            _ if self.eat("VACUUM") => self.maintenance(Self::vacuum)?,
            _ => return Ok(None),
        }))
    }

    fn maintenance(&mut self, task: fn(&mut Self) -> Result<MaintenanceTask>) -> Result<Statement> {
        Ok(Statement::Maintenance { table: self.named(Kind::Table)?, task: task(self)? })
    }

    fn analyze(&mut self) -> Result<Statement> {
        let table = self.named(Kind::Table)?;
        self.refuse(&["PARTITION"])?;
        self.expect("COMPUTE STATISTICS")?;
        self.eat_any(&["NOSCAN", "FOR ALL COLUMNS"]);
        Ok(Statement::Analyze {
            table,
            columns: if self.eat("FOR COLUMNS") { self.list(Self::name)? } else { Vec::new() },
        })
    }

    pub(crate) fn time_travel(&mut self) -> Result<Option<TimeTravel>> {
        Ok(Some(match () {
            _ if self.eat("VERSION AS OF") => TimeTravel::Version(self.expression()?),
            _ if self.eat("TIMESTAMP AS OF") => TimeTravel::Time(self.expression()?),
            _ => return Ok(None),
        }))
    }

    fn restore(&mut self) -> Result<MaintenanceTask> {
        self.eat("TO");
        match self.time_travel()? {
            Some(moment) => Ok(MaintenanceTask::Restore(moment.into())),
            None => self.expected("VERSION AS OF or TIMESTAMP AS OF"),
        }
    }

    fn convert(&mut self) -> Result<Statement> {
        if !self.eat("PARQUET") || !self.eat_token(Token::Period) {
            return self.unsupported(
                "Converting a registered table",
                "Each is a Delta table already. For files, write parquet.`path`.",
            );
        }
        let path = self.word()?;
        // Only the number of each file's rows is collected either way.
        self.eat("NO STATISTICS");
        let column = |cursor: &mut Self| Ok(Column::new(cursor.word()?, cursor.data_type()?));
        Ok(Statement::Convert {
            path,
            partitions: if self.eat("PARTITIONED BY") { self.parenthesized(column)? } else { Vec::new() },
        })
    }

    fn reorganize(&mut self) -> Result<MaintenanceTask> {
        let only = self.partition_tests()?;
        self.expect("APPLY")?;
        self.parenthesized(|cursor| cursor.expect("PURGE"))?;
        Ok(MaintenanceTask::Optimize { only, rewrites: Rewrites::Purge })
    }

    fn partition_tests(&mut self) -> Result<Vec<(Name, String, String)>> {
        let mut only = Vec::new();
        while self.eat(if only.is_empty() { "WHERE" } else { "AND" }) {
            let (column, test) = (self.name()?, self.ahead(0));
            if !matches!(test, Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq) {
                return self.expected("a comparison of a partition column with a constant");
            }
            self.parser.advance_token();
            self.eat("DATE");
            only.push((column, test.to_string().replace("<>", "!="), self.plain_value()?));
        }
        Ok(only)
    }

    fn optimize(&mut self) -> Result<MaintenanceTask> {
        let (is_full, only) = (self.eat("FULL"), self.partition_tests()?);
        let rewrites = match () {
            _ if is_full => Rewrites::Sort(Vec::new()),
            _ if !self.eat("ZORDER BY") => Rewrites::Compact,
            _ if *self.ahead(0) == Token::LParen => Rewrites::Sort(self.parenthesized(Self::field_path)?),
            _ => Rewrites::Sort(self.list(Self::field_path)?),
        };
        Ok(MaintenanceTask::Optimize { only, rewrites })
    }

    fn vacuum(&mut self) -> Result<MaintenanceTask> {
        self.eat_any(&["FULL", "LITE"]);
        let hours = self.eat("RETAIN").then(|| self.number("a number of hours")).transpose()?;
        hours.map(|_| self.expect("HOURS")).transpose()?;
        Ok(MaintenanceTask::Vacuum { hours, dry_run: self.eat("DRY RUN") })
    }

    fn copy_into(&mut self) -> Result<CopyInto> {
        let table = self.named(Kind::Table)?;
        self.eat("BY NAME");
        self.expect("FROM")?;
        let mut select = None;
        if self.eat_token(Token::LParen) {
            self.expect("SELECT")?;
            let query = select.insert(Lexed::new(&format!("SELECT 1 FROM {COPIED_FILES}"))?.query()?);
            if let SetExpr::Select(select) = &mut *query.body {
                select.projection = self.lexed.respell(self.parser.parse_projection().map_err(syntax_error)?);
            }
            self.expect("FROM")?;
        }
        let path = self.string()?;
        select.as_ref().map(|_| self.expect_token(Token::RParen)).transpose()?;
        let (mut options, mut how, mut inside) = (Options::default(), Options::default(), Vec::new());
        while !self.at_end() {
            self.refuse(&["WITH", "VALIDATE"])?;
            match () {
                _ if self.sees("FILEFORMAT") => options.extend([("format", self.property()?.1)]),
                _ if self.sees("PATTERN") => inside.push(self.property()?.1),
                _ if self.eat("FILES") && self.eat_token(Token::Eq) => inside.extend(self.parenthesized(Self::string)?),
                _ if self.eat("FORMAT_OPTIONS") => options.extend(self.parenthesized(Self::property)?),
                _ if self.eat("COPY_OPTIONS") => how.extend(self.parenthesized(Self::property)?),
                _ => return self.expected("FILEFORMAT, FILES, PATTERN, FORMAT_OPTIONS or COPY_OPTIONS"),
            }
        }
        let (force, evolves) = (how.flag("force")?.unwrap_or(false), how.flag("mergeSchema")?.unwrap_or(false));
        how.finish()?;
        let below = |name: &String| format!("{}/{name}", path.trim_end_matches('/'));
        let paths = if inside.is_empty() { vec![path.clone()] } else { inside.iter().map(below).collect() };
        Ok(CopyInto { table, paths, select, options, force, evolves })
    }

    fn copy_to(&mut self) -> Result<Statement> {
        let query = match self.ahead(0) {
            Token::LParen => self.query()?,
            _ => Lexed::new(&format!("SELECT * FROM {}", self.source_of(Self::full_name)?))?.query()?,
        };
        self.expect("TO")?;
        let (path, mut options) = (self.string()?, Options::default());
        if self.eat("STORED AS") {
            options.extend([("format", self.word()?)]);
        }
        if self.eat_any(&["OPTIONS", "WITH"]) || *self.ahead(0) == Token::LParen {
            options.extend(self.parenthesized(|cursor| match cursor.ahead(1) {
                Token::Comma | Token::RParen => Ok((cursor.word()?, true.to_string())),
                _ => cursor.property(),
            })?);
        }
        Ok(Statement::CopyTo { query, path, options })
    }
}
