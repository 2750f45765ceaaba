//! Asks cvc5, through `cedar-policy-symcc`, for a request that a policy matches.

use std::time::Duration;

use cedar_policy::{Policy, Schema};
use cedar_policy_symcc::solver::{LocalSolver, SolverError};
use cedar_policy_symcc::{CedarSymCompiler, CompiledPolicy, CompiledSchema, Env};
use lakewarden_policies::{Error, ErrorClass, Result};
use tokio::process::Command;
use tokio::runtime::Runtime;

use super::formula::ACTION;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const HOW_TO_INSTALL: &str = "It needs cvc5 1.3 or later: run `pip install cvc5`, or set CVC5 to the program's path.";

pub(super) struct Solver {
    /// Its process must end before the runtime does.
    running: Option<CedarSymCompiler<LocalSolver>>,
    runtime: Runtime,
}

fn failed(error: impl std::fmt::Display) -> Error {
    ErrorClass::IoError.error(format_args!("The solver gave no answer: {error}. {HOW_TO_INSTALL}"))
}

fn start() -> Result<CedarSymCompiler<LocalSolver>> {
    let run = |program: &std::ffi::OsStr, arguments: [&str; 2]| {
        LocalSolver::from_command(Command::new(program).args(arguments).kill_on_drop(true))
    };
    let started = match std::env::var_os("CVC5") {
        Some(program) => run(&program, ["--lang", "smt"]),
        None => run("cvc5".as_ref(), ["--lang", "smt"])
            .or_else(|_: SolverError| run("python3".as_ref(), ["-c", include_str!("solver.py")])),
    };
    CedarSymCompiler::new(started.map_err(failed)?).map_err(failed)
}

impl Solver {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            running: None,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?,
        })
    }

    /// `None` is a proof that there is no such request.
    pub(super) fn find(&mut self, policy: &Policy, schema: &Schema) -> Result<Option<Env>> {
        let unfit = |cause: &dyn std::fmt::Display| {
            ErrorClass::InvalidPolicy.error(format_args!("The rules cannot be put to the solver: {cause}."))
        };
        let requests =
            schema.request_envs().find(|it| it.action().id().unescaped() == ACTION).ok_or_else(|| unfit(&ACTION))?;
        let schema = CompiledSchema::new(schema).map_err(|error| unfit(&error))?;
        let compiled =
            CompiledPolicy::compile(policy, &requests, &schema).map_err(|error| unfit(&format_args!("{error:?}")))?;
        self.runtime.block_on(async {
            // After a failure it is in no known state, and so is not put back.
            let mut solver = self.running.take().map_or_else(start, Ok)?;
            let found =
                tokio::time::timeout(TIME_LIMIT, solver.check_never_matches_with_counterexample_opt(&compiled)).await;
            let late = |_| {
                ErrorClass::LimitExceeded.error(format_args!("The solver took over {} seconds.", TIME_LIMIT.as_secs()))
            };
            let found = found.map_err(late)?.map_err(failed)?;
            self.running = Some(solver);
            Ok(found)
        })
    }
}
