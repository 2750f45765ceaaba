//! What holds for an object of every kind. A new kind must be given an example here.

use lakewarden_engine::policy_files::Directory;
use lakewarden_engine::{Engine, ErrorClass, Kind, Privilege};

use crate::lake::Lake;

/// What follows the name in its `CREATE`.
fn definition(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::Metastore => return None,
        Kind::Workspace | Kind::Catalog | Kind::Schema | Kind::Share | Kind::Recipient => "",
        Kind::ExternalLocation => "URL '$DATA'",
        Kind::StorageCredential => "WITH (type = 'aws', access_key_id = 'a', secret_access_key = 'b')",
        Kind::Table => "(n INT)",
        Kind::View | Kind::MaterializedView => "AS SELECT 1 AS n",
        Kind::Function => "() RETURN 1",
        Kind::Provider => {
            r#"USING PROFILE '{"shareCredentialsVersion": 1, "endpoint": "http://127.0.0.1:1", "bearerToken": "x"}'"#
        }
    })
}

/// Runs `check` in a new home for each kind, which holds one object of that kind, named `thing`.
fn for_each_kind(check: impl Fn(&Lake, Kind, &str)) {
    for (kind, definition) in Kind::ALL.iter().filter_map(|kind| Some((*kind, definition(*kind)?))) {
        let (lake, keyword) = (Lake::new(), kind.keyword());
        lake.admin(&format!(
            "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; ALTER METASTORE SET SHARING ON;
             CREATE {keyword} thing {definition}"
        ));
        check(&lake, kind, keyword);
    }
}

fn is_listed(lake: &Lake, who: &str, keyword: &str, name: &str) -> bool {
    lake.run(who, &format!("SHOW {keyword}S")).is_ok_and(|rows| rows.iter().any(|row| row.contains(name)))
}

#[test]
fn each_is_created_described_renamed_handed_over_and_dropped() {
    for_each_kind(|lake, kind, keyword| {
        assert!(is_listed(lake, "admin", keyword, "thing"), "{kind}");
        let again = lake.run("admin", &format!("CREATE {keyword} thing {}", definition(kind).unwrap())).unwrap_err();
        assert_eq!(again.class, ErrorClass::AlreadyExists(kind.namespace()));
        lake.admin(&format!("COMMENT ON {keyword} thing IS 'a remark'"));
        let extended = if kind.is_relation() { "EXTENDED" } else { "" };
        assert!(lake.admin(&format!("DESCRIBE {keyword} {extended} thing")).concat().contains("a remark"), "{kind}");
        // Workspaces always belong to admins.
        let owner = if kind == Kind::Workspace { "admin" } else { "ann" };
        lake.admin(&format!("ALTER {keyword} thing RENAME TO other"));
        if owner != "admin" {
            lake.admin(&format!("ALTER {keyword} other OWNER TO {owner}"));
        }
        assert!(is_listed(lake, owner, keyword, "other") && !is_listed(lake, "admin", keyword, "thing"), "{kind}");
        lake.run(owner, &format!("DROP {keyword} other{}", if kind.has_children() { " CASCADE" } else { "" })).unwrap();
        assert!(!is_listed(lake, "admin", keyword, "other"), "{kind}");
    });
}

#[test]
fn each_is_hidden_until_a_grant_and_only_its_manager_changes_it() {
    for_each_kind(|lake, kind, keyword| {
        if kind == Kind::Schema {
            lake.admin("REVOKE USE SCHEMA ON CATALOG main FROM ann");
        }
        assert!(!is_listed(lake, "ann", keyword, "thing"), "{kind}");
        if kind.main_privilege().applies_to(kind) {
            let grant = format!("{} ON {keyword} thing", kind.main_privilege());
            lake.admin(&format!("GRANT {grant} TO ann"));
            assert!(is_listed(lake, "ann", keyword, "thing"), "{kind}");
            assert!(lake.admin(&format!("SHOW GRANTS ann ON {keyword} thing")).concat().contains("thing"), "{kind}");
        } else {
            assert!(Privilege::ALL.iter().all(|privilege| !privilege.applies_to(kind)), "{kind}");
        }
        for change in ["DROP {} thing", "ALTER {} thing OWNER TO ann", "COMMENT ON {} thing IS 'x'"] {
            let refusal = lake.run("ann", &change.replace("{}", keyword)).unwrap_err();
            assert_eq!(refusal.class, ErrorClass::PermissionDenied, "{change} on a {kind}");
        }
    });
}

#[test]
fn each_comes_through_a_backup_and_through_policy_files() {
    for_each_kind(|lake, kind, keyword| {
        if kind.main_privilege().applies_to(kind) {
            lake.admin(&format!("GRANT {} ON {keyword} thing TO ann", kind.main_privilege()));
        }
        futures::executor::block_on(lake.engine.backup(&lake.path("backup"))).unwrap();
        Engine::restore(&lake.path("backup"), &lake.path("restored")).unwrap();
        let restored = Engine::open(lake.path("restored")).unwrap().contents().unwrap();
        assert!(restored.objects.iter().any(|object| object.kind() == kind && object.name.is("thing")), "{kind}");

        lake.engine.export(&lake.path("files")).unwrap();
        let mut draft = lake.engine.draft().unwrap();
        let problems = draft.stage(&Directory::read(&lake.path("files"), &[]).unwrap()).unwrap().to_string();
        let plan = draft.plan().map_err(|error| format!("{kind}: {problems}{error}")).unwrap();
        assert!(!plan.changes_access(), "{kind}");
    });
}
