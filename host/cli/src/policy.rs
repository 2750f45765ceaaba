//! `lakewarden policy`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use lakewarden_engine::policy_files::{self, Contents, Detail, Directory, Plan, SNAPSHOT_FILE};
use lakewarden_engine::{Draft, Engine, ErrorClass};

use crate::failure::{Failure, tell};

/// Cedar recurses as deep as a rule nests.
const STACK_BYTES: usize = 512 << 20;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a small, commented directory of policies to start from
    Init { directory: PathBuf },
    /// Validate a directory against the Cedar schema and the tables' columns
    Check {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        base: Base,
    },
    /// Run the expectations in tests/*.toml
    Test {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        base: Base,
        /// Also write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Show who would gain and lose what. It changes nothing
    Plan {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        base: Base,
        #[command(flatten)]
        report: Report,
        /// Compare with another directory, such as the main branch's, instead of what is applied
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,
        /// Exit with 1 if there is a difference
        #[arg(long)]
        exit_code: bool,
    },
    /// Make all that files manage equal to the directory, in one transaction
    Apply {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        report: Report,
        /// The member of admins who applies it, and who owns its new functions
        #[arg(long = "as", value_name = "PRINCIPAL", default_value = "admin")]
        principal: String,
        /// Go ahead even if nothing of the last apply stays, or its variables differ
        #[arg(long)]
        replace: bool,
    },
    /// Give one decision with its chain of groups, grants, rules, filters and masks
    Explain {
        principal: String,
        #[command(flatten)]
        question: Question,
    },
    /// List those who may do something, and why
    WhoCan(Question),
    /// Write the home's present state as a policy directory, with a snapshot for offline use
    #[command(group = clap::ArgGroup::new("what").required(true))]
    Export {
        /// A new or empty directory
        #[arg(group = "what")]
        directory: Option<PathBuf>,
        /// Print the Cedar that decisions evaluate instead
        #[arg(long, group = "what")]
        cedar: bool,
        /// Write only the snapshot, to this file
        #[arg(long, value_name = "FILE", group = "what")]
        snapshot: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct Files {
    /// The directory of .toml, .sql and .cedar files
    directory: PathBuf,
    /// Give ${NAME} a value. It can be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct Base {
    /// Use this snapshot, and no home [default without a home: snapshot.json in the directory]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Report {
    /// How to print the change
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: PlanFormat,
    /// List every principal and object, rather than sum up
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum PlanFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Args)]
pub(crate) struct Question {
    /// A privilege such as select or use_schema, or read_row, or unmask on a column
    action: String,
    /// A full name, with its kind first where that is unclear, as in "function main.hr.hide"
    object: String,
    /// The workspace to ask about
    #[arg(long, value_name = "NAME")]
    workspace: Option<String>,
    /// How to print the answer
    #[arg(long, ignore_case = true, default_value = "text", value_parser = ["text", "json"])]
    format: String,
    /// Ask a snapshot, and no home
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

type Home = Result<PathBuf, Failure>;

pub(crate) fn run(home: Home, command: Command) -> Result<(), Failure> {
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || dispatch(home, command))?;
    worker.join().unwrap_or_else(|_| {
        Err(ErrorClass::InternalError.error("The command stopped on a fault. Please report it.").into())
    })
}

fn dispatch(home: Home, command: Command) -> Result<(), Failure> {
    match command {
        Command::Init { directory } => {
            list_written(&directory, policy_files::init(&directory)?)?;
            print(format_args!("Next: lakewarden policy test {}\n", directory.display()))
        }
        Command::Check { files, base } => {
            let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
            match stage(&mut draft, &directory)? {
                0 => print("The policy files are valid.\n"),
                warnings => print(format_args!("The policy files are valid, with {warnings} warning(s).\n")),
            }
        }
        Command::Test { files, base, junit } => {
            let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
            stage(&mut draft, &directory)?;
            let run = draft.test(&directory)?;
            junit.iter().try_for_each(|path| std::fs::write(path, run.to_junit()).map_err(Failure::at(path)))?;
            conclude(run.failures() > 0, print(&run))
        }
        Command::Plan { files, base, report, against, exit_code } => {
            let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
            let before = against.map(|other| stage_quietly(&mut draft, &files.read(&other)?)).transpose()?;
            stage(&mut draft, &directory)?;
            if let (Err(refusal), None) = (draft.refuse_wholesale_change(), &before) {
                tell(format_args!("warning: apply would refuse this. {}\n", refusal.message));
            }
            let plan = before.map_or_else(|| draft.plan(), |before| Plan::between(&before, &draft.contents()?))?;
            conclude(exit_code && !plan.is_empty(), report.print(&plan))
        }
        Command::Apply { files, report, principal, replace } => {
            let directory = files.read(&files.directory)?;
            let mut draft = Engine::open(home?)?.draft_to_apply(&principal)?;
            stage(&mut draft, &directory)?;
            if !replace {
                draft.refuse_wholesale_change()?;
            }
            let printed = report.print(&draft.apply()?);
            tell("Applied.");
            printed
        }
        Command::Explain { principal, question } => {
            let (contents, workspace) = (question.contents(home)?, question.workspace.as_deref().unwrap_or("default"));
            let answer = policy_files::explain(&contents, &principal, &question.action, &question.object, workspace)?;
            if question.wants_json() {
                print_json(serde_json::to_value(&answer))
            } else {
                print(format_args!("{answer}\n"))
            }
        }
        Command::WhoCan(question) => {
            let (contents, workspace) = (question.contents(home)?, question.workspace.as_deref());
            match policy_files::who_can(&contents, &question.action, &question.object, workspace)? {
                allowed if question.wants_json() => print_json(serde_json::to_value(&allowed)),
                allowed if allowed.is_empty() => print("Nobody can.\n"),
                allowed => allowed.iter().try_for_each(|answer| print(format_args!("{answer}\n"))),
            }
        }
        Command::Export { directory, snapshot, .. } => match (directory, snapshot, existing(home)?.contents()?) {
            (Some(directory), _, contents) => list_written(&directory, policy_files::export(&contents, &directory)?),
            (_, Some(file), contents) => Ok(policy_files::write_snapshot(&contents, &file)?),
            (None, None, contents) => print(policy_files::export_cedar(&contents)?),
        },
    }
}

impl Files {
    fn read(&self, directory: &Path) -> Result<Directory, Failure> {
        Ok(Directory::read(directory, &self.variables)?)
    }
}

impl Base {
    /// Creates no home, so that it works where none can be written.
    fn draft(self, home: Home, files: &Files) -> Result<Draft, Failure> {
        let beside = files.directory.join(SNAPSHOT_FILE);
        let snapshot = match (self.snapshot, home.ok().filter(|home| Engine::exists(home))) {
            (Some(snapshot), _) => Some(snapshot),
            (None, Some(home)) => return Ok(Engine::open(home)?.draft()?),
            (None, None) if beside.exists() => {
                tell(format_args!("There is no home, so this uses {}.", beside.display()));
                Some(beside)
            }
            (None, None) => {
                tell("There is no home and no snapshot, so this starts from what a new home holds.");
                None
            }
        };
        Ok(Draft::offline(snapshot.map(|path| policy_files::read_snapshot(&path)).transpose()?)?)
    }
}

impl Report {
    fn print(&self, plan: &Plan) -> Result<(), Failure> {
        let detail = if self.all { Detail::Everything } else { Detail::Summary };
        match self.format {
            PlanFormat::Text => print(plan.to_text(detail)),
            PlanFormat::Markdown => print(plan.to_markdown(detail)),
            PlanFormat::Json => print_json(serde_json::to_value(plan)),
        }
    }
}

impl Question {
    fn contents(&self, home: Home) -> Result<Contents, Failure> {
        Ok(match &self.snapshot {
            Some(path) => policy_files::read_snapshot(path)?,
            None => existing(home)?.contents()?,
        })
    }

    fn wants_json(&self) -> bool {
        self.format.eq_ignore_ascii_case("json")
    }
}

/// A mistyped home must not pass for an empty one.
fn existing(home: Home) -> Result<Engine, Failure> {
    match home? {
        home if Engine::exists(&home) => Ok(Engine::open(home)?),
        home => Err(ErrorClass::IoError
            .error(format_args!("There is no home at {}. Name one with --home.", home.display()))
            .into()),
    }
}

/// Prints the directory's problems, and gives the number of warnings if it has no error.
fn stage(draft: &mut Draft, directory: &Directory) -> Result<usize, Failure> {
    let problems = draft.stage(directory)?;
    let _ = write!(std::io::stderr(), "{problems}");
    problems.require_no_errors()?;
    Ok(problems.warnings())
}

/// For the side that a plan compares with, whose warnings are not the reader's concern.
fn stage_quietly(draft: &mut Draft, directory: &Directory) -> Result<Contents, Failure> {
    let problems = draft.stage(directory)?;
    problems.require_no_errors().inspect_err(|_| tell(problems))?;
    Ok(draft.contents()?)
}

/// A closed pipe must not turn a failed check into a success.
fn conclude(failed: bool, printed: Result<(), Failure>) -> Result<(), Failure> {
    match printed {
        Ok(()) | Err(Failure::ClosedPipe) if failed => Err(Failure::Reported),
        other => other,
    }
}

fn list_written(directory: &Path, names: Vec<String>) -> Result<(), Failure> {
    names.iter().try_for_each(|name| print(format_args!("Wrote {}\n", directory.join(name).display())))
}

fn print(text: impl std::fmt::Display) -> Result<(), Failure> {
    Ok(write!(std::io::stdout(), "{text}")?)
}

fn print_json(value: serde_json::Result<serde_json::Value>) -> Result<(), Failure> {
    print(format_args!("{:#}\n", value.map_err(std::io::Error::from)?))
}
