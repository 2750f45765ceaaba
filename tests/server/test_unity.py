"""The Unity Catalog API, through the official client and Polars, and with the requests of Spark and DuckDB."""

import datetime
import decimal
import json

import polars as pl
import pytest
import requests
from unitycatalog import client as uc

from http_sql import Refused, sql
from served import Served
from unity_clients import ROOT, Official, SparkConnector, duckdb_tables, polars_catalog, status_of

WORLD = """
CREATE USER ann; CREATE USER bob; CREATE USER engine; CREATE USER browser; CREATE USER nobody;
CREATE EXTERNAL LOCATION data URL '$DATA';
CREATE CATALOG shop COMMENT 'Sales'; CREATE SCHEMA shop.sales; CREATE SCHEMA shop.secret_schema;
CREATE CATALOG secret_catalog;
USE shop.sales;
CREATE TABLE orders (id BIGINT NOT NULL COMMENT 'The key', region STRING) PARTITIONED BY (region) COMMENT 'All orders';
INSERT INTO orders VALUES (1, 'EU'), (2, 'US');
CREATE TABLE outside LOCATION '$DATA/outside' AS SELECT 7 AS id;
CREATE FUNCTION eu_only(region STRING) RETURNS BOOLEAN RETURN current_user() = 'bob' OR region = 'EU';
CREATE FUNCTION hide(text STRING) RETURNS STRING RETURN CASE WHEN current_user() = 'bob' THEN text END;
CREATE TABLE filtered (region STRING) WITH ROW FILTER eu_only ON (region);
CREATE TABLE masked (email STRING MASK hide);
CREATE TABLE secret_table (id INT);
CREATE VIEW recent AS SELECT id FROM orders WHERE id > 1;
GRANT USE CATALOG ON CATALOG shop TO ann, bob, engine;
GRANT USE SCHEMA ON SCHEMA shop.sales TO ann, bob, engine;
GRANT EXTERNAL USE SCHEMA ON SCHEMA shop.sales TO bob, engine;
GRANT SELECT ON orders TO ann, engine; GRANT SELECT ON recent TO ann, engine; GRANT SELECT ON outside TO engine;
GRANT SELECT ON filtered TO bob, engine; GRANT SELECT ON masked TO bob, engine;
GRANT EXECUTE ON FUNCTION hide TO ann;
GRANT BROWSE ON CATALOG shop TO browser;
"""
ODD_NAMES = ["select", "two words", "it's", "ärzte 表", "a-b%20c", "x; drop catalog shop cascade; --", "back\\"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("unity")) as served:
        served.admin(WORLD)
        yield served


@pytest.fixture
def admin(server):
    return Official(server, "admin")


@pytest.fixture
def scratch(server):
    """The catalog `scratch`, with the empty schema `s`."""
    sql(server, "admin", "CREATE CATALOG scratch", "CREATE SCHEMA scratch.s")
    yield
    sql(server, "admin", "DROP CATALOG scratch CASCADE")


def names(objects):
    return [each.name for each in objects]


def new_table(name, columns=(("id", "int"),), **more):
    columns = [uc.ColumnInfo(name=name, type_text=kind, position=at) for at, (name, kind) in enumerate(columns)]
    fields = {"table_type": "MANAGED", "data_source_format": "DELTA"} | more
    return uc.CreateTable(name=name, catalog_name="scratch", schema_name="s", columns=columns, **fields)


def change(principal, add=(), remove=()):
    return uc.PermissionsChange(principal=principal, add=list(add), remove=list(remove))


def held(permissions):
    return {each.principal: {one.value for one in each.privileges} for each in permissions.privilege_assignments}


def credentials_status(server, principal, table, operation="READ"):
    table_id = Official(server, "admin").get_table(f"shop.sales.{table}").table_id
    wanted = uc.GenerateTemporaryTableCredential(table_id=table_id, operation=operation)
    return status_of(Official(server, principal).generate_temporary_table_credentials, wanted)


def test_a_catalog_is_created_changed_and_deleted(admin):
    made = admin.create_catalog(uc.CreateCatalog(name="Fresh", comment="New", properties={"a": "1", "b": "2"}))
    assert (made.name, made.owner, made.comment, made.properties) == ("fresh", "admin", "New", {"a": "1", "b": "2"})
    assert status_of(admin.create_catalog, uc.CreateCatalog(name="fresh")) == 409

    admin.update_catalog("fresh", uc.UpdateCatalog(new_name="stale", comment="Old", properties={"b": "3"}))
    found = admin.get_catalog("STALE")
    assert (found.id, found.comment, found.properties) == (made.id, "Old", {"b": "3"})
    assert status_of(admin.get_catalog, "fresh") == 404

    admin.create_schema(uc.CreateSchema(name="inner", catalog_name="stale"))
    assert status_of(admin.delete_catalog, "stale") == 409
    admin.delete_catalog("stale", force=True)
    assert "stale" not in names(admin.list_catalogs().catalogs)


def test_a_schema_is_created_changed_and_deleted(admin, scratch):
    made = admin.create_schema(uc.CreateSchema(name="one", catalog_name="scratch", properties={"a": "1"}))
    assert (made.full_name, made.catalog_name, made.properties) == ("scratch.one", "scratch", {"a": "1"})
    changed = admin.update_schema("scratch.one", uc.UpdateSchema(new_name="two", comment="Second"))
    assert (changed.schema_id, changed.full_name, changed.comment) == (made.schema_id, "scratch.two", "Second")
    admin.delete_schema("scratch.two")
    assert status_of(admin.get_schema, "scratch.two") == 404


def test_an_update_lands_whole_or_not_at_all(admin, scratch):
    admin.create_schema(uc.CreateSchema(name="one", catalog_name="scratch", comment="Before"))
    assert status_of(admin.update_schema, "scratch.one", uc.UpdateSchema(new_name="s", comment="After")) == 409
    assert admin.get_schema("scratch.one").comment == "Before"


def test_a_table_is_described(server):
    table = Official(server, "ann").get_table("shop.sales.orders")
    assert (table.catalog_name, table.schema_name, table.name, table.owner) == ("shop", "sales", "orders", "admin")
    assert (table.table_type, table.data_source_format, table.comment) == ("MANAGED", "DELTA", "All orders")
    assert [(c.name, c.type_name, c.position, c.nullable, c.comment, c.partition_index) for c in table.columns] == [
        ("id", "LONG", 0, False, "The key", None),
        ("region", "STRING", 1, True, None, 0),
    ]
    assert json.loads(table.columns[0].type_json) == {"name": "id", "type": "long", "nullable": False, "metadata": {}}


def test_tables_and_views_are_created_and_deleted(server, admin, scratch):
    admin.create_table(new_table("managed", [("id", "int"), ("price", "decimal(9,2)")]))
    admin.create_table(new_table("external", table_type="EXTERNAL", storage_location=str(server.data / "made")))
    query = "SELECT id + 1 AS next FROM scratch.s.managed"
    admin.create_table(new_table("view", table_type="VIEW", data_source_format=None, view_definition=query))

    listed = admin.list_tables("scratch", "s").tables
    assert [each.table_type for each in listed] == ["EXTERNAL", "MANAGED", "VIEW"]
    assert (listed[1].columns[1].type_precision, listed[1].columns[1].type_scale) == (9, 2)
    assert (server.data / "made" / "_delta_log").is_dir()
    assert sql(server, "admin", "INSERT INTO scratch.s.managed VALUES (1, 2.5)", "SELECT * FROM scratch.s.view") == [
        (2,)
    ]

    for name in ["view", "managed", "external"]:
        admin.delete_table(f"scratch.s.{name}")
    assert admin.list_tables("scratch", "s").tables == []


def test_a_table_that_cannot_be_made_is_refused(server, admin, scratch):
    elsewhere = str(server.folder / "elsewhere")
    assert status_of(admin.create_table, new_table("t", table_type="EXTERNAL", storage_location=elsewhere)) == 403
    assert status_of(admin.create_table, new_table("t", data_source_format="CSV")) == 400
    assert status_of(admin.create_table, new_table("t", [("id", "int, other int")])) == 400
    assert admin.list_tables("scratch", "s").tables == []


COLUMN = {"name": "id", "type_text": "int"}
SCHEMA = {"name": "t", "catalog_name": "scratch"}
TABLE = SCHEMA | {"schema_name": "s", "table_type": "MANAGED", "columns": [COLUMN]}
VIEW = TABLE | {"table_type": "VIEW", "view_definition": "SELECT 1 AS one"}
FUNCTION = SCHEMA | {"schema_name": "s", "routine_body": "SQL", "routine_definition": "1", "full_data_type": "int"}


@pytest.mark.parametrize(
    ("method", "path", "good", "unsupported"),
    [
        ("PATCH", "/catalogs/scratch", {"comment": "New"}, {"isolation_mode": "ISOLATED"}),
        ("PATCH", "/schemas/scratch.s", {"comment": "New"}, {"storage_root": "/elsewhere"}),
        ("PATCH", "/permissions/schema/scratch.s", {"changes": []}, {"dry_run": True}),
        ("POST", "/catalogs", {"name": "plain"}, {"isolation_mode": "ISOLATED"}),
        ("POST", "/schemas", SCHEMA, {"owner": "ann"}),
        ("POST", "/tables", TABLE, {"row_filter": {"function_name": "shop.sales.eu_only"}}),
        ("POST", "/tables", TABLE, {"view_definition": "SELECT 1"}),
        ("POST", "/tables", TABLE, {"columns": [COLUMN | {"mask": {"function_name": "shop.sales.hide"}}]}),
        ("POST", "/tables", TABLE, {"columns": [COLUMN | {"type_name": "STRING"}]}),
        ("POST", "/tables", TABLE, {"columns": [COLUMN | {"type_text": "decimal", "type_scale": 2}]}),
        ("POST", "/tables", TABLE, {"columns": [COLUMN | {"type_json": '{"metadata": {"CURRENT_DEFAULT": "1"}}'}]}),
        ("POST", "/tables", VIEW, {"storage_location": "/elsewhere"}),
        ("POST", "/tables", VIEW, {"columns": [COLUMN | {"type_text": "string"}]}),
        ("POST", "/functions", FUNCTION, {"security_type": "INVOKER"}),
        ("POST", "/functions", FUNCTION, {"input_params": {"parameters": [COLUMN | {"parameter_default": "1"}]}}),
    ],
    ids=str,
)
def test_a_field_that_would_be_ignored_is_refused(server, scratch, method, path, good, unsupported):
    assert server.http("admin", method, ROOT + path, json=good | unsupported).status_code == 400
    assert server.http("admin", "GET", f"{ROOT}/catalogs/scratch").json()["comment"] is None
    assert server.http("admin", method, ROOT + path, json=good).status_code == 200
    sql(server, "admin", "DROP CATALOG IF EXISTS plain CASCADE")


def test_a_catalog_is_open_until_it_has_a_binding(server):
    is_open = {"isolation_mode": "OPEN"}
    assert server.http("admin", "POST", f"{ROOT}/catalogs", json={"name": "open"} | is_open).status_code == 200
    assert server.http("admin", "PATCH", f"{ROOT}/catalogs/open", json=is_open).status_code == 200
    sql(server, "admin", "ALTER CATALOG open BIND WORKSPACE default")
    assert server.http("admin", "PATCH", f"{ROOT}/catalogs/open", json=is_open).status_code == 400
    sql(server, "admin", "DROP CATALOG open CASCADE")


def test_the_columns_of_a_request_are_honoured(server, admin, scratch):
    code = {"name": "code", "type_text": "varchar(2)", "type_json": '{"nullable": false}'}
    server.http("admin", "POST", f"{ROOT}/tables", json=TABLE | {"columns": [code]}).raise_for_status()
    sql(server, "admin", "INSERT INTO scratch.s.t VALUES ('ab')")
    for value in ["'abc'", "NULL"]:
        with pytest.raises(Refused):
            sql(server, "admin", f"INSERT INTO scratch.s.t VALUES ({value})")
    view = VIEW | {"name": "v", "columns": [COLUMN | {"comment": "The key"}]}
    server.http("admin", "POST", f"{ROOT}/tables", json=view).raise_for_status()
    assert [(each.name, each.comment) for each in admin.get_table("scratch.s.v").columns] == [("id", "The key")]


def test_a_function_is_created_called_and_deleted(server, admin, scratch):
    parameter = uc.FunctionParameterInfo(
        name="n", type_text="int", type_json="{}", type_name="INT", position=0, comment="Any number"
    )
    function = uc.CreateFunction(
        name="twice",
        catalog_name="scratch",
        schema_name="s",
        input_params=uc.FunctionParameterInfos(parameters=[parameter]),
        data_type="INT",
        full_data_type="int",
        routine_body="SQL",
        routine_definition="n * 2",
        parameter_style="S",
        is_deterministic=True,
        sql_data_access="CONTAINS_SQL",
        is_null_call=False,
        security_type="DEFINER",
        specific_name="twice",
        comment="Doubles",
    )
    admin.create_function(uc.CreateFunctionRequest(function_info=function))
    assert sql(server, "admin", "SELECT scratch.s.twice(21)") == [(42,)]
    found = admin.get_function("scratch.s.twice")
    assert (found.data_type, found.routine_definition, found.comment) == ("INT", "n * 2", "Doubles")
    assert [(each.name, each.type_name) for each in found.input_params.parameters] == [("n", "INT")]
    admin.delete_function("scratch.s.twice")
    assert admin.list_functions("scratch", "s").functions == []


def test_permissions_are_granted_listed_and_revoked(server, admin, scratch):
    changes = [change("ann", ["USE CATALOG", "USE SCHEMA", "SELECT"]), change("bob", ["USE CATALOG"])]
    granted = admin.update("catalog", "scratch", uc.UpdatePermissions(changes=changes))
    assert held(granted) == {"ann": {"USE CATALOG", "USE SCHEMA", "SELECT"}, "bob": {"USE CATALOG"}}
    assert held(admin.get("catalog", "scratch", principal="Bob")) == {"bob": {"USE CATALOG"}}
    assert held(Official(server, "bob").get("catalog", "scratch")) == {"bob": {"USE CATALOG"}}
    assert held(admin.get("schema", "scratch.s")) == {}

    admin.create_table(new_table("t"))
    assert sql(server, "ann", "SELECT count(*) FROM scratch.s.t") == [(0,)]
    admin.update("catalog", "scratch", uc.UpdatePermissions(changes=[change("ann", remove=["SELECT"])]))
    assert status_of(Official(server, "ann").get_table, "scratch.s.t") == 403


def test_removing_a_privilege_lifts_no_denial_and_is_never_in_vain(server, scratch):
    grants = ["DENY SELECT ON SCHEMA scratch.s TO bob", "GRANT ALL PRIVILEGES ON SCHEMA scratch.s TO ann"]
    sql(server, "admin", *grants)
    for name, status in [("bob", 200), ("ann", 400)]:
        body = {"changes": [{"principal": name, "remove": ["SELECT"]}]}
        assert server.http("admin", "PATCH", f"{ROOT}/permissions/schema/scratch.s", json=body).status_code == status
    assert ("bob", "DENIED_SELECT") in [row[:2] for row in sql(server, "admin", "SHOW GRANTS ON SCHEMA scratch.s")]


def test_privileges_that_the_client_lacks_do_not_break_it(server, admin, scratch):
    sql(server, "admin", "CREATE TABLE scratch.s.t (id INT)", "GRANT ALL PRIVILEGES ON scratch.s.t TO ann")
    sql(server, "admin", "GRANT MANAGE ON scratch.s.t TO bob", "DENY SELECT ON scratch.s.t TO bob")
    assert held(admin.get("table", "scratch.s.t")) == {"ann": {"SELECT", "MODIFY"}, "bob": set()}


def test_a_refused_change_of_permissions_changes_nothing(server, admin, scratch):
    for wrong, status in [(change("missing", ["SELECT"]), 404), (change("bob", ["CREATE CATALOG"]), 400)]:
        changes = uc.UpdatePermissions(changes=[change("ann", ["SELECT"]), wrong])
        assert status_of(admin.update, "schema", "scratch.s", changes) == status
    assert held(admin.get("schema", "scratch.s")) == {}

    own = uc.UpdatePermissions(changes=[change("ann", ["MODIFY"])])
    assert status_of(Official(server, "ann").update, "table", "shop.sales.orders", own) == 403


def test_paging_holds_while_objects_come_and_go(server, admin, scratch):
    sql(server, "admin", *(f"CREATE VIEW scratch.s.v{number} AS SELECT 1 AS one" for number in range(6)))
    first = admin.list_tables("scratch", "s", max_results=2)
    sql(server, "admin", "DROP VIEW scratch.s.v0", "DROP VIEW scratch.s.v1")
    second = admin.list_tables("scratch", "s", max_results=2, page_token=first.next_page_token)
    last = admin.list_tables("scratch", "s", max_results=2, page_token=second.next_page_token)
    assert [names(page.tables) for page in (first, second, last)] == [["v0", "v1"], ["v2", "v3"], ["v4", "v5"]]
    assert last.next_page_token is None
    assert status_of(admin.list_tables, "scratch", "s", page_token="not a token") == 400


def test_a_client_that_names_no_page_size_gets_everything(server, scratch):
    wanted = [f"n{number:03}" for number in range(120)]
    sql(server, "admin", *(f"CREATE SCHEMA scratch.{name}" for name in wanted))
    sql(server, "admin", *(f"CREATE VIEW scratch.s.{name} AS SELECT 1 AS one" for name in wanted))
    spark, duckdb = SparkConnector(server, "admin"), duckdb_tables(server, "admin", "scratch")
    for listed in [
        names(polars_catalog(server, "admin").list_namespaces("scratch")),
        [each["name"] for each in spark.first_page("schemas", catalog_name="scratch")],
        [each["name"] for each in spark.first_page("tables", catalog_name="scratch", schema_name="s")],
        list(duckdb),
        [each["name"] for each in duckdb["s"]],
    ]:
        assert [name for name in listed if name.startswith("n")] == wanted


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_stay_text(server, admin, scratch, name):
    text = f"'); {name} \\' `"
    admin.create_table(new_table(name, [(name, "int")], comment=text, properties={text: text}))
    table = admin.get_table(f"scratch.s.{name}")
    assert (table.name, names(table.columns), table.comment, table.properties[text]) == (name, [name], text, text)
    granted = admin.update("table", f"scratch.s.{name}", uc.UpdatePermissions(changes=[change("ann", ["SELECT"])]))
    assert held(granted) == {"ann": {"SELECT"}}
    assert SparkConnector(server, "admin").exists("scratch", "s", name)
    admin.delete_table(f"scratch.s.{name}")
    assert admin.list_tables("scratch", "s").tables == []


def test_a_principal_or_privilege_stays_text(server, admin, scratch):
    two = uc.UpdatePermissions(changes=[change("ann`, `bob", ["SELECT"])])
    assert status_of(admin.update, "schema", "scratch.s", two) == 404
    changes = {"changes": [{"principal": "ann", "add": ["SELECT, MODIFY"]}]}
    assert server.http("admin", "PATCH", f"{ROOT}/permissions/schema/scratch.s", json=changes).status_code == 400
    assert held(admin.get("schema", "scratch.s")) == {}


def test_a_listed_full_name_leads_to_the_same_object(admin, scratch):
    for name in ["ab", "a`b`", "a.b"]:
        admin.create_schema(uc.CreateSchema(name=name, catalog_name="scratch"))
    listed = admin.list_schemas("scratch").schemas
    assert names(admin.get_schema(each.full_name) for each in listed) == names(listed)


def test_hidden_objects_are_absent(server):
    ann = Official(server, "ann")
    assert names(ann.list_catalogs().catalogs) == ["shop"]
    assert names(ann.list_schemas("shop").schemas) == ["sales"]
    assert names(ann.list_functions("shop", "sales").functions) == ["hide"]
    page = ann.list_tables("shop", "sales", max_results=2)
    assert (names(page.tables), page.next_page_token) == (["orders", "recent"], None)
    assert status_of(ann.get_table, "shop.sales.secret_table") == 403
    assert "secret_table" not in server.http("ann", "GET", f"{ROOT}/tables/shop.sales.secret_tible").text


@pytest.mark.parametrize(
    "path",
    [
        "/tables/shop.sales.{}",
        "/permissions/table/shop.sales.{}",
        "/schemas/shop.{}",
        "/functions/shop.sales.{}",
        "/delta/v1/catalogs/shop/schemas/sales/tables/{}",
    ],
)
def test_without_use_a_name_that_exists_looks_like_one_that_does_not(server, path):
    tried = ["orders", "sales", "hide", "missing"]
    replies = [server.http("nobody", "GET", ROOT + path.format(name)) for name in tried]
    assert {(reply.status_code, reply.text) for reply in replies} == {(403, replies[0].text)}


def test_browsing_shows_no_definition(server):
    assert Official(server, "ann").get_table("shop.sales.recent").view_definition.startswith("SELECT id")
    browser = Official(server, "browser")
    assert browser.get_table("shop.sales.recent").view_definition is None
    assert browser.get_function("shop.sales.eu_only").routine_definition is None


@pytest.mark.parametrize(
    ("principal", "table", "status"),
    [
        ("engine", "orders", 200),
        ("bob", "filtered", 200),
        ("bob", "masked", 200),
        ("engine", "filtered", 403),
        ("engine", "masked", 403),
        ("ann", "orders", 403),
        ("admin", "orders", 403),
        ("browser", "outside", 403),
        ("engine", "recent", 400),
    ],
)
def test_a_path_and_a_credential_need_external_use_and_no_restriction(server, principal, table, status):
    client = Official(server, principal)
    (listed,) = [each for each in client.list_tables("shop", "sales").tables if each.name == table]
    for described in [listed, client.get_table(f"shop.sales.{table}")]:
        assert (described.storage_location is not None) == (status == 200)
        assert status == 200 or server.folder.name not in described.to_json()
    assert credentials_status(server, principal, table) == status


def test_external_use_does_not_stand_in_for_select_or_modify(server):
    assert credentials_status(server, "bob", "orders") in (403, 404)
    assert credentials_status(server, "engine", "outside", "READ_WRITE") == 403


def test_the_id_of_a_hidden_table_looks_like_none(server, admin):
    ids = [admin.get_table("shop.sales.secret_table").table_id, "00000000-0000-0000-0000-00000000ffff"]
    bodies = [{"table_id": each, "operation": "READ"} for each in [*ids, "no id"]]
    replies = [server.http("ann", "POST", f"{ROOT}/temporary-table-credentials", json=body) for body in bodies]
    assert {(reply.status_code, reply.text) for reply in replies} == {(404, replies[0].text)}


def test_spark_tells_a_table_from_a_missing_one(server):
    spark = SparkConnector(server, "engine")
    tried = ["orders", "ORDERS", "recent", "missing", "UnsupportedTableFormatException"]
    assert [spark.exists("shop", "sales", name) for name in tried] == [True, True, True, False, False]
    assert not SparkConnector(server, "admin").exists("shop", "missing", "orders")
    with pytest.raises(requests.HTTPError, match="403"):
        spark.exists("shop", "sales", "secret_table")


def test_spark_loads_a_table_through_the_older_routes(server):
    table, operation = SparkConnector(server, "engine").load("shop", "sales", "orders")
    assert (operation, table["data_source_format"], type(table["properties"])) == ("READ", "DELTA", dict)
    columns = [(each["type_text"], each["nullable"], each["partition_index"]) for each in table["columns"]]
    assert columns == [("bigint", False, None), ("string", True, 0)]
    assert pl.read_delta(table["storage_location"]).sort("id").rows() == [(1, "EU"), (2, "US")]


def test_spark_gets_to_write_an_external_table(server, scratch):
    server.admin(
        "CREATE TABLE scratch.s.t (id INT) LOCATION '$DATA/spark'; GRANT EXTERNAL USE SCHEMA ON SCHEMA scratch.s TO admin"
    )
    assert SparkConnector(server, "admin").load("scratch", "s", "t")[1] == "READ_WRITE"


@pytest.mark.parametrize(("principal", "table"), [("engine", "filtered"), ("engine", "masked"), ("ann", "orders")])
def test_spark_loads_no_table_whose_files_are_closed(server, principal, table):
    with pytest.raises(requests.HTTPError, match="403"):
        SparkConnector(server, principal).load("shop", "sales", table)


def test_duckdb_lists_what_is_visible_and_gets_only_open_folders(server):
    schemas = duckdb_tables(server, "engine", "shop")
    assert list(schemas) == ["sales"]
    # For this prefix alone, it asks for no credentials.
    is_open = {each["name"]: (each["storage_location"] or "").startswith("file://") for each in schemas["sales"]}
    assert is_open == {"filtered": False, "masked": False, "orders": True, "outside": True, "recent": False}


def test_polars_lists_and_scans(server):
    catalog = polars_catalog(server, "engine")
    assert [(each.name, each.comment) for each in catalog.list_catalogs()] == [("shop", "Sales")]
    assert names(catalog.list_namespaces("shop")) == ["sales"]
    assert names(catalog.list_tables("shop", "sales")) == ["filtered", "masked", "orders", "outside", "recent"]
    assert catalog.scan_table("shop", "sales", "orders").sort("id").collect().rows() == [(1, "EU"), (2, "US")]
    assert catalog.scan_table("shop", "sales", "outside").collect().rows() == [(7,)]
    with pytest.raises(ValueError, match="no storage_location"):
        catalog.scan_table("shop", "sales", "filtered")


def test_polars_creates_writes_and_deletes(server):
    row = {
        "flag": (pl.Boolean, True),
        "tiny": (pl.Int8, 1),
        "small": (pl.Int16, 2),
        "medium": (pl.Int32, 3),
        "large": (pl.Int64, 4),
        "single": (pl.Float32, 0.5),
        "double": (pl.Float64, 1.5),
        "price": (pl.Decimal(9, 2), decimal.Decimal("2.50")),
        "text": (pl.String, "a"),
        "bytes": (pl.Binary, b"b"),
        "day": (pl.Date, datetime.date(2026, 1, 2)),
        "local": (pl.Datetime("us"), datetime.datetime(2026, 1, 2, 3)),
        "items": (pl.List(pl.Int64), [1, 2]),
        "parts": (pl.Struct({"x": pl.Int32, "y": pl.String}), {"x": 1, "y": "z"}),
    }
    frame = pl.DataFrame([pl.Series(name, [value], kind) for name, (kind, value) in row.items()])
    catalog = polars_catalog(server, "admin")
    catalog.create_catalog("frames", comment="From Polars")
    catalog.create_namespace("frames", "s")
    place = {"table_type": "EXTERNAL", "data_source_format": "DELTA", "storage_root": str(server.data / "frames")}
    made = catalog.create_table("frames", "s", "t", schema=frame.schema, **place)
    assert made.get_polars_schema() == frame.schema

    sql(server, "admin", "GRANT EXTERNAL USE SCHEMA ON SCHEMA frames.s TO admin")
    catalog.write_table(frame, "frames", "s", "t", delta_mode="append")
    assert sql(server, "admin", "SELECT * FROM frames.s.t") == frame.rows()

    catalog.delete_table("frames", "s", "t")
    catalog.delete_namespace("frames", "s")
    catalog.delete_catalog("frames", force=True)
    assert "frames" not in names(catalog.list_catalogs())
