//! Rows of fixed layout, which PLY, PCD, NumPy and KITTI files all consist of.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use crate::cloud::check_count;
use crate::error::{bail, ensure};
use crate::names::free_name;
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

/// Appends one point's values to `field`, from the words of a text row.
pub fn parse_values<'a>(field: &mut Field, words: &mut impl Iterator<Item = &'a str>, row: u64) -> Result<()> {
    (0..field.width).try_for_each(|_| parse_value(&field.name, field.scalar, words.next(), row, &mut field.bytes))
}

pub fn parse_value(name: &str, scalar: Scalar, word: Option<&str>, row: u64, bytes: &mut Vec<u8>) -> Result<()> {
    let Some(word) = word else { bail!("row {} ends before its `{name}`", row + 1) };
    let parsed = scalar.parse(word, bytes).is_some();
    ensure!(parsed, "row {}: `{word:.40}` is not a valid `{name}` of type {scalar:?}", row + 1);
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

/// The fields' names as distinct words of ASCII, which is what the headers of PLY and PCD files are read as. A name
/// that the same format has held before, as `own` says, stays as it is.
pub fn header_names(fields: &[Cow<Field>], own: &[String], notes: &mut Vec<String>) -> Vec<String> {
    let spell = |name: &str| {
        if own.iter().any(|own| own == name) && !name.contains(is_unprintable) {
            return name.to_owned();
        }
        let word = deunicode::deunicode(name).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let prefix = if word.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "field_" };
        format!("{prefix}{word}")
    };
    distinct_names(fields, 200, spell, notes)
}

pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || letter == char::REPLACEMENT_CHARACTER
}

/// The fields' names as `spell` has them, cut to `bytes` and numbered where two would be the same. Changes are noted.
pub fn distinct_names(
    fields: &[Cow<Field>],
    bytes: usize,
    spell: impl Fn(&str) -> String,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |field: &Cow<Field>| {
        let whole = spell(&field.name);
        let cut = |bytes| &whole[..whole.floor_char_boundary(bytes)];
        let stem = if taken.contains(cut(bytes)) { cut(bytes - "_4096".len()) } else { cut(bytes) };
        let name = free_name(stem, |name| taken.contains(name));
        if name != field.name {
            notes.push(format!("the field `{}` is `{name}` in the output", field.name));
        }
        taken.insert(name.clone());
        name
    };
    fields.iter().map(name).collect()
}
