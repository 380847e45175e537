//! PLY: the `vertex` element is the cloud. Other elements and list properties are checked and passed over.

use std::borrow::Cow;
use std::io::{BufRead, Read, Write};

use ply_rs_bw::parser::{Parser, Reader};
use ply_rs_bw::ply::{DefaultElement, ElementDef, Encoding, PropertyType, ScalarType};

use super::lines::Lines;
use super::{Input, records};
use crate::error::{bail, ensure};
use crate::{Error, Field, PointCloud, Result, Scalar, limits};

const TYPES: [(ScalarType, Scalar, &str); 8] = [
    (ScalarType::Char, Scalar::I8, "char"),
    (ScalarType::UChar, Scalar::U8, "uchar"),
    (ScalarType::Short, Scalar::I16, "short"),
    (ScalarType::UShort, Scalar::U16, "ushort"),
    (ScalarType::Int, Scalar::I32, "int"),
    (ScalarType::UInt, Scalar::U32, "uint"),
    (ScalarType::Float, Scalar::F32, "float"),
    (ScalarType::Double, Scalar::F64, "double"),
];

enum Property {
    Single(Field),
    List { length: Scalar, item: Scalar },
}

pub fn read(Input { mut reader, .. }: Input) -> Result<PointCloud> {
    let mut header_text = Reader::new((&mut reader).take(limits::TEXT_BYTES as u64));
    let header = Parser::<DefaultElement>::new().read_header(&mut header_text);
    let header = header.map_err(|error| Error::Invalid(format!("bad PLY header: {:.300}", error.to_string())))?;

    let mut elements: Vec<_> = header.elements.values().map(|element| (element, properties(element))).collect();
    elements.retain(|(_, properties)| !properties.is_empty());
    if header.encoding == Encoding::Ascii {
        let mut lines = Lines::new(reader);
        elements.iter_mut().try_for_each(|(element, properties)| read_text(&mut lines, element, properties))?;
    } else {
        let big_endian = header.encoding == Encoding::BinaryBigEndian;
        for (element, properties) in &mut elements {
            read_binary(&mut reader, element.count, properties, big_endian)?;
        }
    }
    let Some((_, vertex)) = elements.into_iter().find(|(element, _)| element.name == "vertex") else {
        bail!("the PLY header has no `vertex` element")
    };
    let single = |property| if let Property::Single(field) = property { Some(field) } else { None };
    let fields: Vec<Field> = vertex.into_iter().filter_map(single).collect();
    records::row_size(&fields)?;
    PointCloud::from_fields(fields)
}

fn properties(element: &ElementDef) -> Vec<Property> {
    let scalar = |ply: &ScalarType| TYPES.iter().find(|entry| entry.0 == *ply).expect("every type is listed").1;
    let properties = element.properties.values().map(|property| match &property.data_type {
        PropertyType::Scalar(kind) => Property::Single(Field::empty(&property.name, scalar(kind), 1)),
        PropertyType::List(length, item) => Property::List { length: scalar(length), item: scalar(item) },
    });
    properties.collect()
}

fn read_text(lines: &mut Lines<impl BufRead>, element: &ElementDef, properties: &mut [Property]) -> Result<()> {
    let (name, count) = (&element.name, element.count as u64);
    for row in 0..count {
        let Some((_, line)) = lines.next()? else { bail!("the file ends after {row} of {count} `{name}` rows") };
        if name != "vertex" {
            continue;
        }
        let mut words = line.split_ascii_whitespace();
        for property in properties.iter_mut() {
            match property {
                Property::Single(field) => records::parse_values(field, &mut words, row)?,
                Property::List { .. } => {
                    let length = words.next().and_then(|word| word.parse().ok());
                    let whole = length.is_some_and(|length| words.by_ref().take(length).count() == length);
                    ensure!(whole, "row {} has a damaged list", row + 1);
                }
            }
        }
        ensure!(words.next().is_none(), "row {} has more values than the header declares", row + 1);
    }
    Ok(())
}

fn read_binary(reader: &mut impl Read, rows: usize, properties: &mut [Property], big_endian: bool) -> Result<()> {
    let mut buffer = [0; 8];
    for _ in 0..rows {
        for property in properties.iter_mut() {
            let (Property::Single(Field { scalar, .. }) | Property::List { length: scalar, .. }) = *property;
            let value = &mut buffer[..scalar.size()];
            reader.read_exact(value)?;
            if big_endian {
                value.reverse();
            }
            match property {
                Property::Single(field) => field.bytes.extend_from_slice(value),
                Property::List { item, .. } => {
                    let bytes = (scalar.decode(value) * item.size() as f64) as u64;
                    let skipped = std::io::copy(&mut reader.take(bytes), &mut std::io::sink())?;
                    ensure!(skipped == bytes, "the file ends inside a list: it is cut off or damaged");
                }
            }
        }
    }
    Ok(())
}

pub fn write(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    let mut fields = records::position_fields(cloud);
    for field in records::single_fields(cloud) {
        // PLY has no 64-bit integers.
        let wide = matches!(field.scalar, Scalar::U64 | Scalar::I64);
        fields.push(if wide { Cow::Owned(Field::new(&field.name, field.values())) } else { field });
    }
    writeln!(output, "ply\nformat binary_little_endian 1.0\nelement vertex {}", cloud.len())?;
    for (field, name) in fields.iter().zip(records::header_names(&fields, 200)) {
        let (.., kind) = TYPES.iter().find(|entry| entry.1 == field.scalar).expect("wide integers were converted");
        writeln!(output, "property {kind} {name}")?;
    }
    writeln!(output, "end_header")?;
    records::write_rows(output, &fields, cloud.len())
}
