use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use lakewarden_differential::{Judge, Report, Spark};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The groups of cases that share a seed's tables.
const ROUND_SIZE: usize = 15;

#[derive(Clone, Copy, ValueEnum)]
enum Against {
    Unoptimized,
    Policies,
    Spark,
}

/// Generates SQL, and prints each case whose answer differs from the judge's.
#[derive(Parser)]
struct Arguments {
    #[arg(required = true)]
    judges: Vec<Against>,
    /// How many cases each judge gets, at least.
    #[arg(long, default_value_t = 20_000)]
    cases: usize,
    /// The first round's seed. Each further round takes the next.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A Python that has pyspark.
    #[arg(long, env = "PYTHON", default_value = "python3")]
    python: String,
}

fn main() -> std::io::Result<ExitCode> {
    let (arguments, mut report) = (Arguments::parse(), Report::default());
    for against in &arguments.judges {
        let mut judge = match against {
            Against::Unoptimized => Judge::Unoptimized,
            Against::Policies => Judge::Policies,
            Against::Spark => Judge::Spark(Spark::start(&arguments.python)?),
        };
        let (goal, mut seed) = (report.cases() + arguments.cases, arguments.seed);
        while report.cases() < goal {
            let known = report.findings.len();
            judge.round(seed, ROUND_SIZE, &mut report);
            report.findings.iter().skip(known).for_each(|finding| println!("{finding}"));
            eprintln!("Seed {seed} is done, and {} cases have run.", report.cases());
            seed += 1;
        }
    }
    print!("{report}");
    let idle = report.idle_kinds();
    idle.iter().for_each(|kind| println!("Fewer than half of these cases gave rows to compare: {kind}."));
    Ok(if report.findings.is_empty() && idle.is_empty() && report.cases() > 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
