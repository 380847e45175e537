//! Splitting a line into cells, and reading a cell as a number.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    Character(char),
    Spaces,
}

impl Separator {
    /// Commas come late, because they may be decimal marks between other separators.
    pub const ALL: [Self; 5] =
        [Self::Character(';'), Self::Character('\t'), Self::Character('|'), Self::Character(','), Self::Spaces];

    /// The cells of a line, trimmed and without their quotes.
    pub fn split(self, line: &str) -> Vec<Cow<'_, str>> {
        match self {
            Self::Spaces if !line.contains('"') => line.split_whitespace().map(Cow::from).collect(),
            Self::Spaces => split_quoted(line, char::is_whitespace).filter(|cell| !cell.is_empty()).collect(),
            Self::Character(separator) => split_quoted(line, move |c| c == separator).collect(),
        }
    }
}

fn split_quoted(line: &str, separates: impl Fn(char) -> bool) -> impl Iterator<Item = Cow<'_, str>> {
    let mut quoted = false;
    let cells = line.split(move |c| {
        quoted ^= c == '"';
        !quoted && separates(c)
    });
    cells.map(str::trim).map(|cell| match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.trim().replace("\"\"", "\"").into(),
        None => cell.into(),
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

/// The number in a cell, and its decimal mark if it has one.
pub fn number(cell: &str) -> Option<(f64, Option<Decimal>)> {
    let mark = [('.', Decimal::Point), (',', Decimal::Comma)].into_iter().find(|(c, _)| cell.contains(*c));
    let value = cell.parse().or_else(|_| cell.replace(',', ".").replace('\u{2212}', "-").parse()).ok()?;
    Some((value, mark.map(|(_, mark)| mark)))
}

pub fn is_missing(cell: &str) -> bool {
    ["", "na", "n/a", "#n/a", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether a line has nothing but separators, as a spreadsheet's empty rows do.
pub fn is_blank(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || matches!(c, ',' | ';' | '|' | '"' | '\u{1a}'))
}

/// A row that starts with one of a spreadsheet's error values is a damaged point, not a comment.
pub fn is_comment(line: &str) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
    let line = line.trim_start();
    (line.starts_with('#') && !ERRORS.iter().any(|error| line.starts_with(error))) || line.starts_with("//")
}
