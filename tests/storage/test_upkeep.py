"""On S3 and Azure: absolute paths, a commit that is held up, and what a killed statement leaves."""

import json
import subprocess
import time
from collections.abc import Callable

from lake import Lake
from s3 import Proxy, Reply, Request

VACUUM = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM t RETAIN 0 HOURS"


def before_the_first_commit(proxy: Proxy, meanwhile: Callable[[], object]) -> None:
    def answer(request: Request) -> Reply | None:
        if request.is_commit:
            proxy.answer = proxy.forward
            meanwhile()
        return proxy.forward(request)

    proxy.answer = answer


def data_files(lake: Lake, url: str) -> list[str]:
    return [file for file in lake.files(url) if file.endswith(".parquet") and not file.startswith("_")]


def test_a_file_that_is_named_by_its_url_is_read_kept_and_rewritten(cloud_lake: Lake, cloud_proxy: Proxy) -> None:
    location = cloud_lake.location("t", "CREATE TABLE t LOCATION '$LAKE/t' AS SELECT id FROM range(3)")
    commit = next(request for request, _ in cloud_proxy.seen if request.is_commit)
    add = next(line["add"] for line in map(json.loads, commit.body.splitlines()) if "add" in line)
    remove = {"path": add["path"], "deletionTimestamp": 1, "dataChange": False}
    respelled = location.replace("s3:", "s3a:").replace("abfss:", "abfs:")
    absolute = add | {"path": f"{respelled}/{add['path']}"}
    cloud_lake.put(f"t/_delta_log/{1:020}.json", f"{json.dumps({'remove': remove})}\n{json.dumps({'add': absolute})}\n")

    assert cloud_lake.rows(f"{VACUUM}; SELECT * FROM t") == [(0,), (1,), (2,)]
    assert cloud_lake.rows(f"DELETE FROM t WHERE id = 1; {VACUUM}; SELECT * FROM t") == [(0,), (2,)]
    assert [uri.rsplit("/", 1)[1] for uri in cloud_lake.delta(location).file_uris()] == data_files(cloud_lake, location)


def test_a_commit_that_is_held_up_past_the_logs_retention_is_not_lost(cloud_lake: Lake, cloud_proxy: Proxy) -> None:
    properties = "delta.checkpointInterval = 2, delta.logRetentionDuration = '0 seconds'"
    location = cloud_lake.location("t", f"CREATE TABLE t (id INT) TBLPROPERTIES ({properties})")
    logs: list[str] = []

    def overtake() -> None:
        cloud_lake.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
        logs.extend(cloud_lake.files(location))
        # Azure's times are whole seconds, and on a tie the write only says that it may have landed.
        time.sleep(1.1)

    before_the_first_commit(cloud_proxy, overtake)
    assert cloud_lake.rows("INSERT INTO t VALUES (3); SELECT * FROM t") == [(1,), (2,), (3,)]
    assert f"_delta_log/{2:020}.json" in logs and f"_delta_log/{1:020}.json" not in logs


def test_a_write_whose_files_another_engine_has_vacuumed_runs_again(cloud_lake: Lake, cloud_proxy: Proxy) -> None:
    location = cloud_lake.location("t", "CREATE TABLE t (id INT)")
    removed: list[str] = []

    def vacuum() -> None:
        table = cloud_lake.delta(location)
        removed.extend(table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True))

    before_the_first_commit(cloud_proxy, vacuum)
    assert cloud_lake.rows("INSERT INTO t VALUES (1); SELECT * FROM t") == [(1,)]
    assert len(removed) == 1


def test_a_killed_create_leaves_nothing(cloud_lake: Lake, cloud_proxy: Proxy) -> None:
    for place in "", "LOCATION '$LAKE/t'":
        command = cloud_lake.sql_command(f"CREATE TABLE t {place} AS SELECT 1 AS id")
        started: list[subprocess.Popen[bytes]] = []

        def kill(request: Request, started: list[subprocess.Popen[bytes]] = started) -> Reply | None:
            if not request.is_commit:
                return cloud_proxy.forward(request)
            started[0].kill()
            return None

        cloud_proxy.answer = kill
        started.append(subprocess.Popen(command, env=cloud_lake.environment))
        assert started[0].wait() < 0
        cloud_proxy.answer = cloud_proxy.forward
        assert data_files(cloud_lake, cloud_lake.root)
        assert len(cloud_lake.rows("VACUUM DROPPED TABLES")) == 1
        assert cloud_lake.files(cloud_lake.root) == []


def test_a_failed_script_takes_only_its_own_files_out_of_a_location(cloud_lake: Lake, cloud_proxy: Proxy) -> None:
    before_the_first_commit(cloud_proxy, lambda: cloud_lake.put("t/theirs.csv", "id\n7\n"))
    script = "CREATE TABLE t LOCATION '$LAKE/t' AS SELECT 1 AS id; INSERT INTO t VALUES (2); SELECT * FROM missing"
    assert "missing" in cloud_lake.run(cloud_lake.sql_command(script, "--atomic")).stderr
    assert cloud_lake.files(f"{cloud_lake.root}/t") == ["theirs.csv"]
    assert cloud_lake.rows("SELECT id FROM read_files('$LAKE/t/theirs.csv')") == [(7,)]
