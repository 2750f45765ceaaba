"""Groups, their members, and tokens."""

import pytest
from playwright.sync_api import expect

from demo import API, Refusal, quoted


def test_a_group_is_made_filled_emptied_and_dropped(admin, demo):
    group, odd = "temps`'", "<b>until`"
    demo.admin(f"CREATE SERVICE PRINCIPAL {quoted(odd)}; CREATE TABLE acme.default.for_temps (n INT)")
    admin.page.get_by_role("link", name="People").click()
    admin.button("New group").click()
    admin.fill({"Name": group})
    admin.review()
    admin.apply()
    admin.photograph("people")
    demo.admin(f"GRANT SELECT ON acme.default.for_temps TO {quoted(group)}")
    admin.main.get_by_role("link", name=group).click()
    for member, until, gainer in [("Ivan", "2999-01-07T17:00", "ivan"), ("hr", "", "hana"), (odd, "", odd)]:
        admin.button("Add a member").click()
        admin.fill({"Member": member, "Until (UTC, optional)": until})
        admin.review()
        assert admin.cells("Effects") == [[gainer, "GainsSELECT", "table acme.default.for_temps"]]
        admin.apply()
    assert sorted(row[:3] for row in admin.cells("Members")) == [
        [odd, "Service principal", ""],
        ["hr", "Group", ""],
        ["ivan", "User", "2999-01-07 17:00:00"],
    ]
    expect(admin.rows("Grants").filter(has_text="for_temps")).to_have_count(1)
    admin.photograph("group")
    for member in ["ivan", odd]:
        admin.button(f"Remove {member}").click()
        assert admin.cells("Effects")[0][:2] == [member, "LosesSELECT"]
        admin.apply()
    expect(admin.rows("Members")).to_have_count(1)
    admin.button("Drop").click()
    assert admin.cells("Effects")[0][:2] == ["hana", "LosesSELECT"]
    admin.apply()
    expect(admin.heading("People")).to_be_visible()
    expect(admin.rows("Principals").filter(has_text=group)).to_have_count(0)


def test_others_than_admins_only_look_at_their_own_groups(emil):
    emil.go("people")
    emil.main.get_by_role("link", name="eu", exact=True).click()
    assert [row[0] for row in emil.cells("Members")] == ["emil"]
    expect(emil.main.get_by_role("button")).to_have_count(0)
    emil.go("people", name="hr")
    expect(emil.heading("You do not have permission")).to_be_visible()
    emil.go("people", name="eu`; DROP GROUP hr; --")
    expect(emil.heading("Not found")).to_be_visible()


def test_a_token_is_shown_once_and_can_be_revoked(admin, demo):
    admin.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    admin.go("people", tab="services")
    admin.button("New service principal").click()
    admin.fill({"Name": "lifetime"})
    admin.review()
    admin.apply()
    admin.choose_tab("Tokens")
    admin.button("New token").click()
    admin.fill({"For": "lifetime", "Days": "7", "Comment (optional)": "It's for CI"})
    assert admin.review() == r"CREATE TOKEN FOR `lifetime` LIFETIME 7 DAYS COMMENT 'It\'s for CI'"
    assert demo.admin("SHOW TOKENS FOR `lifetime`") == []
    admin.button("Apply").dblclick(delay=100)
    admin.button("Copy the token").click()
    admin.photograph("token")
    secret = demo.tokens["lifetime"] = admin.page.evaluate("navigator.clipboard.readText()")
    assert demo.call("/me", "lifetime")["principal"] == "lifetime"
    admin.button("Close").click()
    expect(admin.page.locator("dialog")).to_have_count(0)
    assert secret not in admin.page.content() + admin.page.evaluate("JSON.stringify([sessionStorage, localStorage])")

    admin.rows("Tokens").filter(has_text="It's for CI").get_by_role("button").click()
    admin.apply()
    admin.photograph("tokens")
    with pytest.raises(Refusal, match="UNAUTHENTICATED"):
        demo.call("/me", "lifetime")


def test_escape_does_not_lose_a_token_that_is_on_its_way(visitor, demo):
    demo.add_user("restless")
    visitor.follow_link_of("restless")
    visitor.go("people", tab="tokens")
    expect(visitor.rows("Tokens")).to_have_count(1)
    visitor.button("New token").click()
    visitor.review()
    held = []
    visitor.page.route(f"**{API}/query", lambda route: held.append(route), times=1)
    with visitor.page.expect_request(f"**{API}/query"):
        visitor.button("Apply").click()
    visitor.press("Escape", "Escape", "Escape")
    held[0].continue_()
    expect(visitor.dialog).to_contain_text("lwt_")


def test_revoking_ones_own_token_asks_for_another(visitor, demo):
    token_id = demo.add_user("quitter")
    visitor.follow_link_of("quitter")
    visitor.go("people", tab="tokens")
    visitor.button(f"Revoke token {token_id}").click()
    visitor.button("Apply").click()
    expect(visitor.heading("Your sign-in has expired")).to_be_visible()
