"""A file that is read again only when it may have changed."""

import os
import time

# Two writes within one tick of a file system's clock can leave the same stamp. The coarsest tick is 2 seconds.
_TICK_NS = 2_000_000_000


class WatchedFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Links stay unresolved, so that repointing one is a change.
        self._path = os.path.join(os.getcwd(), path)
        self._stamp: tuple[int, ...] | None = None
        self._content = b""

    def read(self) -> bytes:
        now = time.time_ns()
        stat = os.stat(self._path)
        stamp = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if stamp != self._stamp:
            with open(self._path, "rb") as file:
                self._content = file.read()
            settled = now - max(stat.st_mtime_ns, stat.st_ctime_ns) > _TICK_NS
            self._stamp = stamp if settled else None
        return self._content
