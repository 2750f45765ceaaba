//! The `lakewarden` binary.

mod audit;
mod connection;
mod demo;
mod failure;
mod home;
mod import;
mod output;
mod policy;
mod remote;
mod serve;
mod shell;
mod sql;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use failure::{Failure, tell};
use home::{existing, open_or_create};
use lakewarden_engine::audit::Origin;
use lakewarden_engine::{Engine, Session};
use lakewarden_meter::Metered;

/// Queries allocate and free large buffers, which the system allocator hands back to the kernel each time.
#[global_allocator]
static ALLOCATOR: Metered<mimalloc::MiMalloc> = Metered(mimalloc::MiMalloc);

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
    /// Load a CSV, JSON, Parquet or Avro file into a new governed table
    Import(import::Options),
    /// Check, test, review and apply policies that are kept as files
    Policy {
        #[command(flatten)]
        server: remote::Options,
        #[command(subcommand)]
        command: policy::Command,
    },
    /// Serve the home over Flight SQL, the PostgreSQL protocol and HTTP
    Serve(serve::Options),
    /// Verify, export or prune the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Copy the home, even while it is in use, into a new folder
    Backup { folder: PathBuf },
    /// Make a new home from a backup
    Restore { folder: PathBuf },
    /// Move the home's metastore and audit into the PostgreSQL database that LAKEWARDEN_METASTORE names
    MoveMetastore,
    /// Build a small company in a throwaway home, and show one query as three people
    Demo(demo::Options),
    /// Print the script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

/// On a shared home anyone can name any principal, so the audit also gets the system's user.
fn origin() -> Origin {
    let mut origin = Origin::new("cli");
    origin.agent = ["USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    origin
}

fn session(engine: &Engine, principal: Option<&str>, workspace: &str) -> Result<Session, Failure> {
    let mut session = engine.session(principal.unwrap_or("admin"), workspace)?;
    session.set_origin(origin());
    Ok(session)
}

fn run() -> Result<(), Failure> {
    let matches = Arguments::command().get_matches();
    let Arguments { home, mut command } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Command::Sql(sql::Options { server, .. })
    | Command::Import(import::Options { server, .. })
    | Command::Policy { server, .. } = &mut command
    {
        server.choose(matches.value_source("home") == Some(ValueSource::CommandLine))?;
    }
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".lakewarden")));
    let home = home.ok_or(Failure::Usage("Name a home with --home."));
    // Its one thread keeps a server's connection alive while this one waits for the user.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    match command {
        Command::Sql(options) => runtime.block_on(sql::run(home, options)),
        Command::Import(options) => runtime.block_on(import::run(home, options)),
        Command::Policy { server, command } => {
            policy::run(home, server.connect("default")?, runtime.handle().clone(), command)
        }
        Command::Serve(options) => {
            let log = |notice: String| tracing::warn!(target: "lakewarden_server", "{notice}");
            serve::run(|| open_or_create(&home?, log), options, &runtime, |_| Ok(()))
        }
        Command::Backup { folder } => {
            runtime.block_on(existing(&home?)?.backup(&folder))?.iter().for_each(tell);
            tell(format_args!(
                "Wrote {}. It holds raw data and secrets, so keep it as private as the home.",
                folder.display()
            ));
            Ok(())
        }
        Command::Restore { folder } => {
            let home = home?;
            Engine::restore(&folder, &home)?;
            tell(format_args!(
                "Restored {}, with the grants of the backup's time. It accepts none of the backup's tokens, and changes \
                 nothing outside its own folder, until an admin runs: ALTER METASTORE TAKE OVER [WITH TOKENS]",
                home.display()
            ));
            if home::names_database() {
                tell("It has a metastore of its own. To put that in an empty database, run: lakewarden move-metastore");
            }
            Ok(())
        }
        Command::Audit(command) => audit::run(existing(&home?)?.audit(), command),
        Command::Demo(options) => demo::run(options, &runtime),
        Command::MoveMetastore => home::move_metastore(&home?),
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "lakewarden", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn main() -> ExitCode {
    // A panic's message could quote hidden data. The engine reports the failure without it.
    std::panic::set_hook(Box::new(|_| {}));
    run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
