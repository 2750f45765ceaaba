//! What happens past the memory limit, and to the rows that were spilled.

use futures::executor::block_on;
use lakewarden_engine::{Engine, ErrorClass};

use crate::lake::{Lake, lines};

#[test]
fn past_the_memory_limit_a_sort_spills_and_a_join_fails_clearly() {
    // Each core sorts with its own share, and the rows take nearly twice the limit.
    let (lake, cores) = (Lake::new(), std::thread::available_parallelism().unwrap().get().max(2));
    let (engine, count) = (lake.engine.clone().with_memory_limit(cores * (96 << 20)).unwrap(), cores * 750_000);
    let mut session = engine.session("admin", "default").unwrap();
    let rows = format!("(SELECT id, repeat('x', 200) || id AS text FROM range({count}))");
    let sorted = block_on(session.script(&format!("SELECT id, text FROM {rows} ORDER BY id DESC"))).unwrap();
    assert_eq!(sorted.iter().map(|batch| batch.num_rows()).sum::<usize>(), count);
    assert!(lines(&sorted[0].slice(0, 1))[0].starts_with(&format!("{} ", count - 1)));
    let error =
        block_on(session.script(&format!("SELECT count(*) FROM {rows} a JOIN {rows} b USING (text)"))).unwrap_err();
    assert!(error.class == ErrorClass::LimitExceeded && error.message.contains("--memory-limit"), "{error}");
}

/// DataFusion would run the left side again, which has then given some of its rows away.
#[test]
fn a_join_without_keys_that_is_out_of_memory_gives_no_partial_answer() {
    let lake = Lake::new();
    let mut session = lake.engine.clone().with_memory_limit(32 << 20).unwrap().session("admin", "default").unwrap();
    let wide = "(SELECT id, repeat('x', 200) || id AS text FROM range(400000))";
    let query = format!("SELECT count(*) FROM {wide} a FULL JOIN {wide} b ON a.text < b.text");
    assert_eq!(block_on(session.script(&query)).unwrap_err().class, ErrorClass::LimitExceeded);
}

#[test]
fn past_the_memory_limit_an_aggregate_spills() {
    let (lake, cores) = (Lake::new(), std::thread::available_parallelism().unwrap().get().max(2));
    let (engine, count) = (lake.engine.clone().with_memory_limit(cores * (24 << 20)).unwrap(), cores * 150_000);
    let groups = format!("SELECT repeat('x', 200) || id AS text, count(*) AS n FROM range({count}) GROUP BY 1");
    let query = format!("SELECT count(*), sum(n) FROM ({groups})");
    let run = |sql: &str| {
        block_on(engine.session("admin", "default").unwrap().script(sql))
            .unwrap()
            .iter()
            .flat_map(lines)
            .collect::<String>()
    };
    assert_eq!(run(&query), format!("{count} {count}"));
    let metrics = run(&format!("EXPLAIN ANALYZE {query}"));
    assert!(metrics.split("spill_count=").skip(1).any(|count| !count.starts_with('0')), "{metrics}");
}

#[test]
fn a_sort_by_zorder_is_under_the_limit_too() {
    let lake = Lake::new();
    lake.admin("CREATE TABLE t AS SELECT id, -id AS other FROM range(30000)");
    let mut session = lake.engine.clone().with_memory_limit(1 << 10).unwrap().session("admin", "default").unwrap();
    assert_eq!(
        block_on(session.script("OPTIMIZE t ZORDER BY (id, other)")).unwrap_err().class,
        ErrorClass::LimitExceeded
    );
    assert_eq!(lake.admin("SELECT count(*) FROM t"), ["30000"]);
}

#[test]
fn opening_a_home_removes_what_an_ended_process_spilled_and_nothing_else() {
    let lake = Lake::new();
    let running = lake.engine.clone().with_memory_limit(1 << 30).unwrap();
    block_on(running.session("admin", "default").unwrap().script("SELECT 1")).unwrap();
    let folders = || lake.path("home/spill").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let in_use = folders();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&in_use[0].metadata().unwrap()) & 0o077, 0);
    std::fs::create_dir(lake.path("home/spill/killed")).unwrap();
    std::fs::write(lake.path("home/spill/killed/rows"), "raw").unwrap();
    Engine::open(lake.path("home")).unwrap();
    assert_eq!(folders(), in_use);
}

#[test]
fn a_function_cannot_make_values_far_past_the_limit_in_one_call() {
    let lake = Lake::new();
    let mut session = lake.engine.clone().with_memory_limit(64 << 20).unwrap().session("admin", "default").unwrap();
    let copies = vec!["s"; 2_000].join(", ");
    for call in [
        "replace(s, 'x', s)".to_owned(),
        "regexp_replace(s, 'x', s)".to_owned(),
        "array_join(split(s, ''), s)".to_owned(),
        format!("concat({copies})"),
        format!("concat_ws('', {copies})"),
        format!("array({copies})[0]"),
    ] {
        let query = format!("SELECT max(length({call})) FROM (SELECT repeat('x', 20000 + id) AS s FROM range(2))");
        assert_eq!(block_on(session.script(&query)).unwrap_err().class, ErrorClass::LimitExceeded, "{call:.40}");
    }
    for list in ["array_append(sequence(1, 200000), id)", "collect_list(id) OVER ()"] {
        let query = format!("SELECT max(size(l)) FROM (SELECT {list} AS l FROM range(8000))");
        assert_eq!(block_on(session.script(&query)).unwrap_err().class, ErrorClass::LimitExceeded, "{list}");
    }
}

/// Only the program has the allocator that measures.
#[test]
fn what_no_operator_reports_is_stopped_too() {
    let lake = Lake::new();
    let rows = |count| format!("(SELECT id, repeat(string(id), 300) AS s FROM range({count}))");
    let window =
        |count| format!("SELECT max(m) FROM (SELECT lead(s, 2000000) OVER (ORDER BY id) AS m FROM {})", rows(count));

    let run = |sql: String| {
        let mut program = std::process::Command::new(env!("CARGO_BIN_EXE_lakewarden"));
        program.arg("--home").arg(lake.path("home")).args(["sql", "--memory-limit=100MB", &sql]).output().unwrap()
    };
    assert!(run(window(1_000)).status.success());
    let error = String::from_utf8(run(window(1_000_000)).stderr).unwrap();
    assert!(error.starts_with("[LIMIT_EXCEEDED] The statement holds too much memory"), "{error}");
}

#[test]
fn a_merge_works_on_more_rows_than_fit_in_memory() {
    let lake = Lake::new();
    let rows = |range: &str, mark: &str| {
        format!("(SELECT id, concat('{mark}', repeat(string(id), 100)) AS s FROM range({range}))")
    };
    lake.admin(&format!("CREATE TABLE t AS {}", rows("200000", "old")));
    let merge = format!(
        "MERGE INTO t USING {} u ON t.id = u.id AND t.s <> u.s WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND id < 10 THEN DELETE",
        rows("50000, 350000", "new")
    );
    let mut program = std::process::Command::new(env!("CARGO_BIN_EXE_lakewarden"));
    let output =
        program.arg("--home").arg(lake.path("home")).args(["sql", "--memory-limit=150MB", &merge]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        lake.admin("SELECT left(s, 3), count(*), min(id), max(id) FROM t GROUP BY 1 ORDER BY 1"),
        ["new 300000 50000 349999", "old 49990 10 49999"]
    );
}
