import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import stubs
from lakewarden import Policy


def pytest_itemcollected(item: pytest.Function) -> None:
    """A test gets Spark from the fixture, or as its `engine`."""
    if "spark" in item.fixturenames or (hasattr(item, "callspec") and item.callspec.params.get("engine") == "spark"):
        item.add_marker("peer")


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "policy.wasm"


@pytest.fixture
def replying(path: Path) -> Callable[[object], Policy]:
    def write(reply: object) -> Policy:
        path.write_bytes(stubs.module(reply))
        return Policy(path)

    return write


@pytest.fixture(scope="session")
def spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkSession]:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    session = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "1")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()
