//! A new LAS 1.4 file out of a cloud from anywhere.

use std::io::{Seek, Write};

use las::raw::header::LargeFile;
use las::{Version, raw};

use super::header::{self, EXTRA_BYTES, Header};
use super::placing::Placing;
use super::{Grid, points, writer};
use crate::cloud::bounds;
use crate::{PointCloud, Result};

/// Writes the points that LAS can hold.
pub fn create<W: Write + Seek + Send + Sync>(
    output: &mut W,
    cloud: &PointCloud,
    compress: bool,
    notes: &mut Vec<String>,
) -> Result<()> {
    let grid = Grid::covering(cloud)?;
    let held = grid.held(cloud);
    if held.len() < cloud.len() {
        let lost = Grid::name_unheld(cloud.len() - held.len());
        notes.push(format!("the output leaves out {lost}: PLY, PCD and csv keep them"));
    }
    let Placing { format, size, placed, descriptors } = Placing::of(cloud, notes);
    let records = if descriptors.is_empty() { vec![] } else { vec![header::record(EXTRA_BYTES, descriptors)?] };

    let mut by_return = [0; 15];
    for (_, field) in placed.iter().filter(|(attribute, _)| attribute.name == "return_number") {
        let numbers = held.iter().map(|&point| field.at(point));
        numbers.filter(|&number| number >= 1.0).for_each(|number| by_return[number as usize - 1] += 1);
    }
    let corners = bounds(held.iter().map(|&point| cloud.positions()[point])).unwrap_or_default();
    let [[min_x, min_y, min_z], [max_x, max_y, max_z]] = corners.map(|corner| grid.snap(corner));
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
            number_of_point_records: held.len() as u64,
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
    let header = Header {
        raw,
        minor_version: version.minor,
        points: held.len(),
        records,
        padding: Vec::new(),
        extended_records: Vec::new(),
    };

    writer::write(output, header, compress, |sink| {
        for points in held.chunks(points::BATCH_BYTES / size) {
            let mut batch = vec![0; points.len() * size];
            for (record, &point) in batch.chunks_exact_mut(size).zip(points) {
                let steps = grid.steps(cloud.positions()[point]).map(|steps| (steps as i32).to_le_bytes());
                record[..12].copy_from_slice(steps.as_flattened());
                placed.iter().for_each(|(attribute, field)| attribute.write(record, field.bytes_of(point)));
            }
            sink(&batch)?;
        }
        Ok(())
    })
}
