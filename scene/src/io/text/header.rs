//! What the lines above the points say about columns and units.

use csv::ByteRecord;

use super::cells::{Splitter, is_comment, text};
use crate::names::{find_axes, is_familiar, words};
use crate::units::is_unit;

/// What a line says about the units of x, y and z.
pub type Statement = [Option<String>; 3];

/// A line that names x, y and z. CloudCompare and NumPy write it as a comment.
pub struct Header {
    pub headings: Vec<Vec<u8>>,
    pub axes: [usize; 3],
    /// Whether it could be a sentence, whose words need not be columns.
    pub is_prose: bool,
    /// What follows the names in `# x y z in metres`.
    pub unit: Option<String>,
}

impl Header {
    pub fn parse(line: &[u8], splitters: &mut [Splitter]) -> Option<Self> {
        let commented = is_comment(line);
        let line = uncommented(line);
        let is_caption = |start: &[u8]| !start.iter().any(|byte| b",;|\t\"([".contains(byte));
        let after_caption = split_once(line, b": ").filter(|(start, _)| is_caption(start)).map(|(_, rest)| rest);
        after_caption.into_iter().chain([line]).find_map(|line| {
            let sentence = split_once(line, b" in ").filter(|_| commented).map(|(names, unit)| (names, Some(unit)));
            sentence.into_iter().chain([(line, None)]).find_map(|(names, unit)| {
                splitters.iter_mut().find_map(|splitter| Self::split(names, unit, splitter, commented))
            })
        })
    }

    fn split(line: &[u8], unit: Option<&[u8]>, splitter: &mut Splitter, commented: bool) -> Option<Self> {
        let spaces = splitter.separator() == b' ';
        let count = |heading: &[u8], brackets: &[u8]| heading.iter().filter(|byte| brackets.contains(byte)).count();
        let mut headings: Vec<Vec<u8>> = Vec::new();
        let mut open = false;
        for cell in splitter.split(line).iter().map(<[u8]>::trim_ascii) {
            match headings.last_mut() {
                Some(last) if spaces && (open || matches!(cell, [b'(' | b'[', ..])) => {
                    last.extend([b" ", cell].concat())
                }
                _ => headings.push(cell.to_vec()),
            }
            open = count(cell, b"([") + usize::from(open) > count(cell, b")]");
        }
        headings.pop_if(|last| commented && matches!(&*last.to_ascii_lowercase(), b"coordinates" | b"coords"));
        let names: Vec<_> = headings.iter().map(|heading| text(heading)).collect();
        let axes = find_axes(&names)?;
        // In `x y z diameter in cm`, the unit is that of the diameter.
        let unit = unit.filter(|_| axes.contains(&(names.len() - 1)) || is_familiar(&names[names.len() - 1]));
        Some(Self { axes, is_prose: commented || spaces, unit: unit.map(|unit| text(unit).into()), headings })
    }
}

fn split_once<'a>(line: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = line.windows(mark.len()).position(|window| window == mark)?;
    Some((&line[..at], &line[at + mark.len()..]))
}

/// The cells of a line such as `# ft ft ft`, if it is one.
pub fn row_of_units(line: &[u8], splitter: &mut Splitter) -> Option<ByteRecord> {
    let cells = splitter.split(uncommented(line));
    (cells.iter().filter(|cell| is_unit(&words(&text(cell)))).count() >= 3).then_some(cells)
}

fn uncommented(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| b"#/ ".contains(byte)).count()..]
}

/// The statement in a remark such as `Vertical units: feet`, `# coordinates are in mm` or `CRS: Oregon North (ft)`.
pub fn remark_on_units(line: &[u8]) -> Option<Statement> {
    const UNITS: [&str; 2] = ["unit", "units"];
    const POSITIONS: [&str; 6] = ["coordinate", "coordinates", "coords", "xyz", "crs", "projection"];
    const ACROSS: [&str; 4] = ["horizontal", "xy", "x", "y"];
    const UP: [&str; 6] = ["vertical", "z", "height", "heights", "elevation", "elevations"];
    const OTHERS: [&str; 12] =
        ["comment", "linear", "length", "distance", "system", "all", "the", "of", "and", "are", "given", "values"];
    let line = text(line).replace('"', "");
    let ends = line.match_indices([':', '=', ',', ';', '\t', ' ']).map(|(at, _)| at);
    // The subject is as long as it can be.
    let known = [&UNITS[..], &POSITIONS, &ACROSS, &UP, &OTHERS].concat();
    let end = ends
        .take(20)
        .take_while(|&end| words(&line[..end]).iter().all(|word| known.contains(&word.as_str())))
        .last()?;
    let (subject, rest) = (words(&line[..end]), line[end..].trim_matches([':', '=', ' ', ',', ';', '\t', '.']));
    let rest = rest.strip_prefix("in ").unwrap_or(rest);
    let has = |list: &[&str]| subject.iter().any(|word| list.contains(&word.as_str()));
    let bracketed = rest.split(['(', '[', ')', ']']).nth(1).filter(|_| has(&POSITIONS));
    let named = [Some(rest), bracketed].into_iter().flatten().find(|unit| is_unit(&words(unit)));
    let unit = named.or((has(&UNITS) && line[..=end].contains([':', '='])).then_some(rest))?;
    let [across, up] = [has(&ACROSS) || !has(&UP), has(&UP) || !has(&ACROSS)].map(|meant| meant.then(|| unit.into()));
    // A height or a distance alone may be another column.
    (has(&UNITS) || has(&POSITIONS) || has(&["x", "z", "elevations"])).then(|| [across.clone(), across, up])
}
