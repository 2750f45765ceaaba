//! After any writes, restores and vacuums, ours and another writer's, every version within the retention reads as it did.

use std::collections::BTreeSet;
use std::path::PathBuf;

use proptest::prelude::*;
use serde_json::json;

use crate::lake::{Lake, seeded};
use crate::other_writer::{OtherWriter, SPELLINGS, files_in};

/// A number picks among the rows, files or versions that there are.
#[derive(Clone, Copy, Debug)]
enum Step {
    Insert,
    Delete(usize),
    Update(usize),
    Optimize,
    Restore(usize),
    Vacuum { days: u64 },
    FourDays,
    TheirAppend(&'static str),
    TheirVector(usize, bool),
    TheirDelete(usize),
    TheirRestore(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..100_usize;
    let theirs = prop_oneof![
        3 => prop::sample::select(SPELLINGS.to_vec()).prop_map(Step::TheirAppend),
        3 => (pick(), any::<bool>()).prop_map(|(file, is_absolute)| Step::TheirVector(file, is_absolute)),
        1 => pick().prop_map(Step::TheirDelete),
        1 => pick().prop_map(Step::TheirRestore),
    ];
    prop_oneof![
        1 => Just(Step::Insert),
        1 => pick().prop_map(Step::Delete),
        1 => pick().prop_map(Step::Update),
        1 => Just(Step::Optimize),
        2 => pick().prop_map(Step::Restore),
        2 => prop::sample::select(vec![0, 7, 7, 7, 13]).prop_map(|days| Step::Vacuum { days }),
        3 => Just(Step::FourDays),
        7 => theirs,
    ]
}

struct Version {
    ids: BTreeSet<i64>,
    day: u64,
    /// Whether a `VACUUM` was free to remove its files.
    is_expired: bool,
}

struct Model {
    lake: Lake,
    other: OtherWriter,
    versions: Vec<Version>,
    day: u64,
    last_id: i64,
}

fn picked<T>(items: impl IntoIterator<Item = T>, pick: usize) -> Option<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    pick.checked_rem(items.len()).map(|position| items.swap_remove(position))
}

impl Model {
    fn new() -> Self {
        let lake = Lake::new();
        let other =
            OtherWriter::create(&lake, ", delta.checkpointInterval = 3, delta.logRetentionDuration = '100 weeks'");
        let versions = vec![Version { ids: BTreeSet::new(), day: 0, is_expired: false }];
        Self { lake, other, versions, day: 0, last_id: 0 }
    }

    fn new_ids(&mut self) -> [i64; 3] {
        self.last_id += 3;
        [self.last_id - 2, self.last_id - 1, self.last_id]
    }

    fn paths(&self, version: usize) -> Vec<PathBuf> {
        self.other.files(version).iter().flat_map(|file| self.other.paths(file)).collect()
    }

    fn is_whole(&self, version: usize) -> bool {
        self.paths(version).iter().all(|path| path.exists())
    }

    fn read(&self, from: &str) -> Vec<i64> {
        self.lake.admin(&format!("SELECT id FROM {from} ORDER BY id")).iter().map(|id| id.parse().unwrap()).collect()
    }

    fn take(&mut self, step: Step) {
        let newest = self.versions.len() - 1;
        let (mut ids, files) = (self.versions[newest].ids.clone(), self.other.files(newest));
        match step {
            Step::Insert => {
                let [a, b, c] = self.new_ids();
                self.lake.admin(&format!("INSERT INTO t VALUES ({a}), ({b}), ({c})"));
                ids.extend([a, b, c]);
            }
            Step::Delete(pick) => {
                let id = picked(ids.clone(), pick).unwrap_or_default();
                self.lake.admin(&format!("DELETE FROM t WHERE id = {id}"));
                ids.remove(&id);
            }
            Step::Update(pick) => {
                let (old, [new, ..]) = (picked(ids.clone(), pick).unwrap_or_default(), self.new_ids());
                self.lake.admin(&format!("UPDATE t SET id = {new} WHERE id = {old}"));
                if ids.remove(&old) {
                    ids.insert(new);
                }
            }
            Step::Optimize => drop(self.lake.admin("OPTIMIZE t")),
            Step::Restore(pick) => {
                let version = pick % self.versions.len();
                let restored = self.lake.run("admin", &format!("RESTORE t TO VERSION AS OF {version}"));
                assert_eq!(restored.is_ok(), self.is_whole(version), "{restored:?}");
                if restored.is_ok() {
                    ids.clone_from(&self.versions[version].ids);
                }
            }
            Step::Vacuum { days } => self.vacuum(days),
            Step::FourDays => {
                self.other.let_days_pass(4);
                self.day += 4;
            }
            Step::TheirAppend(spelling) => {
                let new = self.new_ids();
                self.other.append(&new, spelling);
                ids.extend(new);
            }
            Step::TheirVector(pick, is_absolute) => {
                if let Some(file) = picked(files.iter().filter(|file| self.other.ids(file).len() > 1), pick) {
                    ids.remove(&self.other.ids(file)[0]);
                    self.other.hide_a_row(file, is_absolute);
                }
            }
            Step::TheirDelete(pick) => {
                if let Some(file) = picked(&files, pick) {
                    let gone = self.other.ids(file);
                    ids.retain(|id| !gone.contains(id));
                    self.other.commit(&[OtherWriter::removal(file)]);
                }
            }
            Step::TheirRestore(pick) => {
                let version = picked((0..=newest).filter(|version| self.is_whole(*version)), pick).unwrap();
                let then = self.other.files(version);
                let lacks = |files: &[serde_json::Value], file: &serde_json::Value| {
                    files.iter().all(|other| self.other.paths(other) != self.other.paths(file))
                };
                let removals = files.iter().filter(|file| lacks(&then, file)).map(OtherWriter::removal);
                let adds = then.iter().filter(|file| lacks(&files, file)).map(|file| json!({ "add": file }));
                let actions = [json!({"commitInfo": {"operation": "RESTORE"}})].into_iter().chain(removals).chain(adds);
                self.other.commit(&actions.collect::<Vec<_>>());
                ids.clone_from(&self.versions[version].ids);
            }
        }
        let made = self.versions.len()..self.other.next_version();
        self.versions.extend(made.map(|_| Version { ids: ids.clone(), day: self.day, is_expired: false }));
    }

    /// It must leave exactly the files of the versions that were the newest within that time.
    fn vacuum(&mut self, days: u64) {
        let mut needed = BTreeSet::new();
        for version in 0..self.versions.len() {
            if self.versions.get(version + 1).is_some_and(|next| next.day + days <= self.day) {
                self.versions[version].is_expired = true;
            } else {
                needed.extend(self.paths(version).into_iter().filter(|path| path.exists()));
            }
        }
        let unchecked = "SET spark.databricks.delta.retentionDurationCheck.enabled = false";
        self.lake.admin(&match days {
            7 => "VACUUM t".to_owned(),
            _ => format!("{unchecked}; VACUUM t RETAIN {} HOURS", days * 24),
        });
        let left = files_in(&self.other.folder).into_iter().filter(|path| path.parent() == Some(&*self.other.folder));
        assert_eq!(left.collect::<BTreeSet<_>>(), needed);
    }
}

proptest! {
    #![proptest_config(seeded(5))]

    #[test]
    fn every_version_within_the_retention_reads_as_it_did(steps in prop::collection::vec(step(), 16..24)) {
        let mut model = Model::new();
        for step in [Step::Insert].into_iter().chain(steps).chain([Step::Vacuum { days: 7 }]) {
            model.take(step);
        }
        for (number, version) in model.versions.iter().enumerate().filter(|(_, version)| !version.is_expired) {
            let expected: Vec<_> = version.ids.iter().copied().collect();
            prop_assert_eq!(model.read(&format!("t VERSION AS OF {number}")), expected, "version {}", number);
        }
        let newest: Vec<_> = model.versions.last().unwrap().ids.iter().copied().collect();
        prop_assert_eq!(model.read("t"), newest);
    }
}
