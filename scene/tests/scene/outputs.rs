//! Which files an output may replace, and what is refused before the work.

use std::ops::ControlFlow;
use std::path::Path;

use candle_minkowski_scene::{Field, FileOptions, PointCloud, Replace, Result, io};

use crate::support::{assert_fails, sample_cloud, tiny};

fn segment(input: &Path, output: &Path, replace: Replace) -> Result<()> {
    let mut options = FileOptions::default();
    options.replace = replace;
    tiny()?.segment_file(input, output, &options, |_, _| ControlFlow::Continue(())).map(drop)
}

/// Any work at all gives "interrupted" instead of the cause.
#[track_caller]
fn assert_refused_at_once(input: &Path, output: &Path, cause: &str) {
    let attempt = tiny().unwrap().segment_file(input, output, &FileOptions::default(), |_, _| ControlFlow::Break(()));
    assert_fails(attempt, cause);
}

#[test]
fn only_a_file_with_the_same_points_is_replaced() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let input = folder.path().join("in.csv");
    std::fs::write(&input, "x,y,z,label\n500.1234567,0,0,1\nnan,0,0,1\n501,1,1,1\n")?;
    for extension in io::output_extensions() {
        let output = folder.path().join("out").with_extension(extension);
        for count in if extension == "label" { &[5][..] } else { &[2, 3, 5] } {
            let mut other = PointCloud::new(vec![[500.0, 0.0, 0.0]; *count])?;
            other.set_field(Field::new("label", vec![1u8; *count]))?;
            io::write(&output, &other)?;
            let before = std::fs::read(&output)?;
            assert_refused_at_once(&input, &output, "does not hold the input's points");
            assert_eq!(std::fs::read(&output)?, before);
        }
        for replace in [Replace::Anything, Replace::SamePoints, Replace::SameLabels] {
            segment(&input, &output, replace)?;
        }
        std::fs::write(&output, "notes")?;
        assert_refused_at_once(&input, &output, "does not hold the input's points");
        std::fs::write(&output, "")?;
        segment(&input, &output, Replace::SamePoints)?;
    }
    Ok(())
}

#[test]
fn other_labels_can_be_protected_too() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [input, output] = ["in.laz", "out.laz"].map(|name| folder.path().join(name));
    io::write(&input, &sample_cloud()?)?;
    std::fs::copy(&input, &output)?;
    assert_fails(segment(&input, &output, Replace::SameLabels), "was edited or made by another model");
    assert_eq!(std::fs::read(&output)?, std::fs::read(&input)?);
    Ok(())
}

#[test]
fn too_many_fields_for_las_are_refused_before_the_work() -> Result<()> {
    let (folder, mut cloud) = (tempfile::tempdir()?, PointCloud::new(vec![[500.0; 3]])?);
    let [input, output] = ["in.ply", "out.las"].map(|name| folder.path().join(name));
    (0..341)
        .try_for_each(|k| cloud.set_field(Field::new(format!("a_name_that_is_too_long_for_the_format_{k}"), [1u8])))?;
    io::write(&input, &cloud)?;
    segment(&input, &output, Replace::SamePoints)?;
    let names = io::read(&output)?.names_in_file().unwrap().to_vec();
    assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());

    cloud.set_field(Field::new("one_more", [1u8]))?;
    io::write(&input, &cloud)?;
    assert_refused_at_once(&input, &output, "341 extra fields, not 342");
    Ok(())
}
