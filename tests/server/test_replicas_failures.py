"""Replicas whose fellow or database is killed, or whose database goes silent."""

import itertools
import json
import random
import shutil
import subprocess
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

import pytest
import requests

from http_sql import Refused, sql, wait_until
from real_postgres import Postgres
from replicas import Program, Replica

WORLD = """
CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann;
CREATE FUNCTION hide(text STRING) RETURNS STRING RETURN '***';
CREATE FUNCTION in_eu(place STRING) RETURNS BOOLEAN RETURN place = 'EU';
CREATE TABLE staff (name STRING, ssn STRING MASK hide, place STRING);
INSERT INTO staff VALUES ('Ida', '123', 'EU'), ('Kai', '456', 'US');
ALTER TABLE staff SET ROW FILTER in_eu ON (place);
CREATE TABLE events (id INT);
CREATE TABLE account AS SELECT 1000 AS n;
CREATE TABLE payments (id INT, n INT);
"""
STAFF, VISIBLE = "SELECT * FROM staff", [("Ida", "***", "EU")]
TOTAL = "SELECT (SELECT sum(n) FROM account) + (SELECT coalesce(sum(n), 0) FROM payments)"
DATABASE_LOST = r"^\[(METASTORE|AUDIT)_ERROR\]"
WORK = ["insert", "transfer", "total", "read", "allowed after grant", "denied after revoke"]
SILENCE_SECONDS = 15


class Unanswered(Exception):
    """A request failed for a reason that the test has given it. A write may have landed."""


class Load:
    """Clients that check each answer, and remember what was acknowledged."""

    def __init__(self, servers):
        self.servers, self.killed, self.is_database_lost = servers, set(), False
        self.ids, self.is_over, self.clients = itertools.count(), threading.Event(), []
        self.done = []
        self.tried, self.acknowledged = defaultdict(set), defaultdict(set)
        # By each request's user agent, the actions that the audit must hold.
        self.actions = {}

    def send(self, server, principal, actions, *statements):
        """Gives the rows, or None for a denial."""
        agent, was_database_lost = f"request-{next(self.ids)}", self.is_database_lost
        try:
            rows = sql(server, principal, *statements, headers={"User-Agent": agent})
        except requests.RequestException as error:
            assert server in self.killed, error
            raise Unanswered from error
        except Refused as error:
            is_lost = str(error).startswith(("[METASTORE_ERROR]", "[AUDIT_ERROR]"))
            is_conflict = str(error).startswith("[CONCURRENT_WRITE]") and "BEGIN" in statements
            if is_conflict or (is_lost and (was_database_lost or self.is_database_lost)):
                raise Unanswered from error
            assert principal == "ann" and str(error).startswith(("[PERMISSION_DENIED]", "[TABLE_OR_VIEW")), error
            rows = None
        self.actions[agent] = actions
        return rows

    def write(self, server, work, actions, *statements):
        number = next(self.ids)
        self.tried[work].add(number)
        self.send(server, "admin", actions, *(statement.format(id=number) for statement in statements))
        self.acknowledged[work].add(number)
        self.done.append((server, work))

    def insert(self, server):
        self.write(server, "insert", ["insert"], "INSERT INTO events VALUES ({id})")

    def transfer(self, server):
        statements = ["BEGIN", "UPDATE account SET n = n - 1", "INSERT INTO payments VALUES ({id}, 1)", "COMMIT"]
        self.write(server, "transfer", ["update", "insert"], *statements)
        # It lets the other server's transfer win the next conflict.
        time.sleep(random.random())

    def read(self, server):
        assert self.send(server, "admin", ["query"], TOTAL) == [(1000,)]
        self.done.append((server, "total"))
        assert self.send(server, "ann", ["query"], STAFF) in (None, VISIBLE)
        self.done.append((server, "read"))

    def change_grants(self):
        for action, statement, expected, work in [
            ("grant", "GRANT SELECT ON staff TO ann", VISIBLE, "allowed after grant"),
            ("revoke", "REVOKE SELECT ON staff FROM ann", None, "denied after revoke"),
        ]:
            changer, *others = random.sample(self.living(), len(self.living()))
            self.send(changer, "admin", [action], statement)
            for server in [*others, changer]:
                assert self.send(server, "ann", ["query"], STAFF) == expected
                self.done.append((server, work))

    def living(self):
        return [server for server in self.servers if server not in self.killed]

    def repeat(self, step, *server):
        while not self.is_over.is_set() and not self.killed.intersection(server):
            try:
                step(*server)
            except Unanswered:
                time.sleep(0.05)

    @contextmanager
    def running(self):
        steps = [*itertools.product([self.insert, self.transfer, self.read], self.servers), [self.change_grants]]
        with ThreadPoolExecutor(len(steps)) as threads:
            self.clients = [threads.submit(self.repeat, *step) for step in steps]
            try:
                yield
            finally:
                self.is_over.set()
        self.raise_failures()

    def raise_failures(self):
        for client in self.clients:
            if client.done():
                client.result()

    def wait_for_work(self):
        """Until each living server has done every kind of work twice more, and then for a random moment."""
        start, wanted = len(self.done), Counter(2 * list(itertools.product(self.living(), WORK)))
        wait_until(lambda: self.raise_failures() or Counter(self.done[start:]) >= wanted, 180)
        time.sleep(random.random())


def test_nothing_is_wrong_or_lost_when_a_server_and_then_the_database_are_killed(tmp_path):
    with ExitStack() as stack:
        # With these defaults, the kill would lose commits unless Lakewarden asked for durable ones.
        postgres = stack.enter_context(Postgres(synchronous_commit="off", wal_writer_delay="10s"))
        database = postgres.new_database()
        shared = Program(tmp_path / "shared", metastore=database)
        shared.output("sql", WORLD)
        tokens = {name: shared.token(name) for name in ["admin", "ann"]}
        victim, survivor = (stack.enter_context(Replica(tmp_path / name, database, tokens)) for name in "ab")
        load = Load([victim, survivor])
        with load.running():
            load.wait_for_work()
            load.killed.add(victim)
            victim.kill()
            load.wait_for_work()

            head = shared.output("audit", "head").strip()
            load.is_database_lost = True
            postgres.kill()
            wait_until(lambda: survivor.health() == 503)
            with pytest.raises(Refused, match=DATABASE_LOST):
                sql(survivor, "admin", "SELECT 1")
            wait_until(lambda: any(line["message"] == "not ready" for line in survivor.log()))
            postgres.start()
            wait_until(lambda: survivor.health() == 200)
            load.is_database_lost = False
            load.wait_for_work()

        restarted = stack.enter_context(Replica(tmp_path / "restarted", database, tokens))
        for server in [survivor, restarted]:
            assert sql(server, "admin", TOTAL) == [(1000,)]
            for work, table in [("insert", "events"), ("transfer", "payments")]:
                ids = [row[0] for row in sql(server, "admin", f"SELECT id FROM {table}")]
                assert len(ids) == len(set(ids))
                assert load.acknowledged[work] <= set(ids) <= load.tried[work]

        export, recorded = shared.output("audit", "export"), defaultdict(set)
        for action in (record["action"] for record in map(json.loads, export.splitlines()) if "action" in record):
            recorded[action["origin"].get("agent")].add(action["name"])
        assert {agent: names for agent, names in load.actions.items() if not recorded[agent] >= set(names)} == {}
        shared.output("audit", "verify", "--head", head)
        assert postgres.password not in export + victim.log_file.read_text() + survivor.log_file.read_text()

        with postgres.connect(database) as connection:
            connection.execute("DELETE FROM lakewarden.records WHERE sequence = 20")
        assert "were removed" in shared.refusal("audit", "verify")


def test_servers_follow_a_standby_that_lagged_once_it_is_the_primary(tmp_path):
    with Postgres() as primary, Postgres() as standby, ExitStack() as stack:
        database = primary.new_database()
        both = database.replace("@", f"@127.0.0.1:{standby.port},")
        shared = Program(tmp_path / "shared", metastore=database)
        shared.output("sql", WORLD)
        tokens = {name: shared.token(name) for name in ["admin", "ann"]}
        # The standby gets this much, and nothing after it.
        primary.stop()
        standby.stop()
        shutil.rmtree(standby.folder / "data")
        subprocess.run(["cp", "-a", primary.folder / "data", standby.folder], check=True)
        (standby.folder / "data" / "standby.signal").touch()
        primary.start()
        standby.start()

        a, b = (stack.enter_context(Replica(tmp_path / name, both, tokens)) for name in "ab")
        sql(a, "admin", "GRANT SELECT ON staff TO ann", "CREATE TABLE lost AS SELECT 1 AS n")
        assert sql(a, "ann", STAFF) == sql(b, "ann", STAFF) == VISIBLE
        primary.kill()
        with pytest.raises(Refused, match=DATABASE_LOST):
            sql(a, "admin", "SELECT 1")
        with standby.connect(database.replace(f":{primary.port}/", f":{standby.port}/")) as connection:
            connection.execute("SELECT pg_promote()")
        wait_until(lambda: a.health() == b.health() == 200)
        sql(a, "admin", "CREATE USER bob", "CREATE TABLE lost AS SELECT 2 AS n")
        for server in [a, b]:
            assert sql(server, "admin", "SELECT * FROM lost") == [(2,)]
            with pytest.raises(Refused, match="PERMISSION_DENIED"):
                sql(server, "ann", STAFF)
        assert "the database has lost changes to the metastore" in a.log_file.read_text() + b.log_file.read_text()
        assert b.call("audit", "verify").returncode == 0


def assert_refused(server, statement):
    with pytest.raises(Refused, match=DATABASE_LOST):
        sql(server, "admin", statement)


def test_a_silent_database_counts_as_lost_until_it_answers_again(tmp_path):
    with Postgres() as postgres, Replica(tmp_path, postgres.new_database()) as server:
        sql(server, "admin", "CREATE TABLE t (n INT)")
        # More clients than the server has connections or threads.
        statements = ["SELECT * FROM t", "INSERT INTO t VALUES (1)", "CREATE USER ann"] * 8
        with ThreadPoolExecutor(len(statements)) as threads, postgres.frozen():
            waits = [threads.submit(assert_refused, server, statement) for statement in statements]
            assert not wait(waits, SILENCE_SECONDS + 5).not_done
            assert [each.exception() for each in waits] == [None] * len(waits)
            wait_until(lambda: server.health() == 503, 5)
        wait_until(lambda: server.health() == 200)
        assert sql(server, "admin", "CREATE USER ann", "INSERT INTO t VALUES (2)", "SELECT * FROM t") == [(2,)]
        assert server.call("audit", "verify").returncode == 0
        assert postgres.password not in server.log_file.read_text()


def test_health_answers_promptly_while_the_database_is_silent(tmp_path):
    with Postgres() as postgres, Replica(tmp_path, postgres.new_database()) as server, postgres.frozen():
        # A check that has just passed may first wait 5 seconds for its last step.
        wait_until(lambda: server.health() == 503, 2 * SILENCE_SECONDS)
