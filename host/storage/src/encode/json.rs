use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use lakewarden_policies::Result;

/// One array of objects, a row on each line.
#[derive(Default)]
pub(super) struct Json {
    /// JSON Lines, which has no brackets or commas around the rows.
    pub(super) is_lines: bool,
    started: bool,
}

impl Json {
    pub(super) fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Gaps));
        let mut writer = builder.build::<_, LineDelimited>(Vec::new());
        writer.write(batch)?;
        if self.is_lines {
            return Ok(writer.into_inner());
        }
        let mut out = Vec::new();
        for row in writer.into_inner().split(|byte| *byte == b'\n').filter(|row| !row.is_empty()) {
            out.extend_from_slice(if std::mem::replace(&mut self.started, true) { b",\n" } else { b"[" });
            out.extend_from_slice(row);
        }
        Ok(out)
    }

    pub(super) fn finish(self) -> Vec<u8> {
        match (self.is_lines, self.started) {
            (true, _) => "",
            (_, true) => "]\n",
            (_, false) => "[]\n",
        }
        .into()
    }
}

/// Fills two gaps in Arrow's writer: it refuses maps whose keys are not strings, and writes NaN as null.
#[derive(Debug)]
struct Gaps;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for Gaps {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let texts = |array: &dyn Array| cast(array, &DataType::Utf8).map(|texts| texts.as_string::<i32>().clone());
        let quoted = |text: &str, out: &mut Vec<u8>| out.extend(serde_json::Value::from(text).to_string().bytes());
        let encoder: Box<dyn Encoder + 'a> = if array.data_type().is_floating() {
            let numbers = texts(array)?;
            Box::new(With(move |row, out: &mut Vec<u8>| match numbers.value(row) {
                special @ ("NaN" | "inf" | "-inf") => quoted(&special.replace("inf", "Infinity"), out),
                number => out.extend(number.bytes()),
            }))
        } else if let Some(map) = array.as_map_opt() {
            let (keys, mut values) = (texts(map.keys())?, make_encoder(field, map.values(), options)?);
            Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                let offset = |row| map.value_offsets().get(row).map_or(0, |offset| *offset as usize);
                out.push(b'{');
                for entry in offset(row)..offset(row + 1) {
                    out.extend((entry > offset(row)).then_some(b','));
                    quoted(keys.value(entry), out);
                    out.push(b':');
                    if values.is_null(entry) { out.extend(b"null") } else { values.encode(entry, out) }
                }
                out.push(b'}');
            }))
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
