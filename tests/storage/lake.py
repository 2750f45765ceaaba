"""A Lakewarden home with one external location, on a folder, on S3 or on Azure."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from deltalake import DeltaTable

from azurite import ACCOUNT_KEY, OTHER_ACCOUNT_KEY, Azurite
from s3 import KEYS, OTHER_KEYS, REGION, Keys, Minio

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
    return _with(options)


def azure_credential(endpoint: str, **secret: str) -> str:
    """The same for Azure. It has the account's key, unless another secret is given."""
    return _with({"type": "azure", "endpoint": endpoint, **(secret or {"account_key": ACCOUNT_KEY})})


def _with(options: dict[str, str]) -> str:
    return "WITH (" + ", ".join(f"{name} = '{value}'" for name, value in options.items()) + ")"


class Lake:
    """`$LAKE` in a script stands for the location's URL. Every run fails if its output holds one of `secrets`."""

    def __init__(self, program: str, folder: Path, store: Minio | Azurite | None) -> None:
        self._program, self.store = program, store
        self.home = folder / "home"
        self.root = f"{store.url}/{uuid.uuid4().hex}" if store else str(folder.resolve() / "lake")
        self.environment = dict(os.environ)
        self.secrets = [KEYS.id, KEYS.secret, OTHER_KEYS.id, OTHER_KEYS.secret, ACCOUNT_KEY, OTHER_ACCOUNT_KEY]

    def credential_for(self, endpoint: str) -> str:
        """The WITH clause that has the store's own keys."""
        return azure_credential(endpoint) if isinstance(self.store, Azurite) else credential(endpoint)

    def register(self, with_clause: str | None = None, *, managed: bool = True) -> None:
        """Creates the location `lake`, and in a store the credential `lake_key`. With `managed`, tables go there."""
        script = "CREATE EXTERNAL LOCATION lake URL '$LAKE'"
        if self.store:
            key = f"CREATE STORAGE CREDENTIAL lake_key {with_clause or self.credential_for(self.store.endpoint)}"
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
            # Eight writers at once can keep Azurite busy for minutes.
            timeout=600 if isinstance(self.store, Azurite) else 180,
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
        return DeltaTable(location, storage_options=self.store.delta_options() if self.store else None)

    def put(self, name: str, text: str) -> None:
        """Writes a file in the location."""
        if self.store:
            self.store.put(_key(f"{self.root}/{name}"), text.encode())
        else:
            file = Path(self.root, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")

    def files(self, url: str) -> list[str]:
        """The files under a folder, by their paths in it."""
        if self.store:
            prefix = _key(url).rstrip("/") + "/"
            return sorted(key.removeprefix(prefix) for key in self.store.keys_under(prefix))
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
    return url.split("/", 3)[3]
