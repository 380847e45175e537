//! Rows of fixed layout, which PLY, PCD, NumPy and KITTI files all consist of.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{Read, Write};

use crate::cloud::check_count;
use crate::error::{bail, ensure};
use crate::{Field, PointCloud, Result, Scalar, limits};

/// The bytes in a row, once the layout is known to be within the limits.
pub fn row_size(fields: &[Field]) -> Result<usize> {
    let (values, limit) = (fields.iter().fold(0usize, |sum, f| sum.saturating_add(f.width)), limits::VALUES_PER_POINT);
    ensure!(values <= limit, "{values} values per point are more than the limit of {limit}");
    ensure!(!fields.is_empty() && fields.iter().all(|field| field.width > 0), "the header has an empty field or none");
    Ok(fields.iter().map(Field::stride).sum())
}

/// Appends `rows` binary rows to `fields`. Memory grows with what is read, whatever a header claimed.
pub fn read_rows(reader: &mut impl Read, fields: &mut [Field], rows: u64) -> Result<()> {
    let size = row_size(fields)?;
    let mut left = check_count(rows)?;
    let mut buffer = Vec::new();
    while left > 0 {
        let batch = left.min((1 << 20) / size);
        buffer.resize(batch * size, 0);
        reader.read_exact(&mut buffer)?;
        let mut offset = 0;
        for field in fields.iter_mut() {
            let stride = field.stride();
            buffer.chunks_exact(size).for_each(|row| field.bytes.extend_from_slice(&row[offset..offset + stride]));
            offset += stride;
        }
        left -= batch;
    }
    Ok(())
}

/// Turns values that were read from a big-endian file around.
pub fn swap_bytes(field: &mut Field) {
    field.bytes.chunks_exact_mut(field.scalar.size()).for_each(<[u8]>::reverse);
}

/// Appends one point's values to `field`, from the words of a text row.
pub fn parse_values<'a>(field: &mut Field, words: &mut impl Iterator<Item = &'a str>, row: u64) -> Result<()> {
    for _ in 0..field.width {
        let Some(word) = words.next() else { bail!("row {} ends before its `{}`", row + 1, field.name) };
        if field.scalar.parse(word, &mut field.bytes).is_none() {
            bail!("row {}: `{word:.40}` is not a valid `{}` of type {:?}", row + 1, field.name, field.scalar);
        }
    }
    Ok(())
}

pub fn write_rows(output: &mut impl Write, fields: &[Cow<Field>], rows: usize) -> Result<()> {
    for row in 0..rows {
        fields.iter().try_for_each(|field| output.write_all(field.bytes_of(row)))?;
    }
    Ok(())
}

/// x, y and z, in f32 if that loses nothing, as most viewers prefer.
pub fn position_fields(cloud: &PointCloud) -> Vec<Cow<'static, Field>> {
    let single = cloud.positions().as_flattened().iter().all(|&value| Scalar::F32.holds(value));
    let field = |(axis, name): (usize, &str)| {
        let mut field = Field::empty(name, if single { Scalar::F32 } else { Scalar::F64 }, 1);
        cloud.positions().iter().for_each(|position| field.push(position[axis]));
        Cow::Owned(field)
    };
    ["x", "y", "z"].into_iter().enumerate().map(field).collect()
}

/// The cloud's fields for a format without arrays or packed colour.
pub fn single_fields(cloud: &PointCloud) -> Vec<Cow<'_, Field>> {
    let mut colour = cloud.unpacked_colour().filter(|_| cloud.field("red").is_none());
    let mut fields = Vec::new();
    for (index, field) in cloud.fields().iter().enumerate() {
        if let Some(channels) = colour.take_if(|_| cloud.field_index("rgb") == Some(index)) {
            fields.extend(channels.map(Cow::Owned));
            if field.name.eq_ignore_ascii_case("rgba") {
                fields.push(Cow::Owned(Field::new("alpha", field.bytes.chunks_exact(4).map(|packed| packed[3]))));
            }
        } else if field.width == 1 {
            fields.push(Cow::Borrowed(field));
        } else {
            fields.extend(field.clone().into_singles().into_iter().map(Cow::Owned));
        }
    }
    fields
}

/// The fields' names as distinct single words of at most `length` bytes, which cannot break a header.
pub fn header_names(fields: &[Cow<Field>], length: usize) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |field: &Cow<Field>| {
        let mut word = field.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            word.insert_str(0, "field_");
        }
        let mut name = format!("{word:.length$}");
        for copy in 2.. {
            if taken.insert(name.clone()) {
                break;
            }
            name = format!("{word:.0$}_{copy}", length - 5);
        }
        name
    };
    fields.iter().map(name).collect()
}
