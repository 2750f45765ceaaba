"""Clients of the Unity Catalog API, for one principal. Two are real, and two replay what a connector's source sends."""

import asyncio
from urllib.parse import quote

import polars
from unitycatalog import client as uc

ROOT = "/api/2.1/unity-catalog"
APIS = [uc.CatalogsApi, uc.SchemasApi, uc.TablesApi, uc.FunctionsApi, uc.GrantsApi, uc.TemporaryCredentialsApi]


def polars_catalog(server, principal):
    return polars.Catalog(server.url, bearer_token=server.token(principal), require_https=False)


class Official:
    """Has the methods of all the official client's APIs, and waits for their answers."""

    def __init__(self, server, principal):
        self._host, self._token = server.url + ROOT, server.token(principal)

    def __getattr__(self, method):
        (api,) = [api for api in APIS if hasattr(api, method)]

        async def call(*arguments, **options):
            configuration = uc.Configuration(host=self._host)
            async with uc.ApiClient(configuration, "Authorization", f"Bearer {self._token}") as client:
                return await getattr(api(client), method)(*arguments, **options)

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


def status_of(call, *arguments, **options):
    """The HTTP status with which the official client fails, or 200."""
    try:
        call(*arguments, **options)
    except uc.ApiException as error:
        return error.status
    return 200


class SparkConnector:
    """Unity Catalog's connector 0.5 with Delta 4.3. What would be an exception in Spark is an `HTTPError`."""

    def __init__(self, server, principal):
        self._send = lambda method, path, **options: server.http(principal, method, ROOT + path, **options)

    def exists(self, *name):
        catalog, schema, table = (quote(part, safe="") for part in name)
        reply = self._send("GET", f"/delta/v1/catalogs/{catalog}/schemas/{schema}/tables/{table}")
        assert not reply.ok, "Delta would go on with its own API."
        if reply.status_code != 404 and "UnsupportedTableFormatException" not in reply.text:
            reply.raise_for_status()
        return reply.status_code != 404

    def load(self, *name):
        """The table, and the operation for which it got credentials."""
        assert self.exists(*name)
        flags = {"read_streaming_table_as_managed": "true", "read_materialized_view_as_managed": "true"}
        table = self._get(f"/tables/{quote('.'.join(name), safe='')}", **flags)
        for operation in ["READ_WRITE", "READ"]:
            wanted = {"table_id": table["table_id"], "operation": operation}
            if (reply := self._send("POST", "/temporary-table-credentials", json=wanted)).ok:
                break
        reply.raise_for_status()
        return table, operation

    def first_page(self, plural, **parent):
        """Before 0.4, it asks for no other."""
        return self._get(f"/{plural}", **parent, max_results=0)[plural]

    def _get(self, path, **parameters):
        reply = self._send("GET", path, params=parameters)
        reply.raise_for_status()
        return reply.json()


def duckdb_tables(server, principal, catalog):
    """What DuckDB's extension lists, by schema. It never pages, and in 1.4 each field here must have its type."""

    def listed(plural, query):
        return server.http(principal, "GET", f"{ROOT}/{plural}?catalog_name={catalog}{query}").json()[plural]

    schemas = {each["name"]: listed("tables", f"&schema_name={each['name']}") for each in listed("schemas", "")}
    for table in [table for tables in schemas.values() for table in tables]:
        assert [type(table[key]) for key in ["name", "table_type", "table_id"]] == [str] * 3
        for column in table["columns"]:
            keys = ["name", "type_text", "type_precision", "type_scale", "position"]
            assert [type(column[key]) for key in keys] == [str, str, int, int, int]
    return schemas
