"""A Lakewarden home with one external location, on a folder or on S3."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from deltalake import DeltaTable

from s3 import BUCKET, KEYS, OTHER_KEYS, REGION, Keys, Minio

Row = tuple[Any, ...]


class Cells(list[tuple[str, Any]]):
    """A row's names and values. Unlike a dict, it keeps two columns of one name."""

    def values(self) -> Row:
        return tuple(value for _, value in self)


def results(output: str) -> list[list[Cells]]:
    """Each result in the output of `--format json`."""
    found, decoder = [], json.JSONDecoder(object_pairs_hook=Cells)
    while output := output.lstrip():
        rows, end = decoder.raw_decode(output)
        found.append(rows)
        output = output[end:]
    return found


def in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: [(value is not None, value) for value in row])


def credential(endpoint: str, keys: Keys | None = KEYS, **more: str) -> str:
    """The WITH clause of a storage credential."""
    options = {"type": "aws", "region": REGION, "endpoint": endpoint, **more}
    if keys:
        options |= {"access_key_id": keys.id, "secret_access_key": keys.secret}
    return "WITH (" + ", ".join(f"{name} = '{value}'" for name, value in options.items()) + ")"


class Lake:
    """`$LAKE` in a script stands for the location's URL. Every run fails if its output holds one of `secrets`."""

    def __init__(self, program: str, folder: Path, minio: Minio | None) -> None:
        self._program, self.minio = program, minio
        self.home = folder / "home"
        self.root = f"s3://{BUCKET}/{uuid.uuid4().hex}" if minio else str(folder.resolve() / "lake")
        self.environment = dict(os.environ)
        self.secrets = [KEYS.id, KEYS.secret, OTHER_KEYS.id, OTHER_KEYS.secret]

    def register(self, with_clause: str | None = None, *, managed: bool = True) -> None:
        """Creates the location `lake`, and on S3 its credential `lake_key`. With `managed`, managed tables go there."""
        script = "CREATE EXTERNAL LOCATION lake URL '$LAKE'"
        if self.minio:
            key = f"CREATE STORAGE CREDENTIAL lake_key {with_clause or credential(self.minio.endpoint)}"
            script = f"{key}; {script} WITH (STORAGE CREDENTIAL lake_key)"
        self.sql(script + ("; ALTER METASTORE SET MANAGED LOCATION '$LAKE/managed'" if managed else ""))

    def command(self, *arguments: str) -> list[str]:
        return [self._program, "--home", str(self.home), *(text.replace("$LAKE", self.root) for text in arguments)]

    def sql_command(self, script: str, *options: str) -> list[str]:
        return self.command("sql", "--format", "json", *options, "--", script)

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=180,
            check=False,
        )
        assert not [secret for secret in self.secrets if secret in done.stdout + done.stderr], done.stdout + done.stderr
        return done

    def sql(self, script: str) -> list[list[Cells]]:
        done = self.run(self.sql_command(script))
        assert done.returncode == 0, f"{script}\n=> {done.stderr}"
        return results(done.stdout)

    def rows(self, script: str) -> list[Row]:
        """The last result, sorted."""
        return in_order(row.values() for row in self.sql(script)[-1])

    def error(self, script: str) -> str:
        done = self.run(self.sql_command(script))
        assert done.returncode == 1, f"{script}\n=> exit {done.returncode}: {done.stdout}{done.stderr}"
        return done.stderr

    def location(self, table: str, after: str = "SELECT 1") -> str:
        """Where a table is, once the script `after` has run."""
        return str(dict(self.sql(f"{after}; DESCRIBE DETAIL {table}")[-1][0])["location"])

    def delta(self, location: str) -> DeltaTable:
        """The table as Python's deltalake sees it."""
        if not self.minio:
            return DeltaTable(location)
        options = {
            "AWS_ENDPOINT_URL": self.minio.endpoint,
            "AWS_ACCESS_KEY_ID": self.minio.keys.id,
            "AWS_SECRET_ACCESS_KEY": self.minio.keys.secret,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }
        return DeltaTable(location, storage_options=options)

    def put(self, name: str, text: str) -> None:
        """Writes a file in the location."""
        if self.minio:
            self.minio.client().put_object(Bucket=BUCKET, Key=_key(f"{self.root}/{name}"), Body=text.encode())
        else:
            file = Path(self.root, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")

    def files(self, url: str) -> list[str]:
        """The files under a folder, by their paths in it."""
        if self.minio:
            prefix = _key(url).rstrip("/") + "/"
            pages = self.minio.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
            return sorted(item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", []))
        folder = Path(url.removeprefix("file://"))
        return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())

    def assert_keeps_secrets(self) -> None:
        """Neither what describes the credential nor any file in the home holds a secret."""
        described = self.sql(
            "SHOW STORAGE CREDENTIALS; DESCRIBE STORAGE CREDENTIAL lake_key;"
            "SHOW EXTERNAL LOCATIONS; DESCRIBE EXTERNAL LOCATION lake"
        )
        assert len(described) == 4 and all(described)
        stored = {file.name: file.read_bytes() for file in self.home.rglob("*") if file.is_file()}
        assert "metastore.db" in stored
        assert not [(name, secret) for name in stored for secret in self.secrets if secret.encode() in stored[name]]


def _key(url: str) -> str:
    return url.removeprefix(f"s3://{BUCKET}/")
