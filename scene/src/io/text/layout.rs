//! Finding where the points of a text file start, and what its columns are.

use super::cells::{Separator, is_comment, is_missing, number};
use crate::Result;
use crate::error::{bail, ensure};
use crate::field::find_name;
use crate::limits::TITLE_LINES;

pub struct Layout {
    pub separator: Separator,
    pub names: Option<Vec<String>>,
    /// For each column, whether it holds numbers rather than words.
    pub numeric: Vec<bool>,
}

impl Layout {
    /// The layout, if `line` is the first row of points. `above` has the numbered lines before it.
    pub fn detect(line: &str, above: &[(usize, String)]) -> Result<Option<Self>> {
        ensure!(above.len() <= TITLE_LINES, "the first {TITLE_LINES} lines hold no row of x, y and z");
        if is_comment(line) {
            return Ok(None);
        }
        let numbers = |separator: Separator| separator.split(line).iter().filter(|c| number(c).is_some()).count();
        let whole = |separator: Separator| separator.split(line).iter().all(|c| number(c).is_some() || is_missing(c));
        let candidates = Separator::ALL.into_iter().filter(|&separator| numbers(separator) >= 2);
        let Some(separator) = candidates.min_by_key(|&separator| !whole(separator)) else { return Ok(None) };
        let cells = separator.split(line);

        let (names, columns) = match above.iter().rev().find_map(|(_, line)| header(line)) {
            Some(names) => {
                // Axes are numbers whatever this row says, so that damage in it is reported.
                let axes = axes(&names).unwrap_or_default();
                let is_word = |k: usize| cells.get(k).is_some_and(|c| number(c).is_none() && !is_missing(c));
                let numeric = (0..names.len()).map(|k| axes.contains(&k) || !is_word(k)).collect();
                (Some(names), numeric)
            }
            None if number(&cells[0]).is_none() && !is_missing(&cells[0]) => return Ok(None),
            None => {
                let columns = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
                ensure!(columns >= 3, "the row `{line:.60}` has {columns} values, and a point needs x, y and z");
                // Words above three columns do no harm. Above more, they may say that x is not the first.
                if let Some((number, text)) = above.last().filter(|(_, text)| !is_comment(text)) {
                    let names = separator.split(text).iter().filter(|cell| !cell.is_empty()).count();
                    let is_title = names != columns || (separator == Separator::Spaces && columns == 3);
                    ensure!(is_title, "line {number}: the header `{text:.80}` does not name columns x, y and z");
                }
                (None, vec![true; columns])
            }
        };
        // What lies between the header and this row must not be a damaged point.
        for (line, text) in above.iter().rev().take_while(|(_, text)| header(text).is_none()) {
            let cells = separator.split(text);
            let is_point = cells.len() == columns.len() && cells.iter().take(2).any(|cell| number(cell).is_some());
            let is_title = names.is_none() && separator == Separator::Spaces && cells.iter().all(|c| !c.contains('.'));
            ensure!(is_comment(text) || is_title || !is_point, "line {line}: `{text:.80}` is not a row of numbers");
        }
        Ok(Some(Self { separator, names, numeric: columns }))
    }

    /// The layout of a file that has a header, or a count of zero, and no points.
    pub fn without_rows(lines: &[(usize, String)], announced_none: bool) -> Result<Self> {
        match lines.last().and_then(|(_, line)| header(line)) {
            Some(names) => {
                Ok(Self { separator: Separator::Spaces, numeric: vec![true; names.len()], names: Some(names) })
            }
            None if announced_none => Ok(Self { separator: Separator::Spaces, numeric: vec![true; 3], names: None }),
            None => match lines.last() {
                Some((number, line)) => bail!("there is no row of x, y and z; line {number} reads `{line:.60}`"),
                None => bail!("the file is empty"),
            },
        }
    }
}

/// The column names in a line, if x, y and z are among them. CloudCompare and NumPy write them as a comment.
fn header(line: &str) -> Option<Vec<String>> {
    let line = line.trim_start_matches(['#', '/', ' ']);
    Separator::ALL.into_iter().find_map(|separator| {
        let mut names: Vec<String> = Vec::new();
        for cell in separator.split(line) {
            match names.last_mut() {
                Some(name) if separator == Separator::Spaces && cell.starts_with(['(', '[']) => name.push_str(&cell),
                _ => names.push(cell.into_owned()),
            }
        }
        names.truncate(names.iter().rposition(|name| !name.is_empty())? + 1);
        axes(&names).map(|_| names)
    })
}

fn axes(names: &[String]) -> Option<[usize; 3]> {
    let find = |axis| find_name(names.iter().map(String::as_str), axis);
    Some([find("x")?, find("y")?, find("z")?])
}
