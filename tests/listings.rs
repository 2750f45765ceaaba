//! Listings of a schema that is long enough to be searched from the viewer's grants.

use futures::executor::block_on;

use crate::lake::Lake;

fn permit(resource: &str) -> String {
    format!(r#"@id("r") permit (principal == User::"ann", action == Action::"select", resource {resource});"#)
}

#[test]
fn each_way_to_see_a_table_shows_it_in_a_long_schema() {
    let lake = Lake::new();
    let mut admin = lake.engine.session("admin", "default").unwrap();
    admin.begin().unwrap();
    let views: String = (0..210).map(|number| format!("CREATE VIEW v{number} AS SELECT 1 AS n;")).collect();
    block_on(admin.script(&views)).unwrap();
    block_on(admin.commit()).unwrap();
    lake.admin("CREATE USER ann; CREATE GROUP team; ALTER GROUP team ADD USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann");
    let shown = || lake.run("ann", "SHOW TABLES").unwrap().len();
    for (change, count) in [
        ("SELECT 1", 0),
        ("GRANT SELECT ON v7 TO team; GRANT SELECT ON v7 TO ann", 1),
        ("ALTER VIEW v8 OWNER TO team", 2),
        ("GRANT SELECT ON v9 TO team; DENY SELECT ON v9 TO ann", 2),
        ("GRANT SELECT ON SCHEMA default TO team", 209),
        ("REVOKE SELECT ON SCHEMA default FROM team; GRANT BROWSE ON CATALOG main TO ann", 210),
        ("REVOKE BROWSE ON CATALOG main FROM ann; ALTER SCHEMA default OWNER TO ann", 210),
        ("ALTER SCHEMA default OWNER TO admin", 2),
    ] {
        lake.admin(change);
        assert_eq!(shown(), count, "{change}");
    }
    for (resource, count) in [(r#"== Table::"main.default.v1""#, 3), (r#"in Catalog::"main""#, 209)] {
        lake.apply(&[("r.cedar", &permit(resource))]).unwrap();
        assert_eq!(shown(), count, "{resource}");
    }
}
