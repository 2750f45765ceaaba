use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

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
    /// Run the tests in tests/*.toml, and check the invariants against the catalog
    Test {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        base: Base,
        /// Also write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Prove the invariants for every table and principal that could be added. It needs the solver cvc5
    Prove {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        base: Base,
        /// Write the first counterexample as a snapshot, for `explain --snapshot`
        #[arg(long, value_name = "FILE")]
        counterexample: Option<PathBuf>,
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
        /// The member of admins who applies it, and who owns its new functions [default: admin]
        #[arg(long = "as", value_name = "PRINCIPAL")]
        principal: Option<String>,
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
    /// Write the policies as one WebAssembly module, for other engines to enforce
    Compile {
        /// A policy directory, to compile as if it were applied [default: the home as it is]
        directory: Option<PathBuf>,
        /// Give ${NAME} a value. It can be repeated
        #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable, requires = "directory")]
        variables: Vec<(String, String)>,
        #[command(flatten)]
        base: Base,
        #[command(flatten)]
        output: super::module::Output,
    },
    /// Print the public key with which adapters check a module's signature
    Key(super::module::Signing),
    /// Print a compiled module's versions and counts
    Inspect {
        module: PathBuf,
        /// How to print them
        #[arg(long, ignore_case = true, default_value = "text", value_parser = ["text", "json"])]
        format: String,
    },
}

#[derive(Args)]
pub(crate) struct Files {
    /// The directory of .toml, .sql and .cedar files
    pub(super) directory: PathBuf,
    /// Give ${NAME} a value. It can be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub(super) variables: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct Base {
    /// Use this snapshot, and no home [default without a home: snapshot.json in the directory]
    #[arg(long, value_name = "FILE")]
    pub(super) snapshot: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Report {
    /// How to print the change
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    pub(super) format: PlanFormat,
    /// List every principal and object, rather than sum up
    #[arg(long)]
    pub(super) all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum PlanFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Args)]
pub(crate) struct Question {
    /// A privilege such as select or use_schema, or read_row, or unmask on a column
    pub(super) action: String,
    /// A full name, with its kind first where that is unclear, as in "function main.hr.hide"
    pub(super) object: String,
    /// The workspace to ask about
    #[arg(long, value_name = "NAME")]
    pub(super) workspace: Option<String>,
    /// How to print the answer
    #[arg(long, ignore_case = true, default_value = "text", value_parser = ["text", "json"])]
    pub(super) format: String,
    /// Ask a snapshot, and no home
    #[arg(long, value_name = "FILE")]
    pub(super) snapshot: Option<PathBuf>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}
