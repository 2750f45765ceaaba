from playwright.sync_api import expect


def test_readers_unread_tables_and_unused_grants(admin, demo):
    demo.admin("""
        CREATE CATALOG used; USE CATALOG used; CREATE TABLE busy (n INT); CREATE TABLE idle (n INT);
        GRANT USE CATALOG, USE SCHEMA ON CATALOG used TO `account users`;
        GRANT SELECT ON busy TO eu, ivan; GRANT ALL PRIVILEGES ON idle TO hr
    """)
    demo.sql("SELECT * FROM used.default.busy; SELECT n FROM used.default.busy", "emil")
    for kind, name in [("schema", "used.default"), ("catalog", "used")]:
        with admin.redrawing():
            admin.open(name, "usage", kind)
        ((principal, _, client, statements, _),) = admin.cells("Reads")
        assert (principal, client.split("/")[0], statements) == ("emil", "Python-urllib", "2")
        assert admin.cells("Unread") == [["used.default.idle", "Table"]]
        assert sorted(row[:3] for row in admin.cells("Unused grants")) == [
            ["hr", "ALL PRIVILEGES", "used.default.idle"],
            ["ivan", "SELECT", "used.default.busy"],
        ]
    expect(admin.main).to_contain_text("Any earlier use is not counted")
    admin.photograph("usage")
    with admin.page.expect_request("**/usage?*days=7"):
        admin.page.get_by_label("Period").select_option("The last 7 days")
    admin.button("Revoke SELECT of ivan").click()
    assert admin.cells("Effects") == [["ivan", "LosesSELECT", "table used.default.busy"]]
    admin.apply()
    expect(admin.rows("Unused grants")).to_have_count(1)
    admin.open("used.default.idle", "usage")
    expect(admin.main).to_contain_text("Nobody has read it")


def test_it_takes_both_management_and_the_audit(visitor, demo):
    demo.add_user("keeper")
    demo.admin("CREATE TABLE acme.default.kept (n INT); ALTER TABLE acme.default.kept OWNER TO keeper")
    visitor.follow_link_of("keeper")
    visitor.open("acme.default.kept", "usage")
    expect(visitor.heading("You do not have permission")).to_be_visible()


def test_looking_at_a_table_is_no_use_of_it(emil, demo):
    demo.admin("CREATE TABLE acme.default.admired (n INT); GRANT SELECT ON acme.default.admired TO emil")
    emil.open("acme.default.admired", "access")
    expect(emil.page.get_by_label("Decision")).to_be_visible()
    emil.follow_link_of("admin")
    emil.open("acme.default.admired", "access")
    expect(emil.rows("Readers")).to_have_count(2)
    emil.choose_tab("Usage")
    assert [row[0] for row in emil.cells("Unused grants")] == ["emil"]
    expect(emil.main).to_contain_text("Nobody has read it")
