"""A server on free ports of loopback, and connections to it."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_flightsql.dbapi
import adbc_driver_manager
import psycopg
from programs import ENVIRONMENT, Programs, output
from server_workload import Rows


class Denied(Exception):
    """The protocol's own error for a missing privilege."""


class Postgres:
    protocol = "PostgreSQL protocol"

    def __init__(self, port: int, principal: str, token: str) -> None:
        self.principal = principal
        self.connection = psycopg.connect(
            host="127.0.0.1", hostaddr="127.0.0.1", port=port, dbname="main", user=principal, password=token
        )
        self.connection.autocommit = True

    def run(self, sql: str) -> Rows:
        """psycopg prepares a query that it has sent five times, so revokes must reach prepared statements too."""
        try:
            cursor = self.connection.execute(sql)
        except psycopg.errors.InsufficientPrivilege as error:
            raise Denied(error) from error
        return cursor.fetchall() if cursor.description else []


class Flight:
    protocol = "Flight SQL"

    def __init__(self, port: int, principal: str, token: str) -> None:
        self.principal = principal
        options = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
        address = f"grpc://127.0.0.1:{port}"
        self.connection = adbc_driver_flightsql.dbapi.connect(address, db_kwargs=options, autocommit=True)

    def run(self, sql: str) -> Rows:
        try:
            with self.connection.cursor() as cursor:
                cursor.execute(sql)
                return list(cursor.fetchall())
        except adbc_driver_manager.Error as error:
            if error.status_code == adbc_driver_manager.AdbcStatusCode.UNAUTHORIZED:
                raise Denied(error) from error
            raise


Client = Postgres | Flight


@dataclass(frozen=True)
class Server:
    pid: int
    ports: dict[str, int]
    tokens: dict[str, str]

    def postgres(self, principal: str) -> Postgres:
        return Postgres(self.ports["postgres"], principal, self.tokens[principal])

    def flight(self, principal: str) -> Flight:
        return Flight(self.ports["flight"], principal, self.tokens[principal])

    def resident_bytes(self) -> int:
        """Zero once it has died."""
        lines = Path(f"/proc/{self.pid}/status").read_text(encoding="utf-8").splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("VmRSS:"))


def make_tokens(programs: Programs, home: Path, principals: list[str]) -> dict[str, str]:
    script = "".join(f"CREATE TOKEN FOR {principal};" for principal in principals)
    rest, tokens = output([programs.lakewarden, "--home", home, "sql", "--format", "json"], script), {}
    for principal in principals:
        rest = rest.lstrip()
        rows, end = json.JSONDecoder().raw_decode(rest)
        tokens[principal], rest = rows[0]["token"], rest[end:]
    return tokens


def listening(log: Path) -> dict[str, int]:
    events = [json.loads(line) for line in log.read_text(encoding="utf-8").split("\n")[:-1] if line.startswith("{")]
    return {each["protocol"]: int(each["address"].split(":")[-1]) for each in events if each["message"] == "listening"}


@contextmanager
def serving(programs: Programs, home: Path, principals: list[str], max_seconds: float, *flags: str) -> Iterator[Server]:
    """It is killed after `max_seconds`, so that a call that hangs becomes an error."""
    tokens, log = make_tokens(programs, home, principals), home.with_name("server.log")
    addresses = ["--http", "off", "--flight", "127.0.0.1:0", "--postgres", "127.0.0.1:0"]
    with log.open("wb") as file:
        command = [programs.lakewarden, "--home", str(home), "serve", *addresses, *flags]
        process = subprocess.Popen(command, env=ENVIRONMENT, stderr=file)

    def give_up() -> None:
        print(f"Killing the server, since calls are still waiting after {max_seconds:g} s.", file=sys.stderr)
        process.kill()

    watchdog = threading.Timer(max_seconds, give_up)
    watchdog.start()
    try:
        while len(ports := listening(log)) < 2:
            if process.poll() is not None:
                sys.exit(f"The server did not start: {log.read_text(encoding='utf-8')}")
            time.sleep(0.05)
        yield Server(process.pid, ports, tokens)
    finally:
        watchdog.cancel()
        process.kill()
        process.wait()
