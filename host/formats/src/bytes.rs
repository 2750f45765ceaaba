//! Text as bytes and bytes as text: character sets, Base32, and numbers in other bases.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use datafusion::arrow::array::{ArrayRef, BinaryArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, not_impl_err, plan_err};
use lakewarden_functions::scalar::cells::{bytes_at, int_at};
use lakewarden_functions::scalar::native::{Native, each_row, text_at};
use lakewarden_functions::takes;

use crate::options::string;

pub(crate) const ALL: &[&Native] = &[
    &Native::strict("encode", takes![Text, Text], binary, |arguments| {
        each_row::<BinaryArray, _>(arguments, |row| {
            encode(text_at(arguments, 0, row)?, text_at(arguments, 1, row)?).map(Some)
        })
    }),
    &DECODE,
    &DECODE.tried("_try_decode"),
    &TO_BINARY,
    &TO_BINARY.tried("try_to_binary"),
    &Native::strict("to_base32", takes![Bytes], string, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            Ok(Some(data_encoding::BASE32.encode(bytes_at(arguments, 0, row)?)))
        })
    }),
    &Native::strict("from_base32", takes![Text], binary, |arguments| {
        each_row::<BinaryArray, _>(arguments, |row| {
            let bytes = data_encoding::BASE32.decode(text_at(arguments, 0, row)?.as_bytes());
            bytes.map(Some).map_err(|_| exec_datafusion_err!("The text is not valid Base32."))
        })
    }),
    &Native::nullable("conv", takes![Text, Int, Int], string, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            convert_base(text_at(arguments, 0, row)?, int_at(arguments, 1, row)?, int_at(arguments, 2, row)?)
        })
    }),
    &Native::strict("_trim_bytes", takes![Bytes, Bytes], binary, |arguments| {
        each_row::<BinaryArray, _>(arguments, |row| {
            let (bytes, dropped) = (bytes_at(arguments, 0, row)?, bytes_at(arguments, 1, row)?);
            let is_kept = |byte: &u8| !dropped.contains(byte);
            let kept = bytes.iter().position(is_kept).zip(bytes.iter().rposition(is_kept));
            Ok(Some(kept.and_then(|(first, last)| bytes.get(first..=last)).unwrap_or_default()))
        })
    }),
];

const DECODE: Native = Native::strict("decode", takes![Bytes, Text], string, |arguments| {
    each_row::<StringArray, _>(arguments, |row| {
        decode(bytes_at(arguments, 0, row)?, text_at(arguments, 1, row)?).map(Some)
    })
});

const TO_BINARY: Native = Native::strict("to_binary", takes![Text, Text], binary, |arguments| {
    each_row::<BinaryArray, _>(arguments, |row| {
        let (text, format) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
        let bytes = match format.to_lowercase().as_str() {
            "utf-8" | "utf8" => Some(text.into()),
            "hex" => data_encoding::HEXLOWER_PERMISSIVE.decode(("0".repeat(text.len() % 2) + text).as_bytes()).ok(),
            "base64" => {
                let config = NO_PAD
                    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
                    .with_decode_allow_trailing_bits(true);
                GeneralPurpose::new(&base64::alphabet::STANDARD, config)
                    .decode(text.split_whitespace().collect::<String>())
                    .ok()
            }
            _ => return exec_err!("The format of to_binary is hex, base64 or utf-8."),
        };
        bytes
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("A text is not valid {format}. try_to_binary gives NULL instead."))
    })
});

pub(crate) fn binary(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Binary)
}

/// `to_char`, for a binary value.
pub(crate) fn show(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments, |row| {
        let bytes = bytes_at(arguments, 0, row)?;
        Ok(Some(match text_at(arguments, 1, row)?.to_lowercase().as_str() {
            "hex" => data_encoding::HEXUPPER.encode(bytes),
            "base64" => data_encoding::BASE64_MIME.encode(bytes).trim_end().to_owned(),
            "utf-8" => decode(bytes, "utf-8")?,
            _ => return plan_err!("The format of a binary value is hex, base64 or utf-8."),
        }))
    })
}

fn unknown<T>(charset: &str) -> Result<T> {
    not_impl_err!(
        "The character set {charset} is not supported. There are UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1 and US-ASCII."
    )
}

fn encode(text: &str, charset: &str) -> Result<Vec<u8>> {
    let narrow = |most: u8| text.chars().map(|c| u8::try_from(c).ok().filter(|byte| *byte <= most)).collect();
    let bytes: Option<Vec<u8>> = match charset.to_lowercase().as_str() {
        "utf-8" => Some(text.into()),
        "us-ascii" => narrow(0x7f),
        "iso-8859-1" => narrow(0xff),
        "utf-16" if !text.is_empty() => Some(encode(&format!("\u{feff}{text}"), "utf-16be")?),
        "utf-16" | "utf-16be" => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        "utf-16le" => Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        _ => return unknown(charset),
    };
    bytes.ok_or_else(|| exec_datafusion_err!("A text has a character that {charset} lacks."))
}

fn decode(bytes: &[u8], charset: &str) -> Result<String> {
    let wide = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok(),
        _ => None,
    };
    let text = match (charset.to_lowercase().as_str(), bytes) {
        ("utf-8", _) => String::from_utf8(bytes.to_vec()).ok(),
        ("us-ascii", _) => String::from_utf8(bytes.to_vec()).ok().filter(|text| text.is_ascii()),
        ("iso-8859-1", _) => Some(bytes.iter().copied().map(char::from).collect()),
        ("utf-16", [0xff, 0xfe, rest @ ..]) => return decode(rest, "utf-16le"),
        ("utf-16", [0xfe, 0xff, rest @ ..]) => return decode(rest, "utf-16be"),
        ("utf-16" | "utf-16be", _) => wide(u16::from_be_bytes),
        ("utf-16le", _) => wide(u16::from_le_bytes),
        _ => return unknown(charset),
    };
    text.ok_or_else(|| exec_datafusion_err!("Some bytes are not valid {charset}."))
}

/// It reads digits up to the first that is none. The number has no sign, unless the new base is negative.
fn convert_base(text: &str, from: i64, to: i64) -> Result<Option<String>> {
    let text = text.trim_matches(' ');
    if !(2..=36).contains(&from) || !(2..=36).contains(&to.abs()) || text.is_empty() {
        return Ok(None);
    }
    let (from, base, digits) = (from as u32, to.unsigned_abs(), text.strip_prefix('-'));
    let mut read = digits.unwrap_or(text).chars().map_while(|c| c.to_digit(from));
    let Some(size) = read.try_fold(0_u64, |size, digit| size.checked_mul(from.into())?.checked_add(digit.into()))
    else {
        return exec_err!("The number of conv does not fit 64 bits.");
    };
    let (mut rest, is_negative) = match (digits.is_some(), to > 0, size as i64) {
        (true, true, ..0) => (u64::MAX, false),
        (true, true, _) => (size.wrapping_neg(), false),
        (_, false, ..0) => (size.wrapping_neg(), true),
        (is_negative, ..) => (size, is_negative),
    };
    let mut written = Vec::new();
    while rest > 0 || written.is_empty() {
        written.extend(char::from_digit((rest % base) as u32, 36).map(|digit| digit.to_ascii_uppercase()));
        rest /= base;
    }
    Ok(Some(is_negative.then_some('-').into_iter().chain(written.into_iter().rev()).collect()))
}
