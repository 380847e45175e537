//! What a file said beyond its numbers, kept for describing it and for writing it out again.

use std::path::PathBuf;

use csv::ByteRecord;

use crate::Scalar;

#[derive(Clone, Debug, Default)]
pub struct Carried {
    /// The names in the file, positions included. `None` where it has no header.
    pub names: Option<Vec<String>>,
    /// Why the unit that the file states is of no use.
    pub unit_doubt: Option<String>,
    /// The name of its coordinate system.
    pub system: Option<String>,
    /// The parts of the file that a cloud has no room for.
    pub unread: Vec<String>,
    pub notes: Vec<String>,
    pub origin: Origin,
    /// Absolute.
    pub path: Option<PathBuf>,
    pub label_group: Option<String>,
    /// Whether its colours show its labels.
    pub is_painted: bool,
    /// The number of points at the end that belong to adjoining tiles.
    pub borrowed: usize,
}

/// What only some formats have.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    #[default]
    Other,
    /// With the decimals of the grid on each axis.
    Las([usize; 3]),
    /// With the height of the image, and the pose of the sensor.
    Pcd(u64, [f64; 7]),
    Ply(Mesh),
    Text(Vec<Column>),
}

impl Carried {
    pub fn columns(&self) -> &[Column] {
        if let Origin::Text(columns) = &self.origin { columns } else { &[] }
    }
}

/// A column of a text file as it was spelled. Cells stay bytes, so they keep their encoding, whichever it is.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub heading: Vec<u8>,
    pub cells: ByteRecord,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Axis(usize),
    /// It spells the field of its name.
    Numbers,
    /// The field of its name has other values by now.
    Replaced,
    /// With the reason why it is not a field.
    Words(String),
}

/// A PLY file, less the single values of its vertices.
#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// Whole lines of the header.
    pub comments: Vec<Vec<u8>>,
    pub elements: Vec<Element>,
}

impl Mesh {
    /// The vertex numbers of each face, if there is a list of them.
    pub fn faces(&self) -> Option<impl Iterator<Item = Vec<f64>>> {
        let faces = self.elements.iter().find(|element| element.name == "face" && element.rows > 0)?;
        let list =
            faces.properties.iter().find(|list| ["vertex_indices", "vertex_index"].contains(&list.name.as_str()))?;
        let (length, size, mut rest) = (list.length?, list.scalar.size(), &list.bytes[..]);
        Some(std::iter::from_fn(move || {
            let count = length.decode(rest.split_off(..length.size())?) as usize;
            Some(rest.split_off(..count * size)?.chunks_exact(size).map(|bytes| list.scalar.decode(bytes)).collect())
        }))
    }
}

#[derive(Clone, Debug)]
pub struct Element {
    pub name: String,
    pub rows: u64,
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug)]
pub struct Property {
    pub name: String,
    /// The type of a list's length.
    pub length: Option<Scalar>,
    pub scalar: Scalar,
    /// Little-endian values, row after row, each list after its length.
    pub bytes: Vec<u8>,
}
