import os
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lake")

from lake import Lake
from s3 import Minio, Proxy


@pytest.fixture(scope="session", autouse=True)
def no_ambient_settings() -> Iterator[None]:
    """No client may pick up the cloud identity, the proxy or the home of whoever runs the suite."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "LAKEWARDEN_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    server = Minio(os.environ["MINIO"], tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture
def own_minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    """A server that the test may stop."""
    server = Minio(os.environ["MINIO"], tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture
def proxy(minio: Minio) -> Iterator[Proxy]:
    server = Proxy(minio)
    yield server
    server.stop()


@pytest.fixture(params=["folder", "s3"])
def lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    """Its location is registered, and holds the managed tables."""
    lake = Lake(os.environ["LAKEWARDEN"], tmp_path, request.getfixturevalue("minio") if request.param == "s3" else None)
    lake.register()
    return lake


@pytest.fixture
def s3_lake(minio: Minio, tmp_path: Path) -> Lake:
    """The test registers its location."""
    return Lake(os.environ["LAKEWARDEN"], tmp_path, minio)
