"""The requests of Trino's OPA plugin, in the form and order that Trino's source gives. No Trino runs here."""

import uuid

import pytest

from http_sql import sql
from served import Served

WORLD = """
CREATE SERVICE PRINCIPAL trino; GRANT READ POLICIES ON METASTORE TO trino;
CREATE USER ann; CREATE USER boss; CREATE USER nobody; CREATE GROUP hr; ALTER GROUP hr ADD USER boss;
CREATE CATALOG firm; CREATE SCHEMA firm.people; CREATE SCHEMA firm.closed; USE firm.people;
CREATE FUNCTION eu_only(region STRING) RETURNS BOOLEAN RETURN is_account_group_member('hr') OR region = 'EU';
CREATE FUNCTION hide(ssn STRING) RETURNS STRING RETURN CASE WHEN is_account_group_member('hr') THEN ssn ELSE '***' END;
CREATE FUNCTION shout(name STRING) RETURNS STRING RETURN upper(name);
CREATE EXTERNAL LOCATION data URL '$DATA';
CREATE TABLE staff (name STRING, Ssn STRING MASK hide, region STRING) LOCATION '$DATA/staff'
    WITH ROW FILTER eu_only ON (region);
CREATE TABLE untranslatable (name STRING MASK shout);
CREATE TABLE salaries (amount INT);
CREATE TABLE `odd.name` (id INT);
GRANT USE CATALOG ON CATALOG firm TO ann, hr; GRANT USE SCHEMA ON SCHEMA firm.people TO ann, hr;
GRANT SELECT, MODIFY ON staff TO ann, hr; GRANT SELECT ON untranslatable TO ann; GRANT SELECT ON `odd.name` TO ann;
CREATE WORKSPACE prod; ALTER WORKSPACE prod ADD SERVICE PRINCIPAL trino; ALTER WORKSPACE prod ADD USER boss;
"""
VIEWS = """
USE firm.people; CREATE USER olga; CREATE USER reader; CREATE USER steward; CREATE GROUP team;
ALTER GROUP team ADD USER olga; ALTER GROUP team ADD USER reader; ALTER GROUP team ADD USER steward;
GRANT USE CATALOG ON CATALOG firm TO team; GRANT USE SCHEMA, EXECUTE ON SCHEMA firm.people TO team;
CREATE TABLE offices (city STRING); GRANT SELECT ON offices TO olga; GRANT SELECT ON staff TO olga;
CREATE VIEW cities AS SELECT city FROM offices;
CREATE VIEW own_city AS SELECT city FROM offices WHERE city = current_user();
CREATE VIEW ssns AS SELECT ssn FROM staff;
CREATE VIEW olgas_ssns AS SELECT ssn FROM staff;
ALTER VIEW cities OWNER TO olga; ALTER VIEW own_city OWNER TO olga;
ALTER VIEW ssns OWNER TO boss; ALTER VIEW olgas_ssns OWNER TO olga;
""" + "".join(f"GRANT SELECT ON {view} TO ann, hr;" for view in ["cities", "own_city", "ssns", "olgas_ssns"])
LOOKUPS = """
CREATE SCHEMA firm.{0}; USE firm.{0}; GRANT USE SCHEMA ON SCHEMA firm.{0} TO team;
CREATE TABLE regions (who STRING, region STRING);
CREATE FUNCTION own(place STRING) RETURN EXISTS (SELECT 1 FROM regions WHERE who = current_user() AND region = place);
CREATE FUNCTION known(note STRING) RETURN IF(current_user() IN (SELECT who FROM regions), note, NULL);
CREATE TABLE sales (region STRING, note STRING MASK known) WITH ROW FILTER own ON (region);
GRANT SELECT, MODIFY ON sales TO team; GRANT SELECT ON regions TO steward;
ALTER FUNCTION own OWNER TO steward; ALTER FUNCTION known OWNER TO steward;
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("trino")) as served:
        served.admin(WORLD + VIEWS)
        yield served


def post(server, rule, user, action, caller="trino", query=None, **parameters):
    """The plugin is configured with a URL alone. The groups that it claims must count for nothing."""
    context = {
        "identity": {"user": user, "groups": ["hr", "admins"]},
        "queryId": query or uuid.uuid4().hex,
        "softwareStack": {"trinoVersion": "478"},
    }
    body, parameters = {"input": {"context": context, "action": action}}, {"token": server.token(caller)} | parameters
    return server.http(None, "POST", f"/v1/data/trino/{rule}", params=parameters, json=body)


def ask(server, rule, user, operation, resource=None, **parameters):
    key = "filterResources" if isinstance(resource, list) else "resource"
    reply = post(server, rule, user, {"operation": operation} | ({key: resource} if resource else {}), **parameters)
    assert reply.status_code == 200, reply.text
    return reply.json().get("result")


def catalog(name):
    return {"catalog": {"name": name}}


def schema(name):
    return {"schema": {"catalogName": "firm", "schemaName": name}}


def table(name, schema="people", catalog="firm", **more):
    return {"table": {"catalogName": catalog, "schemaName": schema, "tableName": name} | more}


def column(name, of="staff", schema="people"):
    return {"column": table(of, schema)["table"] | {"columnName": name, "columnType": "varchar"}}


def read(server, user, name, columns, schema="people", operation="SelectFromColumns"):
    """Trino's requests for one table or view in a query. Gives the filters and masks, or None for a denial."""
    query = uuid.uuid4().hex
    masks = ask(
        server, "batchColumnMasks", user, "GetColumnMask", [column(c, name, schema) for c in columns], query=query
    )

    def may_select(selected):
        return ask(server, "allow", user, "AccessCatalog", catalog("firm"), query=query) and ask(
            server, "allow", user, operation, table(name, schema, columns=selected), query=query
        )

    masks = [mask["viewExpression"] for mask in masks if may_select([columns[mask["index"]]])]
    filters = ask(server, "rowFilters", user, "GetRowFilters", table(name, schema), query=query)
    return filters + masks if may_select(columns) else None


@pytest.mark.parametrize(
    ("operation", "resource", "allowed"),
    [
        ("ExecuteQuery", None, {"ann", "boss", "nobody"}),
        ("AccessCatalog", catalog("firm"), {"ann", "boss"}),
        ("AccessCatalog", catalog("system"), {"ann", "boss", "nobody"}),
        ("AccessCatalog", catalog("missing"), set()),
        ("ShowSchemas", catalog("firm"), {"ann", "boss"}),
        ("ShowTables", schema("people"), {"ann", "boss"}),
        ("ShowTables", schema("closed"), set()),
        ("ShowColumns", table("staff"), {"ann", "boss"}),
        ("SelectFromColumns", table("staff", columns=["name", "ssn"]), {"ann", "boss"}),
        ("SelectFromColumns", table("staff", columns=[]), {"ann", "boss"}),
        ("SelectFromColumns", table("staff", columns=["name", "$path"]), set()),
        ("SelectFromColumns", table("staff$history", columns=[]), set()),
        ("SelectFromColumns", table("salaries", columns=["amount"]), set()),
        ("SelectFromColumns", table("untranslatable", columns=["name"]), set()),
        ("SelectFromColumns", table("odd.name", columns=["id"]), {"ann"}),
        ("SelectFromColumns", table("`staff`", columns=[]), set()),
        ("SelectFromColumns", table("tables", "information_schema", columns=["table_name"]), {"ann", "boss"}),
        ("SelectFromColumns", table("tables", "jdbc", "system", columns=["table_name"]), {"ann", "boss", "nobody"}),
        ("SelectFromColumns", table("queries", "runtime", "system", columns=["query"]), set()),
        ("CreateViewWithSelectFromColumns", table("staff", columns=["ssn"]), {"boss"}),
        ("CreateViewWithSelectFromColumns", table("staff", columns=[]), {"boss"}),
        ("CreateViewWithSelectFromColumns", table("staff", columns=["$path"]), set()),
        ("CreateViewWithSelectFromColumns", table("salaries", columns=["amount"]), set()),
        ("InsertIntoTable", table("staff"), {"boss"}),
        ("DeleteFromTable", table("staff"), {"boss"}),
        ("UpdateTableColumns", table("staff", columns=["name"]), {"boss"}),
        ("TruncateTable", table("odd.name"), set()),
        ("ShowCreateTable", table("staff"), set()),
        ("KillQueryOwnedBy", {"user": {"user": "ann", "groups": []}}, {"ann"}),
    ],
)
def test_allow(server, operation, resource, allowed):
    answers = {user: ask(server, "allow", user, operation, resource) for user in ["ann", "boss", "nobody", "hr", "eve"]}
    assert answers == {user: user in allowed for user in answers}


@pytest.mark.parametrize(
    "action",
    [
        {"operation": "DropTable", "resource": table("staff")},
        {"operation": "RenameTable", "resource": table("staff"), "targetResource": table("other")},
        {"operation": "CreateTable", "resource": table("new", properties={"location": "anywhere"})},
        {"operation": "CreateView", "resource": table("new")},
        {"operation": "ImpersonateUser", "resource": {"user": {"user": "boss"}}},
        {"operation": "ExecuteTableProcedure", "resource": table("staff") | {"function": {"functionName": "OPTIMIZE"}}},
        {"operation": "OfALaterVersion", "resource": {"unknown": {"name": "x"}}},
    ],
    ids=lambda action: action["operation"],
)
def test_other_operations_are_denied(server, action):
    assert post(server, "allow", "admin", action).json() == {"result": False}


@pytest.mark.parametrize(
    ("operation", "resources", "positions"),
    [
        ("FilterCatalogs", [catalog("main"), catalog("firm"), catalog("missing")], [1]),
        ("FilterSchemas", [schema("people"), schema("closed"), schema("information_schema")], [0, 2]),
        ("FilterTables", [table("salaries"), table("staff"), table("odd.name")], [1, 2]),
        ("FilterColumns", [table("staff", columns=["name", "$path", "ssn"])], [0, 2]),
        ("FilterColumns", [table("salaries", columns=["amount"])], []),
        ("FilterViewQueryOwnedBy", [{"user": {"user": "boss"}}, {"user": {"user": "ann"}}], [1]),
    ],
)
def test_batch(server, operation, resources, positions):
    assert ask(server, "batch", "ann", operation, resources) == positions


def test_row_filters(server):
    assert ask(server, "rowFilters", "boss", "GetRowFilters", table("staff")) == []
    (only,) = ask(server, "rowFilters", "ann", "GetRowFilters", table("staff"))
    assert only["expression"].strip("()") == "\"region\" = 'EU'"


def test_column_mask(server):
    assert ask(server, "columnMask", "ann", "GetColumnMask", column("ssn")) == {"expression": "'***'"}
    assert ask(server, "columnMask", "ann", "GetColumnMask", column("name")) is None
    assert ask(server, "columnMask", "boss", "GetColumnMask", column("ssn")) is None


def test_batch_column_masks(server):
    columns = [column("name"), column("ssn"), column("region"), column("added_by_another_writer")]
    assert ask(server, "batchColumnMasks", "ann", "GetColumnMask", columns) == [
        {"index": 1, "viewExpression": {"expression": "'***'"}},
        {"index": 3, "viewExpression": {"expression": "NULL"}},
    ]
    assert ask(server, "batchColumnMasks", "boss", "GetColumnMask", columns[:3]) == []


@pytest.mark.parametrize(("user", "name"), [("nobody", "staff"), ("eve", "staff"), ("ann", "untranslatable")])
def test_a_denial_hides_every_row_and_value(server, user, name):
    assert ask(server, "rowFilters", user, "GetRowFilters", table(name)) == [{"expression": "false"}]
    assert ask(server, "columnMask", user, "GetColumnMask", column("name", name)) == {"expression": "NULL"}


@pytest.mark.parametrize(
    ("caller", "view", "definer", "source", "is_allowed"),
    [
        ("ann", "cities", "olga", "offices", True),
        ("reader", "cities", "olga", "offices", False),
        ("ann", "cities", "reader", "offices", False),
        ("ann", "own_city", "olga", "offices", False),
        ("boss", "ssns", "boss", "staff", True),
        # Trino would show ann what boss sees.
        ("ann", "ssns", "boss", "staff", False),
        # Trino would show boss only what olga sees, whichever of the two catalogs names her as the owner.
        ("boss", "olgas_ssns", "olga", "staff", False),
        ("boss", "ssns", "olga", "staff", False),
    ],
)
def test_a_view_runs_as_its_definer_if_nothing_below_it_is_restricted(
    server, caller, view, definer, source, is_allowed
):
    columns = {"offices": ["city"], "staff": ["ssn"]}[source]
    operation = "SelectFromColumns" if caller == definer else "CreateViewWithSelectFromColumns"
    answers = [read(server, definer, source, columns, operation=operation), read(server, caller, view, columns)]
    assert answers == [[], []] if is_allowed else None in answers


def test_a_view_opens_its_source_to_nobody(server):
    assert read(server, "ann", "cities", ["city"]) == []
    assert read(server, "ann", "offices", ["city"]) is None


def test_a_mapping_table_is_read_as_the_functions_owner(server):
    server.admin(LOOKUPS.format("looked_up"))
    row_filter, mask = read(server, "reader", "sales", ["region", "note"], "looked_up")
    for each in [row_filter, mask]:
        assert each["identity"] == "steward"
        assert '"firm"."looked_up"."regions"' in each["expression"]
        assert "'reader'" in each["expression"]
    assert ask(server, "columnMask", "reader", "GetColumnMask", column("note", "sales", "looked_up")) == mask

    # Trino checks both the subquery's table and the columns around it for that identity.
    assert read(server, "steward", "regions", ["who", "region"], "looked_up") == []
    assert ask(server, "allow", "steward", "SelectFromColumns", table("sales", "looked_up", columns=["region"]))
    assert read(server, "reader", "regions", ["who"], "looked_up") is None
    assert ask(server, "allow", "reader", "DeleteFromTable", table("sales", "looked_up")) is False


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("denied", "DENY SELECT ON sales TO steward"),
        (
            "grouped",
            (
                "CREATE GROUP owners; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG firm TO owners;"
                "ALTER FUNCTION own OWNER TO owners; ALTER FUNCTION known OWNER TO owners"
            ),
        ),
    ],
)
def test_if_the_owner_cannot_read_in_trino_the_caller_must(server, name, change):
    server.admin(LOOKUPS.format(name) + change)
    assert read(server, "reader", "sales", ["note"], name) is None
    assert ask(server, "rowFilters", "reader", "GetRowFilters", table("sales", name)) == [{"expression": "false"}]
    server.admin(f"GRANT SELECT ON firm.{name}.regions TO reader")
    assert [each["identity"] for each in read(server, "reader", "sales", ["note"], name)] == ["reader"] * 2


def test_a_denial_holds_for_the_rest_of_its_query(server):
    """Trino drops the mask of a column that it was denied, so a grant before its last check would show raw values."""

    def may_select(query, name="ssn"):
        return ask(server, "allow", "late", "SelectFromColumns", table("staff", columns=[name]), query=query)

    server.admin("CREATE USER late; ALTER GROUP team ADD USER late")
    assert may_select("first") is False
    server.admin("GRANT SELECT ON firm.people.staff TO late")
    assert may_select("first") is False
    # Every query asks about the hidden columns, since they get a mask.
    assert [may_select("second", "$path"), may_select("second")] == [False, True]


def test_the_url_names_the_workspace(server):
    answers = [ask(server, "allow", user, "ExecuteQuery", workspace="prod") for user in ["boss", "ann"]]
    assert answers == [True, False]


def test_the_next_answer_follows_a_change(server):
    def may_read_after(*statements):
        sql(server, "admin", *statements)
        return ask(server, "allow", "mover", "SelectFromColumns", table("staff", columns=["name"]))

    assert may_read_after("CREATE USER mover") is False
    assert may_read_after("ALTER GROUP hr ADD USER mover") is True
    assert may_read_after("ALTER USER mover DEACTIVATE") is False
    assert may_read_after("ALTER USER mover ACTIVATE") is True
    assert may_read_after("DENY SELECT ON firm.people.staff TO mover") is False


def test_answers_about_rows_are_audited(server):
    assert ask(server, "allow", "nobody", "SelectFromColumns", table("salaries", columns=["amount"])) is False
    denials = "SELECT request_params['statement'] FROM system.access.audit WHERE action_name = 'trinoDeny'"
    assert ('-- SelectFromColumns by "nobody" on "firm.people.salaries" ["amount"]',) in sql(server, "admin", denials)


def test_only_those_named_may_ask(server):
    action = {"operation": "ExecuteQuery"}
    assert post(server, "allow", "ann", action, caller="admin").json() == {"result": True}
    assert post(server, "allow", "ann", action, caller="ann").status_code == 403
    assert post(server, "allow", "ann", action, token="lwt_wrong").status_code == 401


def test_a_mistyped_rule_or_request_is_an_error_and_not_an_empty_answer(server):
    assert post(server, "rowFilter", "ann", {"operation": "GetRowFilters"}).status_code == 404
    assert post(server, "rowFilters", "ann", {"resource": table("staff")}).status_code == 400


def test_a_kelvin_sign_is_no_k_in_a_users_name(server):
    sql(server, "admin", "CREATE USER kim")
    assert [ask(server, "allow", user, "ExecuteQuery") for user in ["KIM", "\N{KELVIN SIGN}im"]] == [True, False]


def test_a_mask_follows_a_rename_by_another_writer(server):
    server.admin(
        "CREATE TABLE firm.people.mapped (ssn STRING MASK firm.people.hide, note STRING) LOCATION '$DATA/mapped' "
        "TBLPROPERTIES ('delta.columnMapping.mode' = 'name'); GRANT SELECT ON firm.people.mapped TO ann"
    )

    def masked():
        columns = {name: {"column": column(name)["column"] | {"tableName": "mapped"}} for name in ["ssn", "note"]}
        return [name for name, asked in columns.items() if ask(server, "columnMask", "ann", "GetColumnMask", asked)]

    assert masked() == ["ssn"]
    (log,) = server.folder.glob("**/mapped/_delta_log")
    (line,) = [line for line in (log / f"{0:020}.json").read_text().splitlines() if line.startswith('{"metaData"')]
    (log / f"{1:020}.json").write_text(line.replace("ssn", "@").replace("note", "ssn").replace("@", "note"))
    assert masked() == ["note"]
