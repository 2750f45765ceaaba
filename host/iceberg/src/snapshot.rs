//! Names a snapshot's folder, which is the first part of each of its URLs.

use lakewarden_engine::Survey;
use ring::digest::{SHA256, digest};

/// The one bucket of the S3-style endpoint.
pub const BUCKET: &str = "lakewarden-iceberg";
pub(crate) const METADATA: &str = "metadata.json";
pub(crate) const MANIFEST_LIST: &str = "manifests.avro";

/// The other bits of an id come from the terms, which tells our ids from made-up ones.
const ROW_BITS: i64 = (1 << 44) - 1;

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) id: i64,
    pub(crate) folder: String,
}

fn number_of(text: &str) -> i64 {
    digest(&SHA256, text.as_bytes())
        .as_ref()
        .iter()
        .take(8)
        .fold(0, |number, byte| (number << 8 | i64::from(*byte)) & i64::MAX)
}

/// Starts the name of every folder that was written for this principal under these terms.
pub(crate) fn scope_of(survey: &Survey) -> String {
    format!("{:.12}-{:.32}-", survey.reader, survey.terms)
}

/// Stands for the principal whose folder it is.
pub(crate) fn reader_of(folder: &str) -> &str {
    folder.split('-').next().unwrap_or_default()
}

impl Snapshot {
    /// The same until the rows may have changed.
    pub(crate) fn current(survey: &Survey) -> Self {
        let rows = survey.rows.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        Self::named(survey, number_of(&survey.terms) & !ROW_BITS | number_of(&rows) & ROW_BITS)
    }

    /// One that an earlier load under the same terms has given.
    pub(crate) fn with_id(survey: &Survey, id: i64) -> Option<Self> {
        (id & !ROW_BITS == number_of(&survey.terms) & !ROW_BITS).then(|| Self::named(survey, id))
    }

    /// `None` for the folder of a part.
    pub(crate) fn in_folder(survey: &Survey, folder: &str) -> Option<Self> {
        let id = folder.strip_prefix(&scope_of(survey))?.parse().ok()?;
        Self::with_id(survey, id).filter(|snapshot| snapshot.folder == folder)
    }

    fn named(survey: &Survey, id: i64) -> Self {
        Self { id, folder: format!("{}{id}", scope_of(survey)) }
    }

    /// The rows that a condition leaves.
    pub(crate) fn part(&self, condition: &str) -> Self {
        let condition = hex::encode(digest(&SHA256, condition.as_bytes()));
        Self { id: self.id, folder: format!("{}-{condition:.32}", self.folder) }
    }

    pub(crate) fn url(&self, file: &str) -> String {
        format!("s3://{BUCKET}/{}/{file}", self.folder)
    }
}
