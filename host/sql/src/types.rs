//! SQL types and their Arrow counterparts.

use std::sync::Arc;

use arrow_schema::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use lakewarden_policies::sql::ast::{ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};
use lakewarden_policies::sql::{Lexed, Token, ast, quote_name};
use lakewarden_policies::{Column, Result, bail};

use crate::cursor::Cursor;
use crate::parse::whole;

pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Marks the two fields of a `VARIANT`, so that a user's struct with the same names is not taken for one.
const VARIANT_MARK: &str = "lakewarden.variant";

/// In Parquet's encoding.
pub fn variant() -> DataType {
    let part =
        |name| Field::new(name, DataType::Binary, true).with_metadata([(VARIANT_MARK.into(), String::new())].into());
    DataType::Struct(vec![part("metadata"), part("value")].into())
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.first().is_some_and(|first| first.metadata().contains_key(VARIANT_MARK)))
}

/// Reads a type such as `array<decimal(10,2)>`.
pub fn arrow_type(sql: &str) -> Result<DataType> {
    convert_type(&Lexed::new(sql)?.data_type()?)
}

/// Reads a type, or a list of fields such as `id INT, name STRING`, which is a struct.
pub fn parse_schema(sql: &str) -> Result<DataType> {
    let field = |cursor: &mut Cursor| {
        let name = cursor.word()?;
        cursor.eat_token(Token::Colon);
        let field = Field::new(name, arrow_type(&cursor.data_type()?)?, true);
        cursor.eat("NOT NULL");
        cursor.comment().map(|_| field)
    };
    arrow_type(sql).or_else(|_| whole(sql, "schema", |cursor| Ok(DataType::Struct(cursor.list(field)?.into()))))
}

pub fn convert_type(sql: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        // In standard SQL the precision is in bits.
        Sql::Float(ast::ExactNumberInfo::Precision(25..)) => DataType::Float64,
        Sql::Float(_) | Sql::Real => DataType::Float32,
        Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Dec(digits) | Sql::Numeric(digits) => decimal(digits)?,
        Sql::String(_) | Sql::Text | Sql::Varchar(_) | Sql::Char(_) | Sql::Character(_) => DataType::Utf8,
        Sql::Binary(_) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(Some(..=5 | 7..), _) | Sql::Timestamp(Some(..=5 | 7..), _) | Sql::TimestampNtz(Some(..=5 | 7..)) => {
            bail!(UnsupportedStatement, "The type {sql} is not supported. A time has 6 digits after the point.")
        }
        Sql::Time(_, TimezoneInfo::None) => DataType::Time64(TimeUnit::Nanosecond),
        Sql::TimestampNtz(_) | Sql::Timestamp(_, TimezoneInfo::WithoutTimeZone) => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        Sql::Timestamp(..) => timestamp(),
        Sql::Interval { .. } => DataType::Interval(IntervalUnit::MonthDayNano),
        Sql::Array(ArrayElemTypeDef::AngleBracket(element)) => DataType::new_list(convert_type(element)?, true),
        Sql::Map(key, value) => {
            let (key, value) =
                (Field::new("key", convert_type(key)?, false), Field::new("value", convert_type(value)?, true));
            DataType::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), false)
        }
        Sql::Struct(fields, _) => {
            let field = |field: &ast::StructField| match &field.field_name {
                Some(name) => Ok(Field::new(&name.value, convert_type(&field.field_type)?, true)),
                None => bail!(ParseSyntaxError, "Each field of a STRUCT needs a name, as in STRUCT<x INT>."),
            };
            DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
        }
        other => match other.to_string().to_lowercase().as_str() {
            "byte" => DataType::Int8,
            "short" => DataType::Int16,
            "timestamp_ltz" => timestamp(),
            "void" => DataType::Null,
            "variant" => variant(),
            _ => bail!(UnsupportedStatement, "The type {other} is not supported."),
        },
    })
}

fn decimal(digits: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (10, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match (u8::try_from(precision), i8::try_from(scale)) {
        (Ok(precision @ 1..=38), Ok(scale @ 0..)) if scale.unsigned_abs() <= precision => {
            Ok(DataType::Decimal128(precision, scale))
        }
        _ => bail!(InvalidArgument, "A DECIMAL has 1 to 38 digits, and its scale is at most that."),
    }
}

/// Names an Arrow type in SQL. Arrow's several layouts of one SQL type get the same name.
pub fn sql_type(arrow: &DataType) -> String {
    use DataType::*;
    match arrow {
        Null => "void".into(),
        _ if is_variant(arrow) => "variant".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 | UInt8 => "smallint".into(),
        Int32 | UInt16 => "int".into(),
        Int64 | UInt32 | UInt64 => "bigint".into(),
        Float16 | Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => format!("decimal({p},{s})"),
        Utf8 | LargeUtf8 | Utf8View => "string".into(),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary".into(),
        Date32 | Date64 => "date".into(),
        Time32(_) | Time64(_) => "time".into(),
        Timestamp(_, Some(_)) => "timestamp".into(),
        Timestamp(_, None) => "timestamp_ntz".into(),
        Interval(_) | Duration(_) => "interval".into(),
        Dictionary(_, values) => sql_type(values),
        List(element) | LargeList(element) | ListView(element) | LargeListView(element) | FixedSizeList(element, _) => {
            format!("array<{}>", sql_type(element.data_type()))
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) => {
                format!("map<{}>", pair.iter().map(|part| sql_type(part.data_type())).collect::<Vec<_>>().join(","))
            }
            other => other.to_string(),
        },
        Struct(fields) => {
            let fields =
                fields.iter().map(|field| format!("{}:{}", quote_name(field.name()), sql_type(field.data_type())));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        Union(..) | RunEndEncoded(..) => arrow.to_string(),
    }
}

pub fn same_sql_type(left: &DataType, right: &DataType) -> bool {
    left == right || sql_type(left).to_lowercase() == sql_type(right).to_lowercase()
}

/// The digits before and after the point that a type can hold exactly.
pub fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => (i16::from(*precision) - i16::from(*scale), i16::from(*scale)),
        _ => return None,
    })
}

/// Whether every value of one type is also a value of the other.
pub fn fits(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to, digits(from), digits(to)) {
        _ if same_sql_type(from, to) => true,
        (Null, ..) | (Float32, Float64, ..) | (Date32, Timestamp(..), ..) => true,
        (Decimal128(..), to, Some((whole, fraction)), Some((room, _))) if to.is_integer() => {
            fraction == 0 && whole < room
        }
        (_, _, Some(from), Some(to)) => from.0 <= to.0 && from.1 <= to.1,
        (_, Float32, Some((whole, fraction)), _) => whole + fraction <= 6,
        (_, Float64, Some((whole, fraction)), _) => whole + fraction <= 15,
        (Boolean | Date32, to, ..) | (_, to, Some(_), _) => to.is_string(),
        (List(from), List(to), ..) => fits(from.data_type(), to.data_type()),
        _ => false,
    }
}

pub fn schema_of(columns: &[Column]) -> Result<Schema> {
    let fields =
        columns.iter().map(|column| Ok(Field::new(&column.name, arrow_type(&column.data_type)?, column.nullable)));
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
}
