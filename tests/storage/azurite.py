"""Azure's storage emulator on loopback."""

import base64
import hmac
import http.client
import os
import subprocess
import time
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from s3 import HOST, free_port

PROGRAM = Path(__file__).parent / "node_modules" / ".bin" / "azurite-blob"
ACCOUNT = "acme"
CONTAINER = "lake"
ACCOUNT_KEY = base64.b64encode(b"firstAccountKeyOfTheStorageSuite").decode()
OTHER_ACCOUNT_KEY = base64.b64encode(b"otherAccountKeyOfTheStorageSuite").decode()
VERSION = "2019-12-12"
NEVER = "2100-01-01T00:00:00Z"


def sas_token(permissions: str = "rcwdl", expiry: str = NEVER) -> str:
    """A shared access signature for the container. With one for the account, Azurite cannot delete in batches."""
    fields = {"sp": permissions, "se": expiry, "sv": VERSION, "sr": "c"}
    return _signed(
        fields, [permissions, "", expiry, f"/blob/{ACCOUNT}/{CONTAINER}", "", "", "", VERSION, "c", *[""] * 6]
    )


def _account_token() -> str:
    """This one can also create the container."""
    fields = {"sp": "rwlc", "ss": "b", "srt": "sco", "se": NEVER, "sv": VERSION}
    return _signed(fields, [ACCOUNT, "rwlc", "b", "sco", "", NEVER, "", "", VERSION, ""])


def _signed(fields: dict[str, str], lines: list[str]) -> str:
    signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join(lines).encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature).decode()})


class Azurite:
    url = f"abfss://{CONTAINER}@{ACCOUNT}.dfs.core.windows.net"

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.endpoint = f"http://{HOST}:{self.port}/{ACCOUNT}"
        settings = {"HOME": str(folder), "PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
        address = ["--blobHost", HOST, "--blobPort", str(self.port)]
        command = [str(PROGRAM), *address, "--disableTelemetry", "--inMemoryPersistence", "--silent"]
        log = folder / "azurite.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(command, cwd=folder, env=settings, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while "successfully listens" not in log.read_text():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Azurite did not start: {log.read_text()}")
                time.sleep(0.05)
            self._call("PUT", "", restype="container")
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _call(self, method: str, path: str, body: bytes = b"", **parameters: str) -> bytes:
        target = f"/{ACCOUNT}/{CONTAINER}{quote(path)}?{_account_token()}&{urlencode(parameters)}"
        connection = http.client.HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, target, body, {"x-ms-blob-type": "BlockBlob"} if path else {})
            reply = connection.getresponse()
            content = reply.read()
        finally:
            connection.close()
        if reply.status >= 300:
            raise RuntimeError(f"Azurite answered {method} {path} with {reply.status}: {content.decode()}")
        return content

    def put(self, key: str, content: bytes) -> None:
        self._call("PUT", f"/{key}", content)

    def keys_under(self, prefix: str) -> list[str]:
        listing = ElementTree.fromstring(self._call("GET", "", restype="container", comp="list", prefix=prefix))
        assert not listing.findtext("NextMarker"), "there is more than one page"
        return [name.text or "" for name in listing.iterfind("Blobs/Blob/Name")]

    def delta_options(self) -> dict[str, str]:
        """Azurite ignores where a listing should start, which deltalake makes up for only in its emulator mode."""
        # That mode takes its address from nowhere else.
        os.environ["AZURITE_BLOB_STORAGE_URL"] = f"http://{HOST}:{self.port}"
        return {"azure_storage_use_emulator": "true", "azure_storage_account_key": ACCOUNT_KEY}
