//! A new LAS 1.4 file out of a cloud from anywhere.

use std::borrow::Cow;
use std::io::{Seek, Write};

use las::raw::header::LargeFile;
use las::{Version, raw};

use super::attributes::{self, Attribute, Coding};
use super::header::{self, EXTRA_BYTES, Header};
use super::{points, writer};
use crate::error::{bail, ensure};
use crate::field::find_name;
use crate::io::records;
use crate::{Field, PointCloud, Result};

/// How positions become 32-bit integers.
struct Grid {
    scale: f64,
    offset: [f64; 3],
    bounds: [[f64; 3]; 2],
}

impl Grid {
    /// The finest grid, from a millionth to a thousandth of a unit, that covers the cloud.
    fn covering(cloud: &PointCloud) -> Result<Self> {
        let lost = cloud.len() - cloud.finite_points();
        ensure!(lost == 0, "LAS cannot hold the {lost} points whose position is not finite: write PLY, PCD or csv");
        let bounds @ [min, max] = cloud.bounds().unwrap_or_default();
        let offset = [0, 1, 2].map(|axis| (min[axis] / 2.0 + max[axis] / 2.0).round());
        let reach = (0..3).map(|axis| max[axis] - min[axis]).fold(0.0, f64::max) / 2.0 + 1.0;
        match [1e-6, 1e-5, 1e-4, 1e-3].into_iter().find(|scale| reach / scale < f64::from(i32::MAX)) {
            Some(scale) => Ok(Self { scale, offset, bounds }),
            None => bail!("LAS cannot hold points that lie {:e} apart: write PLY, PCD or csv", 2.0 * reach),
        }
    }

    fn steps(&self, position: [f64; 3]) -> [i32; 3] {
        [0, 1, 2].map(|axis| ((position[axis] - self.offset[axis]) / self.scale).round() as i32)
    }

    fn snap(&self, position: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|axis| f64::from(self.steps(position)[axis]) * self.scale + self.offset[axis])
    }
}

/// Fails if LAS cannot hold the positions of the cloud.
pub fn check_positions(cloud: &PointCloud) -> Result<()> {
    Grid::covering(cloud).map(drop)
}

pub fn create<W: Write + Seek + Send + Sync>(output: &mut W, cloud: &PointCloud, compress: bool) -> Result<()> {
    let grid = Grid::covering(cloud)?;
    let fields = records::single_fields(cloud);
    let has = |name| find_name(fields.iter().map(|field| field.name()), name).is_some();
    let format = match (has("red"), has("nir")) {
        (true, true) => 8,
        (true, false) => 7,
        (false, _) => 6,
    };
    let (placed, descriptors) = place(fields, format, cloud.len());
    let size = placed.iter().map(|(attribute, _)| attribute.end()).fold(attributes::standard_size(format), usize::max);
    let records = if descriptors.is_empty() { vec![] } else { vec![header::record(EXTRA_BYTES, descriptors)?] };

    let mut by_return = [0; 15];
    for (_, field) in placed.iter().filter(|(attribute, _)| attribute.name == "return_number") {
        field.values().filter(|&number| number >= 1.0).for_each(|number| by_return[number as usize - 1] += 1);
    }
    let [[min_x, min_y, min_z], [max_x, max_y, max_z]] = grid.bounds.map(|corner| grid.snap(corner));
    let version = Version::new(1, 4);
    let raw = raw::Header {
        version,
        header_size: version.header_size(),
        // The newer point formats require the flag that says "coordinate systems are WKT".
        global_encoding: 16,
        generating_software: header::padded("candle-minkowski"),
        point_data_record_format: format,
        point_data_record_length: size as u16,
        large_file: Some(LargeFile {
            number_of_point_records: cloud.len() as u64,
            number_of_points_by_return: by_return,
        }),
        x_scale_factor: grid.scale,
        y_scale_factor: grid.scale,
        z_scale_factor: grid.scale,
        x_offset: grid.offset[0],
        y_offset: grid.offset[1],
        z_offset: grid.offset[2],
        min_x,
        min_y,
        min_z,
        max_x,
        max_y,
        max_z,
        ..raw::Header::default()
    };
    let header = Header { raw, points: cloud.len(), records, padding: Vec::new(), extended_records: Vec::new() };

    writer::write(output, header, compress, |sink| {
        let step = points::BATCH_BYTES / size;
        for (index, positions) in cloud.positions().chunks(step).enumerate() {
            let mut batch = vec![0; positions.len() * size];
            for (k, (record, &position)) in batch.chunks_exact_mut(size).zip(positions).enumerate() {
                record[..12].copy_from_slice(grid.steps(position).map(i32::to_le_bytes).as_flattened());
                placed.iter().for_each(|(attribute, field)| attribute.write(record, field.bytes_of(index * step + k)));
            }
            sink(&batch)?;
        }
        Ok(())
    })
}

type Placed<'a> = Vec<(Attribute, Cow<'a, Field>)>;

/// Puts each field into the standard attribute of its name if that loses nothing, and else into extra bytes.
fn place(mut fields: Vec<Cow<Field>>, format: u8, points: usize) -> (Placed, Vec<u8>) {
    let standard = attributes::standard(format);
    let mut placed = Vec::new();
    for attribute in &standard {
        let found = find_name(fields.iter().map(|field| field.name()), &attribute.name);
        let fits = |field: &Field| attribute.mask().is_none_or(|mask| field.bytes.iter().all(|&value| value <= mask));
        match found.and_then(|index| Some((index, fields[index].narrowed(&[attribute.scalar]).filter(fits)?))) {
            Some((index, narrow)) => {
                fields.remove(index);
                placed.push((attribute.clone(), Cow::Owned(narrow)));
            }
            // LAS counts returns from one.
            None if attribute.name.contains("return") => {
                placed.push((attribute.clone(), Cow::Owned(Field::new(&attribute.name, vec![1u8; points]))));
            }
            None => {}
        }
    }
    let (mut offset, mut descriptors) = (attributes::standard_size(format), Vec::new());
    let names = records::header_names(&fields, 25);
    for (field, mut name) in fields.into_iter().zip(names) {
        if standard.iter().any(|attribute| attribute.name == name) {
            name.insert_str(0, "source_");
        }
        let scalar = field.scalar;
        descriptors.extend(attributes::descriptor(&name, scalar));
        placed.push((Attribute { name, offset, scalar, width: 1, coding: Coding::Plain }, field));
        offset += scalar.size();
    }
    (placed, descriptors)
}
