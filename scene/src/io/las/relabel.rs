//! A copy of a LAS file with new classes, streamed so that only the labels are in memory.

use std::io::{Seek, Write};
use std::path::Path;

use super::attributes::{self, DESCRIPTOR, UNDESCRIBED};
use super::header::{self, EXTRA_BYTES, Header};
use super::{points, writer};
use crate::error::ensure;
use crate::io::Input;
use crate::{Error, Field, Result};

/// The bit of the global encoding that says that the waveforms are in a `.wdp` file.
const EXTERNAL_WAVEFORMS: u16 = 4;

/// A file that is going to be copied.
pub struct Original {
    input: Input,
    header: Header,
}

impl Original {
    pub fn open(path: &Path) -> Result<Self> {
        let mut input = Input::open(path)?;
        Ok(Self { header: Header::read(&mut input)?, input })
    }

    /// The highest class that the point format can hold.
    pub fn highest_class(&self) -> u8 {
        attributes::classification(self.header.format()).mask().unwrap_or(u8::MAX)
    }

    /// Fails if a copy could not have fields like these as more attributes.
    pub fn check_room(&mut self, extra: &[Field]) -> Result<()> {
        self.header_with(extra).map(drop)
    }

    /// What a copy lacks.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.header.records.iter().any(writer::is_copc_index) {
            notes.push("the output leaves out the COPC index".into());
        }
        if self.header.raw.global_encoding & EXTERNAL_WAVEFORMS != 0 {
            notes.push("the waveforms are in a .wdp file, which has to be copied under the output's name".into());
        }
        notes
    }

    /// Writes a copy with `codes` as its classification, and with `extra` as more attributes.
    pub fn relabel<W: Write + Seek + Send + Sync>(
        mut self,
        output: &mut W,
        compress: bool,
        codes: &[u8],
        extra: &[Field],
    ) -> Result<()> {
        ensure!(self.header.points == codes.len(), "the input changed while it was being labelled");
        let class = attributes::classification(self.header.format());
        writer::write(output, self.header_with(extra)?, compress, |sink| {
            let (mut point, mut copy) = (0, Vec::new());
            points::read(&mut self.input, &self.header, |batch| {
                copy.clear();
                for record in batch.chunks_exact_mut(self.header.record_size()) {
                    class.write(record, &[codes[point]]);
                    copy.extend_from_slice(record);
                    extra.iter().for_each(|field| copy.extend_from_slice(field.bytes_of(point)));
                    point += 1;
                }
                sink(&copy)
            })
        })
    }

    /// The header for records that end with `extra`.
    fn header_with(&mut self, extra: &[Field]) -> Result<Header> {
        self.input.reader.rewind()?;
        let mut header = Header::read(&mut self.input)?;
        if extra.is_empty() {
            return Ok(header);
        }
        let has_extra = header.record_size() > attributes::standard_size(header.format());
        let mut descriptors = if has_extra { header.descriptors() } else { Vec::new() };
        // Descriptors carry no offsets, so the bytes before ours must all be described.
        let described = descriptors.chunks_exact(DESCRIPTOR).any(|entry| attributes::name_in(entry) == UNDESCRIBED);
        if let Some(rest) = header.attributes()?.pop().filter(|last| last.name == UNDESCRIBED && !described) {
            let bytes = u8::try_from(rest.width).map_err(|_| Error::invalid("the input has too many extra bytes"))?;
            descriptors.extend(attributes::opaque_descriptor(UNDESCRIBED, bytes));
        }
        descriptors.extend(extra.iter().flat_map(|field| attributes::descriptor(&field.name, field.scalar)));

        // All go into one record, since most readers look at no other.
        let place = header.records.iter().position(|record| header::is(record, EXTRA_BYTES));
        for records in [&mut header.records, &mut header.extended_records] {
            records.retain(|record| !header::is(record, EXTRA_BYTES));
        }
        header.records.insert(place.unwrap_or(header.records.len()), header::record(EXTRA_BYTES, descriptors)?);
        let size = u16::try_from(header.record_size() + extra.iter().map(Field::stride).sum::<usize>());
        header.raw.point_data_record_length = size.map_err(|_| Error::invalid("the point records are full"))?;
        Ok(header)
    }
}
