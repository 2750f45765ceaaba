//! Table properties that Delta acts on. The library ignores one that it cannot read, which would shorten a retention.

use std::collections::BTreeMap;

use lakewarden_policies::{Result, bail};

pub(super) const APPEND_ONLY: &str = "delta.appendOnly";
pub(super) const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub(super) const LOG_RETENTION: &str = "delta.logRetentionDuration";
const FLAGS: [&str; 4] =
    [APPEND_ONLY, "delta.enableChangeDataFeed", "delta.enableDeletionVectors", "delta.enableExpiredLogCleanup"];
const NUMBERS: [&str; 2] = ["delta.checkpointInterval", "delta.targetFileSize"];
const UNITS: [&str; 5] = ["second", "minute", "hour", "day", "week"];

/// Whether it says how long earlier versions stay.
pub(crate) fn is_retention(key: &str) -> bool {
    [FILE_RETENTION, LOG_RETENTION].iter().any(|known| known.eq_ignore_ascii_case(key))
}

pub(super) fn spelled(key: &str) -> &str {
    let mut known = FLAGS.into_iter().chain(NUMBERS).chain([FILE_RETENTION, LOG_RETENTION]);
    known.find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key)
}

/// Keys and values in the one spelling that every Delta library reads.
pub(super) fn normalized(properties: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let normalize = |(key, value): (String, String)| {
        let (key, lower) = (spelled(&key), value.to_lowercase());
        let value = match lower.trim().trim_start_matches("interval").split_whitespace().collect::<Vec<_>>().as_slice()
        {
            [flag @ ("true" | "false")] if FLAGS.contains(&key) => (*flag).to_owned(),
            _ if FLAGS.contains(&key) => bail!(InvalidArgument, "The property {key} is true or false."),
            [number] if NUMBERS.contains(&key) && number.parse::<u64>().is_ok_and(|number| number > 0) => {
                (*number).to_owned()
            }
            _ if NUMBERS.contains(&key) => bail!(InvalidArgument, "The property {key} is a whole number above 0."),
            [number, unit]
                if is_retention(key)
                    && number.parse::<u32>().is_ok()
                    && UNITS.contains(&unit.strip_suffix('s').unwrap_or(unit)) =>
            {
                format!("interval {number} {unit}")
            }
            _ if is_retention(key) => {
                bail!(InvalidArgument, "The property {key} is a number and a unit up to weeks, such as '30 days'.")
            }
            _ => value,
        };
        Ok((key.to_owned(), value))
    };
    properties.into_iter().map(normalize).collect()
}
