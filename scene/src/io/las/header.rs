//! Everything in a LAS file but its points.

use std::collections::HashSet;
use std::io::{Read, Seek, SeekFrom, Write};

use las::raw::vlr::RecordLength;
use las::raw::{self, Vlr};

use super::attributes::{self, Attribute, DESCRIPTOR};
use crate::cloud::check_count;
use crate::error::ensure;
use crate::field::leading;
use crate::io::Input;
use crate::{Error, Result};

/// A kind of variable-length record: its user id and record id.
pub type Kind = (&'static str, u16);

pub const LASZIP: Kind = ("laszip encoded", 22204);
pub const EXTRA_BYTES: Kind = ("LASF_Spec", 4);
pub const WAVEFORMS: Kind = ("LASF_Spec", 65535);
pub const RECORD_HEADER: u64 = 54;
pub const EXTENDED_RECORD_HEADER: u64 = 60;
/// Where the minor version is.
const MINOR: usize = 25;

pub struct Header {
    /// The `las` crate ends at 1.4. LAS 1.5 only adds to the end of that header, so it is handled as one with padding.
    pub raw: raw::Header,
    pub minor_version: u8,
    pub points: usize,
    pub records: Vec<Vlr>,
    /// Bytes between the last record and the first point.
    pub padding: Vec<u8>,
    /// The records after the points.
    pub extended_records: Vec<Vlr>,
}

impl Header {
    pub fn read(Input { reader, length }: &mut Input) -> Result<Self> {
        ensure!(*length >= 227, "{length} bytes are too few for a LAS header: the file is cut off or damaged");
        let mut first = [0; MINOR + 1];
        reader.read_exact(&mut first)?;
        let minor_version = first[MINOR];
        first[MINOR] = minor_version.min(4);
        let raw = raw::Header::read_from(first.as_slice().chain(&mut *reader)).map_err(describe)?;
        let major = raw.version.major;
        ensure!(major == 1 && minor_version <= 5, "LAS version {major}.{minor_version} is not supported");
        ensure!(raw.header_size >= raw.version.header_size(), "the header is too short for LAS {}", raw.version);
        let scales = [raw.x_scale_factor, raw.y_scale_factor, raw.z_scale_factor];
        let offsets = [raw.x_offset, raw.y_offset, raw.z_offset];
        let usable = scales.iter().all(|scale| scale.is_normal()) && offsets.iter().all(|offset| offset.is_finite());
        ensure!(usable, "the header's scales {scales:?} and offsets {offsets:?} are damaged");
        let points = match raw.large_file {
            Some(large) if large.number_of_point_records > 0 => large.number_of_point_records,
            _ => raw.number_of_point_records.into(),
        };

        let start = u64::from(raw.offset_to_point_data);
        ensure!((raw.header_size.into()..=*length).contains(&start), "the points start outside the file, at {start}");
        let mut before_points = reader.by_ref().take(start - u64::from(raw.header_size));
        let records = (0..raw.number_of_variable_length_records).map(|_| Vlr::read_from(&mut before_points, false));
        let records = records.collect::<las::Result<_>>().map_err(describe)?;
        let mut padding = Vec::new();
        before_points.read_to_end(&mut padding)?;

        // LAS 1.3 has one extended record at most, for waveforms, and does not count it.
        let waveforms = raw.start_of_waveform_data_packet_record.filter(|_| raw.global_encoding & 2 != 0);
        let extended = raw.evlr.map(|evlr| (evlr.start_of_first_evlr, evlr.number_of_evlrs));
        let (mut position, count) = extended.or(waveforms.map(|start| (start, 1))).unwrap_or((0, 0));
        let mut extended_records = Vec::new();
        for _ in 0..count {
            ensure!((start..*length).contains(&position), "an extended record lies outside the file: it is cut off");
            let mut head = [0; EXTENDED_RECORD_HEADER as usize];
            reader.seek(SeekFrom::Start(position))?;
            reader.read_exact(&mut head)?;
            let size = u64::from_le_bytes(leading(&head[20..]));
            ensure!(size <= *length - position, "an extended record claims {size} bytes, more than the file holds");
            extended_records.push(Vlr::read_from(head.as_slice().chain(&mut *reader), true).map_err(describe)?);
            position += EXTENDED_RECORD_HEADER + size;
        }
        let header = Self { raw, minor_version, points: check_count(points)?, records, padding, extended_records };
        let (format, size) = (header.format(), header.record_size());
        ensure!(format <= 10, "LAS point format {format} is not supported");
        ensure!(size >= attributes::standard_size(format), "{size} bytes are too few for point format {format}");
        Ok(header)
    }

    /// Writes the fixed part, with which a file starts.
    pub fn write_start(&self, output: &mut impl Write) -> Result<()> {
        let mut bytes = Vec::new();
        self.raw.write_to(&mut bytes).map_err(describe)?;
        bytes[MINOR] = self.minor_version;
        Ok(output.write_all(&bytes)?)
    }

    /// Where the points have to end, in a file of that length.
    pub fn end_of_points(&self, length: u64) -> u64 {
        let waveforms = self.raw.start_of_waveform_data_packet_record.filter(|_| self.find(WAVEFORMS).is_some());
        let inside = u64::from(self.raw.offset_to_point_data)..length;
        let after = self.raw.evlr.map(|evlr| evlr.start_of_first_evlr).or(waveforms);
        after.filter(|start| inside.contains(start)).unwrap_or(length)
    }

    pub fn format(&self) -> u8 {
        self.raw.point_data_record_format & 0x3f
    }

    pub fn is_compressed(&self) -> bool {
        self.raw.point_data_record_format & 0x80 != 0
    }

    pub fn record_size(&self) -> usize {
        self.raw.point_data_record_length.into()
    }

    /// The contents of the first record of a kind.
    pub fn find(&self, kind: Kind) -> Option<&[u8]> {
        self.records.iter().chain(&self.extended_records).find(|r| is(r, kind)).map(|record| record.data.as_slice())
    }

    /// The descriptors of the extra attributes. Some tools add a record for theirs, and some repeat the earlier ones.
    pub fn descriptors(&self) -> Vec<u8> {
        let (mut all, mut names) = (Vec::new(), HashSet::new());
        for record in self.records.iter().chain(&self.extended_records).filter(|record| is(record, EXTRA_BYTES)) {
            let descriptors = record.data.chunks_exact(DESCRIPTOR);
            all.extend(descriptors.clone().filter(|entry| !names.contains(&attributes::name_in(entry))).flatten());
            names.extend(descriptors.map(attributes::name_in));
        }
        all
    }

    /// Every attribute of a point but its position.
    pub fn attributes(&self) -> Result<Vec<Attribute>> {
        let mut all = attributes::standard(self.format());
        let start = attributes::standard_size(self.format());
        all.extend(attributes::extra(&self.descriptors(), start..self.record_size())?);
        Ok(all)
    }
}

pub fn is(record: &Vlr, (user, id): Kind) -> bool {
    record.record_id == id && text(&record.user_id) == user
}

pub fn record((user, id): Kind, data: Vec<u8>) -> Result<Vlr> {
    let length = u16::try_from(data.len()).map_err(|_| Error::invalid("LAS cannot describe this many fields"))?;
    Ok(Vlr {
        user_id: padded(user),
        record_id: id,
        record_length_after_header: RecordLength::Vlr(length),
        data,
        ..Vlr::default()
    })
}

/// The text in a field that is padded with zeros.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

pub fn describe(error: las::Error) -> Error {
    match error {
        las::Error::Io(error) => error.into(),
        las::Error::InvalidFileSignature(_) => Error::invalid("this is not a LAS or LAZ file"),
        other => Error::invalid(other),
    }
}
