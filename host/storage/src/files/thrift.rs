//! Takes a writer's private fields out of a Parquet footer, which is in Thrift's compact protocol.
//!
//! Dremio numbered one as the format later numbered another, and the `parquet` crate does not look at a field's type.

/// The field ids on the way to a column chunk's metadata.
const COLUMN_METADATA: [u64; 3] = [4, 1, 3];
/// From here on, its fields are optional aids that no scan of ours uses.
const FIRST_UNUSED_FIELD: u64 = 14;
const MAX_DEPTH: usize = 32;

const BYTE: u8 = 3;
const STRUCT: u8 = 12;

/// `None` if it is not Thrift.
pub(super) fn without_private_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copier = Copier { rest: footer, kept: Vec::new(), path: Vec::new() };
    copier.value(STRUCT, 0).map(|()| copier.kept)
}

struct Copier<'a> {
    rest: &'a [u8],
    kept: Vec<u8>,
    path: Vec<u64>,
}

impl Copier<'_> {
    fn bytes(&mut self, count: u64) -> Option<()> {
        let (bytes, rest) = self.rest.split_at_checked(count.try_into().ok()?)?;
        self.kept.extend_from_slice(bytes);
        self.rest = rest;
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes(1)?;
        self.kept.last().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            // A boolean field's value is in its header.
            1 | 2 => Some(()),
            BYTE => self.bytes(1),
            4..=6 => self.varint().map(drop),
            7 => self.bytes(8),
            8 => self.varint().and_then(|length| self.bytes(length)),
            9 | 10 => self.list(depth + 1),
            STRUCT => self.fields(depth + 1),
            _ => None,
        }
    }

    fn list(&mut self, depth: usize) -> Option<()> {
        let header = self.byte()?;
        let length = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
        (0..length).try_for_each(|_| self.value((header & 15).max(BYTE), depth))
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_u64;
        loop {
            let (start, header) = (self.kept.len(), self.byte()?);
            id = match header >> 4 {
                _ if header == 0 => return Some(()),
                0 => self.varint()? >> 1,
                step => id.checked_add(step.into())?,
            };
            self.path.push(id);
            self.value(header & 15, depth)?;
            self.path.pop();
            if self.path == COLUMN_METADATA && id >= FIRST_UNUSED_FIELD {
                self.kept.truncate(start);
            }
        }
    }
}
