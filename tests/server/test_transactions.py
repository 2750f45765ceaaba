"""Transactions as drivers use them, and under kill -9."""

import contextlib
import random
import threading
import time

import adbc_driver_manager
import psycopg
import pytest

from served import Served

TABLES = "CREATE TABLE a AS SELECT 100 AS n; CREATE TABLE b AS SELECT 100 AS n"
SUMS = "SELECT (SELECT sum(n) FROM a) AS a, (SELECT sum(n) FROM b) AS b"
TRANSFER = ["UPDATE a SET n = n - 1", "UPDATE b SET n = n + 1"]


@pytest.fixture
def bank(server):
    server.admin(TABLES)
    return server


def sums(server):
    return tuple(server.admin(SUMS)[0].values())


def test_a_failure_a_rollback_and_a_lost_connection_keep_nothing(bank):
    with pytest.raises(psycopg.DataError), bank.postgres("admin", autocommit=False) as connection:
        connection.execute(TRANSFER[0])
        connection.execute("UPDATE b SET n = n / 0")
    for end in [psycopg.Connection.rollback, psycopg.Connection.close]:
        connection = bank.postgres("admin", autocommit=False)
        connection.execute(TRANSFER[0])
        assert connection.execute(SUMS).fetchall() == [(99, 100)]
        end(connection)
    assert sums(bank) == (100, 100)


def test_one_message_is_one_transaction_unless_it_says_otherwise(bank):
    connection = bank.postgres("admin")
    with pytest.raises(psycopg.errors.UndefinedTable):
        connection.execute(f"{TRANSFER[0]}; SELECT * FROM missing")
    assert sums(bank) == (100, 100)
    with pytest.raises(psycopg.errors.UndefinedTable):
        connection.execute(f"{TRANSFER[0]}; COMMIT; {TRANSFER[1]}; SELECT * FROM missing")
    assert sums(bank) == (99, 100)
    connection.execute("VACUUM a")
    connection.execute("OPTIMIZE a", prepare=True)


def test_nested_blocks_are_savepoints_and_the_catalog_shows_ones_own_tables(bank):
    connection, listed = bank.postgres("admin"), "SELECT count(*) FROM pg_catalog.pg_class WHERE relname = 'c'"
    with connection.transaction():
        connection.execute(TRANSFER[0])
        with pytest.raises(psycopg.DataError), connection.transaction():
            connection.execute("CREATE TABLE c (n INT)")
            assert connection.execute(listed).fetchall() == [(1,)]
            connection.execute("UPDATE b SET n = n / 0")
        assert connection.execute(listed).fetchall() == [(0,)]
        connection.execute(TRANSFER[1])
    assert sums(bank) == (99, 101)


def test_a_conflict_is_40001_and_a_repeatable_read_repeats(bank):
    writer, reader = (bank.postgres("admin", autocommit=False) for _ in range(2))
    reader.isolation_level, reader.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
    writer.execute(TRANSFER[0])
    assert reader.execute(SUMS).fetchall() == [(100, 100)]
    bank.admin(TRANSFER[0])
    with pytest.raises(psycopg.errors.SerializationFailure):
        writer.commit()
    assert reader.execute(SUMS).fetchall() == [(100, 100)]
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        reader.execute(TRANSFER[0])
    assert sums(bank) == (99, 100)


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_batch_of_inserts_makes_one_commit(bank, autocommit):
    with bank.postgres("admin", autocommit=autocommit) as connection:
        connection.cursor().executemany("INSERT INTO a VALUES (%s)", [(1,)] * 30)
    assert (sums(bank), len(bank.admin("DESCRIBE HISTORY a"))) == ((130, 100), 2)


def test_flight_commits_and_rolls_back(bank):
    with bank.flight("admin") as connection, connection.cursor() as cursor:
        with pytest.raises(adbc_driver_manager.Error, match="autocommit"):
            cursor.execute("BEGIN")
        connection.adbc_connection.set_autocommit(False)
        for end, expected in [("rollback", (100, 100)), ("commit", (99, 101)), ("commit", (98, 102))]:
            before = sums(bank)
            for statement in TRANSFER:
                cursor.execute(statement)
            cursor.execute(SUMS)
            assert (cursor.fetchall(), sums(bank)) == ([(before[0] - 1, before[1] + 1)], before)
            getattr(connection.adbc_connection, end)()
            assert sums(bank) == expected


def test_a_script_on_a_server_has_transactions(bank):
    def remote(*arguments):
        return bank.call("sql", "--url", bank.url, *arguments, LAKEWARDEN_TOKEN=bank.token("admin"))

    transfer = "; ".join(TRANSFER)
    assert "End it with COMMIT" in remote(f"BEGIN; {transfer}").stderr
    assert remote("--atomic", f"{transfer}; COMMIT; SELECT * FROM missing").returncode == 1
    assert sums(bank) == (100, 100)
    assert (remote(f"BEGIN; {transfer}; COMMIT").returncode, remote("--atomic", transfer).returncode) == (0, 0)
    assert sums(bank) == (98, 102)


def test_transfers_keep_their_sum_for_every_reader_under_kill(tmp_path):
    dice, acknowledged, seen = random.Random(2026), [], []

    def transfer(connection):
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                connection.execute("; ".join(TRANSFER))
                acknowledged.append(1)

    def read(connection):
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                seen.append(sum(connection.execute(SUMS).fetchall()[0]))

    for kills in range(1, 9):
        with Served(tmp_path) as server:
            if kills == 1:
                server.admin(TABLES)
            threads = [threading.Thread(target=work, args=[server.postgres("admin")]) for work in (transfer, read)]
            before = len(acknowledged)
            for thread in threads:
                thread.start()
            while len(acknowledged) == before and threads[0].is_alive():
                time.sleep(0.01)
            time.sleep(dice.random())
        for thread in threads:
            thread.join()
        a, b = sums(server)
        assert a + b == 200 and len(acknowledged) <= b - 100 <= len(acknowledged) + kills
    assert len(acknowledged) >= 8 and set(seen) == {200}
