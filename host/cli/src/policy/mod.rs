//! `lakewarden policy`.

mod arguments;
mod module;
mod source;

use std::io::Write;
use std::path::{Path, PathBuf};

pub(crate) use arguments::Command;
use arguments::*;
use lakewarden_engine::policy_files::{self, Contents, Detail, Directory, Plan, SNAPSHOT_FILE};
use lakewarden_engine::{Draft, ErrorClass};
use source::Source;
use tokio::runtime::Handle;

use crate::failure::{Failure, tell};
use crate::remote::{self, Server};

/// Cedar recurses as deep as a rule nests.
const STACK_BYTES: usize = 512 << 20;

pub(crate) fn run(
    home: Result<PathBuf, Failure>,
    server: Option<Server>,
    runtime: Handle,
    command: Command,
) -> Result<(), Failure> {
    let home = server.map_or(Source::Home(home), |server| Source::Server(server, runtime));
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || dispatch(home, command))?;
    worker.join().unwrap_or_else(|_| {
        Err(ErrorClass::InternalError.error("The command stopped on a fault. Please report it.").into())
    })
}

fn dispatch(home: Source, command: Command) -> Result<(), Failure> {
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
        Command::Prove { files, base, counterexample } => {
            let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
            stage(&mut draft, &directory)?;
            let proofs = draft.prove(&directory)?;
            if let Some((path, contents)) = counterexample.zip(proofs.counterexample()) {
                policy_files::write_snapshot(contents, &path)?;
            }
            conclude(!proofs.all_hold(), print(&proofs))
        }
        Command::Plan { files, base, report, against, exit_code } => {
            let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
            let errors = against
                .as_ref()
                .map(|other| Ok::<_, Failure>(draft.rebase(&files.read(other)?)?.errors()))
                .transpose()?;
            if let Some(errors @ 1..) = errors {
                tell(format_args!(
                    "warning: The other directory has {errors} error(s). The plan leaves those parts of it out.\n"
                ));
            }
            stage(&mut draft, &directory)?;
            if let (Err(refusal), None) = (draft.refuse_wholesale_change(), against) {
                tell(format_args!("warning: apply would refuse this. {}\n", refusal.message));
            }
            let plan = draft.plan()?;
            conclude(exit_code && !plan.is_empty(), report.print(&plan))
        }
        Command::Apply { files, report, principal, replace } => {
            let directory = files.read(&files.directory)?;
            let printed = match home {
                Source::Server(..) if principal.is_some() => return Err(remote::NO_IMPERSONATION),
                Source::Server(server, runtime) => {
                    let applied = runtime.block_on(source::apply_on(&server, &files, replace, report.all))?;
                    let _ = write!(std::io::stderr(), "{}", applied.problems);
                    match report.format {
                        PlanFormat::Text => print(applied.plan.text),
                        PlanFormat::Markdown => print(applied.plan.markdown),
                        PlanFormat::Json => print_json(Ok(applied.plan.json)),
                    }
                }
                Source::Home(home) => {
                    let mut draft = crate::open_or_create(&home?, tell)?
                        .draft_to_apply_from(principal.as_deref().unwrap_or("admin"), crate::origin())?;
                    stage(&mut draft, &directory)?;
                    if !replace {
                        draft.refuse_wholesale_change()?;
                    }
                    report.print(&draft.apply()?)
                }
            };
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
        Command::Export { directory, snapshot, .. } => match (directory, snapshot) {
            (Some(directory), _) => list_written(&directory, home.draft()?.export(&directory)?),
            (_, Some(file)) => Ok(policy_files::write_snapshot(&home.contents()?, &file)?),
            (None, None) => print(policy_files::export_cedar(&home.contents()?)?),
        },
        Command::Compile { directory, variables, base, output } => {
            let key = output.signing.key(base.snapshot.is_none().then_some(&home))?;
            let contents = match (directory, &base.snapshot) {
                (Some(directory), _) => {
                    let files = Files { directory, variables };
                    let (directory, mut draft) = (files.read(&files.directory)?, base.draft(home, &files)?);
                    stage(&mut draft, &directory)?;
                    draft.contents()?
                }
                (None, Some(snapshot)) => policy_files::read_snapshot(snapshot)?,
                (None, None) => home.contents()?,
            };
            output.compile(&contents, key.as_ref())
        }
        Command::Key(signing) => match signing.key(Some(&home))? {
            Some(key) => print(format_args!("{}\n", key.public_key())),
            None => Err(ErrorClass::InvalidArgument
                .error("There is no home here. Run this in the server's home, or give --signing-key.")
                .into()),
        },
        Command::Inspect { module, format } => match module::inspect(&module)? {
            manifest if format.eq_ignore_ascii_case("json") => print_json(Ok(manifest.into())),
            manifest => manifest.iter().try_for_each(|(key, value)| print(format_args!("{key:<19} {value}\n"))),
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
    fn draft(self, home: Source, files: &Files) -> Result<Draft, Failure> {
        let beside = files.directory.join(SNAPSHOT_FILE);
        let snapshot = match (self.snapshot, home.exists()) {
            (Some(snapshot), _) => Some(snapshot),
            (None, true) => return home.draft(),
            (None, false) if beside.exists() => {
                tell(format_args!("There is no home, so this uses {}.", beside.display()));
                Some(beside)
            }
            (None, false) => {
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
    fn contents(&self, home: Source) -> Result<Contents, Failure> {
        Ok(match &self.snapshot {
            Some(path) => policy_files::read_snapshot(path)?,
            None => home.contents()?,
        })
    }

    fn wants_json(&self) -> bool {
        self.format.eq_ignore_ascii_case("json")
    }
}

/// Prints the directory's problems, and gives the number of warnings if it has no error.
fn stage(draft: &mut Draft, directory: &Directory) -> Result<usize, Failure> {
    let problems = draft.stage(directory)?;
    let _ = write!(std::io::stderr(), "{problems}");
    problems.require_no_errors()?;
    Ok(problems.warnings())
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
