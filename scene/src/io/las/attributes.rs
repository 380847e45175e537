//! Where each attribute lies in a point record. The names are those of laspy.

use std::ops::Range;

use super::grid::{decimals, on_grid};
use super::header::{padded, text};
use crate::error::ensure;
use crate::field::leading;
use crate::{Field, Result, Scalar};

/// The bytes that describe one extra attribute.
pub const DESCRIPTOR: usize = 192;
/// The types of extra attributes, by their code minus one.
const EXTRA_TYPES: [Scalar; 10] = {
    use Scalar::*;
    [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64]
};

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub offset: usize,
    pub scalar: Scalar,
    pub width: usize,
    pub coding: Coding,
    /// For each value, the stored number that means "unknown".
    pub no_data: Option<[f64; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Plain,
    Bits { shift: u8, mask: u8 },
    Scaled { scale: [f64; 3], offset: [f64; 3] },
}

impl Attribute {
    pub fn plain(name: impl Into<String>, offset: usize, scalar: Scalar, width: usize) -> Self {
        Self { name: name.into(), offset, scalar, width, coding: Coding::Plain, no_data: None }
    }

    pub fn end(&self) -> usize {
        self.offset + self.scalar.size() * self.width
    }

    pub fn empty_field(&self) -> Field {
        Field::empty(&self.name, self.scalar, self.width)
    }

    /// Appends the numbers as they are stored.
    pub fn read(&self, record: &[u8], field: &mut Field) {
        let bytes = &record[self.offset..self.end()];
        match self.coding {
            Coding::Bits { shift, mask } => field.bytes.push(bytes[0] >> shift & mask),
            _ => field.bytes.extend_from_slice(bytes),
        }
    }

    /// What the stored numbers mean: scaled, and NaN where there is no data.
    pub fn interpret(&self, stored: Field) -> Field {
        let decoded = stored.bytes.chunks_exact(self.scalar.size()).map(|bytes| self.scalar.decode(bytes));
        let numbers = (0..self.width).cycle().zip(decoded);
        let is_unknown = |(k, number): (usize, f64)| self.no_data.is_some_and(|no_data| no_data[k] == number);
        let (scale, offset) = match self.coding {
            Coding::Scaled { scale, offset } => (scale, offset),
            _ if self.no_data.is_some() && numbers.clone().any(is_unknown) => ([1.0; 3], [0.0; 3]),
            _ => return stored,
        };
        let decimals = [0, 1, 2].map(|k| decimals(scale[k], offset[k]));
        let value = |(k, number): (usize, f64)| match number * scale[k] + offset[k] {
            _ if is_unknown((k, number)) => f64::NAN,
            value if self.scalar.is_float() => value,
            value => on_grid(value, decimals[k]),
        };
        Field { width: self.width, ..Field::new(&self.name, numbers.map(value)) }
    }

    /// Stores a value that is in the attribute's own type, and leaves the bits around it alone.
    pub fn write(&self, record: &mut [u8], value: &[u8]) {
        match self.coding {
            Coding::Bits { shift, mask } => {
                record[self.offset] = record[self.offset] & !(mask << shift) | (value[0] & mask) << shift;
            }
            _ => record[self.offset..self.end()].copy_from_slice(value),
        }
    }

    /// The largest value of an attribute that is packed into bits.
    pub fn mask(&self) -> Option<u8> {
        if let Coding::Bits { mask, .. } = self.coding { Some(mask) } else { None }
    }
}

/// The attributes of a point format, after x, y and z.
pub fn standard(format: u8) -> Vec<Attribute> {
    use Scalar::*;
    // A name, a type, and a number of bits where several attributes share a byte.
    type Part = &'static [(&'static str, Scalar, u8)];
    const LEGACY: Part = &[
        ("intensity", U16, 0),
        ("return_number", U8, 3),
        ("number_of_returns", U8, 3),
        ("scan_direction_flag", U8, 1),
        ("edge_of_flight_line", U8, 1),
        ("classification", U8, 5),
        ("synthetic", U8, 1),
        ("key_point", U8, 1),
        ("withheld", U8, 1),
        ("scan_angle_rank", I8, 0),
        ("user_data", U8, 0),
        ("point_source_id", U16, 0),
    ];
    const EXTENDED: Part = &[
        ("intensity", U16, 0),
        ("return_number", U8, 4),
        ("number_of_returns", U8, 4),
        ("synthetic", U8, 1),
        ("key_point", U8, 1),
        ("withheld", U8, 1),
        ("overlap", U8, 1),
        ("scanner_channel", U8, 2),
        ("scan_direction_flag", U8, 1),
        ("edge_of_flight_line", U8, 1),
        ("classification", U8, 0),
        ("user_data", U8, 0),
        ("scan_angle", I16, 0),
        ("point_source_id", U16, 0),
    ];
    const WAVEFORM: Part = &[
        ("wavepacket_index", U8, 0),
        ("wavepacket_offset", U64, 0),
        ("wavepacket_size", U32, 0),
        ("return_point_wave_location", F32, 0),
        ("x_t", F32, 0),
        ("y_t", F32, 0),
        ("z_t", F32, 0),
    ];
    let parts: [(bool, Part); 5] = [
        (true, if format < 6 { LEGACY } else { EXTENDED }),
        (!matches!(format, 0 | 2), &[("gps_time", F64, 0)]),
        (matches!(format, 2 | 3 | 5 | 7 | 8 | 10), &[("red", U16, 0), ("green", U16, 0), ("blue", U16, 0)]),
        (matches!(format, 8 | 10), &[("nir", U16, 0)]),
        (matches!(format, 4 | 5 | 9 | 10), WAVEFORM),
    ];
    let mut bit = 12 * 8;
    let place = |&(name, scalar, bits): &(&str, Scalar, u8)| {
        let coding =
            if bits == 0 { Coding::Plain } else { Coding::Bits { shift: (bit % 8) as u8, mask: (1 << bits) - 1 } };
        let attribute = Attribute { coding, ..Attribute::plain(name, bit / 8, scalar, 1) };
        bit += if bits == 0 { 8 * scalar.size() } else { bits.into() };
        attribute
    };
    parts.into_iter().filter(|(present, _)| *present).flat_map(|(_, part)| part).map(place).collect()
}

pub fn standard_size(format: u8) -> usize {
    standard(format).last().map_or(0, Attribute::end)
}

pub fn classification(format: u8) -> Attribute {
    standard(format).into_iter().find(|attribute| attribute.name == "classification").expect("every format has one")
}

/// The attributes in the `bytes` of a record that follow the standard ones.
pub fn extra(descriptors: &[u8], bytes: Range<usize>) -> Result<Vec<Attribute>> {
    let mut attributes = Vec::new();
    let mut offset = bytes.start;
    // Tools that strip extra bytes often leave their descriptors behind.
    for descriptor in descriptors.chunks_exact(DESCRIPTOR).filter(|_| !bytes.is_empty()) {
        let (code, options, name) = (usize::from(descriptor[2]), descriptor[3], name_in(descriptor));
        ensure!(code <= 30, "the extra attribute `{name}` has the unknown type {code}");
        let triple = |start: usize, flag: u8, absent: f64| match options & flag {
            0 => [absent; 3],
            _ => [0, 8, 16].map(|k| f64::from_le_bytes(leading(&descriptor[start + k..]))),
        };
        let scaled = Coding::Scaled { scale: triple(112, 8, 1.0), offset: triple(136, 16, 0.0) };
        let (scalar, width, coding) = match code.checked_sub(1) {
            None => (Scalar::U8, options.into(), Coding::Plain),
            Some(code) => {
                (EXTRA_TYPES[code % 10], code / 10 + 1, if options & 24 == 0 { Coding::Plain } else { scaled })
            }
        };
        let no_data = (code > 0 && options & 1 != 0).then(|| [40, 48, 56].map(|at| widened(scalar, &descriptor[at..])));
        let attribute = Attribute { name, offset, scalar, width, coding, no_data };
        offset = attribute.end();
        ensure!(offset <= bytes.end, "the extra attribute `{}` lies outside the point record", attribute.name);
        attributes.extend((width > 0).then_some(attribute));
    }
    if offset < bytes.end {
        attributes.push(Attribute::plain(UNDESCRIBED, offset, Scalar::U8, bytes.end - offset));
    }
    Ok(attributes)
}

pub fn name_in(descriptor: &[u8]) -> String {
    text(&descriptor[4..36])
}

/// A value of type `scalar` out of a descriptor, which holds it in the widest type of its kind.
fn widened(scalar: Scalar, bytes: &[u8]) -> f64 {
    match scalar {
        Scalar::F32 => f64::from(Scalar::F64.decode(bytes) as f32),
        Scalar::F64 => Scalar::F64.decode(bytes),
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => Scalar::U64.decode(bytes),
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => Scalar::I64.decode(bytes),
    }
}

/// The name of the extra bytes that no descriptor covers.
pub const UNDESCRIBED: &str = "ExtraBytes";

/// Describes an extra attribute of one value.
pub fn descriptor(name: &str, scalar: Scalar) -> [u8; DESCRIPTOR] {
    let code = EXTRA_TYPES.iter().position(|&listed| listed == scalar).expect("every type is listed") + 1;
    raw_descriptor(name, code as u8, 0)
}

/// Describes `bytes` extra bytes of no known type.
pub fn opaque_descriptor(name: &str, bytes: u8) -> [u8; DESCRIPTOR] {
    raw_descriptor(name, 0, bytes)
}

fn raw_descriptor(name: &str, code: u8, options: u8) -> [u8; DESCRIPTOR] {
    let mut descriptor = [0; DESCRIPTOR];
    descriptor[2..4].copy_from_slice(&[code, options]);
    descriptor[4..36].copy_from_slice(&padded::<32>(name));
    descriptor
}

#[cfg(test)]
mod tests {
    #[test]
    fn records_are_as_long_as_the_specification_says() {
        let sizes: Vec<usize> = (0..=10).map(super::standard_size).collect();
        assert_eq!(sizes, [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67]);
    }
}
