"""Servers and command lines that keep their metastore in PostgreSQL."""

import json
import os
import subprocess

import pyarrow.parquet
import requests

from served import Served

ANY_PORT = ["--http", "127.0.0.1:0", "--flight", "off", "--postgres", "off"]


def variables(**settings):
    return {f"LAKEWARDEN_{key.upper()}": str(value) for key, value in settings.items()}


class Program:
    """The command line on one home. A setting such as `metastore=url` reaches it through its environment."""

    def __init__(self, home, **settings):
        self.home = home
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("LAKEWARDEN_")}
        self.environment = inherited | variables(**settings)

    def command(self, *arguments):
        return [os.environ["LAKEWARDEN"], "--home", self.home, *arguments]

    def call(self, *arguments):
        options = {"input": "", "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(self.command(*arguments), env=self.environment, check=False, **options)

    def output(self, *arguments):
        done = self.call(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments):
        """What it says when it fails, as it must."""
        done = self.call(*(arguments or ["sql", "SELECT 1"]))
        assert done.returncode > 0 and "panicked" not in done.stderr, done
        return done.stdout + done.stderr

    def rows(self, script):
        """Those of a script with one result."""
        return [tuple(row.values()) for row in json.loads(self.output("sql", "--format", "json", script))]

    def token(self, principal):
        return json.loads(self.output("sql", "--format", "json", f"CREATE TOKEN FOR {principal}"))[0]["token"]


class Replica(Served):
    """A server with a home of its own in `folder`. It uses the tokens that it is given."""

    def __init__(self, folder, database, tokens=None, **settings):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, metastore=database, **settings)
        self.environment |= variables(metastore=database, **settings)
        self.tokens = {} if tokens is None else tokens

    def kill(self):
        self.process.kill()
        self.process.wait()

    def health(self):
        return requests.get(f"{self.url}/health", timeout=5).status_code


def shared_rows(asked, fetched_from, token, table):
    """Asks one server for the files of `share.schema.table`, and downloads them from another."""
    path = "/delta-sharing/shares/{}/schemas/{}/tables/{}/query".format(*table.split("."))
    reply = asked.http(None, "POST", path, {"Authorization": f"Bearer {token}"}, json={})
    assert reply.ok, reply.text
    rows = []
    for line in map(json.loads, reply.text.splitlines()):
        if "file" in line:
            file = requests.get(moved_to(fetched_from, line["file"]["url"]), timeout=60)
            assert file.ok, file.text
            rows += pyarrow.parquet.read_table(pyarrow.BufferReader(file.content)).to_pylist()
    return sorted(tuple(row.values()) for row in rows)


def moved_to(server, url):
    """The URL as a balancer would pass it on to that server."""
    return f"{server.url}/{url.split('/', 3)[3]}"


def activate(server, link):
    """The recipient's token."""
    reply = requests.get(moved_to(server, link), headers={"Accept": "application/json"}, timeout=60)
    assert reply.ok, reply.text
    return reply.json()["bearerToken"]
