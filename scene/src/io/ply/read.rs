//! Reading PLY, as text and in both byte orders.

use std::io::{BufRead, Read};

use super::{TYPES, VERTEX};
use crate::carried::{Element, Mesh, Origin, Property};
use crate::error::{bail, ensure};
use crate::io::lines::{Lines, read_header};
use crate::io::{Input, records};
use crate::{Field, PointCloud, Result, Scalar, Units};

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Text,
    LittleEndian,
    BigEndian,
}

pub fn read(Input { mut reader, .. }: Input) -> Result<PointCloud> {
    let (encoding, mut mesh) = parse_header(read_header(&mut reader, "end_header")?)?;
    let mut elements = mesh.elements.iter_mut().filter(|element| !element.properties.is_empty());
    if encoding == Encoding::Text {
        let mut lines = Lines::new(reader);
        elements.try_for_each(|element| read_text(&mut lines, element))?;
        let is_row = |line: &str| line.split_whitespace().all(|word| word.parse::<f64>().is_ok());
        ensure!(!lines.next_text()?.is_some_and(is_row), "the file has more rows than its header counts");
    } else {
        elements.try_for_each(|element| read_binary(&mut reader, element, encoding))?;
    }
    let Some(vertex) = mesh.elements.iter_mut().find(|element| element.name == VERTEX) else {
        bail!("the PLY header has no `vertex` element")
    };
    let singles = vertex.properties.extract_if(.., |property| property.length.is_none());
    let field = |Property { name, scalar, bytes, .. }| Field { name, scalar, width: 1, bytes };
    let fields: Vec<Field> = singles.map(field).collect();
    records::row_size(&fields)?;
    let mut cloud = PointCloud::from_fields(fields)?;
    if cloud.units() == Units::Unstated && cloud.carried.unit_doubt.is_none() {
        cloud.take_units(super::units(&mesh));
    }
    cloud.carried.origin = Origin::Ply(mesh);
    Ok(cloud)
}

fn parse_header(lines: Vec<Vec<u8>>) -> Result<(Encoding, Mesh)> {
    let (mut encoding, mut mesh) = (None, Mesh::default());
    for (index, line) in lines.into_iter().enumerate() {
        let text = String::from_utf8_lossy(&line).into_owned();
        let words: Vec<&str> = text.trim_start_matches('\u{feff}').split_ascii_whitespace().collect();
        ensure!(index > 0 || words == ["ply"], "this is not a PLY file");
        let understood = match words[..] {
            [] | ["ply" | "end_header"] => true,
            ["comment" | "obj_info", ..] => {
                mesh.comments.push(line);
                true
            }
            ["format", name, _] => {
                encoding = match name {
                    "ascii" => Some(Encoding::Text),
                    "binary_little_endian" => Some(Encoding::LittleEndian),
                    "binary_big_endian" => Some(Encoding::BigEndian),
                    _ => None,
                };
                encoding.is_some()
            }
            ["element", name, rows] if mesh.elements.iter().all(|element| element.name != name) => {
                let element = rows.parse().map(|rows| Element { name: name.into(), rows, properties: Vec::new() });
                element.map(|element| mesh.elements.push(element)).is_ok()
            }
            ["property", ref rest @ ..] => mesh
                .elements
                .last_mut()
                .zip(property(rest))
                .map(|(element, new)| element.properties.push(new))
                .is_some(),
            _ => false,
        };
        ensure!(understood, "bad PLY header: line {} reads `{text:.80}`", index + 1);
    }
    let Some(encoding) = encoding else { bail!("bad PLY header: there is no `format`") };
    Ok((encoding, mesh))
}

fn property(words: &[&str]) -> Option<Property> {
    let scalar = |word: &str| TYPES.iter().find(|entry| entry.1.contains(&word)).map(|entry| entry.0);
    let (length, item, name) = match words {
        ["list", length, item, name @ ..] => (Some(scalar(length)?), item, name),
        [item, name @ ..] => (None, item, name),
        [] => return None,
    };
    let property = Property { name: name.join(" "), length, scalar: scalar(item)?, bytes: Vec::new() };
    (!name.is_empty()).then_some(property)
}

/// The length of the list that `bytes` ends with the start of.
fn list_length(scalar: Scalar, bytes: &[u8]) -> Result<u64> {
    let length = scalar.decode(&bytes[bytes.len() - scalar.size()..]);
    ensure!(Scalar::U32.holds(length), "a list has the length {length}: the file is damaged");
    Ok(length as u64)
}

fn read_text(lines: &mut Lines<impl BufRead>, Element { name, rows, properties }: &mut Element) -> Result<()> {
    for row in 0..*rows {
        let Some(line) = lines.next_text()? else { bail!("the file ends after {row} of {rows} `{name}` rows") };
        let mut words = line.split_ascii_whitespace();
        for Property { name, length, scalar, bytes } in properties.iter_mut() {
            let mut values = 1;
            if let Some(length) = *length {
                records::parse_value(name, length, words.next(), row, bytes)?;
                values = list_length(length, bytes)?;
            }
            (0..values).try_for_each(|_| records::parse_value(name, *scalar, words.next(), row, bytes))?;
        }
        ensure!(words.next().is_none(), "`{name}` row {} has more values than the header declares", row + 1);
    }
    Ok(())
}

fn read_binary(reader: &mut impl Read, element: &mut Element, encoding: Encoding) -> Result<()> {
    let mut read_value = |scalar: Scalar, bytes: &mut Vec<u8>| {
        let value = &mut [0; 8][..scalar.size()];
        reader.read_exact(value)?;
        if encoding == Encoding::BigEndian {
            value.reverse();
        }
        bytes.extend_from_slice(value);
        std::io::Result::Ok(())
    };
    for _ in 0..element.rows {
        for Property { length, scalar, bytes, .. } in &mut element.properties {
            let mut values = 1;
            if let Some(length) = *length {
                read_value(length, bytes)?;
                values = list_length(length, bytes)?;
            }
            (0..values).try_for_each(|_| read_value(*scalar, bytes))?;
        }
    }
    Ok(())
}
