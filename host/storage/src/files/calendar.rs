//! Spark 2, and later versions when told to, count the days before 15 October 1582 in the Julian calendar.

use chrono::NaiveDate;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use datafusion::arrow::error::ArrowError;
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::FileMetaData;

const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Whether Spark marked the file's dates and times of that physical type as Julian.
pub(super) fn is_julian(file: &FileMetaData, physical: Type) -> bool {
    let entry = |key: &str| file.key_value_metadata()?.iter().find(|entry| entry.key == key);
    let (mark, first_gregorian) = match physical {
        Type::INT96 => ("org.apache.spark.legacyINT96", "3.1.0"),
        _ => ("org.apache.spark.legacyDateTime", "3.0.0"),
    };
    let version = entry("org.apache.spark.version").and_then(|entry| entry.value.as_deref());
    version.is_some_and(|version| version < first_gregorian || entry(mark).is_some())
}

/// The day that has the same year, month and number in the Gregorian calendar.
fn gregorian(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // With years that begin in March, the leap day comes last.
    let since_year_0 = day + 719_470;
    let year = (4 * since_year_0 + 3).div_euclid(1_461);
    let of_year = since_year_0 - (1_461 * year).div_euclid(4);
    let march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    march.map_or(day, |march| i64::from(Date32Type::from_naive_date(march)) + of_year)
}

/// `julian` says for each leaf of the column, in order, whether it is to be moved.
pub(super) fn rebased(column: &ArrayRef, julian: &mut dyn Iterator<Item = bool>) -> Result<ArrayRef, ArrowError> {
    let data = column.to_data();
    if !data.child_data().is_empty() {
        let children = data.child_data().iter().map(|child| Ok(rebased(&make_array(child.clone()), julian)?.to_data()));
        let children = children.collect::<Result<_, ArrowError>>()?;
        return data.into_builder().child_data(children).build().map(make_array);
    }
    let moved = |a_day: i64| {
        move |time: i64| {
            let day = time.div_euclid(a_day);
            time.saturating_add((gregorian(day) - day) * a_day)
        }
    };
    let values = match column.data_type() {
        _ if julian.next() != Some(true) => data,
        DataType::Date32 => {
            column.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| gregorian(day.into()) as i32).into_data()
        }
        DataType::Timestamp(TimeUnit::Millisecond, zone) => {
            let times = column.as_primitive::<TimestampMillisecondType>();
            times.unary::<_, TimestampMillisecondType>(moved(86_400_000)).with_timezone_opt(zone.clone()).into_data()
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let times = column.as_primitive::<TimestampMicrosecondType>();
            times
                .unary::<_, TimestampMicrosecondType>(moved(86_400_000_000))
                .with_timezone_opt(zone.clone())
                .into_data()
        }
        _ => data,
    };
    Ok(make_array(values))
}
