"""Asking for access, and answering."""

from playwright.sync_api import expect

REASON = "<img src=x onerror=alert(1)> quarter's end"


def ask(visitor, values):
    visitor.button("Request access").click()
    visitor.fill(values)
    sql = visitor.review()
    visitor.button("Apply").click()
    visitor.button("Close").click()
    return sql


def test_access_is_asked_for_and_approved_step_by_step(visitor, demo):
    demo.add_user("asker")
    demo.admin("""
        CREATE CATALOG vault; CREATE TABLE vault.default.gold AS SELECT 79 AS n;
        GRANT BROWSE, USE CATALOG ON CATALOG vault TO asker
    """)
    for wish, gain in [
        ("USE SCHEMA ON SCHEMA vault.default", "USE SCHEMA"),
        ("SELECT ON TABLE vault.default.gold", "SELECT"),
    ]:
        visitor.follow_link_of("asker")
        visitor.open("vault.default.gold")
        expect(visitor.main).to_contain_text("You cannot read it")
        visitor.photograph("denied")
        assert ask(visitor, {"Reason": REASON}).startswith(f"REQUEST {wish} FOR 7 DAYS COMMENT '<img")
        visitor.follow_link_of("admin")
        visitor.page.get_by_role("link", name="Requests").click()
        request = visitor.rows("Open requests").filter(has_text="asker")
        expect(request).to_contain_text(f"for 7 days{REASON}")
        visitor.photograph("requests")
        request.get_by_role("button", name="Approve").click()
        assert visitor.cells("Effects")[0][:2] == ["asker", f"Gains{gain}"]
        visitor.apply()
        expect(visitor.rows("Answered requests").first).to_contain_text("Approvedby admin")
    assert demo.sql("SELECT n FROM vault.default.gold", "asker") == [{"n": "79"}]
    assert demo.admin("SHOW GRANTS ON vault.default.gold")[0]["Until"]


def test_a_request_is_withdrawn_or_rejected(emil):
    emil.open("acme.people.staff")
    for reason in ["first", "second"]:
        values = {"Privilege": "MODIFY on acme.people.staff", "Days (empty for no end)": "", "Reason": reason}
        assert ask(emil, values) == f"REQUEST MODIFY ON TABLE acme.people.staff COMMENT '{reason}'"
    emil.go("requests")
    expect(emil.rows("Open requests").get_by_role("button")).to_have_text(["Withdraw", "Withdraw"])
    emil.rows("Open requests").first.get_by_role("button").click()
    emil.apply()
    emil.follow_link_of("admin")
    emil.page.set_viewport_size({"width": 360, "height": 740})
    emil.go("requests")
    emil.photograph("phone-requests")
    emil.rows("Open requests").filter(has_text="second").get_by_role("button", name="Reject").click()
    expect(emil.dialog).to_contain_text("Nobody gains or loses")
    emil.apply()
    expect(emil.rows("Answered requests").filter(has_text="emil")).to_contain_text(["Rejected", "Withdrawn"])
    emil.follow_link_of("ivan")
    emil.go("requests")
    expect(emil.main).to_contain_text("None yet")
