#!/usr/bin/env python3
"""Usage: with_postgres.py COMMAND...

Runs the command beside a throwaway PostgreSQL server, and exits with the command's code.
LAKEWARDEN_TEST_POSTGRES holds the server's URL, without a database.
"""

import os
import signal
import subprocess
import sys

from real_postgres import Postgres


def main(command):
    # An exit unwinds, and so stops the server and the command.
    for number in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with Postgres() as server:
        environment = os.environ | {"LAKEWARDEN_TEST_POSTGRES": server.url}
        try:
            code = subprocess.run(command, env=environment, check=False).returncode
        except OSError as error:
            print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
