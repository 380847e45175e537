//! Finding where the points of a text file start, and what its columns are.

use csv::ByteRecord;

use super::cells::{SEPARATORS, Splitter, filled, is_comment, is_word, number, text};
use super::header::{Header, Statement, remark_on_units, row_of_units};
use crate::Result;
use crate::error::{bail, ensure};
use crate::io::columns::ADVICE;
use crate::limits::TITLE_LINES;
use crate::names::stated_unit;

/// A line that is not blank, with its number.
pub type Line = (usize, Vec<u8>);

#[derive(Default)]
pub struct Layout {
    pub separator: u8,
    /// The number of the line with the first point.
    pub first_line: usize,
    pub first_row: ByteRecord,
    pub headings: Option<Vec<Vec<u8>>>,
    /// Whether the header lacks a name for the first column, as R's does.
    pub row_names: bool,
    /// A row has this many cells, of which it may leave out those from `required` on.
    pub width: usize,
    pub required: usize,
    /// The rows above the points that may hold a unit for each column.
    pub unit_rows: Vec<ByteRecord>,
    pub remarks: Vec<Statement>,
}

impl Layout {
    /// The layout of a file that starts with `head`. If the user has `named` the columns, any header will do.
    pub fn of(head: &[Line], named: bool) -> Result<Self> {
        let mut search = Search { splitters: SEPARATORS.map(Splitter::new).into(), named, leading_words: false };
        let head = search.join_quoted(head);
        // A row that starts with a word is a title, unless the file makes no sense that way.
        search.run(&head).or_else(|error| Search { leading_words: true, ..search }.run(&head).map_err(|_| error))
    }

    /// The layout of a file that has x, y and z and no points.
    pub fn empty() -> Self {
        Self { separator: b' ', first_line: usize::MAX, width: 3, required: 3, ..Self::default() }
    }

    fn with_headings(self, headings: Vec<Vec<u8>>) -> Self {
        let (width, required) = (headings.len(), filled(headings.iter().map(Vec::as_slice)));
        Self { width, required, headings: Some(headings), ..self }
    }
}

struct Search {
    splitters: Vec<Splitter>,
    named: bool,
    leading_words: bool,
}

impl Search {
    /// Makes one line of those that a quoted cell runs over.
    fn join_quoted(&mut self, mut head: &[Line]) -> Vec<Line> {
        let mut is_closed = |line: &[u8]| {
            let mut splitters = self.splitters.iter_mut().filter(|splitter| splitter.separator() != b' ');
            is_comment(line) || !line.contains(&b'"') || splitters.all(|s| s.split_into(line, &mut ByteRecord::new()))
        };
        let mut joined = Vec::new();
        while let Some(&(number, _)) = head.first() {
            let first = |count: usize| head[..count].iter().flat_map(|line| &line.1).copied().collect::<Vec<u8>>();
            let count = (1..=head.len().min(20)).find(|&count| is_closed(&first(count))).unwrap_or(1);
            joined.push((number, first(count)));
            head = &head[count..];
        }
        joined
    }

    fn run(&mut self, head: &[Line]) -> Result<Layout> {
        // The last header so far, and its place.
        let mut header = None;
        for (index, line) in head.iter().enumerate() {
            ensure!(index <= TITLE_LINES, "the first {TITLE_LINES} lines hold no row of x, y and z");
            if let Some(layout) = self.starting_at(line, &head[..index], header.as_ref())? {
                return Ok(layout);
            }
            // A remark under the real header does not replace it.
            if header.as_ref().is_none_or(|&(at, _): &(usize, _)| is_comment(&head[at].1) || !is_comment(&line.1)) {
                header = Header::parse(&line.1, &mut self.splitters).map(|header| (index, header)).or(header);
            }
        }
        match (header, head.last()) {
            (Some((at, header)), _) if at + 1 == head.len() => Ok(Layout::empty().with_headings(header.headings)),
            (_, Some((number, line))) => {
                bail!("there is no row of x, y and z; line {number} reads `{:.60}`", text(line))
            }
            (_, None) => bail!("the file is empty"),
        }
    }

    /// The separator under which a line looks most like a row of numbers, if it looks like one at all.
    fn best_splitter(&mut self, line: &[u8]) -> Option<&mut Splitter> {
        let scored = self.splitters.iter_mut().filter_map(|splitter| {
            let cells = splitter.split(line);
            let numbers = cells.iter().filter_map(number).count();
            (numbers >= 2).then(|| ((numbers < 3, cells.iter().any(is_word)), splitter))
        });
        scored.min_by_key(|(flaws, _)| *flaws).map(|(_, splitter)| splitter)
    }

    /// The layout, if `line` is the first row of points.
    fn starting_at(&mut self, line: &Line, above: &[Line], header: Option<&(usize, Header)>) -> Result<Option<Layout>> {
        let (named, leading_words) = (self.named, self.leading_words);
        let Some(splitter) = self.best_splitter(&line.1).filter(|_| !is_comment(&line.1)) else { return Ok(None) };
        let (separator, cells) = (splitter.separator(), splitter.split(&line.1));
        let mut layout = Layout {
            separator,
            first_line: line.0,
            first_row: cells.clone(),
            width: cells.len(),
            required: filled(&cells),
            remarks: header.iter().map(|(_, header)| [(); 3].map(|()| header.unit.clone())).collect(),
            ..Layout::default()
        };
        layout.remarks.extend(above.iter().filter_map(|(_, line)| remark_on_units(line)));

        layout.unit_rows = above.iter().filter_map(|(_, line)| row_of_units(line, splitter)).collect();

        // A sentence that mentions x y z says no more than is assumed anyway.
        let is_remark = |&&(at, ref header): &&(usize, Header)| {
            let (names, [x, y, z]) = (header.headings.len(), header.axes);
            let misfits = names > cells.len() || (names < filled(&cells) && is_comment(&above[at].1));
            header.is_prose && misfits && [y, z] == [x + 1, x + 2]
        };
        let between = &above[header.map_or(0, |(at, _)| at + 1)..];
        let between = || between.iter().filter(|(_, line)| !is_comment(line));
        if let Some((_, header)) = header.filter(|header| !is_remark(header)) {
            layout.row_names = filled(&cells) == header.headings.len() + 1;
            let unnamed = layout.row_names.then(Vec::new);
            layout = layout.with_headings(unnamed.into_iter().chain(header.headings.clone()).collect());
            let rows = between().map(|(_, line)| splitter.split(line));
            layout.unit_rows.extend(rows.filter(|row| (3..=cells.len()).contains(&row.len())));
        } else {
            let follows_name = cells.iter().skip(1).take(3).filter_map(number).count() == 3;
            if is_word(&cells[0]) && !(leading_words && (follows_name || named)) {
                return Ok(None);
            }
            let columns = layout.required;
            ensure!(columns >= 3, "the row `{:.60}` has {columns} values, and a point needs x, y and z", text(&line.1));
            if let Some((_, header)) = header {
                layout.remarks.push(header.axes.map(|axis| stated_unit(&text(&header.headings[axis]))));
            }
            // Words above three columns do no harm. Above more, they may say that x is not the first.
            if let Some((number, line)) = between().next_back().filter(|line| !named && Some(*line) == above.last()) {
                let names = splitter.split(line).iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
                let is_title = names != columns
                    || (separator == b' ' && columns == 3)
                    || remark_on_units(line).is_some()
                    || !layout.unit_rows.is_empty();
                ensure!(
                    is_title,
                    "line {number}: the header `{:.80}` does not name columns x, y and z: {ADVICE}",
                    text(line)
                );
            }
        }
        // What lies between the header and this row must not be a damaged point.
        for (at, line) in between() {
            let cells = splitter.split(line);
            let fits = (layout.required..=layout.width).contains(&cells.len());
            let is_point = fits && cells.iter().take(2).any(|cell| number(cell).is_some());
            let is_title = layout.headings.is_none() && separator == b' ' && !line.contains(&b'.');
            ensure!(is_title || !is_point, "line {at}: `{:.80}` is not a row of numbers", text(line));
        }
        Ok(Some(layout))
    }
}
