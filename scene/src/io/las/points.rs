//! Streams the point records of a file, unpacking them if it is LAZ.
//!
//! The `laz` crate trusts the sizes that it reads, so each is checked against the file before that crate sees it.

use std::io::{Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use laz::laszip::{ChunkTable, ChunkTableEntry};
use laz::{LasZipDecompressor, LazItemRecordBuilder, LazItemType, LazVlr};

use super::attributes::standard_size;
use super::header::{Header, LASZIP};
use crate::error::{bail, ensure};
use crate::field::leading;
use crate::io::Input;
use crate::{Error, Result, limits};

/// Bytes of records that are handled at a time.
pub const BATCH_BYTES: usize = 1 << 25;
const DAMAGED: &str = "the compressed points are cut off or damaged";
const UNCOUNTED: &str = "the header's count has to be repaired: the file holds more points";
/// More bytes than a chunk without points takes beyond one record, with its table.
const EMPTY_CHUNK: u64 = 128;

/// Calls `visit` with every record of the file, in order and in batches.
pub fn read(input: &mut Input, header: &Header, visit: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
    let start = u64::from(header.raw.offset_to_point_data);
    input.reader.seek(SeekFrom::Start(start))?;
    if !header.is_compressed() || header.points == 0 {
        let (size, claimed) = (header.record_size() as u64, header.points as u64);
        let bytes = header.end_of_points(input.length) - start;
        if header.is_compressed() {
            ensure!(bytes <= size + EMPTY_CHUNK, "{UNCOUNTED}");
            return Ok(());
        }
        let room = bytes / size;
        ensure!(claimed <= room, "the header claims {claimed} points, but the file holds {room}");
        in_batches(header, |batch| Ok(input.reader.read_exact(batch)?), visit)?;
        let mut next = Vec::new();
        input.reader.by_ref().take(size).read_to_end(&mut next)?;
        let is_padding = claimed > 0 && next.iter().all(|&byte| byte == 0);
        ensure!(claimed == room || is_padding, "{UNCOUNTED} ({room}, not {claimed})");
        return Ok(());
    }
    let Some(settings) = header.find(LASZIP) else { bail!("the points are compressed, but nothing says how") };
    let vlr = LazVlr::from_buffer(settings).map_err(damaged)?;
    let expected = items(header)?;
    let types = |items: &[laz::LazItem]| items.iter().map(|item| (item.item_type(), item.size())).collect::<Vec<_>>();
    ensure!(types(vlr.items()) == types(&expected), "the compression does not match the point format");
    match (u16::from_le_bytes(leading(settings)), header.format()) {
        // The earliest LASzip wrote a single stream.
        (1, ..6) => {
            let mut stream = LasZipDecompressor::new(&mut input.reader, vlr).map_err(damaged)?;
            in_batches(header, |batch| guarded(|| Ok(stream.decompress_many(batch)?)), visit)
        }
        (2 | 3, _) => read_chunks(input, header, &vlr, visit),
        (other, _) => bail!("LAZ compressor {other} is not supported"),
    }
}

/// What LAZ calls the parts of this file's point record.
pub fn items(header: &Header) -> Result<Vec<laz::LazItem>> {
    let extra = (header.record_size() - standard_size(header.format())) as u16;
    LazItemRecordBuilder::default_for_point_format_id(header.format(), extra).map_err(Error::invalid)
}

fn in_batches(
    header: &Header,
    mut fill: impl FnMut(&mut [u8]) -> Result<()>,
    mut visit: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<()> {
    let (mut batch, step) = (Vec::new(), BATCH_BYTES / header.record_size());
    for first in (0..header.points).step_by(step) {
        batch.resize(step.min(header.points - first) * header.record_size(), 0);
        fill(&mut batch)?;
        visit(&mut batch)?;
    }
    Ok(())
}

fn read_chunks(
    input: &mut Input,
    header: &Header,
    vlr: &LazVlr,
    mut visit: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<()> {
    let chunks = chunk_table(input, header, vlr)?;
    let largest = chunks.iter().map(|chunk| chunk.point_count as usize).max().unwrap_or(1) * header.record_size();
    let limit = limits::LAZ_CHUNK_BYTES;
    ensure!(largest <= limit, "a compressed chunk unpacks to {largest} bytes; the limit is {limit}");
    let (mut packed, mut batch) = (Vec::new(), Vec::new());
    for group in chunks.chunks((BATCH_BYTES / largest.max(1)).max(1)) {
        packed.clear();
        for chunk in group {
            let start = packed.len();
            packed.resize(start + chunk.byte_count as usize, 0);
            input.reader.read_exact(&mut packed[start..])?;
            ensure!(header.format() < 6 || layers_fit(&packed[start..], chunk, vlr), "{DAMAGED}");
        }
        batch.resize(group.iter().map(|chunk| chunk.point_count as usize).sum::<usize>() * header.record_size(), 0);
        guarded(|| laz::par_decompress(&packed, &mut batch, vlr, group))?;
        visit(&mut batch)?;
    }
    Ok(())
}

/// The chunks with their true numbers of points. Leaves the reader at the first.
fn chunk_table(Input { reader, length }: &mut Input, header: &Header, vlr: &LazVlr) -> Result<Vec<ChunkTableEntry>> {
    let first_chunk = u64::from(header.raw.offset_to_point_data) + 8;
    let mut word = [0; 8];
    reader.read_exact(&mut word)?;
    // A writer that could not seek back put the table's position at the very end.
    if i64::from_le_bytes(word) == -1 {
        reader.seek(SeekFrom::End(-8))?;
        reader.read_exact(&mut word)?;
    }
    let position = u64::from_le_bytes(word);
    ensure!((first_chunk..*length).contains(&position), "{DAMAGED}");
    let room = position - first_chunk;
    reader.seek(SeekFrom::Start(position))?;
    reader.read_exact(&mut word)?;
    ensure!(u64::from(u32::from_le_bytes(leading(&word[4..]))) <= room / 8, "{DAMAGED}");
    reader.seek(SeekFrom::Start(position))?;
    let table = guarded(|| Ok(ChunkTable::read(reader, vlr.uses_variable_size_chunks())?))?;
    reader.seek(SeekFrom::Start(first_chunk))?;

    let (mut chunks, mut points_left, mut bytes_left) = (table.as_ref().to_vec(), header.points as u64, room);
    for chunk in &mut chunks {
        if !vlr.uses_variable_size_chunks() {
            chunk.point_count = points_left.min(vlr.chunk_size().into());
        }
        ensure!(chunk.point_count <= points_left && chunk.byte_count <= bytes_left, "{DAMAGED}");
        points_left -= chunk.point_count;
        bytes_left -= chunk.byte_count;
    }
    ensure!(points_left == 0, "the header claims {} points, more than the file holds", header.points);
    while let Some(unused) = chunks.pop_if(|chunk| chunk.point_count == 0) {
        ensure!(unused.byte_count <= header.record_size() as u64 + EMPTY_CHUNK, "{UNCOUNTED}");
    }
    Ok(chunks)
}

/// A chunk of the newer formats has one raw point, its count, and the size of each layer before the layers.
fn layers_fit(bytes: &[u8], chunk: &ChunkTableEntry, vlr: &LazVlr) -> bool {
    let layers = vlr.items().iter().map(|item| match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(count) => usize::from(count),
        _ => 1,
    });
    let start = vlr.items_size() as usize;
    let end = start + 4 * (1 + layers.sum::<usize>());
    bytes.get(start..end).is_some_and(|words| {
        let mut words = words.chunks_exact(4).map(|word| u64::from(u32::from_le_bytes(leading(word))));
        words.next() == Some(chunk.point_count) && words.sum::<u64>() <= (bytes.len() - end) as u64
    })
}

/// LAZ has no checksums, and damage inside the arithmetic code can lead the decoder to index out of bounds.
fn guarded<T>(decode: impl FnOnce() -> laz::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| Error::invalid(DAMAGED))?.map_err(damaged)
}

fn damaged(cause: laz::LasZipError) -> Error {
    Error::Invalid(format!("{DAMAGED} ({cause})"))
}
