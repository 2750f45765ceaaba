"""`lakewarden demo --serve`, on free ports of loopback."""

import json
import os
import re
import subprocess
import threading
import urllib.error
import urllib.request
from urllib.parse import urlencode

ROOT = "/api/lakewarden/v1"
API = f"{ROOT}/explorer"
PEOPLE = {"admin", "hana", "emil", "ivan"}
START_SECONDS = 600


def literal(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


class Refusal(Exception):
    def __init__(self, body):
        super().__init__(body)
        self.code = body["error_code"]


class Demo:
    def __init__(self, folder, settings=None):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LAKEWARDEN_")}
        ports = [part for protocol in ("http", "flight", "postgres") for part in (f"--{protocol}", "127.0.0.1:0")]
        log_file = folder / "server.log"
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [os.environ["LAKEWARDEN"], "demo", "--serve", *ports],
                env=environment | (settings or {}) | {"TMPDIR": str(folder)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        deadline = threading.Timer(START_SECONDS, self.process.kill)
        deadline.start()
        self.tokens = {}
        for line in self.process.stdout:
            if link := re.fullmatch(r"(\w+): +(http://127\.0\.0\.1:\d+)/#token=(\S+)\n", line):
                self.url, self.tokens[link[1]] = link[2], link[3]
            if self.tokens.keys() == PEOPLE:
                break
        deadline.cancel()
        assert self.tokens.keys() == PEOPLE, log_file.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def call(self, path, principal, workspace="default", body=None, **parameters):
        headers = {
            "Authorization": f"Bearer {self.tokens[principal]}",
            "Content-Type": "application/json",
            "x-lakewarden-workspace": workspace,
        }
        url = f"{self.url}{API}{path}?{urlencode(parameters)}"
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise Refusal(json.load(error)) from None

    def sql(self, sql, principal, workspace="default"):
        """Gives the last result's rows."""
        result = self.call("/query", principal, workspace, {"sql": sql, "limit": 1000})
        return [dict(zip((column["name"] for column in result["columns"]), row, strict=True)) for row in result["rows"]]

    def admin(self, sql):
        return self.sql(sql, "admin")

    def add_user(self, name):
        """Gives the id of the user's token."""
        (made,) = self.admin(f"CREATE USER {quoted(name)}; CREATE TOKEN FOR {quoted(name)}")
        self.tokens[name] = made["token"]
        return made["token_id"]
