"""Signing in at an identity provider."""

import pytest
from playwright.sync_api import expect

from demo import Demo
from provider import Provider

ANN = "ann@example.org"


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def demo(provider, tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("oidc"), provider.settings()) as served:
        served.admin(f"""
            CREATE USER `{ANN}`; ALTER GROUP hr ADD USER `{ANN}`; CREATE WORKSPACE lab; ALTER WORKSPACE lab ADD GROUP hr
        """)
        yield served


@pytest.fixture
def guest(visitor, provider):
    visitor.origins.append(provider.origin)
    visitor.open("acme.people.staff", "sample")
    return visitor


def choose(guest, link):
    guest.button("Use single sign-on").click()
    guest.page.get_by_role("link", name=link).click()


def test_it_leads_back_to_the_page_and_the_workspace(guest, demo, provider):
    before = guest.page.url
    expect(guest.button("Use single sign-on")).to_be_visible()
    guest.photograph("single-sign-on")
    guest.page.get_by_label("Workspace").fill("lab")
    choose(guest, ANN)
    expect(guest.page.get_by_role("banner")).to_contain_text(f"{ANN}lab workspace")
    expect(guest.rows("Sample rows")).to_have_count(4)
    assert guest.page.url == before
    asked = provider.asked[-1]
    wanted = {
        "tenant": "acme",
        "response_type": "code",
        "code_challenge_method": "S256",
        "redirect_uri": f"{demo.url}/",
    }
    assert asked.items() >= wanted.items() and "openid" in asked["scope"].split()
    assert sorted(guest.page.evaluate("Object.keys(sessionStorage)")) == [f"draft of {ANN}", "token", "workspace"]
    guest.page.reload()
    expect(guest.heading("staff")).to_be_visible()

    guest.button("Sign out").click()
    choose(guest, ANN)
    expect(guest.heading("Catalogs")).to_be_visible()
    assert all(provider.asked[-1][key] != asked[key] for key in ["state", "code_challenge"])


def test_an_answer_with_another_state_is_not_used(guest, provider):
    guest.button("Use single sign-on").click()
    answer, exchanges = guest.page.get_by_role("link", name=ANN).get_attribute("href"), provider.exchanges
    # The first answer ends the attempt, so the right one comes too late.
    for address in [answer + "x", answer, answer.split("&")[0]]:
        guest.page.goto(address)
        expect(guest.page.get_by_role("alert")).to_contain_text("not started in this tab")
        assert "code" not in guest.page.url
    assert provider.exchanges == exchanges


def test_a_stray_answer_leaves_a_sign_in_alone(emil, demo):
    emil.page.goto(f"{demo.url}/?code=stray&state=stray")
    expect(emil.page.get_by_role("banner")).to_contain_text("emil")
    assert emil.page.url == f"{demo.url}/"


def test_a_code_is_worthless_without_its_verifier(guest):
    links = []
    for _ in range(2):
        guest.open("acme.people.staff")
        guest.button("Use single sign-on").click()
        links.append(guest.page.get_by_role("link", name=ANN).get_attribute("href").split("&"))
    guest.page.goto(f"{links[0][0]}&{links[1][1]}")
    expect(guest.page.get_by_role("alert")).to_contain_text("Single sign-on failed")


@pytest.mark.parametrize(
    ("link", "message"), [("Decline", "<b>You said no</b>"), ("stranger@example.org", "may not exist in Lakewarden")]
)
def test_a_refusal_says_why_and_can_be_tried_again(guest, link, message):
    choose(guest, link)
    expect(guest.page.get_by_role("alert")).to_contain_text(message)
    choose(guest, ANN)
    expect(guest.heading("staff")).to_be_visible()
