import json
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def invite(demo, visitor, name):
    """Takes the profile as a partner would, in the browser, and gives its token."""
    (made,) = demo.admin(f"CREATE RECIPIENT {name}")
    visitor.page.goto(demo.url + urlsplit(made["activation_link"]).path)
    visitor.photograph("activation")
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("button").click()
    assert download.value.suggested_filename == "config.share"
    return json.loads(download.value.path().read_text())["bearerToken"]


def ask(demo, token, table, share="partners"):
    url = f"{demo.url}/delta-sharing/shares/{share}/schemas/sales/tables/{table}/query"
    with OPENER.open(urllib.request.Request(url, b"{}", {"Authorization": f"Bearer {token}"}), timeout=300) as reply:
        reply.read()


def test_a_share_shows_what_it_holds_and_who_read_it(visitor, demo):
    invited, stranger = invite(demo, visitor, "invited"), invite(demo, visitor, "stranger")
    demo.admin("GRANT SELECT ON SHARE partners TO RECIPIENT invited")
    ask(demo, invited, "revenue")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        ask(demo, stranger, "revenue")
    visitor.follow_link_of("admin")
    visitor.page.get_by_role("link", name="Shares", exact=True).click()
    visitor.main.get_by_role("link", name="partners").click()
    assert [row[:2] for row in visitor.cells("Contents")] == [["sales.revenue", "acme.sales.revenue"]]
    assert ["invited", "SELECT"] in visitor.cells("Recipients")
    reads = [(recipient, table, count, denials) for recipient, table, count, _, denials in visitor.cells("Reads")]
    assert reads == [("invited", "sales.revenue", "1", "0"), ("stranger", "sales.revenue", "0", "1")]
    visitor.photograph("share")


def test_one_who_manages_no_share_sees_none(emil):
    emil.go("shares")
    expect(emil.heading("No shares to show")).to_be_visible()
    emil.go("shares", name="partners")
    expect(emil.heading("Not found")).to_be_visible()


def test_the_audit_finds_a_download_by_its_column_and_counts_a_refusal_as_denied(visitor, demo):
    token = invite(demo, visitor, "audited")
    demo.admin("CREATE SHARE audited; ALTER SHARE audited ADD TABLE acme.sales.revenue")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        ask(demo, token, "revenue", "audited")
    demo.admin("GRANT SELECT ON SHARE audited TO RECIPIENT audited")
    ask(demo, token, "revenue", "audited")
    visitor.follow_link_of("admin")
    for filters, outcome in [({"outcome": "denied"}, "Denied"), ({"object": "country"}, "Allowed")]:
        with visitor.redrawing():
            visitor.go("audit", principal="recipient:audited", **filters)
        assert [row[2:4] for row in visitor.cells("Events")] == [["querySharedTable", outcome]]
    visitor.go("audit", principal="recipient:audited", outcome="failed")
    expect(visitor.heading("No events match")).to_be_visible()


def test_a_double_click_on_the_activation_page_gives_the_file(visitor, demo):
    (made,) = demo.admin("CREATE RECIPIENT hasty")
    visitor.page.goto(demo.url + urlsplit(made["activation_link"]).path)
    posts = []
    visitor.page.context.on("request", lambda request: posts.append(request.method))
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("button").dblclick(delay=30)
    assert "bearerToken" in json.loads(download.value.path().read_text())
    assert posts.count("POST") == 1


def test_a_double_tap_on_the_activation_page_gives_the_file(browser, demo):
    (made,) = demo.admin("CREATE RECIPIENT tapper")
    with browser.new_context(has_touch=True, is_mobile=True, viewport={"width": 360, "height": 740}) as context:
        page = context.new_page()
        page.goto(demo.url + urlsplit(made["activation_link"]).path)
        box = page.get_by_role("button").bounding_box()
        with page.expect_download() as download:
            for _ in range(2):
                page.touchscreen.tap(box["x"] + 10, box["y"] + 10)
        assert "bearerToken" in json.loads(download.value.path().read_text())


def test_a_spent_link_says_so(visitor, demo):
    invite(demo, visitor, "spender")
    page = visitor.page.context.new_page()
    assert page.goto(visitor.page.url).status == 404
    expect(page.get_by_role("heading")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)


def test_reads_follow_the_share_and_not_its_name(visitor, demo):
    token = invite(demo, visitor, "follower")
    demo.admin("""
        CREATE SHARE earlier; ALTER SHARE earlier ADD TABLE acme.sales.revenue;
        GRANT SELECT ON SHARE earlier TO RECIPIENT follower
    """)
    ask(demo, token, "revenue", "earlier")
    demo.admin("ALTER SHARE earlier RENAME TO later; CREATE SHARE earlier")
    ask(demo, token, "revenue", "later")
    visitor.follow_link_of("admin")
    visitor.go("shares", name="later")
    assert [row[:3] for row in visitor.cells("Reads")] == [["follower", "sales.revenue", "2"]]
    visitor.go("shares", name="earlier")
    expect(visitor.main).to_contain_text("Nobody has asked for a table")
    visitor.open("acme.sales.revenue", "usage")
    assert ["recipient:follower", "sharing"] in [row[:2] for row in visitor.cells("Reads")]
