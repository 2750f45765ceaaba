"""Scenario files over both protocols, with one connection for each principal and workspace."""

import math
import re
from collections import namedtuple
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import pytest

from sql_clients import CLIENTS, Refused

HERE = Path(__file__).parent
SCENARIOS = HERE.parent / "scenarios"
ON_POSTGRES = "on postgres: "

# `error` is a pattern. With neither it nor `rows`, the script only has to succeed.
Step = namedtuple("Step", "principal workspace script error rows")


def files_in(folder):
    files = sorted(folder.glob("*.slt"))
    assert files, f"{folder} holds no scenario"
    return files


FILES = [SCENARIOS / f"{name}.slt" for name in ["lookups", "meanings", "objects", "views"]]
FILES += files_in(SCENARIOS / "contract") + files_in(HERE / "scenarios")


def error_pattern(expected, message=None):
    classes, _, part = expected.partition(" ")
    whole = "" if message is None else rf"(?={re.escape(message.strip())}\Z)"
    return rf"^\[({classes})\] {whole}.*{re.escape(part)}"


def steps(text, protocol):
    """`tests/scenarios.rs` describes the format."""
    for block in text.split("\n\n"):
        lines = [line for line in block.splitlines() if line and not line.startswith("#")]
        if not lines:
            continue
        on_postgres = lines.pop(0).removeprefix(ON_POSTGRES) if lines[0].startswith(ON_POSTGRES) else None
        verdict, who, error = [*lines[0].split(" ", 2), ""][:3]
        principal, workspace = who.rsplit("@", 1) if "@" in who else (who, "default")
        script, has_result, result = "\n".join(lines[1:]).partition("\n----")
        if on_postgres and protocol == "postgres":
            verdict, _, expected = on_postgres.partition(" ")
            error, has_result, result = expected, verdict == "ok", expected.replace("; ", "\n")
        assert verdict in ("ok", "error"), block
        if verdict == "error":
            yield Step(principal, workspace, script, error_pattern(error, result if has_result else None), None)
        else:
            yield Step(principal, workspace, script, None, result.strip().splitlines() if has_result else None)


def shown(value):
    """As Arrow prints it."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return "NaN"
        case bytes():
            return value.hex()
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case list():
            return "[" + ", ".join(map(shown, value)) + "]"
        case dict():
            return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    return str(value)


class Connections:
    def __init__(self, server, protocol):
        self.server, self.connect, self.open = server, CLIENTS[protocol], {}

    def of(self, principal, workspace):
        if principal != "admin" and principal not in self.server.tokens:
            self.server.tokens[principal] = self.of("admin", "default").run(f"CREATE TOKEN FOR `{principal}`")[0][0]
        if (principal, workspace) not in self.open:
            self.open[principal, workspace] = self.connect(self.server, principal, workspace)
        return self.open[principal, workspace]

    def run(self, step):
        client = self.of(step.principal, step.workspace)
        try:
            return client.run(step.script.replace("$DATA", str(self.server.data)))
        finally:
            # The files take each step to have a session of its own.
            if re.search(r"(^|;)\s*(USE|PREPARE) ", step.script):
                with suppress(Refused):
                    client.run("DEALLOCATE ALL; USE main.default")
            for dropped in re.findall(r"(?:^|;)\s*DROP USER (\w+)", step.script):
                self.server.tokens.pop(dropped, None)
                self.close(dropped)

    def close(self, only=None):
        for identity in [identity for identity in self.open if only in (None, identity[0])]:
            self.open.pop(identity).close()


def problems(server, protocol, text):
    found = []
    with closing(Connections(server, protocol)) as connections:
        for step in steps(text, protocol):
            try:
                outcome = [" ".join(map(shown, row)) for row in connections.run(step)]
                passed = step.error is None and step.rows in (None, outcome)
            except Refused as refusal:
                outcome = str(refusal)
                passed = step.error is not None and re.search(step.error, outcome, re.DOTALL)
            if not passed:
                found.append(f"{step}\n=> {outcome}")
    return found


@pytest.mark.parametrize("protocol", CLIENTS)
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_scenario_passes(server, protocol, file):
    found = problems(server, protocol, file.read_text(encoding="utf-8"))
    assert not found, "\n\n".join(found)


@pytest.mark.parametrize("protocol", CLIENTS)
def test_the_runner_notices_a_wrong_row_a_missing_error_and_a_wrong_one(server, protocol):
    wrong = [
        "ok admin\nSELECT 1\n----\n2",
        "ok admin\nSELECT 1\n----",
        "ok admin\nSELEC",
        "error admin PERMISSION_DENIED\nSELECT 1",
        "error admin PERMISSION_DENIED|INVALID_QUERY\nSELEC",
        "error admin PARSE_SYNTAX_ERROR not in the message\nSELEC",
        "error admin PARSE_SYNTAX_ERROR\nSELEC\n----\nSELEC",
    ]
    assert len(problems(server, protocol, "\n\n".join(wrong))) == len(wrong)


@pytest.mark.parametrize("protocol", CLIENTS)
def test_the_runner_expects_a_difference_on_the_postgres_port_alone(server, protocol):
    for block, fails_on in [
        ("error PARSE_SYNTAX_ERROR\nok admin\nSELECT 1", "postgres"),
        ("error PARSE_SYNTAX_ERROR\nok admin\nSELEC", "flight"),
        ("ok 2\nok admin\nSELECT 1\n----\n1", "postgres"),
        ("ok 1\nok admin\nSELECT 1\n----\n2", "flight"),
    ]:
        assert bool(problems(server, protocol, ON_POSTGRES + block)) == (protocol == fails_on), block
