//! The units of a cloud's coordinates.

use crate::Result;
use crate::error::{bail, ensure};
use crate::names::words;

/// What one unit along each axis of a cloud measures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Units {
    /// The source does not say. Metres are assumed, unless the numbers look like degrees.
    #[default]
    Unstated,
    /// Lengths, each given as the number of metres in one unit.
    Length {
        /// Metres per unit of x and y.
        horizontal: f64,
        /// Metres per unit of z.
        vertical: f64,
    },
    /// Longitude and latitude, which have to be projected before training or labelling.
    Degrees,
    /// Axes from the centre of the Earth, none of which points up. They have to be projected too.
    Geocentric,
}

pub(crate) const FOOT: f64 = 0.3048;
pub(crate) const US_SURVEY_FOOT: f64 = 1200.0 / 3937.0;

impl Units {
    /// Metres on every axis.
    pub const METRES: Self = Self::uniform(1.0);
    /// International feet on every axis.
    pub const FEET: Self = Self::uniform(FOOT);
    /// US survey feet on every axis.
    pub const US_SURVEY_FEET: Self = Self::uniform(US_SURVEY_FOOT);

    /// The same length on every axis, in metres.
    pub const fn uniform(metres: f64) -> Self {
        Self::Length { horizontal: metres, vertical: metres }
    }

    /// The units out of what a file says about x, y and z. For each axis, the first statement counts.
    pub(crate) fn stated(statements: impl IntoIterator<Item = [Option<String>; 3]>) -> Result<Self> {
        let mut axes = [None; 3];
        for statement in statements {
            for (unit, text) in axes.iter_mut().zip(statement).filter(|(unit, _)| unit.is_none()) {
                *unit = text.as_deref().map(Unit::named).transpose()?.flatten();
            }
        }
        if axes[..2].contains(&Some(Unit::Angle)) {
            return Ok(Self::Degrees);
        }
        let [x, y, z] = axes.map(|unit| if let Some(Unit::Metres(metres)) = unit { Some(metres) } else { None });
        ensure!(x.zip(y).is_none_or(|(x, y)| x == y), "x and y are in different units");
        Ok(Self::lengths(x.or(y), z))
    }

    /// Heights are in the horizontal unit, and the other way round, unless both are stated.
    pub(crate) fn lengths(horizontal: Option<f64>, vertical: Option<f64>) -> Self {
        match horizontal.or(vertical) {
            Some(horizontal) => Self::Length { horizontal, vertical: vertical.unwrap_or(horizontal) },
            None => Self::Unstated,
        }
    }

    /// Names for the axes that state these units, unless they are metres.
    pub(crate) fn axis_names(self) -> [String; 3] {
        let spell = |metres: f64| match LENGTHS.iter().find(|unit| (unit.0 - metres).abs() < 1e-9) {
            Some((_, spellings)) => format!(" ({})", spellings[0]),
            None => format!(" ({metres} m)"),
        };
        let (across, up) = match self {
            Self::METRES | Self::Unstated | Self::Geocentric => Default::default(),
            Self::Degrees => (" (deg)".into(), String::new()),
            Self::Length { horizontal, vertical } => (spell(horizontal), spell(vertical)),
        };
        [format!("x{across}"), format!("y{across}"), format!("z{up}")]
    }
}

impl std::fmt::Display for Units {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let known = [(1.0, "metres"), (FOOT, "feet"), (US_SURVEY_FOOT, "US survey feet")];
        let name = |length: f64| match known.iter().find(|(metres, _)| (metres - length).abs() < 1e-8) {
            Some((_, name)) => name.to_string(),
            None => format!("units of {length} m"),
        };
        match *self {
            Self::Unstated => f.write_str("unstated"),
            Self::Degrees => f.write_str("degrees"),
            Self::Geocentric => f.write_str("geocentric coordinates"),
            Self::Length { horizontal, vertical } if name(horizontal) == name(vertical) => f.write_str(&name(vertical)),
            Self::Length { horizontal, vertical } => write!(f, "{}, heights in {}", name(horizontal), name(vertical)),
        }
    }
}

/// The metres in each unit, and its spellings in the singular.
const LENGTHS: [(f64, &[&str]); 11] = [
    (1.0, &["m", "metre", "meter", "mètre", "metro"]),
    (1000.0, &["km", "kilometre", "kilometer"]),
    (0.1, &["dm", "decimetre", "decimeter"]),
    (0.01, &["cm", "centimetre", "centimeter"]),
    (0.001, &["mm", "millimetre", "millimeter"]),
    (1e-6, &["um", "µm", "μm", "micron", "micrometre", "micrometer"]),
    (FOOT, &["ft", "foot", "feet", "ift", "intlft"]),
    (US_SURVEY_FOOT, &["usft", "ftus", "sft", "usfoot", "usfeet", "ussurveyfoot", "ussurveyfeet"]),
    (0.0254, &["in", "inch", "inches"]),
    (0.9144, &["yd", "yard"]),
    (1609.344, &["mi", "mile"]),
];
const ANGLES: [&str; 5] = ["deg", "degree", "dd", "rad", "radian"];
const US_SURVEY: [&str; 4] = ["us", "u", "s", "survey"];
const INTERNATIONAL: [&str; 3] = ["international", "intl", "int"];
/// What stands where a unit could, and is none.
const NO_UNITS: [&str; 16] = [
    "local",
    "global",
    "world",
    "grid",
    "frame",
    "system",
    "order",
    "east",
    "north",
    "up",
    "ellipsoid",
    "ellipsoidal",
    "orthometric",
    "float",
    "double",
    "number",
];

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Metres(f64),
    Angle,
}

impl Unit {
    fn of_word(word: &str) -> Option<Self> {
        let among = |spellings: &[&str]| spellings.iter().any(|&s| s == word || word.strip_suffix('s') == Some(s));
        let length = LENGTHS.iter().find(|unit| among(unit.1)).map(|unit| Self::Metres(unit.0));
        length.or(among(&ANGLES).then_some(Self::Angle))
    }

    /// The unit in a phrase such as `US survey feet`, `0.1 mm` or `m above MSL`. A datum alone is none.
    fn named(phrase: &str) -> Result<Option<Self>> {
        let factor = phrase.split_once(' ').and_then(|(factor, rest)| Some((factor.parse::<f64>().ok()?, rest)));
        let (factor, rest) = factor.unwrap_or((1.0, phrase));
        let words = words(&rest.replace('°', " deg ").replace(['\'', '′'], " ft "));
        let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        // Beside other words, `in` is a preposition.
        let meant = words.iter().filter(|word| words.len() == 1 || *word != "in");
        let mut units: Vec<Self> = meant.filter_map(|word| Self::of_word(word)).collect();
        units.dedup();
        let is_acronym = rest.split(|c: char| !c.is_ascii_uppercase()).any(|run| (2..=5).contains(&run.len()));
        match units[..] {
            [Self::Metres(FOOT)] if has(&US_SURVEY) && !has(&INTERNATIONAL) => {
                Ok(Some(Self::Metres(factor * US_SURVEY_FOOT)))
            }
            [Self::Metres(metres)] if !rest.starts_with(char::is_numeric) => Ok(Some(Self::Metres(factor * metres))),
            [Self::Angle] => Ok(Some(Self::Angle)),
            [] if words.is_empty() || is_acronym || has(&NO_UNITS) || rest.contains(char::is_numeric) => Ok(None),
            _ => bail!("the unit `{phrase:.40}` is not known"),
        }
    }
}

/// Whether these lower-case words name a unit and nothing else.
pub(crate) fn is_unit(words: &[String]) -> bool {
    let names_one = |word: &String| Unit::of_word(word).is_some();
    let qualifies = |word: &str| US_SURVEY.contains(&word) || INTERNATIONAL.contains(&word);
    words.iter().any(names_one) && words.iter().all(|word| names_one(word) || qualifies(word))
}
