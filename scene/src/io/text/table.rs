//! From the cells of a text file to a cloud.

use csv::ByteRecord;

use super::cells::{is_word, number, plain_number, text};
use super::layout::Layout;
use super::numbers::{self, Complaint, Marks};
use crate::carried::{Column, Origin, Role};
use crate::error::{bail, ensure};
use crate::io::columns;
use crate::names::{find_axes, free_name, stated_unit};
use crate::{Error, Field, PointCloud, Result, Units};

pub struct Table {
    pub layout: Layout,
    pub columns: Vec<ByteRecord>,
    /// The line that each row starts in.
    pub lines: Vec<usize>,
    /// Whether the first row starts with a quote.
    pub starts_quoted: bool,
}

impl Table {
    /// A column is a field if all of it is numbers. The axes have to be.
    pub fn into_cloud(mut self, pts: bool, stated: &[String]) -> Result<PointCloud> {
        let is_padding = |cells: &ByteRecord| cells.iter().all(|cell| cell.trim_ascii().is_empty());
        while self.columns.len() > self.layout.required.max(stated.len()) && self.columns.last().is_some_and(is_padding)
        {
            self.columns.pop();
        }
        let mut parsed: Vec<_> = self.columns.iter().map(numbers::parse).collect();
        let mut notes = Vec::new();
        let names =
            self.names(&parsed.iter().map(|field| field.as_ref().ok()).collect::<Vec<_>>(), pts, stated, &mut notes)?;
        let Some(axes) = find_axes(&names) else { bail!("no columns are named x, y and z: {}", columns::ADVICE) };
        let describe = |column: usize, Complaint { row, cause }: &Complaint| {
            let (line, cell) = (self.lines[*row], text(&self.columns[column][*row]));
            format!("line {line}: `{cell:.40}` in column `{}` {cause}", names[column])
        };
        if let Some(damage) = axes.iter().find_map(|&axis| Some(describe(axis, parsed[axis].as_ref().err()?))) {
            bail!("{damage}");
        }
        let separator = self.layout.separator;
        let marks = Marks::default().with(&axes.map(|axis| &self.columns[axis]), separator);
        let marks = marks.map_err(|(axis, complaint)| Error::Invalid(describe(axes[axis], &complaint)))?;

        let mut roles = Vec::new();
        for (index, (cells, parsed)) in self.columns.iter().zip(&mut parsed).enumerate() {
            if let (Ok(_), Err((_, complaint))) = (&parsed, marks.with(&[cells], separator)) {
                *parsed = Err(complaint);
            }
            roles.push(match (axes.iter().position(|&axis| axis == index), parsed) {
                (Some(axis), _) => Role::Axis(axis),
                (None, Ok(_)) => Role::Numbers,
                (None, Err(complaint)) => Role::Words(describe(index, complaint)),
            });
        }
        let fields = parsed.into_iter().zip(&names).filter_map(|(field, name)| Some(field.ok()?.renamed(name)));
        let mut cloud = PointCloud::from_fields(fields.collect())?;
        cloud.take_units(self.units(&names, axes));
        cloud.carried.notes = notes;
        cloud.carried.names = (self.layout.headings.is_some() || !stated.is_empty()).then(|| names.clone());

        let mut headings = self.layout.headings.filter(|_| stated.is_empty()).into_iter().flatten();
        let column = |((name, cells), role): ((String, ByteRecord), Role)| {
            let heading = headings.next().filter(|heading| !heading.is_empty()).unwrap_or(name.clone().into_bytes());
            let plain = |cell| plain_number(cell).into_owned();
            let is_plain = cells.as_slice().iter().all(|&byte| byte.is_ascii_graphic() && byte != b',');
            let as_it_is = is_plain || matches!(role, Role::Words(_));
            Column { name, heading, cells: if as_it_is { cells } else { cells.iter().map(plain).collect() }, role }
        };
        cloud.carried.origin = Origin::Text(names.into_iter().zip(self.columns).zip(roles).map(column).collect());
        Ok(cloud)
    }

    /// A distinct name for each column: from the user, the header or convention.
    fn names(
        &self,
        fields: &[Option<&Field>],
        pts: bool,
        stated: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Vec<String>> {
        let given: Vec<String> = match &self.layout.headings {
            _ if !stated.is_empty() => columns::check_stated(stated, fields.len()).map(|()| stated.to_vec())?,
            Some(headings) => {
                let (line, width) = (self.layout.first_line, self.layout.width);
                let explained = !self.layout.row_names || self.starts_with_row_names(fields);
                ensure!(explained, "line {line} has {width} values where {} are expected", width - 1);
                headings.iter().take(fields.len()).map(|heading| text(heading).into()).collect()
            }
            None => {
                let numbered = self.starts_with_names(fields) || columns::starts_with_point_numbers(fields)?;
                notes.extend(numbered.then(|| columns::NUMBERED.into()));
                columns::by_convention(fields, numbered.into(), pts)
            }
        };
        let (mut names, mut taken) = (Vec::new(), hashbrown::HashSet::new());
        for (index, name) in given.into_iter().enumerate() {
            let name = if name.is_empty() { columns::unnamed(index) } else { name };
            names.push(free_name(&name, |name| taken.contains(name)));
            taken.insert(names[index].clone());
        }
        Ok(names)
    }

    /// Whether the first column has names such as `BM1`, rather than an x that is damaged.
    fn starts_with_names(&self, fields: &[Option<&Field>]) -> bool {
        let &[None, Some(second), _, _, ..] = fields else { return false };
        let first = || self.columns[0].iter();
        first().all(is_word) || (columns::has_fractions(second) && first().filter_map(number).all(|n| n.fract() == 0.0))
    }

    /// Whether the column that the header has no name for is the first. R quotes its row names and no numbers.
    fn starts_with_row_names(&self, fields: &[Option<&Field>]) -> bool {
        let counts = |first: &Field| first.points() > 2 && first.values().zip(1..).all(|(n, row)| n == f64::from(row));
        match fields[0] {
            None => self.columns[0].iter().all(is_word),
            Some(first) => !columns::has_fractions(first) && (self.starts_quoted || counts(first)),
        }
    }

    fn units(&self, names: &[String], axes: [usize; 3]) -> Result<Units> {
        let in_names = axes.map(|axis| stated_unit(&names[axis]));
        let in_header = self.layout.headings.iter().map(|all| axes.map(|axis| stated_unit(&text(&all[axis]))));
        let in_rows = self.layout.unit_rows.iter().map(|row| axes.map(|axis| Some(text(row.get(axis)?).into())));
        Units::stated([in_names].into_iter().chain(in_header).chain(in_rows).chain(self.layout.remarks.clone()))
    }
}
