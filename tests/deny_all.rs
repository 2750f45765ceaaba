//! A principal without grants is denied every statement and every call, and none can be left out of these lists.

use std::collections::BTreeSet;

use futures::executor::block_on;
use lakewarden_engine::{AccountKind, ErrorClass, Import, ImportMode, Kind, Privilege, Result, Session};
use lakewarden_policies::FullName;
use lakewarden_sql::{
    Change, Definition, Dynamic, MaintenanceTask, PrincipalChange, SchemaChange, Sharing, SharingShow, Show, Statement,
    parse,
};

use crate::lake::{Lake, repository};
use crate::structure::sources;

const SET_UP: &str = "
    CREATE USER nobody; CREATE USER ann; CREATE GROUP hr; CREATE WORKSPACE secret_space; ALTER METASTORE SET SHARING ON;
    CREATE STORAGE CREDENTIAL secret_key WITH (type = 'aws', access_key_id = 'a', secret_access_key = 'b', region = 'r', endpoint = 'http://127.0.0.1:1');
    CREATE EXTERNAL LOCATION secret_folder URL '$DATA';
    CREATE CATALOG secret; CREATE SCHEMA secret.s; USE secret.s;
    CREATE TABLE t (n INT, s STRING); INSERT INTO t VALUES (1, 'secret');
    CREATE TABLE gone (n INT); DROP TABLE gone;
    CREATE VIEW v AS SELECT * FROM t; CREATE MATERIALIZED VIEW m AS SELECT n FROM t;
    CREATE FUNCTION f(s STRING) RETURN s; CREATE FUNCTION p(n INT) RETURN n > 0;
    CREATE SHARE secret_share; CREATE RECIPIENT secret_firm;
    CREATE PROVIDER secret_source USING PROFILE '{\"shareCredentialsVersion\": 1, \"endpoint\": \"http://127.0.0.1:1\", \"bearerToken\": \"x\"}';
    CREATE TOKEN FOR ann";

/// In an order in which an admin can run them.
const DENIED: &[&str] = &[
    "SELECT * FROM t",
    "SELECT * FROM v",
    "SELECT f('x')",
    "SELECT * FROM t VERSION AS OF 0",
    "SELECT * FROM system.access.audit",
    "EXPLAIN SELECT * FROM t",
    "PREPARE q AS SELECT * FROM t",
    "USE secret.s",
    "SET SESSION AUTHORIZATION admin",
    "SET WORKSPACE secret_space",
    "ALTER WORKSPACE secret_space SET DEFAULT CATALOG secret",
    "ALTER WORKSPACE secret_space OWNER TO hr",
    "ALTER METASTORE OWNER TO admins",
    "INSERT INTO t VALUES (2, 'b')",
    "UPDATE t SET n = n + 1",
    "DELETE FROM t WHERE n = 3",
    "MERGE INTO t USING (SELECT 1 AS n) o ON t.n = o.n WHEN MATCHED THEN DELETE",
    "COPY (SELECT 1 AS n, 'a' AS s) TO '$DATA/out.csv'",
    "SELECT * FROM read_files('$DATA/out.csv')",
    "COPY INTO t FROM '$DATA/out.csv' FILEFORMAT = CSV FORMAT_OPTIONS ('header' = 'true')",
    "OPTIMIZE t",
    "REORG TABLE t APPLY (PURGE)",
    "ALTER TABLE t CLUSTER BY (n)",
    "ALTER TABLE t RENAME COLUMN n TO m",
    "CREATE TABLE main.default.twin DEEP CLONE t",
    "CREATE TABLE main.default.twin LIKE t",
    "INSERT WITH SCHEMA EVOLUTION INTO t SELECT 1, 2",
    "COPY (SELECT 1 AS n) TO '$DATA/plain/a.parquet'",
    "CONVERT TO DELTA parquet.`$DATA/plain`",
    "VACUUM t",
    "TRUNCATE t",
    "RESTORE TABLE t TO VERSION AS OF 1",
    "REFRESH MATERIALIZED VIEW m",
    "UNDROP TABLE gone",
    "VACUUM DROPPED TABLES",
    "SYNC SCHEMA secret.s FROM '$DATA' DRY RUN",
    "VALIDATE EXTERNAL LOCATION secret_folder",
    "VALIDATE STORAGE CREDENTIAL secret_key ON 'gs://bucket'",
    "ALTER TABLE t ADD COLUMN o INT",
    "ALTER TABLE t DROP CONSTRAINT IF EXISTS c",
    "ALTER TABLE t ALTER COLUMN n DROP NOT NULL",
    "ALTER TABLE t SET TBLPROPERTIES (a = 'b')",
    "CREATE USER bob",
    "ALTER GROUP hr ADD USER bob",
    "ALTER GROUP hr DROP USER bob",
    "COMMENT ON USER bob IS 'x'",
    "ALTER USER bob DEACTIVATE",
    "ALTER USER nobody SET ATTRIBUTES (clearance = 9)",
    "REASSIGN OWNED BY bob TO ann",
    "SHOW GRANTS TO ann",
    "ALTER USER bob RENAME TO rob",
    "DROP USER rob",
    "REQUEST SELECT ON t COMMENT 'x'",
    "REJECT ACCESS REQUEST 1",
    "CREATE GOVERNED TAG level",
    "CLASSIFY TABLE t DRY RUN",
    "CREATE WORKSPACE w",
    "CREATE CATALOG c",
    "CREATE SCHEMA secret.other",
    "CREATE EXTERNAL LOCATION l URL '$DATA-other'",
    "CREATE STORAGE CREDENTIAL k WITH (type = 'aws', access_key_id = 'a', secret_access_key = 'b')",
    "CREATE SHARE sh",
    "CREATE TABLE u (n INT)",
    "CREATE MATERIALIZED VIEW m2 AS SELECT 1 AS n",
    "CREATE VIEW v2 AS SELECT 1 AS n",
    "CREATE FUNCTION f2() RETURN 1",
    "ALTER TABLE u OWNER TO ann",
    "ALTER TABLE u RENAME TO u2",
    "COMMENT ON TABLE t IS 'x'",
    "ALTER TABLE t SET TAGS ('a' = 'b')",
    "ALTER TABLE u2 SET ROW FILTER p ON (n)",
    "ALTER TABLE t ALTER COLUMN s DROP MASK",
    "CREATE POLICY o ON TABLE u2 ROW FILTER p TO ann FOR TABLES USING COLUMNS (1)",
    "DESCRIBE POLICY o ON TABLE u2",
    "DROP POLICY o ON TABLE u2",
    "ALTER CATALOG secret BIND WORKSPACE default",
    "ALTER CATALOG secret UNBIND WORKSPACE default",
    "ALTER WORKSPACE w ADD USER ann",
    "ALTER WORKSPACE w DROP USER ann",
    "ALTER VIEW v2 AS SELECT 2 AS n",
    "ALTER EXTERNAL LOCATION l SET READ ONLY",
    "ALTER STORAGE CREDENTIAL k WITH (type = 'aws', access_key_id = 'c', secret_access_key = 'd')",
    "ALTER EXTERNAL LOCATION l SET STORAGE CREDENTIAL k",
    "ALTER CATALOG secret UNSET MANAGED LOCATION",
    "ALTER CATALOG secret SET PROPERTIES (a = 'b')",
    "ALTER TAG pii SET PROPAGATING",
    "ALTER METASTORE TAKE OVER",
    "GRANT SELECT ON t TO ann",
    "DENY SELECT ON t TO ann",
    "REVOKE SELECT ON t FROM ann",
    "DROP TABLE u2",
    "CREATE TOKEN FOR ann",
    "SHOW TOKENS FOR ann",
    "SHOW TABLES IN secret.s",
    "SHOW COLUMNS IN t",
    "SHOW GRANTS ON t",
    "SHOW TAGS ON t",
    "SHOW TBLPROPERTIES t",
    "SHOW TABLES DROPPED IN secret.s",
    "SHOW CREATE TABLE t",
    "SHOW PARTITIONS t",
    "SHOW TABLE EXTENDED IN secret.s LIKE '*'",
    "SHOW FUNCTIONS",
    "DESCRIBE t AS JSON",
    "SELECT * FROM (DESCRIBE HISTORY t)",
    "REFRESH TABLE t",
    "ANALYZE TABLE t COMPUTE STATISTICS",
    "CREATE TEMPORARY VIEW o AS SELECT * FROM t",
    "CREATE TEMPORARY TABLE o AS SELECT * FROM t",
    "DECLARE o = (SELECT max(n) FROM t)",
    "EXECUTE IMMEDIATE 'SELECT * FROM IDENTIFIER(?)' USING 't'",
    "DESCRIBE t",
    "DESCRIBE USER ann",
    "DESCRIBE QUERY SELECT * FROM t",
    "DESCRIBE HISTORY t",
    "DESCRIBE DETAIL t",
    "CREATE RECIPIENT r",
    "ALTER RECIPIENT secret_firm ROTATE TOKEN",
    "ALTER RECIPIENT secret_firm SET PROPERTIES (a = 'b')",
    "ALTER SHARE secret_share ADD TABLE t",
    "GRANT SELECT ON SHARE secret_share TO RECIPIENT secret_firm",
    "SHOW ALL IN SHARE secret_share",
    "SHOW GRANTS TO RECIPIENT secret_firm",
    "SHOW SHARES IN PROVIDER secret_source",
    "CREATE PROVIDER other USING URL 'http://127.0.0.1:1'",
    "ALTER PROVIDER secret_source USING URL 'http://127.0.0.1:1'",
    "CREATE CATALOG theirs USING SHARE secret_source.x",
    "REFRESH CATALOG secret",
];

/// These need no grant, or find nothing. They may change nothing, and may name nothing of the set-up.
const HARMLESS: &[&str] = &[
    "SELECT 1",
    "EXECUTE unknown",
    "DEALLOCATE ALL",
    "SET spark.databricks.delta.retentionDurationCheck.enabled = false",
    "DROP TOKEN 1",
    "ROLLBACK",
    "SHOW STATEMENTS",
    "CANCEL STATEMENT '1'",
    "SHOW CATALOGS",
    "SHOW SYSTEM FUNCTIONS",
    "SHOW GROUPS",
    "SHOW ACCESS REQUESTS",
    "SHOW GOVERNED TAGS",
    "SHOW PROPAGATING TAGS",
    "SHOW UNPROTECTED COPIES",
    "SEARCH 'secret'",
    "SELECT * FROM system.information_schema.tables",
];

/// A new variant breaks the `match`. Once it is listed, the test asks for a statement that has it.
macro_rules! variants {
    ($function:ident, $enum:ident: $($variant:ident)+) => {
        fn $function(value: Option<&$enum>) -> Vec<&'static str> {
            match value {
                $(Some($enum::$variant { .. }) => vec![concat!(stringify!($enum), "::", stringify!($variant))],)+
                None => vec![$(concat!(stringify!($enum), "::", stringify!($variant))),+],
            }
        }
    };
}

variants!(statements, Statement: Query Explain Insert Merge AlterSchema Maintenance Refresh Undrop Purge CopyInto CopyTo
    Import Convert Sync ValidateLocation ValidateCredential Reopen Analyze Session Transaction Cancel Prepare Execute Deallocate Use SetAuthorization
    SetWorkspace Principal Create Alter Drop Grant Show Sharing CreateToken DropToken TakeOver Propagate Steward Classify);
variants!(shows, Show: Objects Principals Columns Grants Policies Tags Object Principal Tokens Sharing PropagatingTags Statements
    UnprotectedCopies Search Query Properties History Detail Dropped Functions Definition Partitions Extended Json GrantsTo AccessRequests GovernedTags);
variants!(changes, Change: Owner Rename Comment Tags RowFilter Mask CreatePolicy DropPolicy Bind Unbind Admit Expel DefaultCatalog
    ViewBody ReadOnly Credential UseCredential ManagedLocation Properties);
variants!(definitions, Definition: Workspace Catalog Schema Location Credential Sharing Table MaterializedView View Function);
variants!(schema_changes, SchemaChange: Add DropConstraint Fields Cluster Properties);
variants!(tasks, MaintenanceTask: Optimize Vacuum Truncate Restore);
variants!(principal_changes, PrincipalChange: Create Drop AddMembers DropMembers Comment Active Attributes Rename);
variants!(sharing, Sharing: CreateRecipient RotateToken AlterRecipient AlterShare Grant CreateProvider AlterProvider
    CreateCatalog RefreshCatalog);
variants!(sharing_shows, SharingShow: Contents GrantsTo SharesIn);

fn variants_in(statement: &Statement) -> Vec<&'static str> {
    let inner = match statement {
        Statement::Show(show @ Show::Sharing(inner)) => [shows(Some(show)), sharing_shows(Some(inner))].concat(),
        Statement::Show(show) => shows(Some(show)),
        Statement::Alter { change, .. } => changes(Some(change)),
        Statement::Create(create) => definitions(Some(&create.definition)),
        Statement::AlterSchema { change, .. } => schema_changes(Some(change)),
        Statement::Maintenance { task, .. } => tasks(Some(task)),
        Statement::Principal { change, .. } => principal_changes(Some(change)),
        Statement::Sharing(inner) => sharing(Some(inner)),
        _ => Vec::new(),
    };
    [statements(Some(statement)), inner].concat()
}

fn session_of(lake: &Lake, who: &str) -> Session {
    let mut session = lake.engine.session(who, "default").unwrap();
    session.set_schema("secret", "s").unwrap();
    session
}

#[test]
fn every_kind_of_statement_is_listed() {
    let parsed = DENIED
        .iter()
        .chain(HARMLESS)
        .filter(|text| Dynamic::of(text).is_none())
        .map(|text| parse(text).map_err(|error| (text, error)).unwrap().0);
    let listed: BTreeSet<_> =
        parsed.chain([Statement::Import(Import::new("", ""))]).flat_map(|statement| variants_in(&statement)).collect();
    let all = [
        statements(None),
        shows(None),
        changes(None),
        definitions(None),
        schema_changes(None),
        tasks(None),
        principal_changes(None),
        sharing(None),
        sharing_shows(None),
    ];
    let missing: Vec<_> = all.concat().into_iter().filter(|variant| !listed.contains(variant)).collect();
    assert!(missing.is_empty(), "Add a statement to DENIED for each of {missing:?}.");
}

#[test]
fn every_statement_is_denied_without_a_grant() {
    let (lake, mut faults) = (Lake::new(), Vec::new());
    lake.admin(SET_UP);
    let run = |session: &mut Session, text: &str| -> Result<String> {
        let batches = block_on(session.script(&text.replace("$DATA", lake.path("data").to_str().unwrap())))?;
        Ok(batches.iter().flat_map(crate::lake::lines).collect::<Vec<_>>().join("\n"))
    };
    let as_nobody = |text: &str| {
        let before = lake.engine.version().unwrap();
        let outcome = run(&mut session_of(&lake, "nobody"), text);
        assert_eq!(lake.engine.version().unwrap(), before, "{text}");
        outcome
    };
    for text in HARMLESS {
        let said = as_nobody(text).unwrap_or_else(|error| error.message);
        faults.extend(said.contains("secret").then(|| format!("{text} gives {said}")));
    }
    std::fs::create_dir(lake.path("data-other")).unwrap();
    for text in DENIED {
        match as_nobody(text) {
            Err(error) if error.class == ErrorClass::PermissionDenied => {}
            other => faults.push(format!("{text} gives {other:?}")),
        }
        // A denial for an admin too would say nothing about grants.
        if let Err(error) = run(&mut session_of(&lake, "admin").with_identity_switching(), text)
            && matches!(error.class, ErrorClass::PermissionDenied | ErrorClass::NotFound(_))
        {
            faults.push(format!("{text} gives an admin {error}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The calls that need no grant: they set up the session, or pass on SQL, which the test above covers.
const OPEN_CALLS: &str = "begin check commit committing control delegate detach discard_temporary for_postgres for_raw_rows fork \
    has_identity_of impact is_in_transaction \
    join metastore_version principal record refuse renew require_no_transaction rollback schema \
    script set_origin set_schema set_time_limit set_transaction_mode split sql viewer \
    with_identity_switching workspace";

type Call = (&'static str, Result<String>);

async fn calls(session: &mut Session, table: i64, user: i64, file: &str) -> Vec<Call> {
    macro_rules! each {
        ($($call:ident($($argument:expr),*) $(.$wait:tt)? $(=> $shown:expr)?;)+) => {
            vec![$((stringify!($call), session.$call($($argument),*)$(.$wait)?.map(each!(@shown $($shown)?))),)+]
        };
        (@shown) => { |_| "secret".to_owned() };
        (@shown $shown:expr) => { $shown };
    }
    let (t, names) = ("secret.s.t", |entries: Vec<lakewarden_engine::Entry>| {
        entries.iter().map(|entry| entry.name.join(".")).collect::<String>()
    });
    each! {
        describe("SELECT * FROM t").await;
        execute(parse("SHOW GRANTS ON TABLE t").unwrap().0).await;
        require(Privilege::ReadPolicies, "getModule").await;
        check_import("secret.s.new", ImportMode::Create).await;
        import(Import::new(file, "secret.s.new")).await;
        visible_names("") => |names| names.concat();
        children("secret", "").await;
        search("secret").await => |items| serde_json::to_string(&items).unwrap();
        profile(Kind::Table, t).await;
        readers(t, "").await;
        view_as(t, "ann").await;
        lineage(t).await;
        view_as_in(t, "ann", "default").await;
        usage(Kind::Table, t, 1).await;
        preview("GRANT SELECT ON TABLE secret.s.t TO ann").await;
        entry(Kind::Table, &["secret", "s", "t"]).await;
        entries(Kind::Table, &["secret", "s"], "", 10).await => names;
        outline(Kind::Table, |_| true).await => names;
        table_access(table, false).await;
        survey("load", &FullName::parse(t).unwrap()).await;
        survey_again("read", &FullName::parse(t).unwrap()).await;
        accounts(AccountKind::User, None).await;
        account(AccountKind::User, user).await;
        create_account(AccountKind::User, "new".to_owned(), |_| Ok(())).await;
        edit_account(AccountKind::User, user, |_| Ok(())).await;
        drop_account(AccountKind::User, user).await;
    }
}

#[test]
fn every_call_is_denied_without_a_grant_or_shows_nothing() {
    let lake = Lake::new();
    lake.admin(&format!("{SET_UP}; CREATE USER leaver; GRANT EXTERNAL USE SCHEMA ON SCHEMA secret.s TO admin"));
    let file = lake.path("rows.csv");
    std::fs::write(&file, "n\n1\n").unwrap();
    let mut admin = session_of(&lake, "admin");
    let table = block_on(admin.entry(Kind::Table, &["secret", "s", "t"])).unwrap().id;
    let user = block_on(admin.accounts(AccountKind::User, Some("leaver".to_owned()))).unwrap()[0].id;

    let before = lake.engine.version().unwrap();
    let refused = block_on(calls(&mut session_of(&lake, "nobody"), table, user, file.to_str().unwrap()));
    assert_eq!(lake.engine.version().unwrap(), before);
    for ((call, refused), (_, allowed)) in
        refused.iter().zip(block_on(calls(&mut admin, table, user, file.to_str().unwrap())))
    {
        assert!(allowed.as_ref().is_ok_and(|shown| shown.contains("secret")), "{call} gives an admin {allowed:?}");
        match refused {
            Ok(shown) => assert!(!shown.contains("secret"), "{call} gives {shown}"),
            Err(error) => {
                assert!(
                    matches!(error.class, ErrorClass::PermissionDenied | ErrorClass::NotFound(_)),
                    "{call}: {error}"
                );
            }
        }
    }

    let listed: BTreeSet<_> = refused.iter().map(|(call, _)| *call).chain(OPEN_CALLS.split(' ')).collect();
    let files = sources(&repository().join("host/engine/src"));
    let blocks = files.values().flat_map(|text| text.split("\nimpl Session {").skip(1));
    let lines = blocks.flat_map(|rest| rest.split("\n}").next().unwrap().lines());
    let signatures =
        lines.filter_map(|line| line.strip_prefix("    pub fn ").or(line.strip_prefix("    pub async fn ")));
    let public: BTreeSet<_> = signatures.map(|rest| rest.split(['(', '<']).next().unwrap()).collect();
    assert_eq!(listed, public, "Each public method of Session belongs in `calls` or in OPEN_CALLS.");
}
