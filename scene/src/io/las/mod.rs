//! LAS, LAZ and COPC.
//!
//! Headers and records stay in the `las` crate's raw form and points stay bytes, so that a labelled copy differs from
//! its original in nothing else. That crate's own reader and writer normalise both, and drop all extended records
//! but the first.

mod attributes;
mod create;
mod crs;
mod grid;
mod header;
mod placing;
mod points;
mod relabel;
mod wkt;
mod writer;

use std::path::Path;

pub use create::create;
pub use grid::{Grid, on_grid};
pub use placing::check_fields;
pub use relabel::Original;

use self::header::{Header, WAVEFORMS};
use super::{Input, records};
use crate::carried::Origin;
use crate::field::leading;
use crate::names::find_name;
use crate::{PointCloud, Result};

/// The two corners of the box that a file's header states, in its units, unless the writer left that empty.
pub fn corners(path: &Path) -> Result<Option<PointCloud>> {
    let header = Header::read(&mut Input::open(path)?)?;
    let raw = &header.raw;
    let mut corners = PointCloud::new(vec![[raw.min_x, raw.min_y, 0.0], [raw.max_x, raw.max_y, 0.0]])?;
    crs::apply(&header, &mut corners);
    Ok((raw.min_x < raw.max_x && raw.min_y < raw.max_y).then_some(corners))
}

/// Reads the positions, and the `wanted` fields or else all.
pub fn read(mut input: Input, wanted: Option<&[&str]>) -> Result<PointCloud> {
    let header = Header::read(&mut input)?;
    let mut attributes = header.attributes()?;
    let names = ["X", "Y", "Z"].into_iter().chain(attributes.iter().map(|a| a.name.as_str())).map(Into::into).collect();
    if let Some(wanted) = wanted {
        let find = |name: &&str| find_name(attributes.iter().map(|attribute| attribute.name.as_str()), name);
        let kept: Vec<usize> = wanted.iter().filter_map(find).collect();
        attributes = attributes.into_iter().enumerate().filter(|(k, _)| kept.contains(k)).map(|(_, a)| a).collect();
    }

    let raw = &header.raw;
    let scale = [raw.x_scale_factor, raw.y_scale_factor, raw.z_scale_factor];
    let offset = [raw.x_offset, raw.y_offset, raw.z_offset];
    let mut positions: Vec<[f64; 3]> = Vec::new();
    let mut fields: Vec<_> = attributes.iter().map(attributes::Attribute::empty_field).collect();
    if !fields.is_empty() {
        records::row_size(&fields)?;
    }
    // Room for all points at once avoids copying a large cloud. It is only a hint: the count is not yet verified.
    let _ = positions.try_reserve_exact(header.points.min(input.length as usize));
    points::read(&mut input, &header, |batch| {
        let records = batch.chunks_exact(header.record_size());
        positions.extend(records.clone().map(|record| {
            [0, 1, 2]
                .map(|axis| f64::from(i32::from_le_bytes(leading(&record[4 * axis..]))) * scale[axis] + offset[axis])
        }));
        for (attribute, field) in attributes.iter().zip(&mut fields) {
            records.clone().for_each(|record| attribute.read(record, field));
        }
        Ok(())
    })?;

    let mut cloud = PointCloud::new(positions)?;
    cloud.fields = attributes.iter().zip(fields).map(|(attribute, stored)| attribute.interpret(stored)).collect();
    crs::apply(&header, &mut cloud);
    cloud.carried.names = Some(names);
    cloud.carried.origin = Origin::Las([0, 1, 2].map(|axis| grid::decimals(scale[axis], offset[axis])));
    cloud.carried.unread.extend(crs::is_stated(&header).then(|| "the coordinate system".into()));
    cloud.carried.unread.extend(header.find(WAVEFORMS).map(|_| "the waveforms".into()));
    Ok(cloud)
}
