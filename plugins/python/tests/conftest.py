import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import stubs
from engines import Engine
from lakewarden import Policy
from servers import Lakewarden, Mock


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


@pytest.fixture(params=["duckdb", "polars", "spark"])
def engine(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def adapter(engine: str, request: pytest.FixtureRequest) -> Iterator[Engine]:
    adapter = Engine(engine, request.getfixturevalue("spark") if engine == "spark" else None)
    yield adapter
    adapter.close()


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Lakewarden]:
    server = Lakewarden(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def mock() -> Iterator[Mock]:
    mock = Mock()
    yield mock
    mock.stop()


@pytest.fixture(scope="session")
def spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkSession]:
    # Spark's workers import the package to run Wasm functions.
    source = str(Path(__file__).parent.parent / "src")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONPATH=source)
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
