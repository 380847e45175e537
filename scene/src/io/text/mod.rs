//! Tables of text as programs, spreadsheets and people write them.

mod cells;
mod layout;

use cells::{Decimal, is_blank, is_comment, is_missing};
use layout::Layout;

use super::lines::{Lines, decoded};
use super::{Input, records};
use crate::error::{bail, ensure};
use crate::field::plain_name;
use crate::{Field, PointCloud, Result, Scalar, Units};

/// Reads a table. In a `.pts` file, a row with a single number announces how many points follow.
pub fn read(input: Input, pts: bool) -> Result<PointCloud> {
    let mut lines = Lines::new(decoded(input.reader));
    let mut above: Vec<(usize, String)> = Vec::new();
    let mut table: Option<Table> = None;
    let mut announced = None;
    while let Some((number, line)) = lines.next()? {
        if let Some(count) = line.trim().parse::<u32>().ok().filter(|_| pts) {
            *announced.get_or_insert(0) += u64::from(count);
            continue;
        }
        if is_blank(line) {
            continue;
        }
        if table.is_none() {
            table = Layout::detect(line, &above)?.map(Table::new).transpose()?;
        }
        match &mut table {
            Some(table) => table.push(number, line)?,
            None => above.push((number, line.to_owned())),
        }
    }
    let table = match table {
        Some(table) => table,
        None => Table::new(Layout::without_rows(&above, announced == Some(0))?)?,
    };
    let cloud = table.finish(pts)?;
    let points = cloud.len() as u64;
    ensure!(
        announced.is_none_or(|n| n == points),
        "the file announces {} points but has {points}",
        announced.unwrap_or(0)
    );
    Ok(cloud)
}

enum Column {
    Numbers(Field),
    Words(String, Vec<String>),
}

struct Table {
    layout: Layout,
    columns: Vec<Column>,
    /// The first line that showed a decimal mark, and the mark.
    decimal: Option<(usize, Decimal)>,
}

impl Table {
    fn new(layout: Layout) -> Result<Self> {
        let name = |column: usize| layout.names.as_ref().map_or(format!("column{}", column + 1), |n| n[column].clone());
        let fields: Vec<Field> = (0..layout.numeric.len()).map(|k| Field::empty(name(k), Scalar::F64, 1)).collect();
        records::row_size(&fields)?;
        let column = |(field, &numeric): (Field, &bool)| match numeric {
            true => Column::Numbers(field),
            false => Column::Words(field.name, Vec::new()),
        };
        let columns = fields.into_iter().zip(&layout.numeric).map(column).collect();
        Ok(Self { layout, columns, decimal: None })
    }

    fn push(&mut self, line: usize, text: &str) -> Result<()> {
        let mut cells = self.layout.separator.split(text);
        let expected = self.columns.len();
        while cells.len() > expected && cells.last().is_some_and(|cell| cell.is_empty()) {
            cells.pop();
        }
        let repeats_header = self.layout.names.as_ref().is_some_and(|names| names.iter().eq(&cells));
        if repeats_header || (is_comment(text) && (self.layout.numeric[0] || cells.len() != expected)) {
            return Ok(());
        }
        ensure!(cells.len() == expected, "line {line} has {} values where {expected} are expected", cells.len());
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            match column {
                Column::Words(_, words) => words.push(cell.into_owned()),
                Column::Numbers(field) if is_missing(&cell) => field.push(f64::NAN),
                Column::Numbers(field) => {
                    let Some((value, mark)) = cells::number(&cell) else {
                        bail!("line {line}: `{cell:.40}` in column `{}` is not a plain number", field.name)
                    };
                    if let Some(mark) = mark {
                        let (first, usual) = *self.decimal.get_or_insert((line, mark));
                        ensure!(
                            mark == usual,
                            "line {line}: `{cell}` has another decimal mark than a number in line {first}; \
                             use one mark throughout, and no thousands separators"
                        );
                    }
                    field.push(value);
                }
            }
        }
        Ok(())
    }

    fn finish(self, pts: bool) -> Result<PointCloud> {
        let (mut fields, mut words) = (Vec::new(), Vec::new());
        for column in self.columns {
            match column {
                Column::Numbers(field) => {
                    fields.push(field.narrowed(&[Scalar::U8, Scalar::U16, Scalar::I32]).unwrap_or(field));
                }
                Column::Words(name, column) => words.push((name, column)),
            }
        }
        let named = self.layout.names.is_some();
        let mut cloud = PointCloud::from_fields(if named { fields } else { name_columns(fields, pts) })?;
        cloud.source.names = self.layout.names;
        cloud.source.words = words;
        Ok(cloud)
    }
}

/// Names the columns of a table without a header by convention. The rest are `column4`, `column5` and so on.
pub fn name_columns(mut columns: Vec<Field>, pts: bool) -> Vec<Field> {
    let is_byte = |field: &Field| field.values().all(|value| Scalar::U8.holds(value));
    let usual: &[&str] = match columns.len() {
        4 => &["x", "y", "z", "intensity"],
        7 if pts => &["x", "y", "z", "intensity", "red", "green", "blue"],
        6.. if columns[3..6].iter().all(is_byte) => &["x", "y", "z", "red", "green", "blue"],
        _ => &["x", "y", "z"],
    };
    for (index, column) in columns.iter_mut().enumerate() {
        column.name = usual.get(index).map_or(format!("column{}", index + 1), |&name| name.to_owned());
    }
    columns
}

/// The metres in each unit that the name of an axis may state, and its spellings.
const UNITS: [(f64, &[&str]); 5] = [
    (1.0, &["m", "metres", "meters"]),
    (0.01, &["cm"]),
    (0.001, &["mm"]),
    (crate::units::FOOT, &["ft", "feet"]),
    (crate::units::US_SURVEY_FOOT, &["usft", "ftus"]),
];

/// Names for the axes that state `units`, unless those are metres or have no spelling.
pub fn axis_names(units: Units) -> [String; 3] {
    let spell = |metres: f64| UNITS.iter().find(|unit| (unit.0 - metres).abs() < 1e-9).map(|unit| unit.1[0]);
    let stated = match units {
        Units::Length { horizontal, vertical } if units != Units::METRES => spell(horizontal).zip(spell(vertical)),
        _ => None,
    };
    match stated {
        Some((across, up)) => [format!("x ({across})"), format!("y ({across})"), format!("z ({up})")],
        None => ["x", "y", "z"].map(String::from),
    }
}

/// The units that the names of the axes give away, as `longitude` and `X (ft)` do.
pub fn units_in_names(x: &str, z: &str) -> Units {
    let length = |name: &str| {
        let stated = plain_name(name.split_once(['(', '['])?.1);
        UNITS.iter().find(|unit| unit.1.contains(&stated.as_str())).map(|unit| unit.0)
    };
    match (length(x), length(z)) {
        _ if plain_name(x).starts_with("lon") || x.contains("deg") => Units::Degrees,
        (Some(horizontal), vertical) => Units::Length { horizontal, vertical: vertical.unwrap_or(horizontal) },
        (None, vertical) => vertical.map_or(Units::Unstated, Units::uniform),
    }
}
