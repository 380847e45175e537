//! What the lines above the points say about columns and units.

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
        let line = &line[line.iter().position(|byte| !b"#/ ".contains(byte))?..];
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

/// The statement in a title such as `Vertical units: feet` or `# coordinates in mm`.
pub fn remark_on_units(line: &[u8]) -> Option<Statement> {
    const UNITS: [&str; 2] = ["unit", "units"];
    const ACROSS: [&str; 2] = ["horizontal", "xy"];
    const UP: [&str; 6] = ["vertical", "z", "height", "heights", "elevation", "elevations"];
    const BOTH: [&str; 9] = ["coordinate", "coordinates", "linear", "length", "distance", "xyz", "all", "the", "are"];
    let line = text(line).replace('"', "");
    let (subject, unit) = line.split_once([':', '=', ',', ';', '\t']).or(line.split_once(" in "))?;
    let (subject, unit) = (words(subject), unit.trim_matches([' ', ',', ';', '\t', '.']));
    let has = |list: &[&str]| subject.iter().any(|word| list.contains(&word.as_str()));
    let known = [&UNITS[..], &ACROSS, &UP, &BOTH].concat();
    let on_topic = !subject.is_empty() && subject.iter().all(|word| known.contains(&word.as_str()));
    let [across, up] = [!has(&UP), !has(&ACROSS)].map(|meant| meant.then(|| unit.to_owned()));
    (on_topic && (has(&UNITS) || is_unit(&words(unit)))).then(|| [across.clone(), across, up])
}
