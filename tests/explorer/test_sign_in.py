import pytest
from playwright.sync_api import expect

from demo import API


def test_a_link_signs_in_and_leaves_no_token_in_the_address(emil, demo):
    assert emil.page.url == f"{demo.url}/#/"
    emil.page.reload()
    expect(emil.heading("Catalogs")).to_be_visible()
    assert emil.page.evaluate("localStorage.length") == 0
    assert emil.page.context.cookies() == []


def test_signing_in_leads_to_the_page_that_was_asked_for(visitor, demo):
    visitor.open("acme.people.staff")
    expect(visitor.heading("Sign in to Lakewarden")).to_be_visible()
    visitor.photograph("sign-in")
    visitor.enter_token(demo.tokens["hana"])
    expect(visitor.heading("staff")).to_be_visible()


@pytest.mark.parametrize("token", ["lwt_wrong", "密码 <b>"])
def test_a_wrong_token_is_refused(visitor, demo, token):
    visitor.page.goto(demo.url)
    visitor.enter_token(token)
    expect(visitor.page.get_by_role("alert")).to_contain_text("does not accept this token")


def test_a_workspace_is_entered_or_refused(visitor, demo):
    demo.admin("CREATE WORKSPACE lab; ALTER WORKSPACE lab ADD USER hana")
    visitor.page.goto(demo.url)
    visitor.page.get_by_label("Workspace").fill("lab")
    visitor.enter_token(demo.tokens["emil"])
    expect(visitor.page.get_by_role("alert")).to_contain_text("lab")
    visitor.enter_token(demo.tokens["hana"])
    expect(visitor.page.get_by_role("banner")).to_contain_text("lab workspace")


def test_an_expired_sign_in_says_so_and_keeps_the_draft(visitor, demo):
    token_id = demo.add_user("leaver")
    visitor.follow_link_of("leaver")
    visitor.go("sql")
    visitor.editor.fill("SELECT 'unfinished'")
    demo.admin(f"DROP TOKEN {token_id}")
    visitor.editor.press("Control+Enter")
    expect(visitor.heading("Your sign-in has expired")).to_be_visible()
    visitor.photograph("expired")
    visitor.enter_token(demo.admin("CREATE TOKEN FOR leaver")[0]["token"])
    expect(visitor.editor).to_have_value("SELECT 'unfinished'")


def test_the_next_principal_finds_nothing_of_the_last(admin):
    admin.run("SELECT * FROM finance.planning.rates")
    expect(admin.rows("Result")).to_have_count(3)
    admin.follow_link_of("emil")
    admin.go("sql")
    expect(admin.heading("No result yet")).to_be_visible()
    expect(admin.editor).to_have_value("")
    expect(admin.branch("acme")).to_be_visible()
    expect(admin.branch("finance")).to_have_count(0)


def test_signing_out_forgets_everything(emil):
    emil.run("SELECT 1")
    emil.button("Sign out").click()
    expect(emil.heading("Sign in to Lakewarden")).to_be_visible()
    assert emil.page.evaluate("sessionStorage.length") == 0


def test_a_server_out_of_reach_can_be_tried_again(emil):
    emil.page.route(f"**{API}/object?*", lambda route: route.abort(), times=1)
    emil.open("acme.people.staff")
    expect(emil.heading("The server cannot be reached")).to_be_visible()
    emil.button("Try again").click()
    expect(emil.heading("staff")).to_be_visible()


def test_signing_in_again_keeps_the_workspace(visitor, demo):
    token_id = demo.add_user("returner")
    demo.admin("CREATE WORKSPACE annex; ALTER WORKSPACE annex ADD USER returner")
    visitor.page.goto(f"{demo.url}/#token={demo.tokens['returner']}&workspace=annex")
    expect(visitor.page.get_by_role("banner")).to_contain_text("annex workspace")
    visitor.settle()
    demo.admin(f"DROP TOKEN {token_id}")
    visitor.page.reload()
    visitor.enter_token(demo.admin("CREATE TOKEN FOR returner")[0]["token"])
    expect(visitor.page.get_by_role("banner")).to_contain_text("annex workspace")


def test_a_server_without_a_provider_offers_only_tokens(visitor, demo):
    with visitor.page.expect_request_finished(lambda request: request.url.endswith("/oidc")):
        visitor.page.goto(demo.url)
    expect(visitor.page.get_by_role("button")).to_have_text(["Sign in"])
    expect(visitor.page.get_by_role("alert")).to_have_count(0)
