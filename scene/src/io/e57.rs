//! E57: every scan of the file, moved by its pose into one cloud.

use std::io::{Read, Seek};

use e57::{CartesianCoordinate, E57Reader, RecordDataType, RecordName};

use super::{Input, records};
use crate::error::ensure;
use crate::{Error, Field, PointCloud, Result, Scalar, Units};

pub fn read(input: Input) -> Result<PointCloud> {
    let mut file = E57Reader::new(input.reader).map_err(describe)?;
    let scans = file.pointclouds();
    let (depth, full) = if scans.iter().any(has_deep_colour) { (Scalar::U16, 65535.0) } else { (Scalar::U8, 255.0) };
    let mut axes = ["x", "y", "z"].map(|name| Field::empty(name, Scalar::F64, 1));
    let mut colour = ["red", "green", "blue"].map(|name| Field::empty(name, depth, 1));
    let mut intensity = Field::empty("intensity", Scalar::F32, 1);
    for scan in &scans {
        ensure!(scan.records / 8 <= input.length, "a scan claims {} points, more than the file holds", scan.records);
        let mut points = file.pointcloud_simple(scan).map_err(describe)?;
        points.intensity_to_color(false);
        // Each scan has limits of its own, so normalised values could not be compared.
        points.normalize_intensity(false);
        for point in points {
            let point = point.map_err(describe)?;
            let position = match point.cartesian {
                CartesianCoordinate::Valid { x, y, z } => [x, y, z],
                CartesianCoordinate::Direction { .. } | CartesianCoordinate::Invalid => [f64::NAN; 3],
            };
            axes.iter_mut().zip(position).for_each(|(axis, value)| axis.push(value));
            let shares = point.color.map_or([0.0; 3], |colour| [colour.red, colour.green, colour.blue]);
            colour.iter_mut().zip(shares).for_each(|(channel, share)| channel.push((share * full).round().into()));
            intensity.push(point.intensity.unwrap_or(f32::NAN).into());
        }
    }
    let mut fields = Vec::from(axes);
    fields.extend(scans.iter().any(e57::PointCloud::has_intensity).then_some(intensity));
    fields.extend(colour.into_iter().filter(|_| scans.iter().any(e57::PointCloud::has_color)));
    fields.extend(other_fields(&mut file, &scans)?);
    let mut cloud = PointCloud::from_fields(fields)?;
    cloud.set_units(Units::METRES);
    let parts = [
        (scans.len() > 1, "the division into scans"),
        (!file.images().is_empty(), "the images"),
        (file.coordinate_metadata().is_some_and(|text| !text.is_empty()), "the coordinate system"),
    ];
    cloud.carried.unread = parts.into_iter().filter(|part| part.0).map(|part| part.1.into()).collect();
    Ok(cloud)
}

fn has_deep_colour(scan: &e57::PointCloud) -> bool {
    let mut red = scan.prototype.iter().filter(|record| record.name == RecordName::ColorRed);
    red.any(|record| !matches!(record.data_type, RecordDataType::Integer { max: ..=255, .. }))
}

/// The name of an attribute that is no part of the position, the intensity or the colour.
fn other_name(name: &RecordName) -> Option<&str> {
    match name {
        RecordName::RowIndex => Some("row"),
        RecordName::ColumnIndex => Some("column"),
        RecordName::ReturnCount => Some("return_count"),
        RecordName::ReturnIndex => Some("return_index"),
        RecordName::TimeStamp => Some("time_stamp"),
        RecordName::Unknown { name, .. } => Some(name),
        _ => None,
    }
}

/// Those attributes as they are stored, with NaN for the scans that lack one.
fn other_fields(file: &mut E57Reader<impl Read + Seek>, scans: &[e57::PointCloud]) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for name in scans.iter().flat_map(|scan| &scan.prototype).filter_map(|record| other_name(&record.name)) {
        if fields.iter().all(|field| field.name != name) {
            fields.push(Field::empty(name, Scalar::F64, 1));
            records::row_size(&fields)?;
        }
    }
    if fields.is_empty() {
        return Ok(fields);
    }
    for scan in scans {
        let place = |field: &Field| scan.prototype.iter().position(|r| other_name(&r.name) == Some(&field.name));
        let places: Vec<_> = fields.iter().map(place).collect();
        for values in file.pointcloud_raw(scan).map_err(describe)? {
            let values = values.map_err(describe)?;
            for (field, place) in fields.iter_mut().zip(&places) {
                let value = place.map_or(Ok(f64::NAN), |k| values[k].to_f64(&scan.prototype[k].data_type));
                field.push(value.map_err(describe)?);
            }
        }
    }
    Ok(fields.into_iter().map(Field::compact).collect())
}

fn describe(error: e57::Error) -> Error {
    match std::error::Error::source(&error) {
        Some(cause) => Error::Invalid(format!("{error}: {cause}")),
        None => Error::invalid(error),
    }
}
