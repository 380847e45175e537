//! Each format, written and read back or built by hand.

use std::io::Cursor;

use candle_minkowski_scene::{Field, PointCloud, Result, io, limits};
use e57::{E57Writer, Quaternion, Record, RecordDataType, RecordName, RecordValue, Transform, Translation};
use npyz::zip::ZipWriter;

use crate::support::{assert_fails, labelled, position, read_bytes, read_columns, sample_cloud, values, written};

#[test]
fn points_and_fields_survive_every_writable_format() -> Result<()> {
    let (folder, cloud) = (tempfile::tempdir()?, sample_cloud()?);
    for name in ["a.las", "a.laz", "a.ply", "a.pcd", "a.csv"] {
        io::write(folder.path().join(name), &cloud)?;
        let copy = io::read(folder.path().join(name))?;
        let pairs = copy.positions().as_flattened().iter().zip(cloud.positions().as_flattened());
        assert!(copy.len() == cloud.len() && pairs.into_iter().all(|(a, b)| (a - b).abs() < 1e-8), "{name}");
        for field in cloud.fields() {
            // LAS's own user_data is unsigned, so the negative values move to extra bytes.
            let moved = name.contains(".la") && field.name() == "user_data";
            let copied = values(&copy, if moved { "source_user_data" } else { field.name() });
            assert_eq!(copied, field.values().collect::<Vec<_>>(), "{} in {name}", field.name());
        }

        io::write(folder.path().join(name), &PointCloud::default())?;
        assert!(io::read(folder.path().join(name))?.is_empty(), "{name}");
    }
    Ok(())
}

#[test]
fn points_without_a_position_are_kept_or_refused() -> Result<()> {
    let (folder, cloud) = (tempfile::tempdir()?, PointCloud::new(vec![[1.0; 3], [f64::NAN; 3], [2.0; 3]])?);
    assert_fails(io::write(folder.path().join("a.laz"), &cloud), "1 points whose position is not finite");
    assert_eq!(folder.path().read_dir()?.count(), 0);
    for name in ["a.ply", "a.pcd", "a.csv"] {
        io::write(folder.path().join(name), &cloud)?;
        let copy = io::read(folder.path().join(name))?;
        assert_eq!((copy.len(), copy.finite_points(), copy.positions()[2]), (3, 2, [2.0; 3]), "{name}");
    }
    Ok(())
}

#[test]
fn field_names_cannot_break_a_header_or_become_formulas() -> Result<()> {
    let (folder, mut cloud) = (tempfile::tempdir()?, PointCloud::new(vec![[1.0; 3]])?);
    cloud.set_field(Field::new("=1+1", [4u8]))?;
    cloud.set_field(Field::new("a\nend_header", [5u8]))?;
    io::write(folder.path().join("a.ply"), &cloud)?;
    assert_eq!(io::read(folder.path().join("a.ply"))?.names_in_file().unwrap()[3..], ["field__1_1", "a_end_header"]);
    io::write(folder.path().join("a.csv"), &cloud)?;
    assert_eq!(std::fs::read_to_string(folder.path().join("a.csv"))?, "x,y,z,'=1+1,\"a\nend_header\"\n1,1,1,4,5\n");
    Ok(())
}

#[test]
fn a_sweep_finds_its_labels_in_the_semantic_kitti_layout() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [sweep, labels] = ["velodyne/0.bin", "labels/0.label"].map(|name| folder.path().join(name));
    for (path, bytes) in [(&sweep, [1f32, 2.0, 3.0, 0.5].map(f32::to_le_bytes).concat()), (&labels, vec![40, 0, 7, 0])]
    {
        std::fs::create_dir(path.parent().unwrap())?;
        std::fs::write(path, bytes)?;
    }
    let cloud = io::read(&sweep)?;
    assert_eq!((values(&cloud, "label"), values(&cloud, "instance")), (vec![40.0], vec![7.0]));
    assert!(io::would_overwrite(&labels, &sweep) && io::would_overwrite(&sweep.with_extension("label"), &sweep));
    assert!(!io::would_overwrite(&folder.path().join("0.label"), &sweep));
    std::fs::write(&labels, [0; 8])?;
    assert_fails(io::read(&sweep), "0.label: 8 bytes are not 4 for each");
    Ok(())
}

pub fn npy(description: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {description}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn npz() -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in [
        ("segment.npy", npy("'<i8'", false, "(2,)", &[7i64, 9].map(i64::to_le_bytes).concat())),
        ("coord.npy", npy("'|i1'", false, "(2, 3)", &[1, 2, 3, 4, 5, 6])),
        ("color.npy", npy("'|u1'", false, "(2, 3)", &[10, 20, 30, 40, 50, 60])),
        ("weight.npy", npy("'<f2'", false, "(2,)", &[0x00, 0x3e, 0x00, 0xc0])),
        ("pose.npy", npy("'|u1'", false, "(4, 4)", &[0; 16])),
    ] {
        archive.start_file(name, Default::default()).unwrap();
        std::io::Write::write_all(&mut archive, &array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn numpy_arrays_are_read_in_any_order_and_layout() -> Result<()> {
    let by_columns = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat();
    let structured = "[('z', '|u1'), ('x', '|u1'), ('y', '|u1')]";
    for (name, bytes) in [
        ("a.npy", npy("'>f4'", true, "(2, 3)", &by_columns)),
        ("a.npy", npy(structured, false, "(2,)", &[3, 1, 2, 6, 4, 5])),
        ("a.npz", npz()),
    ] {
        assert_eq!(read_bytes(name, bytes)?.positions(), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    }
    let archive = read_bytes("a.npz", npz())?;
    assert_eq!((values(&archive, "label"), values(&archive, "green")), (vec![7.0, 9.0], vec![20.0, 50.0]));
    assert_eq!(values(&archive, "weight"), [1.5, -2.0]);
    assert!(labelled("a.npz", npz(), "b.ply")?.1.contains("leaves out the array `pose`"));
    assert_fails(read_bytes("a.npy", npy("'|O'", false, "(1, 3)", &[0; 24])), "not supported");
    Ok(())
}

pub fn e57() -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let mut file = E57Writer::new(&mut bytes, "file").unwrap();
    for shift in [0.0, 100.0] {
        let mut prototype = vec![Record::CARTESIAN_X_F64, Record::CARTESIAN_Y_F64, Record::CARTESIAN_Z_F64];
        let data_type = RecordDataType::Integer { min: 0, max: if shift > 0.0 { 65535 } else { 255 } };
        prototype.extend(
            [RecordName::Intensity, RecordName::RowIndex].map(|name| Record { name, data_type: data_type.clone() }),
        );
        let mut scan = file.add_pointcloud("scan", prototype).unwrap();
        let rotation = Quaternion { w: 1.0, x: 0.0, y: 0.0, z: 0.0 };
        scan.set_transform(Some(Transform { rotation, translation: Translation { x: shift, y: 0.0, z: 0.0 } }));
        scan.add_point([&[1.0, 2.0, 3.0].map(RecordValue::Double)[..], &[40, 7].map(RecordValue::Integer)].concat())
            .unwrap();
        scan.finalize().unwrap();
    }
    file.finalize().unwrap();
    drop(file);
    bytes.into_inner()
}

#[test]
fn the_scans_of_an_e57_file_are_moved_by_their_poses_and_keep_their_values() -> Result<()> {
    let cloud = read_bytes("a.e57", e57())?;
    assert_eq!(cloud.positions(), [[1.0, 2.0, 3.0], [101.0, 2.0, 3.0]]);
    assert_eq!((values(&cloud, "intensity"), values(&cloud, "row")), (vec![40.0; 2], vec![7.0; 2]));
    Ok(())
}

#[test]
fn limits_hold_from_both_sides() -> Result<()> {
    let table = |columns: usize| npy("'|u1'", false, &format!("(1, {columns})"), &vec![0; columns]);
    assert_eq!(read_bytes("a.npy", table(limits::VALUES_PER_POINT))?.fields().len(), limits::VALUES_PER_POINT - 3);
    assert_fails(read_bytes("a.npy", table(limits::VALUES_PER_POINT + 1)), "limit of 4096");

    let line = |bytes: usize| format!("1 2 3{}\n", " ".repeat(bytes - 5));
    assert_eq!(read_bytes("a.xyz", line(limits::TEXT_BYTES))?.len(), 1);
    assert_fails(read_bytes("a.xyz", line(limits::TEXT_BYTES + 1)), "line 1 is longer");

    let titled = |lines: usize| "# a note\n".repeat(lines) + "1 2 3\n";
    assert_eq!(read_bytes("a.xyz", titled(limits::TITLE_LINES))?.len(), 1);
    assert_fails(read_bytes("a.xyz", titled(limits::TITLE_LINES + 1)), "the first 200 lines");

    let quoted = |lines: usize| format!("x,y,z,note\n1,2,3,a\n1,2,3,\"{}\"", "\n".repeat(lines - 1));
    assert_eq!(read_bytes("a.csv", quoted(limits::QUOTED_LINES))?.len(), 2);
    assert_fails(read_bytes("a.csv", quoted(limits::QUOTED_LINES + 1)), "within 1000 lines");

    let claim = |points: usize| npy("'|u1'", false, &format!("({points}, 3)"), &[0; 30]);
    assert_fails(read_bytes("a.npy", claim(limits::POINTS)), "cut off");
    assert_fails(read_bytes("a.npy", claim(limits::POINTS + 1)), "more than the limit");
    Ok(())
}

#[test]
fn a_laz_chunk_is_unpacked_up_to_its_limit() -> Result<()> {
    let folder = tempfile::tempdir()?;
    io::write(folder.path().join("a.laz"), &sample_cloud()?)?;
    let whole = std::fs::read(folder.path().join("a.laz"))?;
    let record_size = usize::from(u16::from_le_bytes([whole[105], whole[106]]));
    let laszip = whole.windows(14).position(|bytes| bytes == b"laszip encoded").expect("a LAZ file names its codec");
    // The header's count and the codec's chunk size both claim `points`, which the only chunk does not hold.
    let claim = |points: usize| {
        let mut bytes = whole.clone();
        bytes[247..255].copy_from_slice(&(points as u64).to_le_bytes());
        bytes[laszip + 64..][..4].copy_from_slice(&(points as u32).to_le_bytes());
        read_bytes("a.laz", bytes)
    };
    assert_fails(claim(limits::LAZ_CHUNK_BYTES / record_size), "damaged");
    assert_fails(claim(limits::LAZ_CHUNK_BYTES / record_size + 1), "the limit is 536870912");
    Ok(())
}

#[test]
fn folders_give_their_point_files_in_order() -> Result<()> {
    let folder = tempfile::tempdir()?;
    assert_fails(io::find(&[folder.path()]), "holds no point files");
    std::fs::create_dir(folder.path().join("b"))?;
    for name in ["c.LAZ", "b/a.bin", "b/a.label", "poses.txt", "._c.laz", "notes.md"] {
        std::fs::write(folder.path().join(name), "")?;
    }
    let found = io::find(&[folder.path(), &folder.path().join("c.LAZ")])?;
    assert_eq!(found, ["b/a.bin", "c.LAZ"].map(|name| folder.path().join(name)));
    Ok(())
}

#[test]
fn text_files_beside_others_are_taken_if_they_hold_points() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (name, text) in [("a.csv", "1,2,3"), ("b.txt", "1 2 3"), ("readme.txt", "Flown in May 2024."), ("c.ptx", "")] {
        std::fs::write(folder.path().join(name), text)?;
    }
    let mut passed_over = Vec::new();
    let found = io::find_with(&[folder.path()], |path| passed_over.push(path.to_owned()))?;
    assert_eq!(found, ["a.csv", "b.txt"].map(|name| folder.path().join(name)));
    assert_eq!(passed_over, ["c.ptx", "readme.txt"].map(|name| folder.path().join(name)));
    Ok(())
}

#[test]
fn a_table_with_a_point_per_column_is_turned_or_refused() -> Result<()> {
    let by_axis = |points: usize| [1u8, 2, 3].map(|value| vec![value; points]).concat();
    assert_eq!(
        read_bytes("a.npy", npy("'|u1'", false, "(3, 5000)", &by_axis(5000)))?.positions(),
        [[1.0, 2.0, 3.0]; 5000]
    );
    assert_eq!(
        read_bytes("a.npy", npy("'|u1'", true, "(3, 100)", &[1, 2, 3].repeat(100)))?.positions(),
        [[1.0, 2.0, 3.0]; 100]
    );
    let small = npy("'|u1'", false, "(3, 20)", &by_axis(20));
    assert_fails(read_bytes("a.npy", &small), "a point per row or per column");
    assert_eq!(read_columns("a.npy", small, &["z", "y", "x"])?.positions(), [[3.0, 2.0, 1.0]; 20]);
    Ok(())
}

#[test]
fn a_sweep_of_another_width_is_refused_until_its_columns_are_stated() -> Result<()> {
    let names = ["x", "y", "z", "intensity", "ring", "time", "a", "b"];
    let point = |k: u16| {
        let (sin, cos) = (f32::from(k) / 50.0).sin_cos();
        [20.0 * cos, 20.0 * sin, -1.5 + sin, f32::from(k % 200), f32::from(k % 32), f32::from(k) * 1e-5, 0.0, 1.0]
    };
    let sweep = |width: usize| {
        (0..1200).flat_map(|k| point(k).into_iter().take(width)).flat_map(f32::to_le_bytes).collect::<Vec<_>>()
    };
    assert_eq!((read_bytes("a.bin", sweep(4))?.len(), read_bytes("a.pcd.bin", sweep(5))?.len()), (1200, 1200));
    for width in [3, 5, 6, 7, 8] {
        assert_fails(read_bytes("a.bin", sweep(width)), &format!("seem to have {width} values each"));
        let cloud = read_columns("a.bin", sweep(width), &names[..width])?;
        assert_eq!((cloud.len(), cloud.positions()[0]), (1200, [20.0, 0.0, -1.5]));
    }
    Ok(())
}

#[test]
fn pcd_headers_may_be_terse_but_not_wrong() -> Result<()> {
    let header: &[u8] = b"# relev\xe9\nFIELDS x nothing y z\nCOUNT 1 0 1 1\nWIDTH 2\nDATA binary\n";
    let file =
        |values: u8| [header, &(1..=values).flat_map(|v| f32::from(v).to_le_bytes()).collect::<Vec<_>>()].concat();
    assert_eq!(read_bytes("a.pcd", file(6))?.positions(), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    assert_fails(read_bytes("a.pcd", file(8)), "`nothing` has COUNT 0, but the data has room for it");
    assert_fails(read_bytes("a.pcd", "FIELDS x y z\nPOINTS 1\nDATA ascii\n1 2 3\n4 5 6\n"), "more than the 1 points");
    Ok(())
}

pub const MESH: &[u8] = b"ply\nformat ascii 1.0\ncomment TextureFile fa\xe7ade.jpg\n\
    element vertex 2\nproperty float x\nproperty float y\nproperty float z\nproperty list uchar short seen_by\n\
    property float scalar_Scan_Angle_(deg)\nproperty int64 time\n\
    element face 1\nproperty list uchar int vertex_indices\nproperty uchar red\nend_header\n\
    500 2 3 2 8 9 0.5 1700000000123456789\n501 5 6 0 1.5 -1\n3 0 1 1 200\n";

#[test]
fn ply_to_ply_keeps_faces_lists_names_and_comments() -> Result<()> {
    let (output, notes) = labelled("a.ply", MESH, "b.ply")?;
    assert_eq!(notes, "");
    let face = [&[3][..], [0i32, 1, 1].map(i32::to_le_bytes).as_flattened(), &[200]].concat();
    assert!(output.ends_with(&[&[0], &face[..]].concat()));
    for part in [
        &b"comment TextureFile fa\xe7ade.jpg\n"[..],
        b"property float scalar_Scan_Angle_(deg)\nproperty int64 time\n",
        b"element face 1\nproperty list uchar int vertex_indices\nproperty uchar red\nend_header\n",
        &1_700_000_000_123_456_789i64.to_le_bytes(),
        &[2, 8, 0, 9, 0],
    ] {
        assert!(position(&output, part).is_some(), "{}", part.escape_ascii());
    }
    assert_eq!(written("c.ply", &read_bytes("b.ply", &output)?)?, output);
    assert!(labelled("a.ply", MESH, "b.pcd")?.1.contains("leaves out the list `seen_by`, the 1 `face` rows"));
    Ok(())
}

#[test]
fn what_a_format_cannot_hold_is_named() -> Result<()> {
    let table = "x,y,z,Höhe,note,time\n500,0,0,7,oak,1700000000123456789\n";
    let (ply, notes) = labelled("a.csv", table, "b.ply")?;
    for note in ["the text column `note`", "`Höhe` is `Hohe`", "`time_high` x 2^32 + `time_low`"] {
        assert!(notes.contains(note), "{notes}");
    }
    let [high, low] = ["time_high", "time_low"].map(|name| values(&read_bytes("b.ply", &ply).unwrap(), name)[0] as i64);
    assert_eq!((high << 32) + low, 1_700_000_000_123_456_789);

    let csv = written("c.csv", &read_bytes("b.las", labelled("a.csv", table, "b.las")?.0)?)?;
    assert!(position(&csv, "Höhe,time,".as_bytes()).is_some() && position(&csv, b",7,1700000000123456789,").is_some());
    Ok(())
}
