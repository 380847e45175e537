//! E57: every scan of the file, moved by its pose into one cloud.

use e57::{CartesianCoordinate, E57Reader};

use super::Input;
use crate::error::ensure;
use crate::{Error, Field, PointCloud, Result, Scalar, Units};

pub fn read(input: Input) -> Result<PointCloud> {
    let mut file = E57Reader::new(input.reader).map_err(describe)?;
    let scans = file.pointclouds();
    let mut axes = ["x", "y", "z"].map(|name| Field::empty(name, Scalar::F64, 1));
    let mut colour = ["red", "green", "blue"].map(|name| Field::empty(name, Scalar::U8, 1));
    let mut intensity = Field::empty("intensity", Scalar::F32, 1);
    for scan in &scans {
        ensure!(scan.records / 8 <= input.length, "a scan claims {} points, more than the file holds", scan.records);
        let mut points = file.pointcloud_simple(scan).map_err(describe)?;
        points.intensity_to_color(false);
        for point in points {
            let point = point.map_err(describe)?;
            let position = match point.cartesian {
                CartesianCoordinate::Valid { x, y, z } => [x, y, z],
                CartesianCoordinate::Direction { .. } | CartesianCoordinate::Invalid => [f64::NAN; 3],
            };
            axes.iter_mut().zip(position).for_each(|(axis, value)| axis.push(value));
            let shares = point.color.map_or([0.0; 3], |colour| [colour.red, colour.green, colour.blue]);
            colour.iter_mut().zip(shares).for_each(|(channel, share)| channel.push((share * 255.0).round().into()));
            intensity.push(point.intensity.unwrap_or(0.0).into());
        }
    }
    let mut fields = Vec::from(axes);
    fields.extend(scans.iter().any(e57::PointCloud::has_intensity).then_some(intensity));
    fields.extend(colour.into_iter().filter(|_| scans.iter().any(e57::PointCloud::has_color)));
    let mut cloud = PointCloud::from_fields(fields)?;
    cloud.set_units(Units::METRES);
    Ok(cloud)
}

fn describe(error: e57::Error) -> Error {
    match std::error::Error::source(&error) {
        Some(cause) => Error::Invalid(format!("{error}: {cause}")),
        None => Error::invalid(error),
    }
}
