//! NumPy's `.npy` (a table, or a structured array) and `.npz` (one array per field).

use std::io::Read;
use std::path::Path;

use half::f16;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{Input, columns, records};
use crate::cloud::check_count;
use crate::error::{InFile, bail, ensure};
use crate::field::leading;
use crate::names::plain_name;
use crate::{Error, Field, PointCloud, Result, Scalar, limits};

/// What the array of positions may be called in an archive.
const POSITIONS: [&str; 7] = ["points", "xyz", "coord", "coords", "positions", "pos", "vertices"];
const COLOURS: [&str; 5] = ["rgb", "color", "colors", "colour", "colours"];
/// A table seldom has more values per point than this, or fewer points than `MANY`.
const FEW: usize = 12;
const MANY: usize = 100;

enum Array {
    /// A list, or the members of a structured array.
    Fields(Vec<Field>),
    Table(Table),
}

/// An array with two axes, either of which may be that of the points.
struct Table {
    values: Field,
    shape: [usize; 2],
    order: Order,
}

impl Table {
    fn axis_of_points(&self, stated: &[String]) -> Result<usize> {
        Ok(match self.shape {
            [rows, columns] if !stated.is_empty() => usize::from(columns != stated.len() && rows == stated.len()),
            [3..=FEW, columns] if columns >= MANY => 1,
            [rows, columns] if rows >= 3 && columns > rows.max(FEW) => {
                let advice = columns::ADVICE;
                bail!("an array of {rows} x {columns} may hold a point per row or per column: {advice}")
            }
            _ => 0,
        })
    }

    /// A field that has a value for each place on the other axis.
    fn along(self, axis: usize) -> Result<Field> {
        let (points, width) = (check_count(self.shape[axis] as u64)?, self.shape[1 - axis]);
        let mut field = Field { width, ..self.values };
        records::row_size(std::slice::from_ref(&field))?;
        if (self.order == Order::Fortran) == (axis == 0) {
            let size = field.scalar.size();
            let value = |index: usize| &field.bytes[(index % width * points + index / width) * size..][..size];
            field.bytes = (0..points * width).flat_map(value).copied().collect();
        }
        Ok(field)
    }

    /// The columns of the table that has the positions, under their names.
    fn into_points(self, stated: &[String], notes: &mut Vec<String>) -> Result<Vec<Field>> {
        let axis = self.axis_of_points(stated)?;
        let fields = self.along(axis)?.into_singles();
        ensure!(fields.len() >= 3, "the array has {} values per row, and points need at least 3", fields.len());
        let names = if stated.is_empty() {
            let all: Vec<_> = fields.iter().map(Some).collect();
            let numbered = columns::starts_with_point_numbers(&all)?;
            notes.extend(numbered.then(|| columns::NUMBERED.into()));
            columns::by_convention(&all, numbered.into(), false)
        } else {
            columns::check_stated(stated, fields.len()).map(|()| stated.to_vec())?
        };
        Ok(fields.into_iter().zip(names).map(|(field, name)| field.renamed(name)).collect())
    }
}

pub fn read_npy(mut input: Input, stated: &[String]) -> Result<PointCloud> {
    let header = read_header(&mut input.reader)?;
    cloud_of(read_array(&header, &mut input.reader, "")?, stated)
}

pub fn read_npz(input: Input, stated: &[String]) -> Result<PointCloud> {
    let mut archive = npyz::zip::ZipArchive::new(input.reader).map_err(Error::invalid)?;
    let (mut arrays, mut unread) = (Vec::new(), Vec::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(Error::invalid)?;
        let Some(name) = entry.name().strip_suffix(".npy").map(str::to_owned) else { continue };
        let header = read_header(&mut entry)?;
        // Scalars and strings are notes on the cloud, not fields of it.
        let numeric = matches!(header.dtype(), DType::Record(_)) || Element::of(&header.dtype()).is_ok();
        if numeric && matches!(header.shape().len(), 1 | 2) {
            arrays.push(read_array(&header, &mut entry, &name)?);
            // Reading to the end verifies the checksum.
            ensure!(entry.read(&mut [0])? == 0, "the array `{name}` is longer than its header says");
        } else {
            unread.push(name);
        }
    }
    let mut cloud = match arrays.len() {
        1 => cloud_of(arrays.remove(0), stated)?,
        _ => join(arrays, stated, &mut unread)?,
    };
    cloud.carried.unread = unread.iter().map(|name| format!("the array `{name}`")).collect();
    Ok(cloud)
}

/// One cloud out of those `.npy` files of these names that a folder has.
pub fn read_arrays(folder: &Path, names: &[&str]) -> Result<PointCloud> {
    let files = names.iter().map(|name| (name, folder.join(format!("{name}.npy")))).filter(|(_, path)| path.exists());
    let read = |name, path: &Path| {
        let mut reader = Input::open(path)?.reader;
        read_array(&read_header(&mut reader)?, &mut reader, name)
    };
    let (arrays, mut unread) = (files.map(|(name, path)| read(name, &path).in_file(&path)), Vec::new());
    let cloud = join(arrays.collect::<Result<_>>()?, &[], &mut unread)?;
    unread.first().map_or(Ok(cloud), |name| bail!("{name}.npy does not have a row for each point"))
}

fn cloud_of(array: Array, stated: &[String]) -> Result<PointCloud> {
    match array {
        Array::Fields(fields) if fields.len() == 1 => {
            bail!("the array has 1 value per row, and points need at least 3")
        }
        Array::Fields(fields) => PointCloud::from_fields(fields),
        Array::Table(table) => {
            let mut notes = Vec::new();
            let mut cloud = PointCloud::from_fields(table.into_points(stated, &mut notes)?)?;
            cloud.carried.names.take_if(|_| stated.is_empty());
            cloud.carried.notes = notes;
            Ok(cloud)
        }
    }
}

/// One cloud out of an array per field.
fn join(arrays: Vec<Array>, stated: &[String], unread: &mut Vec<String>) -> Result<PointCloud> {
    let (mut fields, mut tables, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for array in arrays {
        match array {
            Array::Fields(own) => fields.extend(own),
            Array::Table(table) => tables.push(table),
        }
    }
    let is_one_of = |names: &[&str], field: &Field| names.contains(&plain_name(&field.name).as_str());
    if let Some(index) = tables.iter().position(|table| is_one_of(&POSITIONS, &table.values)) {
        fields.splice(..0, tables.remove(index).into_points(stated, &mut notes)?);
    }
    let points = fields.first().map_or(0, Field::points);
    for table in tables {
        // A table of another length, such as a pose, is no field. A list of another length is a mistake.
        let Some(axis) = table.shape.iter().position(|&length| length == points) else {
            unread.push(table.values.name);
            continue;
        };
        match table.along(axis)? {
            colour if is_one_of(&COLOURS, &colour) && colour.width == 3 => {
                let channels = colour.into_singles().into_iter().zip(["red", "green", "blue"]);
                fields.extend(channels.map(|(channel, name)| channel.renamed(name)));
            }
            field => fields.push(field),
        }
    }
    let mut cloud = PointCloud::from_fields(fields)?;
    cloud.carried.notes = notes;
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

fn read_array(header: &NpyHeader, reader: &mut impl Read, name: &str) -> Result<Array> {
    let (rows, members) = match (header.shape(), header.dtype()) {
        (&[rows], DType::Record(members)) => (rows, members.into_iter().map(|m| (m.name, m.dtype)).collect()),
        (&[rows], plain) => (rows, vec![(name.to_owned(), plain)]),
        (&[rows, columns], plain) => {
            let (element, shape) = (Element::of(&plain)?, [check_count(rows)?, check_count(columns)?]);
            let mut values = Field::empty(name, element.stored, 1);
            let size = (rows * columns).saturating_mul(values.stride() as u64);
            let whole = reader.take(size).read_to_end(&mut values.bytes)? as u64 == size;
            ensure!(whole, "the array ends too early: the file is cut off or damaged");
            return Ok(Array::Table(Table { values: element.decode(values), shape, order: header.order() }));
        }
        (shape, _) => bail!("an array of shape {shape:?} is not a table of points"),
    };
    let (mut fields, mut elements) = (Vec::new(), Vec::new());
    for (name, dtype) in members {
        let (width, element) = match dtype {
            DType::Array(width, inner) => (width as usize, Element::of(&inner)?),
            single => (1, Element::of(&single)?),
        };
        fields.push(Field::empty(name, element.stored, width));
        elements.push(element);
    }
    records::read_rows(reader, &mut fields, rows)?;
    Ok(Array::Fields(fields.into_iter().zip(elements).map(|(field, element)| element.decode(field)).collect()))
}

/// How the numbers of an array are stored.
struct Element {
    stored: Scalar,
    big_endian: bool,
    /// The bits of f16, which no field holds.
    half: bool,
}

impl Element {
    fn of(dtype: &DType) -> Result<Self> {
        let DType::Plain(plain) = dtype else { bail!("the nested type {:.100} is not supported", dtype.descr()) };
        let kind = (plain.type_char(), plain.size_field());
        let stored = match kind {
            (TypeChar::Uint | TypeChar::Bool, 1) => Scalar::U8,
            (TypeChar::Uint | TypeChar::Float, 2) => Scalar::U16,
            (TypeChar::Uint, 4) => Scalar::U32,
            (TypeChar::Uint, 8) => Scalar::U64,
            (TypeChar::Int, 1) => Scalar::I8,
            (TypeChar::Int, 2) => Scalar::I16,
            (TypeChar::Int, 4) => Scalar::I32,
            (TypeChar::Int, 8) => Scalar::I64,
            (TypeChar::Float, 4) => Scalar::F32,
            (TypeChar::Float, 8) => Scalar::F64,
            _ => bail!("the type {plain} is not supported: save integers or floats of up to 64 bits"),
        };
        Ok(Self { stored, big_endian: plain.endianness() == Endianness::Big, half: kind == (TypeChar::Float, 2) })
    }

    fn decode(&self, mut field: Field) -> Field {
        if self.big_endian {
            field.bytes.chunks_exact_mut(self.stored.size()).for_each(<[u8]>::reverse);
        }
        if !self.half {
            return field;
        }
        let values = field.bytes.chunks_exact(2).map(|bits| f16::from_le_bytes(leading(bits)).to_f32());
        Field { width: field.width, ..Field::new(&field.name, values) }
    }
}
