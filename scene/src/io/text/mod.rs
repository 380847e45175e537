//! Tables of text as programs, spreadsheets and people write them.

mod cells;
mod header;
mod layout;
mod numbers;
mod table;

use std::io::{BufRead, Seek};

use csv::ByteRecord;

use self::cells::{Splitter, filled, is_blank, is_comment, is_word, number, text};
pub use self::header::remark_on_units;
use self::layout::{Layout, Line};
use self::table::Table;
use super::Input;
use super::lines::{Lines, decoded};
use crate::error::{bail, ensure};
use crate::{PointCloud, Result, limits};

/// Reads a table. In a `.pts` file, a row with a single number announces how many points follow.
pub fn read(mut input: Input, pts: bool, stated: &[String]) -> Result<PointCloud> {
    let head = read_head(&mut input, pts)?;
    let layout = if pts && head.is_empty() && input.length > 0 {
        Layout::empty()
    } else {
        Layout::of(&head, !stated.is_empty())?
    };
    let (width, limit) = (layout.width, limits::VALUES_PER_POINT);
    ensure!(width <= limit, "{width} values per point are more than the limit of {limit}");
    read_rows(Lines::new(decoded(input.reader)), layout, pts)?.into_cloud(pts, stated)
}

/// Whether a file starts like a table of points.
pub fn is_table(mut input: Input) -> bool {
    read_head(&mut input, false).and_then(|head| Layout::of(&head, true)).is_ok()
}

fn announced_points(line: &[u8], pts: bool) -> Option<u32> {
    pts.then(|| text(line).parse().ok()).flatten()
}

/// Enough lines to reach the end of the first row.
fn read_head(input: &mut Input, pts: bool) -> Result<Vec<Line>> {
    let (mut lines, mut head) = (Lines::new(decoded(&mut input.reader)), Vec::new());
    while head.len() < 2 * limits::TITLE_LINES
        && let Some((number, line)) = lines.next()?
    {
        if !is_blank(line) && announced_points(line, pts).is_none() {
            head.push((number, line.to_vec()));
        }
    }
    drop(lines);
    input.reader.rewind()?;
    Ok(head)
}

fn read_rows(mut lines: Lines<impl BufRead>, layout: Layout, pts: bool) -> Result<Table> {
    let (mut splitter, mut cells) = (Splitter::new(layout.separator), ByteRecord::new());
    let starts_with_words = layout.first_row.get(0).is_some_and(is_word);
    let (mut columns, mut starts) = (vec![ByteRecord::new(); layout.width], Vec::new());
    let (mut announced, mut starts_quoted) = (None, false);
    while let Some((start, line)) = lines.next()? {
        if let Some(count) = announced_points(line, pts) {
            *announced.get_or_insert(0) += u64::from(count);
            continue;
        }
        if start < layout.first_line || is_blank(line) {
            continue;
        }
        let closed = splitter.split_into(line, &mut cells);
        // Among names, `#12` is one more.
        if is_comment(line) && !(starts_with_words && cells.len() == layout.width && is_point(&cells, &layout)) {
            continue;
        }
        starts_quoted |= starts.is_empty()
            && line.starts_with(b"\"")
            && line.iter().filter(|&&b| b == b'"').count() < 2 * cells.len();
        if !closed {
            let row = (start, line.to_vec());
            cells = finish_quoted(row, &mut lines, &mut splitter, &layout)?;
        }
        if layout.headings.as_ref().is_some_and(|headings| repeats(headings, &cells)) {
            continue;
        }
        let (found, expected) = (cells.len(), layout.required);
        let fits = found >= expected && (found <= layout.width || filled(&cells) <= layout.width);
        ensure!(fits, "line {start} has {found} values where {expected} are expected");
        columns.iter_mut().enumerate().for_each(|(k, column)| column.push_field(cells.get(k).unwrap_or_default()));
        starts.push(start);
    }
    if let Some(announced) = announced {
        ensure!(announced == starts.len() as u64, "the file announces {announced} points but has {}", starts.len());
    }
    Ok(Table { layout, columns, lines: starts, starts_quoted })
}

/// Files that were joined end to end repeat their header.
fn repeats<'a>(headings: &'a [Vec<u8>], cells: &'a ByteRecord) -> bool {
    let is_name = |name: &&[u8]| !name.is_empty();
    headings.iter().map(Vec::as_slice).filter(is_name).eq(cells.iter().map(<[u8]>::trim_ascii).filter(is_name))
}

fn is_point(cells: &ByteRecord, layout: &Layout) -> bool {
    cells.len() >= layout.required && cells.iter().filter_map(number).count() >= 3
}

/// The cells of a row whose first line ends inside quotes. A stray quote must not swallow the points after it.
fn finish_quoted(
    (start, mut row): Line,
    lines: &mut Lines<impl BufRead>,
    splitter: &mut Splitter,
    layout: &Layout,
) -> Result<ByteRecord> {
    let stands_alone = |line: &[u8], splitter: &mut Splitter| {
        let unquoted: Vec<u8> = line.iter().map(|&byte| if byte == b'"' { b'_' } else { byte }).collect();
        is_point(&splitter.split(&unquoted), layout)
    };
    let (first_stands_alone, mut cells) = (stands_alone(&row, splitter), ByteRecord::new());
    for _ in 1..limits::QUOTED_LINES {
        let Some((at, line)) = lines.next()?.filter(|_| row.len() <= limits::TEXT_BYTES) else { break };
        let swallows = first_stands_alone && stands_alone(line, splitter);
        ensure!(!swallows, "line {start} opens a quote that takes in the point in line {at}: close or double it");
        row.extend(line);
        if line.contains(&b'"') && splitter.split_into(&row, &mut cells) {
            return Ok(cells);
        }
    }
    bail!("line {start} opens a quote that is not closed within {} lines", limits::QUOTED_LINES)
}
