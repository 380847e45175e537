//! The Point Cloud Library's PCD: text, binary and compressed.

use std::borrow::Cow;
use std::io::{BufRead, Read, Write};

use pcd_rs::{DataKind, PcdMeta, ValueKind};

use super::lines::Lines;
use super::{Input, records};
use crate::cloud::check_count;
use crate::error::{bail, ensure};
use crate::{Error, Field, PointCloud, Result, Scalar, limits};

const TYPES: [(ValueKind, Scalar, char); 10] = [
    (ValueKind::U8, Scalar::U8, 'U'),
    (ValueKind::U16, Scalar::U16, 'U'),
    (ValueKind::U32, Scalar::U32, 'U'),
    (ValueKind::U64, Scalar::U64, 'U'),
    (ValueKind::I8, Scalar::I8, 'I'),
    (ValueKind::I16, Scalar::I16, 'I'),
    (ValueKind::I32, Scalar::I32, 'I'),
    (ValueKind::I64, Scalar::I64, 'I'),
    (ValueKind::F32, Scalar::F32, 'F'),
    (ValueKind::F64, Scalar::F64, 'F'),
];

/// Reads the header with `pcd_rs` and the rows here, because its reader allocates whatever sizes a file claims.
pub fn read(Input { mut reader, .. }: Input) -> Result<PointCloud> {
    let header = PcdMeta::from_reader((&mut reader).take(limits::TEXT_BYTES as u64));
    let header = header.map_err(|error| Error::Invalid(format!("bad PCD header: {:.300}", error.to_string())))?;
    let field = |definition: &pcd_rs::FieldDef| {
        let (_, scalar, _) = TYPES.iter().find(|entry| entry.0 == definition.kind).expect("every type is listed");
        Field::empty(&definition.name, *scalar, definition.count as usize)
    };
    let mut fields: Vec<Field> = header.field_defs.iter().map(field).collect();
    let size = records::row_size(&fields)?;
    let points = check_count(header.num_points)?;
    match header.data {
        DataKind::Ascii => read_text(reader, &mut fields, header.num_points)?,
        DataKind::Binary => records::read_rows(&mut reader, &mut fields, header.num_points)?,
        DataKind::BinaryCompressed => {
            let columns = read_compressed(reader, points * size)?;
            let mut rest = columns.as_slice();
            for field in &mut fields {
                let column;
                (column, rest) = rest.split_at(points * field.stride());
                field.bytes = column.to_vec();
            }
        }
    }
    // PCL's name for padding.
    fields.retain(|field| field.name != "_");
    let mut cloud = PointCloud::from_fields(fields)?;
    let pose = header.viewpoint;
    cloud.source.camera = Some((header.height, [pose.tx, pose.ty, pose.tz, pose.qw, pose.qx, pose.qy, pose.qz]));
    Ok(cloud)
}

fn read_text(reader: impl BufRead, fields: &mut [Field], points: u64) -> Result<()> {
    let mut lines = Lines::new(reader);
    for row in 0..points {
        let Some((_, line)) = lines.next()? else { bail!("the file ends after {row} of {points} points") };
        let mut words = line.split_ascii_whitespace();
        fields.iter_mut().try_for_each(|field| records::parse_values(field, &mut words, row))?;
        ensure!(words.next().is_none(), "row {} has more values than the header declares", row + 1);
    }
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

pub fn write(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    let mut fields = records::position_fields(cloud);
    fields.extend(cloud.fields().iter().map(Cow::Borrowed));
    let line = |word: &dyn Fn(&Field) -> String| fields.iter().map(|field| word(field)).collect::<Vec<_>>().join(" ");
    let kind = |field: &Field| TYPES.iter().find(|entry| entry.1 == field.scalar).expect("every type is listed").2;
    let points = cloud.len() as u64;
    let (height, pose) = cloud.source.camera.unwrap_or((1, [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]));
    let height = if height > 0 && points.is_multiple_of(height) { height } else { 1 };

    writeln!(output, "VERSION 0.7\nFIELDS {}", records::header_names(&fields, 200).join(" "))?;
    writeln!(output, "SIZE {}", line(&|field| field.scalar.size().to_string()))?;
    writeln!(output, "TYPE {}", line(&|field| kind(field).to_string()))?;
    writeln!(output, "COUNT {}", line(&|field| field.width.to_string()))?;
    writeln!(output, "WIDTH {}\nHEIGHT {height}", points / height)?;
    writeln!(output, "VIEWPOINT {}", pose.map(|value| value.to_string()).join(" "))?;
    writeln!(output, "POINTS {points}\nDATA binary")?;
    records::write_rows(output, &fields, cloud.len())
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
