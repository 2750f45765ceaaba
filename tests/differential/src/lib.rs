//! Generates typed expressions and queries over tables of edge values, and has each judged.
//!
//! ```text
//! seed ─► tables, cases ─► the same statement with no optimization
//!                       ─► real Spark
//!                       ─► the expression as a row filter, a mask and the condition of a DELETE
//! ```
//!
//! A case that differs is made as small as it can be, and reported with its seed. `docs/testing.md` is the guide.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a tester fails by panicking")]

mod answers;
mod expressions;
mod grammar;
mod optimizer;
mod policies;
mod queries;
mod report;
mod round;
mod spark;
mod tables;
mod tree;

pub use report::Report;
use round::Round;
pub use spark::Spark;

pub enum Judge {
    Unoptimized,
    Policies,
    Spark(Spark),
}

impl Judge {
    /// Makes the tables of a seed, and judges `size` groups of cases on them.
    pub fn round(&mut self, seed: u64, size: usize, report: &mut Report) {
        report.seed = seed;
        let round = &mut Round::new(seed);
        match self {
            Self::Unoptimized => optimizer::judge(round, size, report),
            Self::Policies => policies::judge(round, size, report),
            Self::Spark(spark) => spark::judge(round, spark, size, report),
        }
    }
}
