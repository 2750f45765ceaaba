import re

import pytest
from playwright.sync_api import expect


def test_who_read_salaries_and_under_which_rule(emil):
    emil.run("SELECT max(salary) AS top_pay FROM acme.people.staff")
    expect(emil.rows("Result")).to_have_count(1)
    emil.follow_link_of("admin")
    emil.page.get_by_role("link", name="Audit", exact=True).click()
    emil.page.get_by_label("Principal").fill("Emil")
    emil.page.get_by_label("Object or column").fill("staff.salary")
    emil.page.get_by_label("Outcome").select_option("Allowed")
    emil.button("Apply").click()
    assert emil.cells("Events")[0][1:] == ["emil", "query", "Allowed", "acme.people.staff"]
    emil.rows("Events").first.get_by_role("button").click()
    for fact in ["top_pay", "Decided by", "own_region", "hide_amount", "Policy version"]:
        expect(emil.rows("Events").nth(1)).to_contain_text(fact)
    emil.photograph("audit-event")
    emil.page.reload()
    expect(emil.page.get_by_label("Object or column")).to_have_value("staff.salary")


def test_the_chart_counts_denials_and_leads_to_them(visitor, demo):
    demo.add_user("prowler")
    visitor.follow_link_of("prowler")
    for table in ["acme.people.staff", "acme.sales.orders", "acme.sales.revenue"]:
        visitor.run(f"SELECT * FROM {table}")
        expect(visitor.page.get_by_role("alert")).to_contain_text(table)
    visitor.follow_link_of("admin")
    visitor.go("audit", principal="prowler")
    expect(visitor.page.get_by_role("figure")).to_contain_text("3 denials in 30 days")
    visitor.photograph("audit")
    with visitor.redrawing():
        visitor.page.get_by_role("figure").get_by_role("link").last.click()
    expect(visitor.page.get_by_role("figure")).to_contain_text("in 1 day")
    assert {(row[1], row[3]) for row in visitor.cells("Events")} == {("prowler", "Denied")}


def test_new_events_do_not_shift_the_next_page(admin, demo):
    demo.admin(";".join(f"SELECT {number} FROM acme.sales.customers LIMIT 0" for number in range(60)))
    admin.go("audit")
    expect(admin.rows("Events")).to_have_count(50)
    demo.admin("SELECT 1; SELECT 2")
    admin.button("Show more").click()
    expect(admin.rows("Events")).not_to_have_count(50)
    events = admin.page.locator("dt:text-is('Event') + dd").all_text_contents()
    assert len(set(events)) == len(events) > 60


def test_periods_without_events(admin):
    admin.go("audit", **{"from": "2001-01-01", "to": "2001-01-07"})
    expect(admin.heading("No events match")).to_be_visible()
    expect(admin.page.get_by_role("figure")).to_contain_text("0 denials in 7 days")
    admin.go("audit", **{"from": "2001-01-07", "to": "2001-01-01"})
    expect(admin.heading("The period ends before it starts")).to_be_visible()


def test_the_audit_is_closed_to_others(emil):
    emil.page.get_by_role("link", name="Audit", exact=True).click()
    expect(emil.heading("You do not have permission")).to_be_visible()


def test_a_column_finds_the_denials_that_asked_for_it(visitor, demo):
    demo.add_user("curious")
    visitor.follow_link_of("curious")
    for columns in ["salary", "*", "region"]:
        with visitor.page.expect_response("**/query"):
            visitor.run(f"SELECT {columns} FROM acme.people.staff")
        expect(visitor.page.get_by_role("alert")).to_be_visible()
    visitor.follow_link_of("admin")
    for column in ["salary", "staff.salary"]:
        with visitor.redrawing():
            visitor.go("audit", principal="curious", object=column)
        assert [row[3] for row in visitor.cells("Events")] == ["Denied", "Denied"]


def test_a_query_cut_at_the_limit_is_no_error(visitor, demo):
    demo.add_user("skimmer")
    visitor.follow_link_of("skimmer")
    visitor.run("SELECT id FROM range(100000)")
    expect(visitor.main).to_contain_text("past the limit")
    visitor.follow_link_of("admin")
    visitor.go("audit", principal="skimmer", action="query")
    visitor.rows("Events").first.get_by_role("button").click()
    assert visitor.cells("Events")[0][3] == "Allowed"
    expect(visitor.rows("Events").nth(1)).to_contain_text("range(100000)")
    expect(visitor.rows("Events").nth(1)).not_to_contain_text(re.compile("Ended early|cancel|Error", re.IGNORECASE))


@pytest.mark.parametrize(("reader", "term"), [("hana", "Masks not applied"), ("emil", "Masks applied")])
def test_a_mask_is_listed_by_what_it_showed(admin, demo, reader, term):
    demo.sql("SELECT salary FROM acme.people.staff", reader)
    admin.go("audit", principal=reader, object="staff.salary")
    admin.rows("Events").first.get_by_role("button").click()
    expect(admin.rows("Events").nth(1).locator("dt:has(+ dd:has-text('hide_amount'))")).to_have_text([term])


def test_an_auditor_who_sees_no_table_can_filter_by_a_column(visitor, demo):
    demo.add_user("inspector")
    demo.admin("""
        GRANT USE CATALOG, USE SCHEMA ON CATALOG system TO inspector; GRANT SELECT ON system.access.audit TO inspector;
        SELECT euros FROM finance.planning.rates
    """)
    visitor.follow_link_of("inspector")
    visitor.go("audit", principal="admin", object="rates.euros")
    assert visitor.cells("Events")[0][4] == "finance.planning.rates"
