//! Writing binary PLY.

use std::borrow::Cow;
use std::io::Write;

use super::{TYPES, VERTEX};
use crate::carried::{Element, Mesh, Origin, Property};
use crate::field::leading;
use crate::io::records;
use crate::{Field, PointCloud, Result, Scalar};

pub fn write(output: &mut impl Write, cloud: &PointCloud, notes: &mut Vec<String>) -> Result<()> {
    let vertices = Element { name: VERTEX.into(), rows: cloud.len() as u64, properties: Vec::new() };
    let (mesh, own_names) = match &cloud.carried.origin {
        Origin::Ply(mesh) => (mesh, cloud.names_in_file().unwrap_or_default()),
        _ => (&Mesh { comments: Vec::new(), elements: vec![vertices] }, &[][..]),
    };
    let mut fields = records::position_fields(cloud);
    for field in records::single_fields(cloud) {
        match matches!(field.scalar, Scalar::U64 | Scalar::I64) && !own_names.contains(&field.name) {
            true => fields.extend(in_standard_types(&field, notes).into_iter().map(Cow::Owned)),
            false => fields.push(field),
        }
    }
    let fields_of = |element: &Element| if element.name == VERTEX { fields.as_slice() } else { &[] };

    writeln!(output, "ply\nformat binary_little_endian 1.0")?;
    mesh.comments.iter().try_for_each(|comment| output.write_all(comment).and_then(|()| writeln!(output)))?;
    for element in &mesh.elements {
        writeln!(output, "element {} {}", element.name, element.rows)?;
        for (field, name) in fields.iter().zip(records::header_names(fields_of(element), own_names, notes)) {
            writeln!(output, "property {} {name}", type_name(field.scalar))?;
        }
        for Property { name, length, scalar, .. } in &element.properties {
            let list = length.map(|length| format!("list {} ", type_name(length))).unwrap_or_default();
            writeln!(output, "property {list}{} {name}", type_name(*scalar))?;
        }
    }
    writeln!(output, "end_header")?;
    mesh.elements.iter().try_for_each(|element| write_rows(output, fields_of(element), element))
}

fn type_name(scalar: Scalar) -> &'static str {
    TYPES.iter().find(|entry| entry.0 == scalar).expect("every type is listed").1[0]
}

/// 64-bit integers, which few readers take, in a form that loses nothing.
fn in_standard_types(field: &Field, notes: &mut Vec<String>) -> Vec<Field> {
    if let Some(exact) = field.narrowed(&[Scalar::F64]) {
        return vec![exact];
    }
    let name = &field.name;
    notes.push(format!("PLY has no 64-bit integers, so `{name}` is `{name}_high` x 2^32 + `{name}_low` in the output"));
    let half = |part: &str, start: usize| {
        let values = field.bytes.chunks_exact(8).map(|value| u32::from_le_bytes(leading(&value[start..])));
        Field::new(format!("{name}_{part}"), values)
    };
    let scalar = if field.scalar == Scalar::I64 { Scalar::I32 } else { Scalar::U32 };
    vec![Field { scalar, ..half("high", 4) }, half("low", 0)]
}

fn write_rows(output: &mut impl Write, fields: &[Cow<Field>], element: &Element) -> Result<()> {
    let mut unwritten: Vec<&[u8]> = element.properties.iter().map(|property| property.bytes.as_slice()).collect();
    // Nothing bounds the count of rows that hold nothing.
    let rows = if fields.is_empty() && unwritten.is_empty() { 0 } else { element.rows as usize };
    for row in 0..rows {
        fields.iter().try_for_each(|field| output.write_all(field.bytes_of(row)))?;
        for (Property { length, scalar, .. }, rest) in element.properties.iter().zip(&mut unwritten) {
            let list_size = |length: Scalar| length.size() + length.decode(rest) as usize * scalar.size();
            let value;
            (value, *rest) = rest.split_at(length.map_or(scalar.size(), list_size));
            output.write_all(value)?;
        }
    }
    Ok(())
}
