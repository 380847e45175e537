//! What matters here of a coordinate system, out of WKT 1 or 2 as LAS writers really spell it.

use crate::Units;
use crate::names::words;
use crate::units::{FOOT, US_SURVEY_FOOT};

const EARTH_RADIUS: f64 = 6_378_137.0;

#[derive(Default)]
pub struct System {
    pub name: Option<String>,
    /// Metres per unit.
    pub horizontal: Option<f64>,
    pub vertical: Option<f64>,
    pub is_geographic: bool,
    pub is_geocentric: bool,
    pub mercator: Option<Mercator>,
}

/// The projection whose scale changes too much over its range to be taken for 1.
pub struct Mercator {
    /// At the equator.
    pub scale: f64,
    pub false_northing: f64,
}

/// A keyword with its brackets.
struct Node<'a> {
    keyword: String,
    /// What follows the opening bracket, to the end of the text.
    rest: &'a str,
}

impl Node<'_> {
    fn name(&self) -> &str {
        self.rest.split('"').nth(1).unwrap_or_default()
    }

    /// The value after its name.
    fn value(&self) -> &str {
        self.rest.splitn(3, '"').nth(2).and_then(|rest| rest.split([',', ']', ')']).nth(1)).unwrap_or_default().trim()
    }

    /// The metres in a unit. The name counts first, because some writers give feet a factor of 1.
    fn metres(&self) -> Option<f64> {
        let (name, factor) = (self.name().to_ascii_lowercase(), self.value().parse::<f64>().ok()?);
        match name.contains("foot") || name.contains("feet") {
            true if factor == 1.0 => Some(if name.contains("us") { US_SURVEY_FOOT } else { FOOT }),
            _ => Some(factor).filter(|factor| factor.is_normal() && *factor > 0.0),
        }
    }
}

impl System {
    pub fn from_wkt(wkt: &str) -> Self {
        let (mut system, mut is_projected) = (Self::default(), false);
        let (mut open, mut start, mut quoted) = (Vec::<Node>::new(), 0, false);
        for (index, character) in wkt.char_indices() {
            quoted ^= character == '"';
            if quoted || !"[](),".contains(character) {
                continue;
            }
            if matches!(character, '[' | '(') {
                // No name is longer, and a short view keeps a hostile text from taking quadratic time.
                let rest = &wkt[index..wkt.floor_char_boundary(index + 400)];
                let node = Node { keyword: wkt[start..index].trim().to_ascii_uppercase(), rest };
                is_projected |= is_projection(&node.keyword);
                // What a system is bound to is another one.
                if open.get(1).is_none_or(|outer| outer.keyword != "TARGETCRS") {
                    system.take(&node, &open);
                }
                open.push(node);
            } else if character != ',' {
                open.pop();
            }
            start = index + 1;
        }
        system.is_geographic &= !is_projected && !system.is_geocentric;
        system
    }

    fn take(&mut self, node: &Node, open: &[Node]) {
        let (keyword, parent) = (node.keyword.as_str(), open.last());
        let owner =
            open.iter().rev().take(2).find(|parent| parent.keyword != "AXIS").map_or("", |owner| &owner.keyword);
        let says = |word: &str| words(node.name()).iter().any(|own| own == word);
        let is_system =
            keyword.ends_with("CS") || (keyword.ends_with("CRS") && !["BOUNDCRS", "SOURCECRS"].contains(&keyword));
        if self.name.is_none() && is_system && !node.name().is_empty() {
            self.name = Some(node.name().into());
        }
        self.is_geographic |= keyword.starts_with("GEOG") || keyword.starts_with("GEOD");
        self.is_geocentric |= keyword == "GEOCCS" || (keyword == "AXIS" && node.value().starts_with("geocentric"));
        match (keyword, &mut self.mercator, node.value().parse::<f64>()) {
            ("UNIT" | "LENGTHUNIT", ..) => {
                let is_up =
                    parent.is_some_and(|axis| axis.keyword == "AXIS" && axis.value().eq_ignore_ascii_case("up"));
                if is_up || owner.starts_with("VERT") {
                    self.vertical = self.vertical.or(node.metres());
                } else if is_projection(owner) || ["LOCAL_CS", "ENGCRS"].contains(&owner) {
                    self.horizontal = self.horizontal.or(node.metres());
                }
            }
            ("PROJECTION" | "METHOD", ..) if says("mercator") && !says("transverse") && !says("oblique") => {
                self.mercator = Some(Mercator { scale: 1.0, false_northing: 0.0 });
            }
            ("PARAMETER", Some(mercator), Ok(value)) if says("scale") => mercator.scale *= value,
            ("PARAMETER", Some(mercator), Ok(value)) if says("parallel") => mercator.scale *= value.to_radians().cos(),
            ("PARAMETER", Some(mercator), Ok(value)) if says("northing") => mercator.false_northing = value,
            _ => {}
        }
    }

    pub fn has_units(&self) -> bool {
        self.units(0.0) != Units::Unstated
    }

    /// With what it leaves open taken from another statement.
    pub fn or(self, other: Self) -> Self {
        let (name, vertical) = (self.name.clone().or(other.name.clone()), self.vertical.or(other.vertical));
        let states_plane = self.horizontal.is_some() || self.is_geographic || self.is_geocentric;
        match states_plane {
            true => Self { name, vertical, mercator: self.mercator.or(other.mercator), ..self },
            false => Self { name, vertical, ..other },
        }
    }

    /// What a unit measures on the ground, at this y.
    pub fn units(&self, northing: f64) -> Units {
        match (Units::lengths(self.horizontal, self.vertical), &self.mercator) {
            _ if self.is_geocentric => Units::Geocentric,
            _ if self.is_geographic => Units::Degrees,
            (Units::Length { horizontal, vertical }, Some(Mercator { scale, false_northing })) => {
                let stretch = scale * ((northing - false_northing) * horizontal / (EARTH_RADIUS * scale)).cosh();
                Units::Length { horizontal: horizontal * (1e3 / stretch).round() / 1e3, vertical }
            }
            (units, _) => units,
        }
    }
}

fn is_projection(keyword: &str) -> bool {
    keyword.starts_with("PROJC") || keyword == "PROJECTEDCRS"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_belong_to_their_system() {
        let units = |wkt: &str| System::from_wkt(wkt).units(8_399_738.0);
        let geographic = r#"GEOGCS["NAD83 [x]",UNIT["degree",0.01745]]"#;
        let projected = format!(r#"PROJCS["Oregon (m)",{geographic},UNIT["metre",1]]"#);
        let compound = format!(r#"COMPD_CS["both",{projected},VERT_CS["height",UNIT["US survey foot",1.0]]]"#);
        let second_version = r#"PROJCRS["p",BASEGEOGCRS["g",DATUM["d",ELLIPSOID["e",1,2,LENGTHUNIT["metre",1]]]],
            CS[Cartesian,2],AXIS["x",east,LENGTHUNIT["foot",0.3048]]"#;
        let three_axes = format!(r#"{second_version},AXIS["h",up,ORDER[3],LENGTHUNIT["metre",1]]]"#);
        let web = format!(r#"PROJCS["web",{geographic},PROJECTION["Mercator_Auxiliary_Sphere"],UNIT["Meter",1.0]]"#);
        assert_eq!(units(geographic), Units::Degrees);
        assert_eq!(units(&projected), Units::METRES);
        assert_eq!(units(&compound), Units::Length { horizontal: 1.0, vertical: US_SURVEY_FOOT });
        assert_eq!(units(second_version), Units::FEET);
        assert_eq!(units(&three_axes), Units::Length { horizontal: FOOT, vertical: 1.0 });
        assert_eq!(units(&web), Units::Length { horizontal: 0.5, vertical: 1.0 });
        assert_eq!(units(r#"GEOCCS["WGS 84",UNIT["metre",1]]"#), Units::Geocentric);
        assert_eq!(units(epsg_utils::epsg_to_wkt2(4978).unwrap()), Units::Geocentric);
        assert_eq!(units("''"), Units::Unstated);
        assert_eq!(System::from_wkt(&compound).name.as_deref(), Some("both"));
    }
}
