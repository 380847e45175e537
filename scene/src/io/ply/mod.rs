//! PLY: the single values of the `vertex` element are the cloud. The rest is kept for another PLY file.

mod read;
mod write;

pub use self::read::read;
pub use self::write::write;
use super::text::remark_on_units;
use crate::carried::Mesh;
use crate::{Result, Scalar, Units};

const VERTEX: &str = "vertex";

/// Both spellings of each type. The format itself has no 64-bit integers, but some tools write them.
const TYPES: [(Scalar, [&str; 2]); 10] = [
    (Scalar::I8, ["char", "int8"]),
    (Scalar::U8, ["uchar", "uint8"]),
    (Scalar::I16, ["short", "int16"]),
    (Scalar::U16, ["ushort", "uint16"]),
    (Scalar::I32, ["int", "int32"]),
    (Scalar::U32, ["uint", "uint32"]),
    (Scalar::I64, ["int64", "long"]),
    (Scalar::U64, ["uint64", "ulong"]),
    (Scalar::F32, ["float", "float32"]),
    (Scalar::F64, ["double", "float64"]),
];

/// The parts of a file that only another PLY file can hold.
pub fn beyond_points(mesh: &Mesh) -> Vec<String> {
    let mut parts = Vec::new();
    for element in mesh.elements.iter().filter(|element| element.rows > 0) {
        match element.name.as_str() {
            VERTEX => parts.extend(element.properties.iter().map(|list| format!("the list `{}`", list.name))),
            name => parts.push(format!("the {} `{name}` rows", element.rows)),
        }
    }
    parts.extend((!mesh.comments.is_empty()).then(|| "the header's comments".into()));
    parts
}

/// The units that a comment states.
pub fn units(mesh: &Mesh) -> Result<Units> {
    Units::stated(mesh.comments.iter().filter_map(|comment| remark_on_units(comment)))
}
