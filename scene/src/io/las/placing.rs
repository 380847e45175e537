//! Where the fields of a cloud go in the records of a new LAS file.

use std::borrow::Cow;

use super::attributes::{self, Attribute, DESCRIPTOR};
use crate::error::ensure;
use crate::field::full_colour;
use crate::io::records;
use crate::names::{find_name, plain_name};
use crate::{Field, PointCloud, Result};

/// LAS gives colour and intensity 16 bits.
const FULL: f64 = u16::MAX as f64;
const NAME_BYTES: usize = 32;

pub struct Placing<'a> {
    pub format: u8,
    /// The bytes of a record.
    pub size: usize,
    pub placed: Vec<(Attribute, Cow<'a, Field>)>,
    pub descriptors: Vec<u8>,
}

/// Fails if LAS cannot describe the fields of the cloud and `added` more.
pub fn check_fields(cloud: &PointCloud, added: usize) -> Result<()> {
    let extra = Placing::of(cloud, &mut Vec::new()).descriptors.len() / DESCRIPTOR + added;
    let most = usize::from(u16::MAX) / DESCRIPTOR;
    ensure!(extra <= most, "LAS can describe {most} extra fields, not {extra}: write PLY, PCD or csv");
    Ok(())
}

impl<'a> Placing<'a> {
    /// Puts each field into the standard attribute of its name if that loses nothing, and else into extra bytes.
    pub fn of(cloud: &'a PointCloud, notes: &mut Vec<String>) -> Self {
        let mut fields = records::single_fields(cloud);
        let format = match (find(&fields, "red"), find(&fields, "nir")) {
            (Some(_), Some(_)) => 8,
            (Some(_), None) => 7,
            (None, _) => 6,
        };
        deepen_colour(&mut fields);
        let (standard, mut placed) = (attributes::standard(format), Vec::new());
        for attribute in &standard {
            let Some(index) = find(&fields, &attribute.name) else {
                placed.extend(when_absent(attribute, cloud.len()));
                continue;
            };
            let fits = |field: &Field| attribute.mask().is_none_or(|mask| field.bytes.iter().all(|&v| v <= mask));
            match fields[index].narrowed(&[attribute.scalar]).filter(fits) {
                Some(narrow) => {
                    fields.remove(index);
                    placed.push((attribute.clone(), Cow::Owned(narrow)));
                }
                None if attribute.name == "intensity" => {
                    notes.push("intensity is brought to LAS's 16 bits, and kept as it was in an extra field".into());
                    placed.push((attribute.clone(), Cow::Owned(in_16_bits(&fields[index]))));
                }
                None => placed.extend(when_absent(attribute, cloud.len())),
            }
        }

        let taken: Vec<String> = standard.iter().map(|attribute| plain_name(&attribute.name)).collect();
        let spell = |name: &str| match name.trim().replace(records::is_unprintable, "_") {
            name if name.is_empty() || taken.contains(&plain_name(&name)) => format!("source_{name}"),
            name => name,
        };
        let (mut size, mut descriptors) = (attributes::standard_size(format), Vec::new());
        for (name, field) in records::distinct_names(&fields, NAME_BYTES, spell, notes).into_iter().zip(fields) {
            descriptors.extend(attributes::descriptor(&name, field.scalar));
            let attribute = Attribute::plain(name, size, field.scalar, 1);
            size = attribute.end();
            placed.push((attribute, field));
        }
        Self { format, size, placed, descriptors }
    }
}

fn find(fields: &[Cow<Field>], name: &str) -> Option<usize> {
    find_name(fields.iter().map(|field| field.name()), name)
}

/// LAS counts returns from one. Other attributes stay zero.
fn when_absent<'a>(attribute: &Attribute, points: usize) -> Option<(Attribute, Cow<'a, Field>)> {
    attribute.name.contains("return").then(|| (attribute.clone(), Cow::Owned(Field::new("", vec![1u8; points]))))
}

/// Scales colour that runs to 1 or to 255, so that white stays white.
fn deepen_colour(fields: &mut [Cow<Field>]) {
    let [Some(red), Some(green), Some(blue)] = ["red", "green", "blue"].map(|name| find(fields, name)) else { return };
    let full = full_colour([red, green, blue].map(|index| &*fields[index]));
    for index in [red, green, blue].into_iter().chain(find(fields, "nir")) {
        let channel = &fields[index];
        if channel.values().all(|value| value.is_nan() || (0.0..=full).contains(&value)) {
            let values = channel.values().map(|value| (value * FULL / full).round() as u16);
            fields[index] = Cow::Owned(Field::new(&channel.name, values));
        }
    }
}

/// Shares are scaled, other values in range are rounded, and the rest are stretched over the range.
fn in_16_bits(intensity: &Field) -> Field {
    let known = intensity.values().filter(|value| value.is_finite());
    let (low, high) = match known.fold((0.0, 1.0), |(low, high), value| (value.min(low), value.max(high))) {
        (0.0, 1.0) => (0.0, 1.0),
        (0.0, ..=FULL) => (0.0, FULL),
        range => range,
    };
    Field::new("", intensity.values().map(|value| ((value - low) / (high - low) * FULL).round() as u16))
}
