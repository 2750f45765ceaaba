//! Parquet files as other programs write them.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::metadata::{
    FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use crate::files::Folder;

/// With two rows in each row group.
fn parquet(columns: Vec<(&str, ArrayRef)>, entries: &[(&str, &str)]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    for start in (0..batch.num_rows()).step_by(2) {
        writer.write(&batch.slice(start, 2.min(batch.num_rows() - start))).unwrap();
        writer.flush().unwrap();
    }
    for (key, value) in entries {
        writer.append_key_value_metadata(KeyValue::new((*key).to_owned(), (*value).to_owned()));
    }
    writer.into_inner().unwrap()
}

fn of_v(column: impl Array + 'static) -> Vec<u8> {
    parquet(vec![("v", Arc::new(column))], &[])
}

fn record(fields: Vec<(&str, ArrayRef)>) -> StructArray {
    StructArray::try_from(fields).unwrap()
}

/// The footer, and where it starts.
fn footer_of(file: &[u8]) -> (ParquetMetaData, usize) {
    let end = file.len() - 8;
    let start = end - u32::from_le_bytes(file[end..end + 4].try_into().unwrap()) as usize;
    (ParquetMetaDataReader::decode_metadata(&file[start..end]).unwrap(), start)
}

#[test]
fn int96_times_keep_their_year_at_every_depth() {
    let schema = "message spark { optional int96 v; optional group s { optional int96 at; }
        optional group l (LIST) { repeated group list { optional int96 element; } }
        optional group old (LIST) { repeated int96 array; } }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let times = [1_721_426, 5_373_484].map(|julian_day: u32| Int96::from(vec![1_000, 0, julian_day]));
    for depth in [1_i16, 2, 3, 2] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&times, Some(&[depth; 2]), Some(&[0; 2])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let folder = Folder::new();
    folder.holds(&[("a.parquet", writer.into_inner().unwrap())]);
    for column in ["v", "s.at", "l[0]", "old[0]"] {
        assert_eq!(folder.select(column, ""), ["0001-01-01T00:00:00.000001Z", "9999-12-31T00:00:00.000001Z"]);
    }
}

#[test]
fn times_of_every_unit_merge() {
    let folder = Folder::new();
    folder.holds(&[
        ("a.parquet", of_v(TimestampNanosecondArray::from(vec![-1]))),
        ("b.parquet", of_v(TimestampSecondArray::from(vec![253_402_214_400]))),
        ("c.parquet", of_v(TimestampMillisecondArray::from(vec![-62_135_596_800_000]).with_timezone("+02:00"))),
        ("d.parquet", of_v(Date32Array::from(vec![376_200]))),
    ]);
    let times = ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "3000-01-01T00:00:00Z", "9999-12-31T00:00:00Z"];
    assert_eq!(folder.select("v", ""), times);
    folder
        .holds(&[("a.parquet", of_v(TimestampMillisecondArray::from(vec![0, i64::MAX])))])
        .refuses("", "a.parquet, row 2");
}

#[test]
fn sparks_julian_days_keep_their_dates() {
    let folder = Folder::new();
    let days: ArrayRef = Arc::new(Date32Array::from(vec![-719_164, -141_428, -141_427]));
    let columns = vec![("v", days.clone()), ("s", Arc::new(record(vec![("day", days)])) as ArrayRef)];
    folder.holds(&[("a.parquet", parquet(columns, &[("org.apache.spark.version", "2.4.8")]))]);
    for column in ["v", "s.day"] {
        assert_eq!(folder.select(column, ""), ["0001-01-01", "1582-10-04", "1582-10-15"]);
    }
    assert_eq!(folder.lake.admin("SELECT count(*) FROM read_files('$DATA/in') WHERE v < DATE'1582-10-05'"), ["2"]);
}

#[test]
fn a_number_keeps_every_digit() {
    let (folder, most) = (Folder::new(), "18446744073709551615");
    let (unsigned, half) = (UInt64Array::from(vec![u64::MAX]), Float64Array::from(vec![0.5]));
    let nested = record(vec![("n", Arc::new(unsigned.clone()))]);
    assert_eq!(folder.holds(&[("a.parquet", of_v(nested))]).select("v.n", ""), [most]);
    let cents = Decimal128Array::from(vec![150_i128]).with_precision_and_scale(5, 2).unwrap();
    let (small, long) = (Int64Array::from(vec![7]), Int64Array::from(vec![9_007_199_254_740_993]));
    for (first, second, values) in [
        (of_v(small.clone()), of_v(unsigned.clone()), [most, "7"]),
        (of_v(half.clone()), of_v(unsigned), ["0.5", most]),
        (of_v(half.clone()), of_v(long.clone()), ["0.5", "9007199254740993"]),
        (of_v(half), of_v(small), ["0.5", "7.0"]),
        (of_v(cents), of_v(long), ["1.50", "9007199254740993.00"]),
    ] {
        assert_eq!(folder.holds(&[("a.parquet", first), ("b.parquet", second)]).select("v", ""), values);
    }
}

#[test]
fn the_fields_of_a_struct_go_by_name() {
    let (folder, number) = (Folder::new(), |value: i32| Arc::new(Int32Array::from(vec![value])) as ArrayRef);
    folder.holds(&[
        ("a.parquet", of_v(record(vec![("a", number(1)), ("b", number(2))]))),
        ("b.parquet", of_v(record(vec![("B", number(3)), ("c", number(4))]))),
    ]);
    assert_eq!(folder.select("v.a, v.b, v.c", ""), ["1 2 NULL", "NULL 3 4"]);
    folder.refuses("schema => 'v STRUCT<a INT, b INT>'", "b.parquet, row 1");
}

#[test]
fn a_query_reads_only_the_columns_and_row_groups_that_it_needs() {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3, 4]));
    let mut file = parquet(vec![("v", ids.clone()), ("id", ids)], &[]);
    let (start, length) = footer_of(&file).0.row_group(1).column(0).byte_range();
    file[start as usize..(start + length) as usize].fill(0xff);
    let folder = Folder::new();
    folder.holds(&[("a.parquet", file)]).refuses("", "a.parquet");
    assert_eq!(folder.select("sum(id)", ""), ["10"]);
    assert_eq!(folder.select("count(*)", ""), ["4"]);
    assert_eq!(folder.lake.admin("SELECT v FROM read_files('$DATA/in') WHERE id > 1 AND id < 3"), ["2"]);
}

#[test]
fn no_row_is_skipped_that_a_filter_keeps() {
    let folder = Folder::new();
    let count =
        |filter: &str| folder.lake.admin(&format!("SELECT count(*) FROM read_files('$DATA/in') WHERE {filter}"));
    folder.holds(&[("a.parquet", of_v(Float64Array::from(vec![1.0, f64::NAN])))]);
    assert_eq!([count("v > 5"), count("v <> 1")], [["1"], ["1"]]);
    // As text, 10 lies before 9.
    folder.holds(&[
        ("a.parquet", of_v(Int64Array::from(vec![9, 10]))),
        ("b.parquet", of_v(StringArray::from(vec!["x"]))),
        ("c.parquet", parquet(vec![("w", Arc::new(Int64Array::from(vec![1])))], &[])),
    ]);
    assert_eq!([count("v < '2'"), count("v IS NULL")], [["1"], ["1"]]);
}

#[test]
fn a_footer_with_a_writers_mistakes_loads() {
    let mut file = of_v(Int32Array::from(vec![1, 2, 3]));
    let (footer, start) = footer_of(&file);
    let mut groups = footer.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).build().unwrap();
    }
    let whole = FileMetaData::new(1, 3, None, None, footer.file_metadata().schema_descr_ptr(), None);
    file.truncate(start);
    ParquetMetaDataWriter::new(&mut file, &ParquetMetaData::new(whole, groups)).finish().unwrap();
    // The writer adds up the rows itself. In Thrift, their total is a field of type i64 before the list of row groups.
    let total = start + file[start..].windows(3).position(|bytes| bytes == [0x16, 6, 0x19]).unwrap();
    file[total + 1] = 0;
    assert_eq!(footer_of(&file).0.file_metadata().num_rows(), 0);
    assert_eq!(Folder::new().holds(&[("a.parquet", file)]).select("v", ""), ["1", "2", "3"]);
}

/// Gives the file another footer, which `change` makes from its own.
fn with_footer(mut file: Vec<u8>, change: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
    let mut footer = file.split_off(footer_of(&file).1);
    footer.truncate(footer.len() - 8);
    change(&mut footer);
    [&file[..], &footer[..], &(footer.len() as u32).to_le_bytes()[..], &b"PAR1"[..]].concat()
}

#[test]
fn a_writers_private_field_is_passed_over() {
    let mut file = of_v(Int32Array::from(vec![1, 2]));
    let (footer, start) = footer_of(&file);
    let mut groups = footer.row_groups().to_vec();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_bloom_filter_length(Some(61)).build().unwrap();
    file.truncate(start);
    ParquetMetaDataWriter::new(&mut file, &ParquetMetaData::new(footer.file_metadata().clone(), groups))
        .finish()
        .unwrap();
    // As Dremio wrote it, field 15 is a list of structs, and not the number that it is now.
    let file = with_footer(file, |footer| {
        let field = footer.windows(2).position(|bytes| bytes[0] & 15 == 5 && bytes[1] == 2 * 61).unwrap();
        footer[field] += 4;
        footer.splice(field + 1..field + 2, [0x1c, 0x1c, 0x15, 0, 0, 0]);
    });
    assert_eq!(Folder::new().holds(&[("a.parquet", file)]).select("v", ""), ["1", "2"]);
}

#[test]
fn the_short_chunks_of_the_first_parquet_mr_load() {
    let mut file = of_v(Int32Array::from(vec![1, 2, 3]));
    let (footer, _) = footer_of(&file);
    let (last, length) = footer.row_group(1).column(0).byte_range();
    let mut groups = footer.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        *chunk = chunk.clone().into_builder().set_total_compressed_size(chunk.compressed_size() - 3).build().unwrap();
    }
    let whole =
        FileMetaData::new(1, 3, Some("parquet-mr".into()), None, footer.file_metadata().schema_descr_ptr(), None);
    file.truncate((last + length) as usize);
    ParquetMetaDataWriter::new(&mut file, &ParquetMetaData::new(whole, groups)).finish().unwrap();
    assert_eq!(Folder::new().holds(&[("a.parquet", file)]).select("v", ""), ["1", "2", "3"]);
}

#[test]
fn a_load_names_the_file_and_row_that_does_not_fit() {
    let folder = Folder::new();
    folder.lake.admin("CREATE TABLE t (v INT NOT NULL)");
    for (file, cause) in [
        (of_v(Float64Array::from(vec![1.0, 2.0, 3.5])), "a.parquet, row 3: '3.5' in the column v"),
        (of_v(Int32Array::from(vec![Some(1), Some(2), None])), "a.parquet, row 3"),
        (of_v(Date32Array::from(vec![1])), "a.parquet, row 1"),
    ] {
        let error = folder.holds(&[("a.parquet", file)]).lake.run("admin", "COPY INTO t FROM '$DATA/in'").unwrap_err();
        assert!(error.message.contains(cause), "{cause}: {error}");
    }
}
