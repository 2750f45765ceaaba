"""Runs `tests/scenarios/storage` on S3 and Azure. `tests/scenarios.rs` has the format, and runs them on a folder."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from lake import Lake, results

FILES = sorted((Path(__file__).parents[1] / "scenarios" / "storage").glob("*.slt"))


def cell(value: object) -> str:
    return "NULL" if value is None else value if isinstance(value, str) else json.dumps(value)


def problems(lake: Lake, script: str) -> Iterator[str]:
    for block in script.replace("$LAKE", lake.root).split("\n\n"):
        lines = [line for line in block.splitlines() if line and not line.startswith("#")]
        if not lines:
            continue
        outcome, who, error_class, text = [*lines[0].split(" ", 3), "", ""][:4]
        sql, has_rows, expected = "\n".join(lines[1:]).partition("\n----")
        who, _, workspace = who.partition("@")
        done = lake.run(lake.sql_command(sql, "--as", who, "--workspace", workspace or "default"))
        if done.returncode == 0:
            got = "\n".join(" ".join(map(cell, row.values())) for rows in results(done.stdout) for row in rows)
            passed = outcome == "ok" and (not has_rows or got.strip() == expected.strip())
        else:
            got = done.stderr
            # Notices of earlier statements come before the error.
            _, has_class, message = f"\n{got}".partition(f"\n[{error_class}] ")
            passed = outcome == "error" and done.returncode == 1 and bool(has_class) and text in message
        if not passed:
            yield f"{block}\n=> {got}\n"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_scenario(cloud_lake: Lake, file: Path) -> None:
    cloud_lake.register(managed=False)
    found = list(problems(cloud_lake, file.read_text(encoding="utf-8")))
    assert not found, "\n".join(found)


def test_there_are_scenarios() -> None:
    assert FILES


def test_the_runner_tells_right_from_wrong(s3_lake: Lake) -> None:
    right = ["ok admin\nSELECT 1, true, NULL, 'a'\n----\n1 true NULL a", "error admin PARSE_SYNTAX_ERROR\nSELECT ("]
    wrong = [
        "ok admin\nSELECT 1\n----\n2",
        "error admin PERMISSION_DENIED\nSELECT 1",
        "error admin PERMISSION_DENIED\nSELECT (",
        "error admin PARSE_SYNTAX_ERROR not in the message\nSELECT (",
    ]
    assert [problem.split("\n=> ")[0] for problem in problems(s3_lake, "\n\n".join(right + wrong))] == wrong
