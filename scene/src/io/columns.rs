//! Names for the columns of a table that has none.

use crate::error::{bail, ensure};
use crate::names::find_axes;
use crate::{Field, Result, Scalar};

pub const ADVICE: &str = "name the columns with --columns";
pub const NUMBERED: &str =
    "the first column is read as point numbers, and the next three as x, y and z (see --columns)";

/// Fails unless the names that the user stated suit a table of that width.
pub fn check_stated(names: &[String], width: usize) -> Result<()> {
    ensure!(find_axes(names).is_some(), "the stated columns [{}] do not include x, y and z", names.join(", "));
    ensure!(names.len() == width, "{} columns were stated, but the file has {width}", names.len());
    Ok(())
}

/// The usual names, for positions that start at column `x`. A column of words is `None`.
pub fn by_convention(columns: &[Option<&Field>], x: usize, pts: bool) -> Vec<String> {
    let is_byte = |column: &Option<&Field>| column.is_some_and(|c| c.values().all(|value| Scalar::U8.holds(value)));
    let usual: &[&str] = match &columns[x..] {
        [_, _, _, Some(_)] => &["x", "y", "z", "intensity"],
        [_, _, _, _, _, _, _] if pts => &["x", "y", "z", "intensity", "red", "green", "blue"],
        [_, _, _, rest @ ..] if rest.len() >= 3 && rest[..3].iter().all(is_byte) => {
            &["x", "y", "z", "red", "green", "blue"]
        }
        _ => &["x", "y", "z"],
    };
    let name = |index: usize| index.checked_sub(x).and_then(|k| usual.get(k)).map_or(unnamed(index), |&n| n.into());
    (0..columns.len()).map(name).collect()
}

pub fn unnamed(index: usize) -> String {
    format!("column{}", index + 1)
}

pub fn has_fractions(column: &Field) -> bool {
    column.values().any(|value| value.fract().abs() > 0.0)
}

/// Whether the first column numbers the points. Fails if it might, but might as well be x.
pub fn starts_with_point_numbers(columns: &[Option<&Field>]) -> Result<bool> {
    /// Fewer whole numbers may differ or ascend by chance.
    const MANY: usize = 8;
    let &[Some(first), Some(second), Some(third), Some(fourth), ..] = columns else { return Ok(false) };
    if has_fractions(first) {
        return Ok(false);
    }
    let mut numbers: Vec<f64> = first.values().collect();
    let (rows, ascends) = (numbers.len(), numbers.is_sorted_by(|a, b| a < b));
    let counts = rows > 2 && 2 * numbers.windows(2).filter(|pair| pair[1] - pair[0] == 1.0).count() >= rows;
    numbers.sort_unstable_by(f64::total_cmp);
    let distinct = numbers.is_sorted_by(|a, b| a < b);
    // x and y are measured alike, so it is telling if only the second column has fractions.
    let unlike = has_fractions(second);
    if unlike && distinct && (counts || (ascends && rows >= MANY)) {
        return Ok(true);
    }
    let signs = [unlike, distinct, counts].into_iter().filter(|&sign| sign).count();
    if signs >= 2 && (rows >= MANY || (has_fractions(third) && has_fractions(fourth))) {
        bail!("the first column may hold x or point numbers: add a header, or {ADVICE}");
    }
    Ok(false)
}
