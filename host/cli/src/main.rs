//! The `lakewarden` binary.

mod demo;
mod failure;
mod import;
mod output;
mod policy;
mod shell;
mod sql;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

/// Unity-Catalog-style governance for Delta tables.
#[derive(Parser)]
#[command(name = "lakewarden", version)]
struct Arguments {
    /// The folder that holds the metastore and managed tables [default: ~/.lakewarden]
    #[arg(long, global = true, env = "LAKEWARDEN_HOME", value_name = "DIR")]
    home: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL from an argument, a file, standard input or an interactive shell
    Sql(sql::Options),
    /// Load a CSV, JSON or Parquet file into a new governed table
    Import(import::Options),
    /// Check, test, review and apply policies that are kept as files
    #[command(subcommand)]
    Policy(policy::Command),
    /// Build a small company in a throwaway home, and show one query as three people
    Demo,
}

fn main() -> ExitCode {
    // A panic's message could quote hidden data. The engine reports the failure without it.
    std::panic::set_hook(Box::new(|_| {}));
    let Arguments { home, command } = Arguments::parse();
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".lakewarden")));
    let home = home.ok_or(Failure::Usage("Name a home with --home."));
    let run = async {
        match command {
            Command::Sql(options) => sql::run(home?, options).await,
            Command::Import(options) => import::run(home?, options).await,
            Command::Policy(command) => policy::run(home, command),
            Command::Demo => demo::run().await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::from);
    runtime.and_then(|runtime| runtime.block_on(run)).map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
