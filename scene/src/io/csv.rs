//! Writing comma-separated text.

use std::borrow::Cow;
use std::io::Write;

use super::{axis_names, records};
use crate::{PointCloud, Result};

pub fn write(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    let fields = records::single_fields(cloud);
    let words = &cloud.source.words;
    let mut writer = csv::Writer::from_writer(output);
    let names = fields.iter().map(|field| field.name()).chain(words.iter().map(|(name, _)| name.as_str()));
    let header = axis_names(cloud.units()).into_iter().chain(names.map(|name| as_text(name).into_owned()));
    writer.write_record(header).map_err(std::io::Error::from)?;
    for (point, position) in cloud.positions().iter().enumerate() {
        let numbers = fields.iter().map(|field| field.scalar.spell(field.bytes_of(point)));
        let words = words.iter().map(|(_, column)| as_text(&column[point]).into_owned());
        let row = position.iter().map(f64::to_string).chain(numbers).chain(words);
        writer.write_record(row).map_err(std::io::Error::from)?;
    }
    Ok(writer.flush()?)
}

/// Keeps a spreadsheet from running a cell as a formula.
fn as_text(cell: &str) -> Cow<'_, str> {
    match cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err() {
        true => format!("'{cell}").into(),
        false => cell.into(),
    }
}
