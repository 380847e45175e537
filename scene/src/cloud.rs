//! Points and their attributes, in memory.

use std::collections::BTreeMap;

use crate::carried::{Carried, Origin, Role};
use crate::error::{bail, ensure};
use crate::field::leading;
use crate::names::{find_axes, find_name, stated_unit};
use crate::{Error, Field, Result, Units, limits};

/// Positions in f64, with any number of [`Field`]s. Points whose position is not finite keep their place.
///
/// ```
/// use candle_minkowski_scene::{Field, PointCloud};
///
/// let mut cloud = PointCloud::new(vec![[0.0, 0.0, 0.0], [1.0, 0.5, 7.0]])?;
/// cloud.set_field(Field::new("label", [2u8, 6]))?;
/// assert_eq!(cloud.field("classification").and_then(|labels| labels.get(1)), Some(6.0));
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct PointCloud {
    positions: Vec<[f64; 3]>,
    pub(crate) fields: Vec<Field>,
    units: Units,
    pub(crate) carried: Carried,
}

impl PointCloud {
    /// A cloud with no fields.
    pub fn new(positions: Vec<[f64; 3]>) -> Result<Self> {
        check_count(positions.len() as u64)?;
        Ok(Self { positions, ..Self::default() })
    }

    /// Makes the positions out of the fields named x, y and z.
    pub(crate) fn from_fields(fields: Vec<Field>) -> Result<Self> {
        let names: Vec<String> = fields.iter().map(|field| field.name.clone()).collect();
        let Some(axes) = find_axes(&names).filter(|axes| axes.iter().all(|&axis| fields[axis].width == 1)) else {
            bail!("there are no fields x, y and z among [{:.500}]", names.join(", "))
        };
        let [x, y, z] = axes.map(|axis| fields[axis].values());
        let mut cloud = Self::new(x.zip(y).zip(z).map(|((x, y), z)| [x, y, z]).collect())?;
        fields.iter().try_for_each(|field| cloud.check_length(field))?;
        cloud.fields = fields.into_iter().enumerate().filter(|(k, _)| !axes.contains(k)).map(|(_, f)| f).collect();
        cloud.take_units(Units::stated([axes.map(|axis| stated_unit(&names[axis]))]));
        cloud.carried.names = Some(names);
        Ok(cloud)
    }

    /// Takes the units that a file states. If they are of no use, that is an error only once the user states none.
    pub(crate) fn take_units(&mut self, stated: Result<Units>) {
        self.carried.unit_doubt = stated.as_ref().err().map(Error::to_string);
        self.units = stated.unwrap_or_default();
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether there are no points.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// The positions, in the cloud's [`units`](Self::units).
    pub fn positions(&self) -> &[[f64; 3]] {
        &self.positions
    }

    /// The units of the positions.
    pub fn units(&self) -> Units {
        self.units
    }

    /// The name of the coordinate system that a LAS or LAZ file states.
    pub fn coordinate_system(&self) -> Option<&str> {
        self.carried.system.as_deref()
    }

    /// States the units of the positions. The numbers stay as they are.
    pub fn set_units(&mut self, units: Units) {
        self.units = units;
    }

    /// Says which of a config's [`label_groups`](crate::Config::label_groups) its codes follow, whatever its file.
    pub fn set_label_group(&mut self, name: impl Into<String>) {
        self.carried.label_group = Some(name.into());
    }

    /// Every field but the positions.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The names in the header of the file that the cloud was read from, positions included.
    pub fn names_in_file(&self) -> Option<&[String]> {
        self.carried.names.as_deref()
    }

    /// What a user should know about how the file was read and, after
    /// [`Segmenter::segment_file`](crate::Segmenter::segment_file), about what the output could not hold.
    pub fn notes(&self) -> &[String] {
        &self.carried.notes
    }

    /// The field of that name or, failing that, of another spelling of it: `return_number` finds `ReturnNumber`,
    /// and `classification` finds `label`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.field_index(name).map(|index| &self.fields[index])
    }

    /// Adds a field, or replaces the one of exactly that name.
    pub fn set_field(&mut self, field: Field) -> Result<()> {
        self.check_length(&field)?;
        if let Origin::Text(columns) = &mut self.carried.origin
            && let Some(old) = columns.iter_mut().find(|old| old.name == field.name && old.role == Role::Numbers)
        {
            old.role = Role::Replaced;
        }
        match self.fields.iter_mut().find(|old| old.name == field.name) {
            Some(old) => *old = field,
            None => self.fields.push(field),
        }
        Ok(())
    }

    /// The number of points whose x, y and z are all finite.
    pub fn finite_points(&self) -> usize {
        self.positions.iter().filter(|position| is_finite(position)).count()
    }

    /// The smallest and largest coordinates of the finite points, if there are any.
    pub fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        bounds(self.positions.iter().copied().filter(is_finite))
    }

    /// Points per square metre of the land that they cover, unless they are too few or cannot be measured in metres.
    pub fn density(&self) -> Option<f64> {
        let (scale, own) = (self.metres_per_unit().ok()?, &self.positions[..self.own_len()]);
        let usable = own.iter().filter(|position| is_usable(position, scale));
        crate::survey::density(usable.map(|position| [0, 1, 2].map(|axis| position[axis] * scale[axis])), own.len())
    }

    /// How many points have each whole-numbered label, if the cloud has a label field.
    pub fn label_counts(&self) -> Option<BTreeMap<i64, u64>> {
        let mut counts = BTreeMap::new();
        for label in self.field("classification")?.values().filter(|label| label.fract() == 0.0) {
            *counts.entry(label as i64).or_default() += 1;
        }
        Some(counts)
    }

    /// The number of points, less those at the end that it has [borrowed](Self::with_borrowed).
    pub(crate) fn own_len(&self) -> usize {
        self.len() - self.carried.borrowed
    }

    /// Does `work` on the cloud with more points at its end, which surround it. Fields that they lack are zero.
    pub(crate) fn with_borrowed<T>(&mut self, lenders: &[Self], work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let own = self.len();
        self.carried.borrowed = check_count(lenders.iter().map(Self::len).sum::<usize>() as u64 + own as u64)? - own;
        // Exactly, since growing a large cloud by half would cost much memory.
        self.positions.reserve_exact(self.carried.borrowed);
        for lender in lenders {
            self.positions.extend(&lender.positions);
            for field in &mut self.fields {
                let theirs = lender.field(&field.name).filter(|theirs| theirs.width == field.width);
                theirs.into_iter().flat_map(Field::all_values).for_each(|value| field.push(value));
                field.bytes.resize(self.positions.len() * field.stride(), 0);
            }
        }
        let result = work(self);
        self.carried.borrowed = 0;
        self.positions.truncate(own);
        self.fields.iter_mut().for_each(|field| field.bytes.truncate(own * field.stride()));
        result
    }

    /// The fields of these points, at other positions in metres.
    pub(crate) fn moved(&self, points: &[u32], positions: Vec<[f64; 3]>) -> Self {
        let fields = self.fields.iter().map(|field| field.select(points)).collect();
        Self { positions, fields, units: Units::METRES, carried: Carried::default() }
    }

    pub(crate) fn field_index(&self, name: &str) -> Option<usize> {
        find_name(self.fields.iter().map(Field::name), name)
    }

    /// Like [`Self::field`] for single values, with an error that says what `user` needed and what there is.
    pub(crate) fn require(&self, name: &str, user: &str) -> Result<&Field> {
        let field @ Field { width, .. } = self.require_any(name, user)?;
        ensure!(
            *width == 1,
            "{user} takes one value per point, but `{name}` has {width}, as the feature `array` takes"
        );
        Ok(field)
    }

    /// Like [`Self::require`], for a field of any width.
    pub(crate) fn require_any(&self, name: &str, user: &str) -> Result<&Field> {
        self.field(name).ok_or_else(|| {
            let columns = self.carried.columns();
            if let Some(Role::Words(reason)) =
                find_name(columns.iter().map(|c| &*c.name), name).map(|k| &columns[k].role)
            {
                return Error::Invalid(format!("{user} needs numbers, but {reason}"));
            }
            let own = || self.fields.iter().map(Field::name).collect::<Vec<_>>().join(", ");
            let present = self.names_in_file().map_or_else(own, |names| names.join(", "));
            Error::Invalid(format!("{user} needs the field `{name}`, but the fields are [{present}]"))
        })
    }

    /// Red, green and blue out of the single 32-bit field in which PCD files pack them.
    pub(crate) fn unpacked_colour(&self) -> Option<[Field; 3]> {
        let packed = self.field("rgb").filter(|field| field.width == 1 && field.scalar.size() == 4)?;
        let channel = |name, byte: usize| Field::new(name, packed.bytes.chunks_exact(4).map(|c| leading::<4>(c)[byte]));
        Some([channel("red", 2), channel("green", 1), channel("blue", 0)])
    }

    /// Metres per unit on each axis, or the reason why the cloud cannot be measured in metres.
    pub(crate) fn metres_per_unit(&self) -> Result<[f64; 3]> {
        const ADVICE: &str = "project them to metres first, or state the units if that is wrong";
        let [min, max] = self.bounds().unwrap_or_default();
        let scale = match self.units {
            Units::Length { horizontal, vertical } => [horizontal, horizontal, vertical],
            Units::Degrees => bail!("the coordinates are in degrees of longitude and latitude: {ADVICE}"),
            Units::Geocentric => bail!("the coordinates are geocentric, so z does not point up: {ADVICE}"),
            Units::Unstated => {
                let on_earth = |[x, y, z]: [f64; 3]| (6.35e6..6.39e6).contains(&x.hypot(y).hypot(z)) && z.abs() > 2e4;
                ensure!(
                    !(on_earth(min) && on_earth(max)),
                    "the coordinates look geocentric, with no axis that points up: {ADVICE}"
                );
                // Degrees across and metres up make a needle that no scanner produces.
                let across = (max[0] - min[0]).max(max[1] - min[1]);
                let on_globe = (0..2).all(|axis| min[axis] >= -180.0 && max[axis] <= 360.0);
                let needle = across > 0.0 && across < 1.0 && max[2] - min[2] > 100.0 * across;
                ensure!(!(on_globe && needle), "x and y span only {across:.5} and look like degrees: {ADVICE}");
                [1.0; 3]
            }
        };
        for length in scale {
            ensure!(length > 0.0 && length.is_finite(), "a unit of {length} m is not a length");
        }
        let far = self.positions.iter().filter(|position| is_finite(position) && !is_usable(position, scale)).count();
        let reach = (0..3).map(|axis| min[axis].abs().max(max[axis].abs()) * scale[axis]).fold(0.0, f64::max);
        let limit = limits::COORDINATE;
        ensure!(
            are_strays(far, self.finite_points()),
            "{far} points lie up to {reach:e} m from the origin; the limit is {limit:e} m"
        );
        Ok(scale)
    }

    fn check_length(&self, field: &Field) -> Result<()> {
        let (name, values, points) = (&field.name, field.points(), self.len());
        ensure!(values == points, "the field `{name}` has {values} values for {points} points");
        Ok(())
    }
}

pub(crate) fn check_count(points: u64) -> Result<usize> {
    ensure!(points <= limits::POINTS as u64, "{points} points are more than the limit of {}", limits::POINTS);
    Ok(points as usize)
}

pub(crate) fn is_finite(position: &[f64; 3]) -> bool {
    position.iter().all(|value| value.is_finite())
}

/// Whether a position is finite and within the limit, given the metres per unit on each axis.
pub(crate) fn is_usable(position: &[f64; 3], scale: [f64; 3]) -> bool {
    (0..3).all(|axis| position[axis].abs() * scale[axis] <= limits::COORDINATE)
}

/// Whether `some` of `all` points are few enough to be noise. More mean that something else is wrong.
pub(crate) fn are_strays(some: usize, all: usize) -> bool {
    some == 0 || (some < all && some <= all.div_ceil(10))
}

/// The corners of the box around some positions.
pub(crate) fn bounds(mut positions: impl Iterator<Item = [f64; 3]>) -> Option<[[f64; 3]; 2]> {
    let first = positions.next()?;
    Some(positions.fold([first, first], |[min, max], position| {
        [[0, 1, 2].map(|axis| min[axis].min(position[axis])), [0, 1, 2].map(|axis| max[axis].max(position[axis]))]
    }))
}
