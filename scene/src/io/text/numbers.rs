//! Columns of cells as numbers.

use csv::ByteRecord;

use super::cells::{is_missing, number, text};
use crate::field::EXACT_INTEGERS;
use crate::{Field, Scalar};

/// A row whose cell cannot be taken for a number, and why.
pub struct Complaint {
    pub row: usize,
    pub cause: &'static str,
}

/// The cells as a field without a name, in a type that holds them exactly.
pub fn parse(cells: &ByteRecord) -> Result<Field, Complaint> {
    let mut field = Field::empty("", Scalar::F64, 1);
    for (row, cell) in cells.iter().enumerate() {
        let value = number(cell).or_else(|| is_missing(cell).then_some(f64::NAN));
        field.push(value.ok_or_else(|| Complaint { row, cause: why_no_number(cell) })?);
    }
    if field.values().any(|value| value.abs() >= EXACT_INTEGERS) {
        let exact = integers::<i64>(cells).or_else(|| integers::<u64>(cells));
        return Ok(exact.unwrap_or(field));
    }
    Ok(field.compact())
}

fn why_no_number(cell: &[u8]) -> &'static str {
    match text(cell).replace(|c: char| c.is_whitespace() || ".,'’".contains(c), "").parse::<i64>() {
        Ok(_) => "is not a plain number: save the file without thousands separators",
        Err(_) => "is not a plain number",
    }
}

fn integers<T: crate::Value + std::str::FromStr>(cells: &ByteRecord) -> Option<Field> {
    let values: Option<Vec<T>> = cells.iter().map(|cell| text(cell).parse().ok()).collect();
    Some(Field::new("", values?))
}

/// What some columns show about the file's decimal mark.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// The first row that has a mark, and the mark.
    first: Option<(usize, u8)>,
    /// Some mark stands where no thousands separator could.
    proven: bool,
    /// Some whole number is too small to have a thousands separator.
    small_whole: bool,
}

impl Marks {
    /// Takes in some more columns. A complaint comes with the place of its column among them.
    pub fn with(mut self, columns: &[&ByteRecord], separator: u8) -> Result<Self, (usize, Complaint)> {
        let mut first_column = 0;
        for (column, cells) in columns.iter().enumerate() {
            for (row, cell) in cells.iter().enumerate().filter(|(_, cell)| !is_missing(cell)) {
                let digits = |part: &[u8]| part.iter().filter(|byte| byte.is_ascii_digit()).count();
                let Some(at) = cell.iter().position(|byte| matches!(byte, b'.' | b',')) else {
                    self.small_whole |= (1..=3).contains(&digits(cell));
                    continue;
                };
                if self.first.is_none() {
                    first_column = column;
                }
                if self.first.get_or_insert((row, cell[at])).1 != cell[at] {
                    let cause =
                        "has another decimal mark than the numbers before: use one, and no thousands separators";
                    return Err((column, Complaint { row, cause }));
                }
                let (before, after) = (&cell[..at], cell[at + 1..].trim_ascii());
                let leads = before.iter().find(|byte| byte.is_ascii_digit()).is_some_and(|&digit| digit != b'0');
                self.proven |= !(leads && digits(before) <= 3 && after.len() == 3 && digits(after) == 3);
            }
        }
        match self.first {
            Some((row, mark)) if self.may_separate_thousands(mark, separator) => {
                let cause = "may have a decimal mark or a thousands separator: save the file without thousands \
                             separators, with commas between the cells and points in the numbers";
                Err((first_column, Complaint { row, cause }))
            }
            first => Ok(Self { proven: first.is_some(), ..self }),
        }
    }

    /// Where commas separate cells, they seldom mark decimals. Where semicolons do, points seldom do.
    fn may_separate_thousands(&self, mark: u8, separator: u8) -> bool {
        !self.proven && (mark == separator || (self.small_whole && (mark == b',' || separator == b';')))
    }
}
