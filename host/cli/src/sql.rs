//! `lakewarden sql`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use lakewarden_engine::{Error, ErrorClass, split_script};

use crate::connection::{Answer, Connection};
use crate::failure::{Failure, tell};
use crate::output::{self, Format, OutputFile};
use crate::remote;

const MAX_SCRIPT_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub(crate) struct Options {
    /// The user or service principal to act as [default: admin]
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,

    #[command(flatten)]
    pub(crate) server: remote::Options,

    /// The workspace to work in
    #[arg(long, value_name = "NAME", default_value = "default")]
    workspace: String,

    /// How to print results
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,

    /// Write the last result to a .csv, .json or .parquet file instead
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the script's changes only if every statement succeeds
    #[arg(long)]
    atomic: bool,

    /// The memory that sorts, aggregates and joins may hold, such as 512MB or 4GB. Past it, they spill to disk or fail. The default is three quarters of the machine's memory. With --url, the server's limit holds instead
    #[arg(long, value_name = "SIZE", env = "LAKEWARDEN_MEMORY_LIMIT", value_parser = lakewarden_server::parse_size)]
    memory_limit: Option<usize>,

    /// Read the statements from a file
    #[arg(short, long, value_name = "FILE", conflicts_with = "sql")]
    file: Option<PathBuf>,

    /// Statements separated by `;`. Without them: standard input, or a shell on a terminal
    sql: Option<String>,
}

pub(crate) async fn run(home: Result<PathBuf, Failure>, options: Options) -> Result<(), Failure> {
    let mut output = options.output.map(OutputFile::new).transpose()?;
    let from_argument = options.sql.is_some();
    let script = match (options.sql, &options.file) {
        (Some(sql), _) => Some(sql),
        (None, Some(path)) => Some(read_script(std::fs::File::open(path).map_err(Failure::at(path))?, path)?),
        (None, None) if !std::io::stdin().is_terminal() => {
            Some(read_script(std::io::stdin(), Path::new("standard input"))?)
        }
        (None, None) if options.atomic || output.is_some() => {
            return Err(Failure::Usage("--atomic and --output need a script."));
        }
        (None, None) => None,
    };
    let mut session = match options.server.connect(&options.workspace)? {
        Some(_) if options.principal.is_some() => return Err(remote::NO_IMPERSONATION),
        Some(server) => Connection::remote(server),
        None => {
            let mut engine =
                crate::open_or_create(home.as_ref().map_err(|_| Failure::Usage("Name a home with --home."))?, tell)?;
            if let Some(bytes) = options.memory_limit.or_else(most_of_the_memory) {
                engine = engine.with_memory_limit(bytes)?;
            }
            Connection::Local(
                crate::session(&engine, options.principal.as_deref(), &options.workspace)?.with_identity_switching(),
            )
        }
    };
    let Some(script) = script else { return crate::shell::run(session, options.format, home.ok()).await };

    let statements = match &session {
        Connection::Local(session) => session.split(&script).await?,
        Connection::Remote(_) => split_script(&script)?,
    };
    let texts: Vec<_> = statements.iter().filter_map(|bytes| script.get(bytes.clone())).collect();
    session.begin_script(&texts, options.atomic).await?;
    for (number, bytes) in (1..).zip(&statements) {
        let text = script.get(bytes.clone()).unwrap_or_default();
        let ran = statement(&mut session, text, options.format, output.as_mut()).await;
        match ran {
            Ok(_) => {}
            // The rest of the script must not be dropped in silence.
            Err(Failure::ClosedPipe) if number < statements.len() || options.atomic => {}
            Err(mut failure) => {
                if let Failure::Statement(Error { message, .. }) | Failure::Remote(message) = &mut failure
                    && !from_argument
                    && statements.len() > 1
                {
                    let line = script.bytes().take(bytes.start).filter(|byte| *byte == b'\n').count() + 1;
                    *message += &format!("\nThis is statement {number}, which starts on line {line}.");
                }
                return Err(failure);
            }
        }
    }
    session.end_script(options.atomic).await?;
    output.map_or(Ok(()), OutputFile::keep)
}

/// Runs one statement and prints what it gives. Returns the number of rows read or written.
pub(crate) async fn statement(
    session: &mut Connection,
    text: &str,
    format: Format,
    file: Option<&mut OutputFile>,
) -> Result<Option<u64>, Failure> {
    let rows = match (session.run(text).await?, file) {
        (Answer::Rows(rows), Some(file)) => file.write(rows).await?,
        (Answer::Rows(rows), None) => output::print(rows, format, &mut std::io::stdout()).await?,
        (Answer::Done { rows, notice }, _) => {
            notice.iter().for_each(tell);
            return Ok(rows);
        }
    };
    Ok(Some(rows as u64))
}

fn read_script(source: impl Read, name: &Path) -> Result<String, Failure> {
    let script = std::io::read_to_string(source.take(MAX_SCRIPT_BYTES + 1)).map_err(Failure::at(name))?;
    if script.len() as u64 > MAX_SCRIPT_BYTES {
        return Err(ErrorClass::LimitExceeded
            .error(format_args!("A script may have at most {} MiB.", MAX_SCRIPT_BYTES >> 20))
            .into());
    }
    // Line breaks inside strings and stored bodies must not depend on the editor.
    Ok(script.replace("\r\n", "\n"))
}

/// Three quarters of what the machine has, or the container if that has less.
fn most_of_the_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(bytes / 4 * 3).ok().filter(|bytes| *bytes > 0)
}
