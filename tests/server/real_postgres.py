"""A new PostgreSQL server on loopback, to compare answers with or to hold a metastore."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

# As Lakewarden does, it runs in UTC. Without fsync it survives its own kill, though not the machine's.
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "timezone": "UTC",
    "fsync": "off",
    "max_connections": 300,
}


def programs():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    raise FileNotFoundError("initdb is not on PATH or in /usr/lib/postgresql. Install PostgreSQL 15 or later")


def children_of(parent):
    listed = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, text=True, check=True)
    return [int(pid) for pid, ppid in map(str.split, listed.stdout.splitlines()) if int(ppid) == parent]


class Postgres:
    """It runs inside a `with`. `files` maps names to the bytes of files that `settings` refer to."""

    def __init__(self, files=None, **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.password = token_hex()
        self.url = f"postgres://test:{self.password}@127.0.0.1:{self.port}"
        self.files, self.settings = files or {}, SETTINGS | settings | {"port": self.port}
        self.account, self.process = {}, None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = Path(cleanup.enter_context(TemporaryDirectory()))
            self._hand_over(self.folder)
            self._write("password", self.password.encode())
            options = ["--username=test", "--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--locale=C.UTF-8"]
            command = [programs() / "initdb", "--pgdata=data", *options]
            subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account)
            for name, content in self.files.items():
                self._write(f"data/{name}", content)
            cleanup.callback(self.stop)
            self.start()
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def _hand_over(self, path):
        if self.account:
            os.chown(path, self.account["user"], self.account["group"])

    def _write(self, name, content):
        file = self.folder / name
        file.touch(0o600)
        file.write_bytes(content)
        self._hand_over(file)

    def _signal_all(self, number):
        """Each child leads a process group of its own. The parent is held first, so that it starts no more."""
        self.process.send_signal(signal.SIGSTOP)
        for child in children_of(self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(child, number)
        self.process.send_signal(number)

    def start(self):
        """After `stop` or `kill`, it comes back with the same port and data."""
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        command, log = [programs() / "postgres", "-D", "data", *options], self.folder / "log"
        is_ready = [programs() / "pg_isready", "--quiet", "--host=127.0.0.1", f"--port={self.port}", "--username=test"]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output, **self.account)
        deadline = time.monotonic() + 120
        while subprocess.run(is_ready, check=False).returncode != 0:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start: {log.read_text()}")
            time.sleep(0.05)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def kill(self):
        self._signal_all(signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        try:
            self._signal_all(signal.SIGSTOP)
            yield
        finally:
            self._signal_all(signal.SIGCONT)

    def connect(self, url=None):
        # `with_postgres.py` uses this class too, and needs no package.
        import psycopg

        return psycopg.connect(url or f"{self.url}/postgres", autocommit=True)

    def new_database(self):
        """The URL of an empty one."""
        name = f"test_{token_hex(8)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def real_postgres():
    """Gives a connection. As Lakewarden does, the server orders text by code point."""
    with Postgres() as server, server.connect() as connection:
        yield connection
