//! A copy of a LAS file with new classes, streamed so that only the labels are in memory.

use std::io::{Seek, Write};
use std::path::Path;

use las::raw::vlr::RecordLength;

use super::attributes::{self, Coding, DESCRIPTOR, UNDESCRIBED};
use super::header::{self, EXTRA_BYTES, Header};
use super::{points, writer};
use crate::error::{InFile, ensure};
use crate::io::Input;
use crate::{Error, Field, Result};

/// The highest class that the point format of a file can hold.
pub fn highest_class(path: &Path) -> Result<u8> {
    let header = Input::open(path).and_then(|mut input| Header::read(&mut input)).in_file(path)?;
    Ok(attributes::classification(header.format()).mask().unwrap_or(u8::MAX))
}

/// Copies `source` with `codes` as its classification, and with `extra` as an extra attribute.
pub fn relabel<W: Write + Seek + Send + Sync>(
    source: &Path,
    output: &mut W,
    compress: bool,
    codes: &[u8],
    extra: Option<&Field>,
) -> Result<()> {
    let mut input = Input::open(source).in_file(source)?;
    let original = Header::read(&mut input).in_file(source)?;
    ensure!(original.points == codes.len(), "{} changed while it was being labelled", source.display());
    input.reader.rewind()?;
    let mut header = Header::read(&mut input).in_file(source)?;
    let extra = extra.map(|field| make_room(&mut header, field).map(|offset| (field, offset))).transpose()?;
    let (class, size) = (attributes::classification(header.format()), header.record_size());

    writer::write(output, header, compress, |sink| {
        let (mut point, mut copy) = (0, Vec::new());
        points::read(&mut input, &original, |batch| {
            copy.clear();
            for record in batch.chunks_exact(original.record_size()) {
                let start = copy.len();
                copy.extend_from_slice(record);
                copy.resize(start + size, 0);
                class.write(&mut copy[start..], &[codes[point]]);
                if let Some((field, offset)) = extra {
                    copy[start + offset..][..field.stride()].copy_from_slice(field.bytes_of(point));
                }
                point += 1;
            }
            sink(&copy)
        })
    })
}

/// The offset of `field` in a point record: that of an earlier copy, or else new bytes at the end.
fn make_room(header: &mut Header, field: &Field) -> Result<usize> {
    let existing = header.attributes()?;
    if let Some(same) = existing.iter().find(|attribute| attribute.name == field.name) {
        let fits = (same.scalar, same.width, same.coding) == (field.scalar, field.width, Coding::Plain);
        ensure!(fits, "the input already has a field `{}` of another type", field.name);
        return Ok(same.offset);
    }
    let offset = header.record_size();
    let has_extra = offset > attributes::standard_size(header.format());
    let mut descriptors = header.find(EXTRA_BYTES).filter(|_| has_extra).unwrap_or_default().to_vec();
    descriptors.truncate(descriptors.len() / DESCRIPTOR * DESCRIPTOR);
    // Descriptors carry no offsets, so the bytes before ours must all be described.
    let described = descriptors.chunks_exact(DESCRIPTOR).any(|entry| header::text(&entry[4..36]) == UNDESCRIBED);
    if let Some(rest) = existing.last().filter(|last| last.name == UNDESCRIBED && !described) {
        let bytes = u8::try_from(rest.width).map_err(|_| Error::invalid("the input has too many extra bytes"))?;
        descriptors.extend(attributes::opaque_descriptor(UNDESCRIBED, bytes));
    }
    descriptors.extend(attributes::descriptor(&field.name, field.scalar));

    header.extended_records.retain(|record| !header::is(record, EXTRA_BYTES));
    let new = header::record(EXTRA_BYTES, descriptors)?;
    match header.records.iter_mut().find(|record| header::is(record, EXTRA_BYTES)) {
        Some(old) => (old.record_length_after_header, old.data) = (RecordLength::Vlr(new.data.len() as u16), new.data),
        None => header.records.push(new),
    }
    let size = u16::try_from(offset + field.stride()).map_err(|_| Error::invalid("the point records are full"))?;
    header.raw.point_data_record_length = size;
    Ok(offset)
}
