//! Text files as people save them.

use candle_minkowski_scene::{Result, Units, io};

use crate::support::{assert_fails, read_bytes, values};

#[test]
fn untidy_files_read_like_the_clean_one() -> Result<()> {
    let clean = "x,y,z,intensity\n1.5,2,-3,7\n4,5.25,6,8\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        clean,
        "\u{feff}X;Y;Z;Intensity\r\n1,5;2;-3;7\r\n;;;\r\n4;5,25;6;8\r\n",
        "Survey of 12 03 2024,,,\n\nx,y,z,intensity,\nm,m,m,,\n1.5,2,-3,7,\n\n4,5.25,6,8,",
        "//X Y Z Intensity\r1,5 2 -3 7\r4  5,25\t6 8\r",
        "sep=;\n\"Intensity\";\"Z (m)\";\"Northing\";\"Easting\"\n7;-3;2;1.5\n# a remark\n8;6;5.25;4\n",
        "x,y,z,intensity\n\"1,5\",2,-3,7\nx,y,z,intensity\n4,\"5,25\",6,8\n",
        "A scan\n1.5\t2\t-3\t7\n4\t5.25\t6\t8\n",
    ];
    for bytes in variants.map(str::as_bytes).into_iter().chain([utf16.as_slice()]) {
        let (cloud, text) = (read_bytes("a.csv", bytes)?, String::from_utf8_lossy(bytes));
        assert_eq!(cloud.positions(), [[1.5, 2.0, -3.0], [4.0, 5.25, 6.0]], "{text}");
        assert_eq!(values(&cloud, "intensity"), [7.0, 8.0], "{text}");
    }
    Ok(())
}

#[test]
fn doubtful_files_are_refused_with_the_cause() {
    for (text, cause) in [
        ("", "the file is empty"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values where 3 are expected"),
        ("x;y;z\n1,234;2;3\n1;2.5;3\n", "line 3: `2.5` has another decimal mark"),
        ("x;y;z\n1.234,5;2;3\n", "line 2: `1.234,5` in column `x`"),
        ("x,y,z\n1,2,3\n1,two,3\n", "line 3: `two` in column `y`"),
        ("x,y,z\n1,two,three\n1,2,3\n", "line 2: `1,two,three` is not a row of numbers"),
        ("x,y,z\n1,2,3\n#REF!,2,3\n", "line 3: `#REF!` in column `x`"),
        ("id,a,b,c\n1,2,3,4\n", "does not name columns x, y and z"),
        ("1 2\n3 4\n", "a point needs x, y and z"),
    ] {
        assert_fails(read_bytes("a.csv", text), cause);
    }
    assert_fails(read_bytes("a.pts", "3\n1 2 3\n4 5 6\n"), "a.pts: the file announces 3 points but has 2");
}

#[test]
fn headers_can_state_units() -> Result<()> {
    assert_eq!(read_bytes("a.txt", "X (ft) Y (ft) Z (ft)\n1 2 3")?.units(), Units::FEET);
    assert_eq!(read_bytes("a.csv", "Latitude,Longitude,Altitude\n1,2,3")?.units(), Units::Degrees);

    let (folder, mut cloud) = (tempfile::tempdir()?, read_bytes("a.xyz", "1 2 3")?);
    for units in [Units::US_SURVEY_FEET, Units::Length { horizontal: 1.0, vertical: 0.3048 }] {
        cloud.set_units(units);
        io::write(folder.path().join("b.csv"), &cloud)?;
        assert_eq!(io::read(folder.path().join("b.csv"))?.units(), units);
    }
    Ok(())
}

#[test]
fn columns_of_words_are_carried_along_as_text() -> Result<()> {
    let folder = tempfile::tempdir()?;
    io::write(folder.path().join("b.csv"), &read_bytes("a.csv", "name;x;y;z\noak, old;1;2;3\n=A1;4;5;6\n")?)?;
    let written = std::fs::read_to_string(folder.path().join("b.csv"))?;
    assert_eq!(written, "x,y,z,name\n1,2,3,\"oak, old\"\n4,5,6,'=A1\n");
    Ok(())
}
