"""SCIM 2.0, in the forms that the documentation of Okta and of Entra ID gives."""

import json
import uuid

import psycopg
import pytest

from http_sql import holder_of, sql
from served import Served

USER = "urn:ietf:params:scim:schemas:core:2.0:User"
GROUP = "urn:ietf:params:scim:schemas:core:2.0:Group"
ENTERPRISE = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User"
MESSAGES = "urn:ietf:params:scim:api:messages:2.0:"


class Provider:
    def __init__(self, server):
        self.server = server

    def send(self, method, path, body=None, status=200, **parameters):
        headers = {"Content-Type": "application/scim+json; charset=utf-8", "Accept": "application/scim+json"}
        data = None if body is None else json.dumps(body)
        reply = self.server.http("provider", method, f"/scim/v2{path}", headers, data=data, params=parameters)
        assert reply.status_code == status, reply.text
        if status == 204:
            return None
        assert reply.headers["Content-Type"] == "application/scim+json"
        if status >= 400:
            assert (reply.json()["schemas"], reply.json()["status"]) == ([MESSAGES + "Error"], str(status))
        return reply.json()

    def new_user(self, **more):
        body = {"schemas": [USER], "userName": f"{uuid.uuid4().hex}@example.org", "active": True}
        return self.send("POST", "/Users", body | more, 201)

    def new_group(self, *users):
        body = {"schemas": [GROUP], "displayName": f"Team {uuid.uuid4().hex}", "members": references(*users)}
        return self.send("POST", "/Groups", body, 201)

    def patch(self, resource, *operations, status=200):
        body = {"schemas": [MESSAGES + "PatchOp"], "Operations": operations}
        return self.send("PATCH", path_of(resource), body, status)

    def found(self, path, wanted, **parameters):
        listed = self.send("GET", path, filter=wanted, **parameters)
        assert (listed["schemas"], listed["totalResults"]) == ([MESSAGES + "ListResponse"], len(listed["Resources"]))
        return [resource["id"] for resource in listed["Resources"]]

    def members_among(self, group, *users):
        """As filters and masks see it."""
        query = f"SELECT is_account_group_member('{group['displayName']}')"
        return [user for user in users if sql(self.server, user["userName"], query) == [(True,)]]


def path_of(resource):
    return f"/{resource['meta']['resourceType']}s/{resource['id']}"


def references(*resources):
    return [{"value": resource["id"]} for resource in resources]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("scim")) as served:
        served.admin("CREATE SERVICE PRINCIPAL provider; ALTER GROUP admins ADD SERVICE PRINCIPAL provider")
        yield served


@pytest.fixture
def provider(server):
    return Provider(server)


def test_okta_looks_up_creates_and_replaces_a_user(server, provider):
    lookup = ("/Users", 'userName eq "ida.berg@example.org"')
    assert provider.found(*lookup, startIndex=1, count=100) == []
    profile = {
        "userName": "Ida.Berg@example.org",
        "name": {"givenName": "Ida", "familyName": "Berg"},
        "emails": [{"primary": True, "value": "Ida.Berg@example.org", "type": "work"}],
        "externalId": "00u1",
        "active": True,
    }
    user = provider.new_user(**profile, groups=[], password="placeholder-9f3k")
    assert {key: user[key] for key in profile} == profile
    assert "password" not in user
    assert not [file for file in server.home.glob("metastore*") if b"placeholder-9f3k" in file.read_bytes()]
    assert provider.found(*lookup, startIndex=1, count=100) == [user["id"]]
    assert provider.send("POST", "/Users", profile, 409)["scimType"] == "uniqueness"
    assert holder_of(server, server.token(user["userName"])) == "ida.berg@example.org"

    changed = provider.send("GET", path_of(user)) | {"name": {"givenName": "Ida", "familyName": "Dahl"}}
    del changed["emails"]
    assert provider.send("PUT", path_of(user), changed) == changed == provider.send("GET", path_of(user))


def test_okta_pages_through_users(provider):
    made = {provider.new_user()["id"] for _ in range(3)}
    total, seen = provider.send("GET", "/Users", count=0)["totalResults"], []
    for start in range(1, total + 1, 2):
        page = provider.send("GET", "/Users", startIndex=start, count=2)
        assert (page["totalResults"], page["startIndex"], page["itemsPerPage"]) == (
            total,
            start,
            len(page["Resources"]),
        )
        seen += [user["id"] for user in page["Resources"]]
    assert len(seen) == len(set(seen)) == total
    assert made <= set(seen)


def test_okta_pushes_a_group(provider):
    ann, bob, group = provider.new_user(), provider.new_user(), provider.new_group()
    provider.patch(group, {"op": "add", "path": "members", "value": [{"value": ann["id"], "display": "Ann"}]})
    provider.patch(group, {"op": "replace", "value": {"id": group["id"], "displayName": group["displayName"]}})
    assert provider.members_among(group, ann, bob) == [ann]

    removal = {"op": "remove", "path": f'members[value eq "{ann["id"]}"]'}
    provider.patch(group, removal, {"op": "add", "path": "members", "value": references(bob)})
    assert provider.members_among(group, ann, bob) == [bob]
    provider.patch(group, removal, {"op": "replace", "path": "members", "value": references(ann, bob)})
    assert provider.members_among(group, ann, bob) == [ann, bob]
    provider.send("PUT", path_of(group), group | {"members": references(ann)})
    assert provider.members_among(group, ann, bob) == [ann]

    provider.send("DELETE", path_of(group), status=204)
    provider.send("GET", path_of(group), status=404)
    assert provider.members_among(group, ann, bob) == []


def test_entra_creates_queries_patches_and_deletes_a_user(server, provider):
    assert provider.found("/Users", f'userName eq "{uuid.uuid4()}"') == []
    emails = [{"primary": True, "type": "work", "value": "kai@example.org"}]
    name = {"givenName": "Kai", "familyName": "Lund"}
    more = {"externalId": "e-17", "meta": {"resourceType": "User"}, "roles": [], ENTERPRISE: {"department": "Tax"}}
    user = provider.new_user(schemas=[USER, ENTERPRISE], emails=emails, name=name, **more)
    assert user["schemas"] == [USER, ENTERPRISE]
    for wanted in ['externalId eq "e-17"', 'emails[type eq "work"].value eq "kai@example.org" and active eq true']:
        assert provider.found("/Users", wanted) == [user["id"]]

    provider.patch(
        user,
        {"op": "Replace", "path": 'emails[type eq "work"].value', "value": "kai.new@example.org"},
        {"op": "Replace", "path": "name.familyName", "value": "Holm"},
        {"op": "Add", "path": 'phoneNumbers[type eq "mobile"].value', "value": "5550100"},
        {"op": "Add", "path": f"{ENTERPRISE}:employeeNumber", "value": "17"},
        {"op": "Remove", "path": f"{ENTERPRISE}:department"},
        {"op": "replace", "value": {"displayName": "Kai H", "name.givenName": "Kaj"}},
    )
    assert provider.send("GET", path_of(user)) == user | {
        "emails": [emails[0] | {"value": "kai.new@example.org"}],
        "name": {"givenName": "Kaj", "familyName": "Holm"},
        "phoneNumbers": [{"type": "mobile", "value": "5550100"}],
        ENTERPRISE: {"employeeNumber": "17"},
        "displayName": "Kai H",
    }

    token = server.token(user["userName"])
    provider.send("DELETE", path_of(user), status=204)
    provider.send("GET", path_of(user), status=404)
    assert holder_of(server, token) is None


def test_entra_keeps_a_group(provider):
    ann, bob = provider.new_user(), provider.new_user()
    body = {"schemas": [GROUP], "externalId": "g-1", "displayName": "Tax Office", "meta": {"resourceType": "Group"}}
    group = provider.send("POST", "/Groups", body, 201)
    assert (group["displayName"], group["members"]) == ("Tax Office", [])
    for operation, user in [("Add", ann), ("Add", bob), ("Add", bob), ("Remove", ann)]:
        provider.patch(group, {"op": operation, "path": "members", "value": [{"$ref": None, "value": user["id"]}]})
    assert provider.members_among(group, ann, bob) == [bob]

    assert "members" not in provider.send("GET", path_of(group), excludedAttributes="members")
    assert provider.found("/Groups", 'displayName eq "Tax Office"', excludedAttributes="members") == [group["id"]]
    for user, expected in [(ann, []), (bob, [group["id"]])]:
        wanted = f'id eq "{group["id"]}" and members[value eq "{user["id"]}"]'
        assert provider.found("/Groups", wanted, excludedAttributes="members") == expected


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(lambda active: {"op": "replace", "value": {"active": active}}, id="okta"),
        pytest.param(lambda active: {"op": "Replace", "path": "active", "value": active}, id="entra"),
        pytest.param(lambda active: {"op": "Replace", "path": "active", "value": str(active)}, id="entra as text"),
    ],
)
def test_a_deactivation_reaches_open_connections_and_can_be_undone(server, provider, setting):
    user = provider.new_user()
    token = server.token(user["userName"])
    with server.postgres(user["userName"]) as connection:
        assert connection.execute("SELECT 1", prepare=True).fetchone() == (1,)
        assert provider.patch(user, setting(False))["active"] is False
        with pytest.raises(psycopg.Error, match="not active"):
            connection.execute("SELECT 1", prepare=True)
    assert holder_of(server, token) is None
    assert provider.found("/Users", f'userName eq "{user["userName"]}"') == [user["id"]]
    provider.patch(user, setting(True))
    assert holder_of(server, token) == user["userName"]


def test_an_update_that_is_silent_on_active_reactivates_nobody(provider):
    user = provider.new_user(active=False)
    assert provider.send("PUT", path_of(user), {"userName": user["userName"]})["active"] is False


def test_a_renamed_user_keeps_their_token(server, provider):
    user = provider.new_user()
    token = server.token(user["userName"])
    assert provider.send("PUT", path_of(user), user | {"userName": "married@example.org"})["id"] == user["id"]
    assert holder_of(server, token) == "married@example.org"


def test_a_deactivation_lands_even_if_a_new_name_is_refused(server, provider):
    user = provider.new_user()
    sql(server, "admin", "CREATE FUNCTION is_gone(name STRING) RETURN name = 'left@example.org'")
    refusal = provider.send("PUT", path_of(user), user | {"userName": "left@example.org", "active": False}, 409)
    assert "is_gone" in refusal["detail"]
    assert provider.send("GET", path_of(user)) == user | {"active": False}


def test_a_refused_edit_of_a_group_changes_nothing(provider):
    group = provider.new_group(provider.new_user())
    removal = {"op": "remove", "path": "members"}
    provider.send("PUT", path_of(group), {"displayName": "admins"}, 409)
    provider.patch(group, removal, {"op": "replace", "path": "displayName", "value": "admins"}, status=409)
    provider.patch(group, removal, {"op": "replace", "path": "active", "value": False}, status=400)
    provider.patch(group, {"op": "replace", "path": "members", "value": [{"value": "999999"}]}, status=400)
    assert provider.send("GET", path_of(group)) == group


def test_a_deleted_user_who_owns_objects_loses_access(server, provider):
    user = provider.new_user()
    sql(server, "admin", "CREATE CATALOG owned", f"ALTER CATALOG owned OWNER TO `{user['userName']}`")
    token = server.token(user["userName"])
    assert "owned" in provider.send("DELETE", path_of(user), status=409)["detail"]
    assert holder_of(server, token) is None


def test_a_deleted_group_that_owns_objects_loses_its_members(server, provider):
    user = provider.new_user()
    group = provider.new_group(user)
    sql(server, "admin", "CREATE SCHEMA owned", f"ALTER SCHEMA owned OWNER TO `{group['displayName']}`")
    provider.send("DELETE", path_of(group), status=409)
    assert provider.members_among(group, user) == []


def test_a_kelvin_sign_is_no_k(provider):
    kelvin = "\N{KELVIN SIGN}im@example.org"
    provider.send("POST", "/Users", {"userName": kelvin}, 400)
    user = provider.new_user(userName="kim@example.org", emails=[{"value": "kim@example.org"}])
    for path in ["userName", "emails"]:
        found = [provider.found("/Users", f'{path} eq "{name}"') for name in ["KIM@example.org", kelvin]]
        assert found == [[user["id"]], []]
    provider.send("PUT", path_of(user), user | {"userName": kelvin}, 400)


def test_groups_nest_without_cycles(provider):
    user = provider.new_user()
    inner = provider.new_group(user)
    outer = provider.new_group(inner)
    assert provider.members_among(outer, user) == [user]
    provider.patch(inner, {"op": "add", "path": "members", "value": references(outer)}, status=400)


@pytest.mark.parametrize(
    "wrong",
    [
        {"op": "add", "path": "members", "value": [{"value": "999999"}]},
        {"op": "add", "path": "members", "value": [{"value": "no id"}]},
        {"op": "move", "path": "members"},
        {"op": "replace", "path": "members[", "value": []},
        {"op": "remove"},
    ],
)
def test_a_patch_with_a_wrong_operation_adds_nobody(provider, wrong):
    user, group = provider.new_user(), provider.new_group()
    provider.patch(group, {"op": "add", "path": "members", "value": references(user)}, wrong, status=400)
    assert provider.send("GET", path_of(group))["members"] == []


def test_wrong_requests_get_errors_in_the_form_of_scim(provider):
    user = provider.new_user()
    for wanted in ['userName co "a"', 'userName eq "a" or userName eq "b"', 'userName eq "open']:
        assert provider.send("GET", "/Users", status=400, filter=wanted)["scimType"] == "invalidFilter"
    for body in [{}, [], {"userName": " "}, {"userName": "x", "active": "perhaps"}]:
        provider.send("POST", "/Users", body, 400)
    for path in ["/Users/999999", f"/Users/{uuid.uuid4()}", f"/Groups/{user['id']}", "/Other"]:
        provider.send("GET", path, status=404)
    assert provider.found("/Users", 'userName eq "x"') == []


def test_admins_cannot_be_emptied_or_deleted(provider):
    (admins,) = provider.send("GET", "/Groups", filter='displayName eq "admins"')["Resources"]
    provider.patch(admins, {"op": "remove", "path": "members"}, status=400)
    provider.send("DELETE", path_of(admins), status=400)
    assert provider.send("GET", path_of(admins)) == admins


def test_discovery(provider):
    assert provider.send("GET", "/ServiceProviderConfig")["patch"] == {"supported": True}
    assert [each["endpoint"] for each in provider.send("GET", "/ResourceTypes")["Resources"]] == ["/Users", "/Groups"]
    assert {each["id"] for each in provider.send("GET", "/Schemas")["Resources"]} >= {USER, GROUP}
