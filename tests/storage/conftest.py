import os
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("delta_log", "lake")

from azurite import Azurite
from lake import Lake
from s3 import Minio, Proxy

SLOW_ON_AZURE = {"test_deltalake", "test_durability", "test_faults"}


def pytest_itemcollected(item: pytest.Item) -> None:
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if item.path.stem in SLOW_ON_AZURE and "azure" in parameters:
        item.add_marker("peer")


@pytest.fixture(scope="session", autouse=True)
def no_ambient_settings() -> Iterator[None]:
    """No client may pick up the cloud identity, the proxy or the home of whoever runs the suite."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "LAKEWARDEN_")) or name.lower().endswith("_proxy"):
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


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azurite]:
    server = Azurite(tmp_path_factory.mktemp("azurite"))
    yield server
    server.stop()


@pytest.fixture
def proxy(minio: Minio) -> Iterator[Proxy]:
    server = Proxy(minio.endpoint)
    yield server
    server.stop()


def lake_in(request: pytest.FixtureRequest, folder: Path) -> Lake:
    server = {"folder": None, "s3": "minio", "azure": "azurite"}[request.param]
    return Lake(os.environ["LAKEWARDEN"], folder, request.getfixturevalue(server) if server else None)


@pytest.fixture(params=["folder", "s3", "azure"])
def lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    """Its location is registered, and holds the managed tables."""
    lake = lake_in(request, tmp_path)
    lake.register()
    return lake


@pytest.fixture(params=["s3", "azure"])
def cloud_lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    """The test registers its location."""
    return lake_in(request, tmp_path)


@pytest.fixture
def cloud_proxy(cloud_lake: Lake) -> Iterator[Proxy]:
    """The location of `cloud_lake` is registered, and is reached through this."""
    assert cloud_lake.store
    server = Proxy(cloud_lake.store.endpoint)
    try:
        cloud_lake.register(cloud_lake.credential_for(server.endpoint))
        yield server
    finally:
        server.stop()


@pytest.fixture
def azure_lake(azurite: Azurite, tmp_path: Path) -> Lake:
    """The test registers its location."""
    return Lake(os.environ["LAKEWARDEN"], tmp_path, azurite)


@pytest.fixture
def s3_lake(minio: Minio, tmp_path: Path) -> Lake:
    """The test registers its location."""
    return Lake(os.environ["LAKEWARDEN"], tmp_path, minio)
