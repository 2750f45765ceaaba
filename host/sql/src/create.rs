//! `CREATE`.

use lakewarden_policies::sql::{Token, quote_name, quote_string};
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::credential::Credential;
use crate::session::SessionChange;
use crate::statement::{Create, Definition, IfExists, ModuleSource, PrincipalChange, Statement, WasmDefinition};

impl Cursor<'_> {
    pub(crate) fn create(&mut self) -> Result<Statement> {
        let replace = self.eat("OR REPLACE");
        if self.eat("POLICY") {
            let if_exists = self.if_exists(replace)?;
            return self.create_policy(if_exists);
        }
        if let Some(kind) = self.principal_kind().filter(|_| !replace) {
            let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.principal()?);
            let members = if self.eat("WITH") { self.members()? } else { Vec::new() };
            let change = PrincipalChange::Create { if_not_exists, members, comment: self.comment()? };
            return Ok(Statement::Principal { kind, name, change });
        }
        let is_temporary = self.eat_any(&["TEMPORARY", "TEMP"]);
        if is_temporary && !["VIEW", "TABLE", "FUNCTION"].iter().any(|kind| self.sees(kind)) {
            return self.expected("VIEW, TABLE or FUNCTION");
        }
        let kind = if self.eat("EXTERNAL TABLE") { Kind::Table } else { self.object_kind()? };
        if replace && !kind.is_relation() && kind != Kind::Function {
            bail!(ParseSyntaxError, "OR REPLACE applies to tables, views, functions and policies.");
        }
        let (if_exists, target) = (self.if_exists(replace)?, self.named(kind)?);
        let mut create = Create::new(target, if_exists, Definition::Schema);
        if matches!(kind, Kind::Recipient | Kind::Provider) || (kind == Kind::Catalog && self.sees("USING SHARE")) {
            return self.create_for_sharing(create).map(Statement::from);
        }
        create.definition = match kind {
            Kind::Share => Definition::Sharing(Privilege::CreateShare),
            Kind::Table => Definition::Table(Box::new(self.table(&mut create)?)),
            Kind::MaterializedView => Definition::MaterializedView(Box::new(self.table(&mut create)?)),
            Kind::StorageCredential => Definition::Credential(self.expect("WITH").and_then(|()| self.credential())?),
            Kind::View => self.view(&mut create)?,
            Kind::Function => self.function(&mut create)?,
            Kind::ExternalLocation => self.location(&mut create)?,
            Kind::Catalog => Definition::Catalog,
            Kind::Workspace => Definition::Workspace,
            Kind::Schema => Definition::Schema,
            Kind::Metastore | Kind::Recipient | Kind::Provider => bail!(InternalError, "A {kind} is not created here."),
        };
        while self.common_clause(&mut create)? {}
        self.refuse(&["LOCATION"])?;
        Ok(if is_temporary { SessionChange::Create(Box::new(create)).into() } else { Statement::Create(create) })
    }

    fn if_exists(&mut self, replace: bool) -> Result<IfExists> {
        Ok(match (replace, self.eat("IF NOT EXISTS")) {
            (true, true) => bail!(ParseSyntaxError, "Use OR REPLACE or IF NOT EXISTS, not both."),
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        })
    }

    pub(crate) fn common_clause(&mut self, create: &mut Create) -> Result<bool> {
        if let Some(comment) = self.comment()? {
            create.comment = Some(comment);
        } else if self.eat_any(&["TBLPROPERTIES", "WITH DBPROPERTIES", "WITH PROPERTIES"]) {
            create.properties.extend(self.parenthesized(Self::property)?);
        } else if matches!(create.target.kind, Kind::Catalog | Kind::Schema) && self.eat("MANAGED LOCATION") {
            create.managed_location = Some(self.string()?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn location(&mut self, create: &mut Create) -> Result<Definition> {
        self.expect("URL")?;
        let (url, mut credential) = (self.string()?, None);
        if self.eat("WITH") {
            self.expect_token(Token::LParen)?;
            self.eat("STORAGE");
            self.expect("CREDENTIAL")?;
            credential = Some(self.named(Kind::StorageCredential)?);
            self.expect_token(Token::RParen)?;
        }
        self.common_clause(create)?;
        Ok(Definition::Location { url, credential, read_only: self.eat("READ ONLY") })
    }

    pub(crate) fn credential(&mut self) -> Result<Credential> {
        let options = self.parenthesized(Self::property)?;
        Credential::new(options.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect())
    }

    fn view(&mut self, create: &mut Create) -> Result<Definition> {
        let column = |cursor: &mut Self| {
            let mut column = Column::new(cursor.word()?, "");
            column.comment = cursor.comment()?;
            Ok(column)
        };
        let columns = if *self.ahead(0) == Token::LParen { self.parenthesized(column)? } else { Vec::new() };
        while self.common_clause(create)? {}
        self.expect("AS")?;
        Ok(Definition::View { columns, text: self.source_of(Self::query)?.to_owned() })
    }

    fn function(&mut self, create: &mut Create) -> Result<Definition> {
        let parameters = self.parenthesized(|cursor| {
            let mut parameter = Parameter::new(cursor.name()?, cursor.data_type()?);
            if cursor.eat("DEFAULT") {
                parameter.default = Some(cursor.source_of(Self::expression)?.to_owned());
            }
            cursor.comment()?;
            Ok(parameter)
        })?;
        let returns = match () {
            _ if self.eat("RETURNS TABLE") => self.result_columns()?,
            _ if self.eat("RETURNS") => self.data_type()?,
            _ => String::new(),
        };
        let traits = [
            "LANGUAGE SQL",
            "DETERMINISTIC",
            "NOT DETERMINISTIC",
            "CONTAINS SQL",
            "READS SQL DATA",
            "SQL SECURITY DEFINER",
        ];
        while self.eat_any(&traits) || self.common_clause(create)? {}
        if self.eat("LANGUAGE WASM") {
            if returns.is_empty() {
                bail!(ParseSyntaxError, "A Wasm function needs RETURNS and a type, before LANGUAGE WASM.");
            }
            while self.eat_any(&["DETERMINISTIC", "NOT DETERMINISTIC"]) || self.common_clause(create)? {}
            let own_name = create.target.name.0.last().map(Name::as_str).unwrap_or_default();
            return Ok(Definition::Function {
                parameters,
                returns,
                text: String::new(),
                wasm: Some(self.wasm(own_name)?),
            });
        }
        if self.sees("LANGUAGE") {
            bail!(UnsupportedStatement, "Functions are written in SQL, or with LANGUAGE WASM.");
        }
        self.expect("RETURN")?;
        Ok(Definition::Function { parameters, returns, text: self.rest()?, wasm: None })
    }

    fn result_columns(&mut self) -> Result<String> {
        let column = |cursor: &mut Self| {
            let (name, data_type) = (quote_name(&cursor.word()?), cursor.data_type()?);
            let comment = cursor.comment()?.map(|comment| format!(" COMMENT {}", quote_string(&comment)));
            Ok(format!("{name} {data_type}{}", comment.unwrap_or_default()))
        };
        Ok(Function::table_of(&if *self.ahead(0) == Token::LParen { self.parenthesized(column)? } else { Vec::new() }))
    }

    fn wasm(&mut self, own_name: &str) -> Result<WasmDefinition> {
        let handler = |cursor: &mut Self| cursor.eat("HANDLER").then(|| cursor.word_or_string()).transpose();
        let before = handler(self)?;
        self.expect("AS")?;
        let source = match self.ahead(0) {
            Token::HexStringLiteral(digits) => {
                self.parser.advance_token();
                ModuleSource::Bytes(hex::decode(digits).map_err(|error| {
                    ErrorClass::ParseSyntaxError.error(format_args!("The module's bytes: {error}."))
                })?)
            }
            _ => ModuleSource::Path(self.string()?),
        };
        let handler = if before.is_some() { before } else { handler(self)? };
        Ok(WasmDefinition { source, handler: handler.unwrap_or_else(|| own_name.to_owned()) })
    }
}
