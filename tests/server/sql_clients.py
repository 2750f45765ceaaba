"""One way to run SQL over either protocol, and to watch the server meanwhile."""

import re
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import adbc_driver_manager
import psycopg

# The first never gives a row, and the second never stops giving them.
ENDLESS_WORK = "SELECT max(id % 7) FROM range(1000000000000000)"
ENDLESS_ROWS = "SELECT id, repeat('x', 1000) AS filler FROM range(1000000000000000)"

QUOTED = r"""`[^`]*`|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.)*\""""


class Refused(Exception):
    """The server's own error, `[CLASS] message`, without what the driver adds."""


@contextmanager
def unwrapped(errors):
    try:
        yield
    except errors as error:
        found = re.search(r"\[[A-Z_]+\] .*", str(error), re.DOTALL)
        if not found:
            raise
        raise Refused(re.sub(r" \(\w+; \w+.*", "", found[0], flags=re.DOTALL)) from error


def statements(script):
    return re.findall(f"(?:{QUOTED}|[^;])+", script.strip())


class Postgres:
    def __init__(self, server, principal, workspace="default"):
        with unwrapped(psycopg.Error):
            self.connection = server.postgres(principal, workspace, prepare_threshold=None)

    def run(self, script):
        """Takes the engine's spelling of SQL, and gives the last result's rows."""
        rows = []
        # In one message, they would be one transaction.
        for statement in statements(script):
            with unwrapped(psycopg.Error):
                cursor = self.connection.execute(re.sub(QUOTED, self.respell, statement))
            rows = cursor.fetchall() if cursor.description else rows
        return rows

    @staticmethod
    def respell(quoted):
        """Here, double quotes make a name, and backslashes are plain."""
        quote, text = quoted[0][0], quoted[0][1:-1]
        if quote == "`":
            return f'"{text}"'
        escapes = {"\\n": "\n", "\\t": "\t"}
        text = re.sub(r"\\." + "|''" * (quote == "'"), lambda pair: escapes.get(pair[0], pair[0][1]), text)
        return "'" + text.replace("'", "''") + "'"

    def prepare(self, statement):
        """Gives a function of the values for `?`. Its first call prepares the statement, and later ones reuse it."""
        self.connection.prepare_threshold = 0

        def run(*values):
            with unwrapped(psycopg.Error):
                cursor = self.connection.execute(statement.replace("?", "%s"), values, prepare=True)
            return cursor.fetchall() if cursor.description else []

        return run

    def close(self):
        self.connection.close()


class Flight:
    def __init__(self, server, principal, workspace="default"):
        with unwrapped(adbc_driver_manager.Error):
            self.connection = server.flight(principal, workspace)
        self.cursors = []

    def run(self, script):
        rows = []
        for statement in statements(script):
            with unwrapped(Exception), self.connection.cursor() as cursor:
                cursor.execute(statement)
                rows = self.rows(cursor) if cursor.description else rows
        return rows

    @staticmethod
    def rows(cursor):
        columns = [column.to_pylist(maps_as_pydicts="strict") for column in cursor.fetch_arrow_table().columns]
        return list(zip(*columns, strict=True))

    def prepare(self, statement):
        cursor = self.connection.cursor()
        self.cursors.append(cursor)

        def run(*values):
            with unwrapped(Exception):
                cursor.execute(statement, values)
                return self.rows(cursor)

        return run

    def close(self):
        for handle in [*self.cursors, self.connection]:
            # The server may refuse to close the statements of a token that has ended.
            with suppress(adbc_driver_manager.Error):
                handle.close()


CLIENTS = {"postgres": Postgres, "flight": Flight}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)


def wait_for_running(server, count):
    def running():
        metrics = server.http("admin", "GET", "/metrics").text
        return int(re.search(r"^lakewarden_running_statements (\S+)", metrics, re.MULTILINE)[1])

    # Twice, since a statement that only describes a query runs for a moment too.
    wait_until(lambda: running() == count and not time.sleep(0.3) and running() == count)


def resident_megabytes(server):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) >> 10


def growth_until_idle(server, before, limit):
    """The megabytes that the server has gained once it stops working, or once it passes the limit."""

    def ticks():
        return sum(map(int, Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    def is_idle():
        start = ticks()
        time.sleep(1)
        return ticks() == start or resident_megabytes(server) - before > limit

    wait_until(is_idle, 120)
    return resident_megabytes(server) - before
