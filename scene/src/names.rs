//! What the names of fields mean.

use crate::units;

/// The names under which tools store the same thing, the usual one first. The axes lead.
const SYNONYMS: [&[&str]; 14] = [
    &["x", "easting", "east", "lon", "long", "longitude"],
    &["y", "northing", "north", "lat", "latitude"],
    &["z", "elevation", "elev", "height", "altitude", "alt"],
    &["classification", "label", "labels", "class", "segment"],
    &["intensity", "remission", "strength", "i"],
    &["red", "r", "diffusered"],
    &["green", "g", "diffusegreen"],
    &["blue", "b", "diffuseblue"],
    &["numberofreturns", "numreturns", "returncount"],
    &["rgb", "rgba"],
    &["nx", "normalx"],
    &["ny", "normaly"],
    &["nz", "normalz"],
    &["normal", "normals"],
];

/// Words that tools put before or after an axis, as in `POINT_X`.
const AROUND_AXES: [&str; 9] =
    ["point", "position", "pos", "coordinates", "coordinate", "coords", "coord", "utm", "grid"];

/// A name without case, punctuation, a bracketed unit or CloudCompare's `scalar_` prefix.
pub fn plain_name(name: &str) -> String {
    let name = before_brackets(name).to_lowercase();
    name.strip_prefix("scalar_").unwrap_or(&name).chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Which of `names` means `wanted`: the same spelling, else the same plain name, else a synonym.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let plain = plain_name(wanted);
    let named = |plain: &str| names.clone().position(|name| plain_name(name) == plain);
    names.clone().position(|name| name == wanted).or_else(|| named(&plain)).or_else(|| {
        SYNONYMS.iter().find(|group| group.contains(&plain.as_str()))?.iter().find_map(|synonym| named(synonym))
    })
}

/// Whether this names an axis or one of the fields that most files have.
pub fn is_familiar(name: &str) -> bool {
    SYNONYMS.concat().contains(&plain_name(name).as_str())
}

/// Which of `names` are x, y and z.
pub fn find_axes(names: &[impl AsRef<str>]) -> Option<[usize; 3]> {
    let names = || names.iter().map(AsRef::as_ref);
    let cores: Vec<_> = names().map(|name| split_axis(name).map(|(core, _)| core)).collect();
    let spelled = |word: &&str| {
        let bare = names().position(|name| name == *word).or_else(|| names().position(|n| plain_name(n) == *word));
        bare.or_else(|| cores.iter().position(|core| core.as_deref() == Some(word)))
    };
    let any_of = |words: &[&str]| words.iter().find_map(spelled);
    // Alone, `e` and `n` could be anything.
    let (x, y) = any_of(SYNONYMS[0]).zip(any_of(SYNONYMS[1])).or_else(|| any_of(&["e"]).zip(any_of(&["n"])))?;
    let z = any_of(SYNONYMS[2]).or_else(|| any_of(&["h", "el", "rl", "höhe"]))?;
    (x != y && y != z && x != z).then_some([x, y, z])
}

/// What the name of an axis says about its unit, as `X (ft)`, `x_m` and `longitude` do.
pub fn stated_unit(name: &str) -> Option<String> {
    let (core, suffix) = split_axis(name).unwrap_or_default();
    if core.starts_with("lon") || core.starts_with("lat") {
        return Some("degrees".into());
    }
    let bracketed = name[before_brackets(name).len()..].replace(['(', ')', '[', ']'], " ");
    [suffix.as_str(), bracketed.trim()].into_iter().find(|text| !text.is_empty()).map(str::to_owned)
}

/// `name`, or else the first of `name_2`, `name_3` and so on that is not taken.
pub fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|copy| format!("{name}_{copy}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| !is_taken(name)).expect("there is no last number")
}

/// The runs of letters and digits in a text, in lower case.
pub fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn before_brackets(name: &str) -> &str {
    name.split(['(', '[']).next().unwrap_or(name)
}

/// The word that could be an axis and the unit after it, unless the name says more than that.
fn split_axis(name: &str) -> Option<(String, String)> {
    let mut words = words(before_brackets(name));
    words.retain(|word| !AROUND_AXES.contains(&word.as_str()));
    let (first, unit) = words.split_first()?;
    let core = AROUND_AXES.iter().find_map(|extra| first.strip_prefix(extra).or(first.strip_suffix(extra)));
    (unit.is_empty() || units::is_unit(unit)).then(|| (core.unwrap_or(first).to_owned(), unit.join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_spelling_wins() {
        let names = ["Intensity", "intensity", "scalar_Return_Number", "label", "Z [m]", "height"];
        let find = |wanted| find_name(names.into_iter(), wanted);
        assert_eq!(find("intensity"), Some(1));
        assert_eq!(find("return_number"), Some(2));
        assert_eq!(find("classification"), Some(3));
        assert_eq!(find("z"), Some(4));
        assert_eq!(find("red"), None);
    }

    #[test]
    fn axes_are_told_from_their_lookalikes() {
        assert_eq!(find_axes(&["N", "E", "H"]), Some([1, 0, 2]));
        assert_eq!(find_axes(&["n", "h", "normal_x", "POINT_X", "YCoord", "z_us_ft"]), Some([3, 4, 5]));
        assert_eq!(find_axes(&["x", "n", "z"]), None);
        assert_eq!(find_axes(&["x_t", "y_t", "z_t"]), None);
    }
}
