"""Replicas without a shared disk, their key, and the connection to their database."""

from secrets import token_hex

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from http_sql import Refused, sql
from real_postgres import Postgres
from replicas import ANY_PORT, Program, Replica, activate, shared_rows
from test_tls import certificate_for


def new_key(file):
    file.write_text(f"{token_hex(32)}\n")
    return file


@pytest.fixture
def key(tmp_path):
    return new_key(tmp_path / "key")


def test_without_a_shared_disk_nothing_is_stored_in_the_shared_home(database, key, tmp_path):
    shared, lake = Program(tmp_path / "shared", metastore=database, key_file=key), tmp_path / "lake"
    lake.mkdir()
    shared.output(
        "sql",
        f"""CREATE EXTERNAL LOCATION lake URL '{lake}'; CREATE CATALOG shop MANAGED LOCATION '{lake}/shop';
        CREATE SCHEMA shop.sales""",
    )
    tokens = {"admin": shared.token("admin")}
    # The first server finds the shared home as it starts, and the second does not.
    with Replica(tmp_path / "a", database, tokens, key_file=key) as a:
        hidden = shared.home.rename(tmp_path / "hidden")
        with Replica(tmp_path / "b", database, tokens, key_file=key) as b:
            hidden.rename(shared.home)
            sql(b, "admin", "CREATE TABLE shop.sales.t AS SELECT 1 AS n")
            sql(a, "admin", "INSERT INTO shop.sales.t VALUES (2)")
            assert sql(b, "admin", "SELECT sum(n) FROM shop.sales.t") == [(3,)]
            link = a.admin(
                """CREATE VIEW shop.sales.v AS SELECT * FROM shop.sales.t; CREATE SHARE s;
                ALTER SHARE s ADD TABLE shop.sales.t; ALTER SHARE s ADD VIEW shop.sales.v;
                CREATE RECIPIENT acme; GRANT SELECT ON SHARE s TO RECIPIENT acme"""
            )[0]["activation_link"]
            token = activate(b, link)
            assert shared_rows(a, b, token, "s.sales.t") == shared_rows(b, a, token, "s.sales.t") == [(1,), (2,)]
            for server in [a, b]:
                with pytest.raises(Refused, match="shared home.*(?i:managed location)"):
                    sql(server, "admin", "CREATE TABLE t (n INT)")
                path = "/delta-sharing/shares/s/schemas/sales/tables/v/query"
                reply = server.http(None, "POST", path, {"Authorization": f"Bearer {token}"}, json={})
                assert not reply.ok and str(shared.home) not in reply.text
    assert "shared home" in shared.refusal("sql", "CREATE TABLE t (n INT)")
    assert not [file for name in ["shared", "a", "b"] for file in (tmp_path / name).rglob("*.parquet")]


def test_a_server_does_not_start_without_the_tables_of_the_shared_home(database, key, tmp_path):
    shared, other = (Program(tmp_path / name, metastore=database, key_file=key) for name in ["shared", "other"])
    shared.output("sql", "CREATE TABLE t AS SELECT 1 AS n")
    shared.home.rename(tmp_path / "hidden")
    # An empty mount point is not the home.
    shared.home.mkdir()
    for program in [other, shared]:
        assert "main.default.t" in program.refusal("serve", *ANY_PORT)
    assert "shared home" in other.refusal("sql", "SELECT * FROM t")
    assert "shared home" in other.refusal("backup", tmp_path / "backup")


def test_a_process_without_the_right_key_does_not_start(database, key, tmp_path):
    Program(tmp_path / "shared", metastore=database, key_file=key).output("sql", "SELECT 1")
    for settings in [{}, {"key_file": new_key(tmp_path / "wrong")}, {"key_file": tmp_path / "missing"}]:
        program = Program(tmp_path / "own", metastore=database, **settings)
        for command in [["sql", "SELECT 1"], ["serve", *ANY_PORT]]:
            assert "LAKEWARDEN_KEY_FILE" in program.refusal(*command)
    assert not (tmp_path / "missing").exists()
    assert Program(tmp_path / "own", metastore=database, key_file=key).rows("SELECT 1") == [(1,)]


def test_the_owner_of_the_database_needs_no_other_right(database, database_server, tmp_path):
    with database_server.connect() as connection:
        connection.execute(f"CREATE USER plain PASSWORD '{database_server.password}'")
        connection.execute(f"ALTER DATABASE {database.rsplit('/', 1)[1]} OWNER TO plain")
    with Replica(tmp_path, database.replace("//test:", "//plain:")) as server:
        assert sql(server, "admin", "CREATE TABLE t AS SELECT 1 AS n", "SELECT * FROM t") == [(1,)]
        assert server.health() == 200


def test_tls_checks_the_certificate_and_its_name(tmp_path):
    authority, stranger, own = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    for name, signer in [("authority", authority), ("stranger", stranger)]:
        (tmp_path / name).write_bytes(certificate_for("authority", signer, signer, x509.BasicConstraints(True, None)))
    files = {
        "server.crt": certificate_for("db", own, authority, x509.SubjectAlternativeName([x509.DNSName("localhost")])),
        "server.key": own.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        "pg_hba.conf": b"hostssl all all 127.0.0.1/32 scram-sha-256\n",
    }
    with Postgres(files, ssl="on") as postgres:
        by_address = postgres.new_database()
        by_name, trusted = by_address.replace("127.0.0.1", "localhost"), f"sslrootcert={tmp_path}/authority"
        assert Program(tmp_path / "home", metastore=f"{by_name}?{trusted}").rows("SELECT 1") == [(1,)]
        for url, cause in [
            (f"{by_name}?sslrootcert={tmp_path}/stranger", "certificate"),
            (f"{by_name}?sslmode=require", "certificate"),
            (f"{by_address}?sslmode=verify-ca&{trusted}", "not valid for name"),
            (f"{by_name}?sslmode=disable", "no encryption"),
        ]:
            refusal = Program(tmp_path / "home", metastore=url).refusal()
            assert cause in refusal and postgres.password not in refusal


def test_a_database_without_tls_is_refused_when_the_url_demands_it(database, tmp_path):
    assert "TLS" in Program(tmp_path / "home", metastore=f"{database}?sslmode=require").refusal()


def test_the_password_can_come_from_the_environment_and_is_stored_nowhere(database, database_server, tmp_path):
    password = database_server.password
    program = Program(tmp_path / "home", metastore=database.replace(f":{password}", ""))
    assert "password" in program.refusal()
    program.environment["PGPASSWORD"] = password
    assert program.rows("SELECT 1") == [(1,)]
    program = Program(program.home, metastore=database)
    program.output("backup", tmp_path / "backup")
    for command in [["--help"], ["serve", "--help"], ["move-metastore", "--help"], ["audit", "export"]]:
        assert password not in program.output(*command)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and password.encode() in file.read_bytes()]


def test_a_wrong_url_is_explained_without_its_password(database, database_server, tmp_path):
    password = database_server.password
    for url, cause in [
        (database.replace(password, f"{password}x"), "password authentication failed"),
        (f"{database}x", "does not exist"),
        (f"{database}?colour=red", "not known"),
        (f"{database}?sslmode=prefer", "sslmode"),
        (f"{database}?sslrootcert={tmp_path}/missing", "sslrootcert"),
        (database.replace("postgres:", "mysql:"), "must look like"),
    ]:
        for command in [["sql", "SELECT 1"], ["serve", *ANY_PORT]]:
            refusal = Program(tmp_path / "home", metastore=url).refusal(*command)
            assert cause in refusal and password not in refusal
    assert not (tmp_path / "home").exists()
