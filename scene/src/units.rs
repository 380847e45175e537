//! The units of a cloud's coordinates.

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
            Self::Length { horizontal, vertical } if name(horizontal) == name(vertical) => f.write_str(&name(vertical)),
            Self::Length { horizontal, vertical } => write!(f, "{}, heights in {}", name(horizontal), name(vertical)),
        }
    }
}
