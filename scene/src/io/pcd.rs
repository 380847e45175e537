//! The Point Cloud Library's PCD: text, binary and compressed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, Read, Seek, Write};
use std::str::FromStr;

use super::lines::{Lines, read_header};
use super::{Input, records};
use crate::carried::Origin;
use crate::cloud::check_count;
use crate::error::{bail, ensure};
use crate::{Error, Field, PointCloud, Result, Scalar};

/// A translation and a quaternion that move nothing.
pub const NO_POSE: [f64; 7] = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0];

const TYPES: [(char, &[Scalar]); 3] = {
    use Scalar::*;
    [('U', &[U8, U16, U32, U64]), ('I', &[I8, I16, I32, I64]), ('F', &[F32, F64])]
};

/// The words after each keyword. Early files lack many of them.
struct Header(HashMap<String, Vec<String>>);

impl Header {
    fn read(reader: impl BufRead) -> Result<Self> {
        let entry = |line: &Vec<u8>| {
            let line = String::from_utf8_lossy(line);
            let mut words = line.split_ascii_whitespace().take_while(|word| !word.starts_with('#')).map(str::to_owned);
            Some((words.next()?.to_ascii_uppercase().replace("COLUMNS", "FIELDS"), words.collect()))
        };
        Ok(Self(read_header(reader, "DATA")?.iter().filter_map(entry).collect()))
    }

    /// The `count` values of an entry, if it is there.
    fn values<T: FromStr>(&self, key: &str, count: usize) -> Result<Option<Vec<T>>> {
        let Some(words) = self.0.get(key) else { return Ok(None) };
        let values: Option<Vec<T>> = words.iter().map(|word| word.parse().ok()).collect();
        let values = values.filter(|values| values.len() == count);
        ensure!(values.is_some(), "bad PCD header: {key} needs {count} valid values, not `{:.80}`", words.join(" "));
        Ok(values)
    }

    fn value<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.values(key, 1)?.and_then(|mut values| values.pop()))
    }

    fn fields(&self) -> Result<Vec<Field>> {
        let Some(names) = self.0.get("FIELDS") else { bail!("bad PCD header: there is no FIELDS") };
        let sizes = self.values("SIZE", names.len())?.unwrap_or(vec![4; names.len()]);
        let kinds = self.values("TYPE", names.len())?.unwrap_or(vec!['F'; names.len()]);
        let counts = self.values("COUNT", names.len())?.unwrap_or(vec![1; names.len()]);
        let field = |k: usize| {
            let scalars = TYPES.iter().filter(|entry| entry.0 == kinds[k]).flat_map(|entry| entry.1);
            match scalars.copied().find(|scalar| scalar.size() == sizes[k]) {
                Some(scalar) => Ok(Field::empty(&names[k], scalar, counts[k])),
                None => bail!("bad PCD header: there is no TYPE {} of SIZE {}", kinds[k], sizes[k]),
            }
        };
        (0..names.len()).map(field).collect()
    }
}

pub fn read(Input { mut reader, length }: Input) -> Result<PointCloud> {
    let header = Header::read(&mut reader)?;
    // As in PCL, a field with COUNT 0 takes no room.
    let (empty, mut fields): (Vec<Field>, _) = header.fields()?.into_iter().partition(|field| field.width == 0);
    let height = header.value("HEIGHT")?.unwrap_or(1u64);
    let in_image = header.value::<u64>("WIDTH")?.map(|width| width.saturating_mul(height));
    let Some(rows) = header.value("POINTS")?.or(in_image) else { bail!("bad PCD header: there is no POINTS") };
    let size = records::row_size(&fields)?;
    let points = check_count(rows)?;
    match header.value::<String>("DATA")?.unwrap_or_default().as_str() {
        "ascii" => read_text(reader, &mut fields, rows)?,
        "binary" => {
            let room = length.saturating_sub(reader.stream_position()?);
            if let Some(field) = empty.iter().find(|f| rows > 0 && room >= rows * (size + f.scalar.size()) as u64) {
                bail!("the field `{}` has COUNT 0, but the data has room for it: correct the header", field.name);
            }
            records::read_rows(&mut reader, &mut fields, rows)?;
        }
        "binary_compressed" => {
            let columns = read_compressed(reader, points * size)?;
            let mut rest = columns.as_slice();
            for field in &mut fields {
                let column;
                (column, rest) = rest.split_at(points * field.stride());
                field.bytes = column.to_vec();
            }
        }
        other => bail!("bad PCD header: DATA `{other:.40}` is not known"),
    }
    // PCL's name for padding.
    fields.retain(|field| field.name != "_");
    let mut cloud = PointCloud::from_fields(fields)?;
    let pose = header.values("VIEWPOINT", NO_POSE.len())?.and_then(|pose| pose.try_into().ok());
    cloud.carried.origin = Origin::Pcd(height, pose.unwrap_or(NO_POSE));
    Ok(cloud)
}

fn read_text(reader: impl BufRead, fields: &mut [Field], points: u64) -> Result<()> {
    let mut lines = Lines::new(reader);
    for row in 0..points {
        let Some(line) = lines.next_text()? else { bail!("the file ends after {row} of {points} points") };
        let mut words = line.split_ascii_whitespace();
        fields.iter_mut().try_for_each(|field| records::parse_values(field, &mut words, row))?;
        ensure!(words.next().is_none(), "row {} has more values than the header declares", row + 1);
    }
    let more = lines.next_text()?.is_some_and(|line| line.split_whitespace().all(|word| word.parse::<f64>().is_ok()));
    ensure!(!more, "the file has more than the {points} points that its header counts");
    Ok(())
}

fn read_compressed(mut reader: impl Read, expected: usize) -> Result<Vec<u8>> {
    let mut sizes = [[0; 4]; 2];
    reader.read_exact(sizes.as_flattened_mut())?;
    let [packed_size, size] = sizes.map(u32::from_le_bytes);
    ensure!(size as usize == expected, "the data unpacks to {size} bytes, but the header describes {expected}");
    let mut packed = Vec::new();
    reader.take(packed_size.into()).read_to_end(&mut packed)?;
    unpack_lzf(&packed, expected).ok_or_else(|| Error::invalid("the compressed data is cut off or damaged"))
}

/// LZF: each control byte starts a run of literals or a copy of earlier output.
fn unpack_lzf(mut packed: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while let Some(&control) = packed.split_off_first() {
        let (mut length, low) = (usize::from(control >> 5), usize::from(control & 31));
        if length == 0 {
            output.extend_from_slice(packed.split_off(..low + 1)?);
        } else {
            if length == 7 {
                length += usize::from(*packed.split_off_first()?);
            }
            let start = output.len().checked_sub((low << 8) + usize::from(*packed.split_off_first()?) + 1)?;
            (start..start + length + 2).for_each(|index| output.push(output[index]));
        }
        if output.len() > size {
            return None;
        }
    }
    (output.len() == size).then_some(output)
}

pub fn write(output: &mut impl Write, cloud: &PointCloud, notes: &mut Vec<String>) -> Result<()> {
    let mut fields = records::position_fields(cloud);
    fields.extend(cloud.fields().iter().map(Cow::Borrowed));
    let line = |word: &dyn Fn(&Field) -> String| fields.iter().map(|field| word(field)).collect::<Vec<_>>().join(" ");
    let kind = |field: &Field| TYPES.iter().find(|entry| entry.1.contains(&field.scalar)).expect("all are listed").0;
    let points = cloud.len() as u64;
    let (height, pose, own_names) = match cloud.carried.origin {
        Origin::Pcd(height, pose) => (height, pose, cloud.names_in_file().unwrap_or_default()),
        _ => (1, NO_POSE, &[][..]),
    };
    let height = if height > 0 && points.is_multiple_of(height) { height } else { 1 };

    writeln!(output, "VERSION 0.7\nFIELDS {}", records::header_names(&fields, own_names, notes).join(" "))?;
    writeln!(output, "SIZE {}", line(&|field| field.scalar.size().to_string()))?;
    writeln!(output, "TYPE {}", line(&|field| kind(field).to_string()))?;
    writeln!(output, "COUNT {}", line(&|field| field.width.to_string()))?;
    writeln!(output, "WIDTH {}\nHEIGHT {height}", points / height)?;
    writeln!(output, "VIEWPOINT {}", pose.map(|value| value.to_string()).join(" "))?;
    writeln!(output, "POINTS {points}\nDATA binary")?;
    for point in 0..cloud.len() {
        fields.iter().try_for_each(|field| output.write_all(field.bytes_of(point)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::unpack_lzf;

    #[test]
    fn lzf_copies_may_overlap_but_not_reach_outside() {
        assert_eq!(unpack_lzf(&[1, b'a', b'b', 3 << 5, 1], 7).as_deref(), Some(&b"abababa"[..]));
        assert_eq!(unpack_lzf(&[1, b'a', b'b', 3 << 5, 2], 7), None);
        assert_eq!(unpack_lzf(&[1, b'a', b'b', 3 << 5, 1], 6), None);
    }
}
