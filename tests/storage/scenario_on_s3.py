"""Runs a scenario through its own runner, with its managed tables on an S3 server that this starts on loopback.

usage: scenario_on_s3.py RUNNER BINARY SCENARIO

It calls `RUNNER PROGRAM SCENARIO`, where the program is the binary with a home that is set up here.
`MINIO` names the minio program.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from lake import Lake
from s3 import Minio


def run(runner: str, scenario: str, lake: Lake, program: Path) -> int:
    lake.register()
    # The option outranks the home that the runner names in the environment.
    program.write_text(f'#!/bin/sh\nexec {shlex.join(lake.command())} "$@"\n', encoding="utf-8")
    program.chmod(0o700)
    status = subprocess.run([runner, str(program), scenario], env=lake.environment, check=False).returncode
    if list(lake.home.rglob("_delta_log")) or not any("/_delta_log/" in file for file in lake.files(lake.root)):
        sys.exit("The scenario did not keep its tables on S3.")
    return status


def main() -> int:
    if len(sys.argv) != 4:
        print(__doc__, file=sys.stderr)
        return 2
    runner, binary, scenario = sys.argv[1:]
    # No client may pick up the cloud identity, the proxy or the metastore of whoever runs this.
    for name in list(os.environ):
        if name.startswith(("AWS_", "LAKEWARDEN_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )
    with tempfile.TemporaryDirectory() as folder:
        minio = Minio(os.environ["MINIO"], Path(folder))
        try:
            return run(runner, scenario, Lake(binary, Path(folder), minio), Path(folder, "lakewarden"))
        finally:
            minio.stop()


if __name__ == "__main__":
    sys.exit(main())
