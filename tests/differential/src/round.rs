//! One seed's tables, in a throwaway home.

use fastrand::Rng;
use futures::executor::block_on;
use lakewarden_engine::{Engine, Session};
use tempfile::TempDir;

use crate::expressions::Generator;
use crate::tables::{declarations, rows};

pub(crate) struct Round {
    pub(crate) generator: Generator,
    pub(crate) engine: Engine,
    pub(crate) optimized: Session,
    pub(crate) unoptimized: Session,
    /// Each table's name, and a query that gives its rows.
    pub(crate) tables: [(&'static str, String); 2],
    _home: TempDir,
}

pub(crate) fn run(session: &mut Session, script: &str) {
    block_on(session.script(script)).unwrap_or_else(|error| panic!("{script}: {error}"));
}

impl Round {
    /// `t` has two files and `u` is partitioned, so that a scan has something to skip.
    pub(crate) fn new(seed: u64) -> Self {
        let (mut rng, home) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let engine = Engine::open(home.path().join("home")).and_then(Engine::without_audit).unwrap();
        let (first, second, other) = (rows(1..5, &mut rng), rows(5..9, &mut rng), rows(11..17, &mut rng));
        let mut optimized = engine.session("admin", "default").unwrap();
        let columns = declarations();
        run(
            &mut optimized,
            &format!(
                "CREATE TABLE t ({columns}); INSERT INTO t {first}; INSERT INTO t {second};
                 CREATE TABLE u ({columns}) PARTITIONED BY (r); INSERT INTO u {other}"
            ),
        );
        Self {
            generator: Generator::new(rng),
            unoptimized: engine.clone().without_optimizer().session("admin", "default").unwrap(),
            tables: [("t", format!("{first} UNION ALL {second}")), ("u", other)],
            engine,
            optimized,
            _home: home,
        }
    }
}
