//! Lays out a LAS or LAZ file around a stream of point records.

use std::io::{Seek, SeekFrom, Write};

use las::raw::Vlr;
use las::raw::header::Evlr;
use laz::{LazItemType, LazVlr, ParLasZipCompressor};

use super::header::{self, Header, LASZIP, RECORD_HEADER, WAVEFORMS, describe};
use super::points;
use crate::{Error, Result};

/// Takes batches of point records.
pub type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// Writes `header` and the records that `produce` hands to its sink. Offsets and compression are set here.
pub fn write<W: Write + Seek + Send + Sync>(
    output: &mut W,
    mut header: Header,
    compress: bool,
    produce: impl FnOnce(&mut Sink) -> Result<()>,
) -> Result<()> {
    // COPC's index gives the offsets of chunks that no longer exist.
    for records in [&mut header.records, &mut header.extended_records] {
        records.retain(|record| !header::is(record, LASZIP) && !is_copc_index(record));
    }
    header.raw.point_data_record_format = header.format() | if compress { 0x80 } else { 0 };
    let mut compression = None;
    if compress {
        let settings = compression_settings(&header)?;
        compression = Some(LazVlr::from_buffer(&settings).map_err(Error::invalid)?);
        header.records.push(header::record(LASZIP, settings)?);
    }
    let Header { raw, records, padding, extended_records, .. } = &mut header;
    let records_size: u64 = records.iter().map(|record| RECORD_HEADER + record.data.len() as u64).sum();
    let start = u64::from(raw.header_size) + records_size + padding.len() as u64;
    raw.offset_to_point_data = start.try_into().map_err(|_| Error::invalid("the records exceed 4 GB"))?;
    raw.number_of_variable_length_records = records.len() as u32;

    output.seek(SeekFrom::Start(raw.header_size.into()))?;
    records.iter().try_for_each(|record| record.write_to(&mut *output)).map_err(describe)?;
    output.write_all(padding)?;
    match compression {
        None => produce(&mut |batch| Ok(output.write_all(batch)?))?,
        Some(compression) => {
            let mut compressor = ParLasZipCompressor::new(&mut *output, compression).map_err(Error::invalid)?;
            compressor.reserve_offset_to_chunk_table()?;
            produce(&mut |batch| Ok(compressor.compress_many(batch)?))?;
            compressor.done().map_err(Error::invalid)?;
        }
    }

    let start_of_first_evlr = output.seek(SeekFrom::End(0))?;
    let number_of_evlrs = extended_records.len() as u32;
    raw.evlr = (number_of_evlrs > 0).then_some(Evlr { start_of_first_evlr, number_of_evlrs });
    for record in extended_records {
        if header::is(record, WAVEFORMS) {
            raw.start_of_waveform_data_packet_record = Some(output.stream_position()?);
        }
        record.write_to(&mut *output).map_err(describe)?;
    }
    output.rewind()?;
    header.write_start(output)
}

pub fn is_copc_index(record: &Vlr) -> bool {
    header::text(&record.user_id) == "copc"
}

fn compression_settings(header: &Header) -> Result<Vec<u8>> {
    let (items, mut settings) = (points::items(header)?, Vec::new());
    LazVlr::from_laz_items(items.clone()).write_to(&mut settings)?;
    // The settings end with a type, a size and a version for each item. `laz` calls the older wave packets version 2,
    // but codes them as version 1, which is the only one that LASzip knows.
    for (item, entry) in items.iter().rev().zip(settings.rchunks_exact_mut(6)) {
        if item.item_type() == LazItemType::WavePacket13 {
            entry[4..].copy_from_slice(&1u16.to_le_bytes());
        }
    }
    Ok(settings)
}
