import os

import pytest

pytest.register_assert_rewrite("replicas", "served")

from real_postgres import Postgres
from served import Served

# The fixtures that start Java and a PostgreSQL server.
PEERS = {"jdbc", "theirs"}


def pytest_itemcollected(item):
    if PEERS.intersection(item.fixturenames):
        item.add_marker("peer")


@pytest.fixture(scope="session", autouse=True)
def no_ambient_settings():
    """No client may pick up the cloud identity, the proxy or the database of whoever runs the suite."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "PG")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture
def server(tmp_path):
    """An empty home."""
    with Served(tmp_path) as served:
        yield served


@pytest.fixture(scope="session")
def database_server(no_ambient_settings):
    """For tests that leave it running."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def database(database_server):
    """The URL of an empty one."""
    return database_server.new_database()
