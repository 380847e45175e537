//! Splitting a line into cells, and reading a cell as a number.

use std::borrow::Cow;

use csv::ByteRecord;
use csv_core::ReadFieldResult;

/// A space stands for any run of spaces and tabs. Commas come late, because they may be decimal marks.
pub const SEPARATORS: [u8; 5] = *b";\t|, ";

pub struct Splitter {
    separator: u8,
    parser: csv_core::Reader,
    line: Vec<u8>,
    cell: Vec<u8>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { separator, parser, line: Vec::new(), cell: Vec::new() }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Puts the cells of a line into `cells`, without their quotes. False if the line ends inside quotes.
    pub fn split_into(&mut self, line: &[u8], cells: &mut ByteRecord) -> bool {
        let spaces = self.separator == b' ';
        let padding = line.iter().rev().take_while(|&&byte| byte != self.separator && byte.is_ascii_whitespace());
        let line = if spaces { line.trim_ascii() } else { &line[..line.len() - padding.count()] };
        self.line.clear();
        self.line.extend(line.iter().map(|&byte| if spaces && byte == b'\t' { b' ' } else { byte }).chain([b'\n']));
        self.cell.resize(self.line.len(), 0);
        self.parser.reset();
        cells.clear();
        let mut rest = self.line.as_slice();
        loop {
            let indent = rest.iter().take_while(|&&byte| byte == b' ').count();
            if spaces || rest.get(indent) == Some(&b'"') {
                rest = &rest[indent..];
            }
            let (result, read, written) = self.parser.read_field(rest, &mut self.cell);
            cells.push_field(&self.cell[..written]);
            match result {
                ReadFieldResult::Field { record_end: false } => rest = &rest[read..],
                ReadFieldResult::Field { record_end: true } => return true,
                _ => return line.is_empty(),
            }
        }
    }

    pub fn split(&mut self, line: &[u8]) -> ByteRecord {
        let mut cells = ByteRecord::new();
        self.split_into(line, &mut cells);
        cells
    }
}

/// A cell or a line as text to look at. What is copied into an output stays bytes.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.trim_ascii())
}

/// A number with a decimal point and a plain minus sign, whichever it had.
pub fn plain_number(cell: &[u8]) -> Cow<'_, str> {
    match text(cell) {
        cell if cell.is_ascii() && !cell.contains(',') => cell,
        cell => cell.trim().replace(',', ".").replace('\u{2212}', "-").into(),
    }
}

pub fn number(cell: &[u8]) -> Option<f64> {
    plain_number(cell).parse().ok().filter(|_| !cell.ends_with(b","))
}

pub fn is_missing(cell: &[u8]) -> bool {
    ["", "na", "n/a", "#n/a", "null"].iter().any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

pub fn is_word(cell: &[u8]) -> bool {
    number(cell).is_none() && !is_missing(cell)
}

/// The number of cells up to the last that is not empty.
pub fn filled<'a>(cells: impl IntoIterator<Item = &'a [u8]>) -> usize {
    cells.into_iter().enumerate().filter(|(_, cell)| !cell.trim_ascii().is_empty()).last().map_or(0, |(k, _)| k + 1)
}

/// Whether a line has nothing but separators, as a spreadsheet's empty rows do.
pub fn is_blank(line: &[u8]) -> bool {
    text(line).chars().all(|c| c.is_whitespace() || matches!(c, ',' | ';' | '|' | '"' | '\u{1a}'))
}

/// A row that starts with one of a spreadsheet's error values is a damaged point, not a comment.
pub fn is_comment(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
    let line = line.trim_ascii_start();
    (line.starts_with(b"#") && !ERRORS.iter().any(|error| line.starts_with(error.as_bytes())))
        || line.starts_with(b"//")
}
