//! NumPy's `.npy` (a table, or a structured array) and `.npz` (one array per field).

use std::io::Read;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::text::name_columns;
use super::{Input, records};
use crate::error::{bail, ensure};
use crate::field::{leading, plain_name};
use crate::{Error, Field, PointCloud, Result, Scalar, limits};

/// What the array of positions may be called in an archive.
const POSITIONS: [&str; 7] = ["points", "xyz", "coord", "coords", "positions", "pos", "vertices"];
const COLOURS: [&str; 5] = ["rgb", "color", "colors", "colour", "colours"];

pub fn read_npy(mut input: Input) -> Result<PointCloud> {
    let header = read_header(&mut input.reader)?;
    cloud_of(read_array(&header, &mut input.reader, "")?)
}

pub fn read_npz(input: Input) -> Result<PointCloud> {
    let mut archive = npyz::zip::ZipArchive::new(input.reader).map_err(Error::invalid)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(Error::invalid)?;
        let Some(name) = entry.name().strip_suffix(".npy").map(str::to_owned) else { continue };
        let header = read_header(&mut entry)?;
        // Scalars and strings are notes on the cloud, not fields of it.
        let numeric = matches!(header.dtype(), DType::Record(_)) || element(&header.dtype()).is_ok();
        if numeric && matches!(header.shape().len(), 1 | 2) {
            arrays.push(read_array(&header, &mut entry, &name)?);
            // Reading to the end verifies the checksum.
            ensure!(entry.read(&mut [0])? == 0, "the array `{name}` is longer than its header says");
        }
    }
    if arrays.len() == 1 {
        return cloud_of(arrays.remove(0));
    }
    let mut fields = Vec::new();
    for field in arrays.into_iter().flatten() {
        let name = plain_name(&field.name);
        if POSITIONS.contains(&name.as_str()) && field.width >= 3 {
            fields.splice(..0, name_columns(field.into_singles(), false));
        } else if COLOURS.contains(&name.as_str()) && field.width == 3 {
            let channels = field.into_singles().into_iter().zip(["red", "green", "blue"]);
            fields.extend(channels.map(|(channel, name)| Field { name: name.into(), ..channel }));
        } else {
            fields.push(field);
        }
    }
    // A table of another length, such as a pose, is no field either. A list of another length is a mistake.
    let points = fields.first().map_or(0, Field::points);
    fields.retain(|field| field.width == 1 || field.points() == points);
    PointCloud::from_fields(fields)
}

fn cloud_of(mut fields: Vec<Field>) -> Result<PointCloud> {
    if fields.len() > 1 {
        return PointCloud::from_fields(fields);
    }
    let table = fields.remove(0);
    ensure!(table.width >= 3, "the array has {} values per row, and points need at least 3", table.width);
    let mut cloud = PointCloud::from_fields(name_columns(table.into_singles(), false))?;
    cloud.source.names = None;
    Ok(cloud)
}

/// Bounds the header before `npyz` allocates it and parses it recursively.
fn read_header(reader: &mut impl Read) -> Result<NpyHeader> {
    let mut bytes = vec![0; 12];
    reader.read_exact(&mut bytes)?;
    ensure!(bytes.starts_with(b"\x93NUMPY"), "this is not a NumPy array");
    let length = match bytes[6] {
        1 => 10 + usize::from(u16::from_le_bytes(leading(&bytes[8..]))),
        _ => 12 + u32::from_le_bytes(leading(&bytes[8..])) as usize,
    };
    ensure!((12..=limits::TEXT_BYTES).contains(&length), "the array's header claims {length} bytes");
    bytes.resize(length, 0);
    reader.read_exact(&mut bytes[12..])?;
    let mut depth = 0i32;
    for byte in &bytes[10..] {
        depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
        ensure!(depth <= 5, "the array's type is nested too deeply");
    }
    NpyHeader::from_reader(bytes.as_slice()).map_err(|e| Error::Invalid(format!("bad header: {:.300}", e.to_string())))
}

/// A structured array as its fields, or a plain one as a single field that is as wide as its rows.
fn read_array(header: &NpyHeader, reader: &mut impl Read, name: &str) -> Result<Vec<Field>> {
    let (rows, members) = match (header.shape(), header.dtype()) {
        (&[rows], DType::Record(members)) => (rows, members.into_iter().map(|m| (m.name, m.dtype)).collect()),
        (&[rows], plain) => (rows, vec![(name.to_owned(), plain)]),
        (&[rows, columns], plain) => (rows, vec![(name.to_owned(), DType::Array(columns, Box::new(plain)))]),
        (shape, _) => bail!("an array of shape {shape:?} is not a table of points"),
    };
    let (mut fields, mut big_endian) = (Vec::new(), Vec::new());
    for (name, dtype) in members {
        let (width, dtype) = match dtype {
            DType::Array(width, inner) => (width as usize, *inner),
            single => (1, single),
        };
        let (scalar, order) = element(&dtype)?;
        fields.push(Field::empty(name, scalar, width));
        big_endian.push(order == Endianness::Big);
    }
    records::read_rows(reader, &mut fields, rows)?;
    fields.iter_mut().zip(big_endian).filter(|(_, big)| *big).for_each(|(field, _)| records::swap_bytes(field));
    if header.order() == Order::Fortran && header.shape().len() == 2 {
        let (table, rows) = (&mut fields[0], rows as usize);
        let (size, width) = (table.scalar.size(), table.width);
        let value = |index: usize| &table.bytes[(index % width * rows + index / width) * size..][..size];
        table.bytes = (0..rows * width).flat_map(value).copied().collect();
    }
    Ok(fields)
}

fn element(dtype: &DType) -> Result<(Scalar, Endianness)> {
    let DType::Plain(plain) = dtype else { bail!("the nested type {:.100} is not supported", dtype.descr()) };
    let scalar = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Uint | TypeChar::Bool, 1) => Scalar::U8,
        (TypeChar::Uint, 2) => Scalar::U16,
        (TypeChar::Uint, 4) => Scalar::U32,
        (TypeChar::Uint, 8) => Scalar::U64,
        (TypeChar::Int, 1) => Scalar::I8,
        (TypeChar::Int, 2) => Scalar::I16,
        (TypeChar::Int, 4) => Scalar::I32,
        (TypeChar::Int, 8) => Scalar::I64,
        (TypeChar::Float, 4) => Scalar::F32,
        (TypeChar::Float, 8) => Scalar::F64,
        _ => bail!("the type {plain} is not supported: save integers, float32 or float64"),
    };
    Ok((scalar, plain.endianness()))
}
