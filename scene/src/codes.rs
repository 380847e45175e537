//! The standard classification codes of LAS.

pub const OTHER: u16 = 1;
pub const GROUND: u16 = 2;
/// Low, medium and high.
pub const VEGETATION: [u16; 3] = [3, 4, 5];
pub const BUILDING: u16 = 6;
pub const LOW_NOISE: u16 = 7;
pub const HIGH_NOISE: u16 = 18;

/// The code that a field's value stands for, if it is one.
pub fn code_of(value: f64) -> Option<u16> {
    Some(value as u16).filter(|&code| f64::from(code) == value)
}

/// What LAS 1.4 calls a code.
pub fn standard_name(code: u16) -> Option<&'static str> {
    Some(match code {
        0 => "never_classified",
        OTHER => "other",
        GROUND => "ground",
        3 => "low_vegetation",
        4 => "medium_vegetation",
        5 => "high_vegetation",
        BUILDING => "building",
        LOW_NOISE => "low_noise",
        9 => "water",
        10 => "rail",
        11 => "road",
        13 => "guard_wire",
        14 => "conductor",
        15 => "pylon",
        17 => "bridge",
        HIGH_NOISE => "high_noise",
        _ => return None,
    })
}
