//! Writing comma-separated text.

use std::borrow::Cow;
use std::io::Write;

use csv::ByteRecord;

use super::las::on_grid;
use super::records;
use crate::carried::{Origin, Role};
use crate::{Field, PointCloud, Result};

enum Cells<'a> {
    Axis(usize),
    Field(&'a Field),
    /// As a text file had them.
    Spelled(&'a ByteRecord),
}

/// Writes x, y and z, then the other columns of the text file that the cloud is from, then any other fields.
pub fn write(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    let (axis_names, fields, spelled) =
        (cloud.units().axis_names(), records::single_fields(cloud), cloud.carried.columns());
    let mut columns: Vec<_> = (0..3).map(|axis| (axis_names[axis].as_bytes(), Cells::Axis(axis))).collect();
    let mut fields: Vec<&Field> = fields.iter().map(AsRef::as_ref).collect();
    for column in spelled {
        let mut field = || fields.iter().position(|field| field.name == column.name).map(|index| fields.remove(index));
        match column.role {
            Role::Axis(axis) => columns[axis].1 = Cells::Spelled(&column.cells),
            Role::Words(_) => columns.push((&column.heading, Cells::Spelled(&column.cells))),
            Role::Replaced => columns.extend(field().map(|field| (&*column.heading, Cells::Field(field)))),
            Role::Numbers => {
                field();
                columns.push((&column.heading, Cells::Spelled(&column.cells)));
            }
        }
    }
    columns.extend(fields.into_iter().map(|field| (field.name.as_bytes(), Cells::Field(field))));

    let mut writer = csv::Writer::from_writer(output);
    writer.write_record(columns.iter().map(|(heading, _)| as_text(heading))).map_err(std::io::Error::from)?;
    for (point, position) in cloud.positions().iter().enumerate() {
        let row = columns.iter().map(|(_, cells)| match (cells, &cloud.carried.origin) {
            (&Cells::Axis(axis), Origin::Las(decimals)) => spell(on_grid(position[axis], decimals[axis])),
            (&Cells::Axis(axis), _) => spell(position[axis]),
            (Cells::Field(field), _) => field.scalar.spell(field.bytes_of(point)).into_bytes().into(),
            (Cells::Spelled(cells), _) => as_text(&cells[point]),
        });
        writer.write_record(row).map_err(std::io::Error::from)?;
    }
    Ok(writer.flush()?)
}

fn spell(value: f64) -> Cow<'static, [u8]> {
    value.to_string().into_bytes().into()
}

/// Keeps a spreadsheet from running a cell as a formula.
fn as_text(cell: &[u8]) -> Cow<'_, [u8]> {
    let is_number = || str::from_utf8(cell).is_ok_and(|text| text.trim().replace(',', ".").parse::<f64>().is_ok());
    match cell {
        [b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r', _, ..] if !is_number() => [b"'", cell].concat().into(),
        _ => cell.into(),
    }
}
