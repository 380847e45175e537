//! LAS files as other tools write them, and what goes into ours.

use candle_minkowski_scene::{Field, PointCloud, Result};

use crate::support::{assert_fails, labelled, position, read_bytes, values, written};

const U8: u8 = 1;
const I16: u8 = 4;

/// A file of two points at x = 849393.95 and 849393.96, whose records end with `extra`, and with a record of extra
/// bytes for each descriptor.
fn file(minor: u8, format: u8, descriptors: &[Vec<u8>], extra: [&[u8]; 2]) -> Vec<u8> {
    let size = [20, 28, 26, 34, 57, 63, 30][usize::from(format)];
    let header_size: u16 = [227, 227, 227, 235, 375, 393][usize::from(minor)];
    let mut bytes = vec![0; header_size.into()];
    for descriptor in descriptors {
        bytes.extend([&b"\0\0LASF_Spec\0\0\0\0\0\0\0\x04\0\xc0\0"[..], &[0; 32], descriptor].concat());
    }
    let start = bytes.len() as u32;
    let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    put(0, b"LASF");
    put(24, &[1, minor]);
    put(94, &header_size.to_le_bytes());
    put(96, &start.to_le_bytes());
    put(100, &[descriptors.len() as u8, 0, 0, 0, format]);
    put(105, &((size + extra[0].len()) as u16).to_le_bytes());
    put(if minor < 4 { 107 } else { 247 }, &[2]);
    put(131, [0.01f64; 3].map(f64::to_le_bytes).as_flattened());
    for (x, extra) in (84_939_395i32..).zip(extra) {
        bytes.extend([&x.to_le_bytes()[..], &vec![0; size - 4], extra].concat());
    }
    bytes
}

fn descriptor(name: &str, kind: u8, no_data: Option<i64>) -> Vec<u8> {
    let mut bytes = [&[0, 0, kind, no_data.is_some().into()], name.as_bytes()].concat();
    bytes.resize(40, 0);
    bytes.extend(no_data.unwrap_or(0).to_le_bytes());
    bytes.resize(192, 0);
    bytes
}

#[test]
fn extra_bytes_keep_their_names_and_places_beside_the_confidence() -> Result<()> {
    let descriptors = [descriptor("confidence", U8, None), descriptor("depth", I16, Some(-1))];
    let input = file(4, 6, &descriptors, [&[7, 5, 0], &[9, 255, 255]]);
    let output = read_bytes("b.laz", labelled("a.las", &input, "b.laz")?.0)?;
    for cloud in [&read_bytes("a.las", input)?, &output] {
        assert_eq!(values(cloud, "confidence"), [7.0, 9.0]);
        assert!(matches!(values(cloud, "depth")[..], [5.0, unknown] if unknown.is_nan()));
    }
    assert!(values(&output, "confidence_2").iter().all(|share| (0.2..=1.0).contains(share)));
    Ok(())
}

#[test]
fn las_1_5_keeps_its_longer_header() -> Result<()> {
    let mut input = file(5, 6, &[], [&[], &[]]);
    input[375..393].fill(7);
    let output = labelled("a.las", input, "b.laz")?.0;
    assert_eq!((output[25], &output[375..393], read_bytes("b.laz", &output)?.len()), (5, &[7; 18][..], 2));
    Ok(())
}

#[test]
fn a_count_that_is_too_low_is_refused() -> Result<()> {
    let plain = file(2, 1, &[], [&[], &[]]);
    let many = PointCloud::new((0..1000).map(|k| [f64::from(k * k % 997); 3]).collect())?;
    for (name, mut bytes, at, count) in [
        ("a.las", plain.clone(), 107, 0u32),
        ("a.las", plain.clone(), 107, 1),
        ("a.laz", written("a.laz", &many)?, 247, 0),
    ] {
        bytes[at..at + 4].copy_from_slice(&count.to_le_bytes());
        assert_fails(read_bytes(name, bytes), "the file holds more points");
    }
    assert_eq!(read_bytes("a.las", [plain, vec![0; 100]].concat())?.len(), 2);
    Ok(())
}

#[test]
fn wave_packets_are_compressed_in_the_version_that_laszip_knows() -> Result<()> {
    for format in [4, 5] {
        let output = labelled("a.las", file(3, format, &[], [&[], &[]]), "b.laz")?.0;
        assert!(position(&output, &[9, 0, 29, 0, 1, 0]).is_some());
        assert_eq!(read_bytes("b.laz", output)?.len(), 2);
    }
    Ok(())
}

#[test]
fn csv_gets_no_digits_below_the_grid() -> Result<()> {
    let text = written("b.csv", &read_bytes("a.las", file(2, 0, &[], [&[], &[]]))?)?;
    assert!(position(&text, b"\n849393.95,0,0,").is_some(), "{}", text.escape_ascii());
    Ok(())
}

#[test]
fn colour_and_intensity_fill_their_16_bits() -> Result<()> {
    let through_las = |fields: Vec<Field>| {
        let mut cloud = PointCloud::new(vec![[0.0; 3]; 2])?;
        fields.into_iter().try_for_each(|field| cloud.set_field(field))?;
        read_bytes("a.las", written("a.las", &cloud)?)
    };
    for full in [1.0, 255.0, 65535.0] {
        let channels = ["red", "green", "blue"].map(|name| Field::new(name, [full, full / 5.0]));
        assert_eq!(values(&through_las(channels.into())?, "green"), [65535.0, 13107.0]);
    }
    for (given, stored) in
        [([0.25, 1.0], [16384.0, 65535.0]), ([3.25, 200.0], [3.0, 200.0]), ([-2048.0, 2047.0], [0.0, 65535.0])]
    {
        let cloud = through_las(vec![Field::new("Intensity", given)])?;
        assert_eq!((values(&cloud, "intensity"), values(&cloud, "source_Intensity")), (stored.into(), given.into()));
    }
    Ok(())
}

#[test]
fn a_point_that_las_cannot_hold_does_not_stop_the_file() -> Result<()> {
    for (stray, kept) in [("nan,0,0", false), ("9000000.001,0,0", false), ("9000000.01,0,0", true), ("3e38,0,0", false)]
    {
        let (output, notes) = labelled("a.csv", format!("x,y,z,i\n500.25,0,0,1\n{stray},2\n501,0,0,3\n"), "b.las")?;
        let cloud = read_bytes("b.las", output)?;
        assert_eq!(values(&cloud, "intensity"), if kept { &[1.0, 2.0, 3.0][..] } else { &[1.0, 3.0] }, "{stray}");
        assert!((cloud.positions()[0][0] - 500.25).abs() < 1e-6);
        assert_eq!(notes.contains("leaves out the 1 points"), !kept, "{notes}");
    }
    Ok(())
}

#[test]
fn extra_bytes_count_towards_the_values_of_a_point() {
    assert_fails(read_bytes("a.las", file(2, 0, &[], [&[0; 5000]; 2])), "more than the limit of 4096");
}
