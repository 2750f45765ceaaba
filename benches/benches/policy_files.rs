//! `policy check` and `policy plan` on 10,000 tables, 1,000 principals and 200 rules, and on a tenth of each.
//!
//! Both start from files on disk: the directory and a metastore. Nothing is applied yet, so the plan holds every
//! principal's whole access. The directory has no `.sql` file, so that the bench builds without a query engine.
#![allow(clippy::unwrap_used, reason = "a broken set-up should stop the run")]

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use lakewarden_metastore::{Metastore, Transaction};
use lakewarden_policies::*;
use lakewarden_policy_files::*;

const TABLES_PER_SCHEMA: usize = 100;
const SCHEMAS_PER_CATALOG: usize = 10;
const USERS_PER_GROUP: usize = 9;

/// Ten schemas of a hundred tables, 90 users, 10 groups and 20 rules for each unit of scale.
struct Company {
    scale: usize,
}

impl Company {
    fn schemas(&self) -> impl Iterator<Item = (usize, String)> {
        (0..self.scale * SCHEMAS_PER_CATALOG).map(|n| (n, format!("c{}.s{n}", n / SCHEMAS_PER_CATALOG)))
    }

    fn create_tables(&self, store: &Metastore) {
        let change = store.write().unwrap();
        let put = |parent, name: String, details, columns| {
            let mut object =
                Object::new(change.new_object_id().unwrap(), Some(parent), Name::new(&name).unwrap(), ADMINS, details);
            object.columns = columns;
            change.put_object(&object).unwrap();
            object.id
        };
        let catalogs: Vec<_> =
            (0..self.scale).map(|n| put(METASTORE, format!("c{n}"), Details::catalog(), vec![])).collect();
        for (n, _) in self.schemas() {
            let schema = put(*catalogs.get(n / SCHEMAS_PER_CATALOG).unwrap(), format!("s{n}"), Details::Schema, vec![]);
            for table in 0..TABLES_PER_SCHEMA {
                let common = [("id", "bigint"), ("region", "string"), ("email", "string")]
                    .map(|(name, kind)| Column::new(name, kind));
                let own = (0..9).map(|column| Column::new(format!("f{table}_{column}"), "string"));
                put(
                    schema,
                    format!("t{table}"),
                    Details::Table(Table::default()),
                    common.into_iter().chain(own).collect(),
                );
            }
        }
        change.commit().unwrap();
    }

    /// Each schema has a team. Another team reads the schema, and a third every tenth table in it.
    fn write_policies(&self, folder: &Path) -> std::fmt::Result {
        let (mut toml, mut cedar, teams) = (String::new(), String::new(), self.scale * SCHEMAS_PER_CATALOG);
        for catalog in 0..self.scale {
            writeln!(
                toml,
                "[[grants]]\nto = 'account users'\non = 'c{catalog}'\nprivileges = ['use catalog', 'use schema']"
            )?;
        }
        for (n, schema) in self.schemas() {
            let users: Vec<_> = (0..USERS_PER_GROUP).map(|user| format!("u{n}_{user}")).collect();
            for (user, name) in users.iter().enumerate() {
                writeln!(toml, "[users.{name}]\nattributes = {{ regions = ['r{}', 'r{}'] }}", user % 4, n % 7)?;
            }
            writeln!(toml, "[groups.g{n}]\nmembers = {users:?}")?;
            writeln!(toml, "[[grants]]\nto = 'g{n}'\non = '{schema}'\nprivileges = ['select', 'modify']")?;
            writeln!(toml, "[[grants]]\nto = 'g{}'\non = '{schema}'\nprivileges = ['select']", (n + 1) % teams)?;
            for table in (0..TABLES_PER_SCHEMA).step_by(10) {
                writeln!(
                    toml,
                    "[[grants]]\nto = 'g{}'\non = '{schema}.t{table}'\nprivileges = ['select']",
                    (n + 2 + table / 10) % teams
                )?;
            }
            for table in (0..TABLES_PER_SCHEMA).step_by(4) {
                writeln!(
                    toml,
                    "[tags.'{schema}.t{table}']\nregional = 'yes'\n[tags.'{schema}.t{table}.email']\npii = 'email'"
                )?;
            }
            writeln!(
                cedar,
                r#"@id("rows-{n}") forbid (principal, action == Action::"read_row", resource in Schema::"{schema}")
                when {{ resource.hasTag("regional") }}
                unless {{ principal has regions && context.row has region && principal.regions.contains(context.row.region) }};
                @id("mask-{n}") forbid (principal, action == Action::"unmask", resource is Column in Schema::"{schema}")
                when {{ resource.hasTag("pii") }} unless {{ principal in Group::"g{n}" }};"#
            )?;
        }
        std::fs::create_dir(folder).unwrap();
        std::fs::write(folder.join("access.toml"), toml).unwrap();
        std::fs::write(folder.join("rules.cedar"), cedar).unwrap();
        Ok(())
    }
}

struct WithoutSql(Arc<Transaction>);

fn no_sql<T>() -> Result<T> {
    bail!(UnsupportedStatement, "The bench has no query engine.")
}

impl Host for WithoutSql {
    fn store(&self) -> &Arc<Transaction> {
        &self.0
    }

    fn current_record(&self, _: &Securable) -> Option<Object> {
        None
    }

    fn parse(&self, _: &str, _: &FullName) -> Result<Statement> {
        no_sql()
    }

    fn define_function(&self, _: &Securable) -> Result<Object> {
        no_sql()
    }

    fn check_call(&self, _: &Securable, _: Option<&Name>, _: &Call) -> Result<()> {
        no_sql()
    }

    fn check_policy(&self, _: &Securable, _: &TagPolicy) -> Result<()> {
        no_sql()
    }

    fn check_rename(&self, _: &Principal, _: &Name, _: Option<&str>) -> Result<()> {
        no_sql()
    }

    fn columns_shown(&self, _: &Securable, _: &SecurityContext) -> Result<Vec<FullName>> {
        no_sql()
    }

    fn query(&self, _: &Name, _: &Name, _: &str, _: TestRows) -> Result<Answer> {
        no_sql()
    }
}

fn check(store: &Metastore, folder: &Path) -> (Contents, WithoutSql) {
    let before = store.read().unwrap().contents().unwrap();
    let host = WithoutSql(Arc::new(before.scratch().unwrap()));
    let problems = Directory::read(folder, &[]).unwrap().stage(&host, &Name::new("admin").unwrap()).unwrap();
    assert_eq!(problems.to_string(), "");
    (before, host)
}

fn plan(store: &Metastore, folder: &Path) -> String {
    let (before, host) = check(store, folder);
    let plan = Plan::between(&before, &host.0.contents().unwrap()).unwrap();
    assert!(!plan.gains.is_empty() && !plan.restrictions.is_empty());
    plan.to_text(Detail::Summary)
}

fn policy_files(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("policy_files");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for scale in [1, 10] {
        let (company, home) = (Company { scale }, tempfile::tempdir().unwrap());
        let (store, folder) =
            (Metastore::open(&home.path().join("metastore.db")).unwrap(), home.path().join("policies"));
        company.create_tables(&store);
        company.write_policies(&folder).unwrap();
        let tables = scale * SCHEMAS_PER_CATALOG * TABLES_PER_SCHEMA;
        group.bench_function(BenchmarkId::new("check", tables), |bench| bench.iter(|| check(&store, &folder)));
        group.bench_function(BenchmarkId::new("plan", tables), |bench| bench.iter(|| plan(&store, &folder)));
    }
    group.finish();
}

criterion_group!(benches, policy_files);
criterion_main!(benches);
