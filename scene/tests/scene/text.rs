//! Text files as people save them.

use candle_minkowski_scene::{Result, Units, io};

use crate::support::{assert_fails, labelled, read_bytes, read_columns, values, written};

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
        "# x y z in metres\n1.5 2 -3 7\n4 5.25 6 8\n",
        "# these are the x y z coordinates of the scan\n1.5 2 -3 7\n4 5.25 6 8\n",
        "# Columns: Y X Z intensity\n2 1.5 -3 7\n5.25 4 6 8\n",
        "y,x,z,intensity\n# x y z are from the scanner\n2,1.5,-3,7\n5.25,4,6,8\n",
        "N,E,H,i\n2,1.5,-3,7\n5.25,4,6,8\n",
        "FID,POINT_X,POINT_Y,POINT_Z,Intensity\n0,1.5,2,-3,7\n1,4,5.25,6,8\n",
        "x_m, y_m, z_m, intensity, note\n1.5, 2, -3, 7, \"a, b\"\n4, 5.25, 6, 8, c\n",
        "x,y,z,note,intensity\n1.5,2,-3,,7\n4,5.25,6,12\" pipe,8\n",
        "note,\"x\n(m)\",y,z,intensity\n\"two\n\n# lines\",1.5,2,-3,7\n5,4,5.25,6,8\n",
        "\"x\" \"y\" \"z\" \"intensity\"\n\"1\" 1.5 2 -3 7\n\"5\" 4 5.25 6 8\n",
        "\"\",\"x\",\"y\",\"z\",\"intensity\"\n\"1\",1.5,2,-3,7\n\"2\",4,5.25,6,8\n",
        "P1,1.5,2,-3,7\nP2,4,5.25,6,8\n",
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
        ("x;y;z\n1,234;2;3\n1;2.5;3\n", "line 3: `2.5` in column `y` has another decimal mark"),
        (
            "x;y;z\n1.234,5;2;3\n",
            "line 2: `1.234,5` in column `x` is not a plain number: save the file without thousands",
        ),
        ("x,y,z\n1,2,3\n1,two,3\n", "line 3: `two` in column `y`"),
        ("x,y,z\n1,two,three\n1,2,3\n", "line 2: `1,two,three` is not a row of numbers"),
        ("x,y,z\n1,2,3\n#REF!,2,3\n", "line 3: `#REF!` in column `x`"),
        ("id,a,b,c\n1,2,3,4\n", "does not name columns x, y and z"),
        (
            "x,y,z\n100,200,998\n101,201,\"1,002\"\n",
            "line 3: `1,002` in column `z` may have a decimal mark or a thousands",
        ),
        ("\"1,101\",\"1,201\",\"1,002\"\n", "thousands separator"),
        ("x\ty\tz\n101\t201\t1,002\n", "thousands separator"),
        ("x;y;z\n101;201;1.002\n", "thousands separator"),
        ("x,y,z\n1,2,3,4\n5,6,7,8\n", "line 2 has 4 values where 3 are expected"),
        ("1.5,2.5,3,7\n#REF!,2.5,3,7\n", "line 2: `#REF!` in column `x`"),
        ("17,1.5,2.5,3.5\n4,2.5,3.5,4.5\n", "the first column may hold x or point numbers"),
        ("x,y,z,note\n1,2,3,\"\n4,5,6,oak\n7,8,9,\"\n", "line 2 opens a quote that takes in the point in line 3"),
        ("x,y,z,note\n1,2,3,\"oak\n", "line 2 opens a quote that is not closed"),
        ("X (furlongs),Y,Z\n1,2,3\n", "the unit `furlongs` is not known"),
        ("x,y,z\nrods,rods,rods\n1,2,3\n", "the unit `rods` is not known"),
        ("Units: rods\n1,2,3\n", "the unit `rods` is not known"),
        ("x_m,y_ft,z\n1,2,3\n", "x and y are in different units"),
        ("1 2\n3 4\n", "a point needs x, y and z"),
    ] {
        assert_fails(read_bytes("a.csv", text), cause);
    }
    assert_fails(read_bytes("a.pts", "3\n1 2 3\n4 5 6\n"), "a.pts: the file announces 3 points but has 2");
}

#[test]
fn headers_can_state_units() -> Result<()> {
    for (spellings, units) in [
        (&["US survey feet", "ftUS", "U.S. ft", "us-ft"][..], Units::US_SURVEY_FEET),
        (&["ft", "foot", "intl ft", "International Feet"], Units::FEET),
        (&["in", "inches"], Units::uniform(0.0254)),
        (&["km"], Units::uniform(1000.0)),
        (&["millimetres", "mm"], Units::uniform(0.001)),
    ] {
        for unit in spellings {
            for head in [
                format!("X ({unit}),Y ({unit}),Z ({unit})"),
                format!("X [{unit}] Y [{unit}] Z [{unit}]"),
                format!("x_{unit},y_{unit},z_{unit}"),
                format!("x,y,z\n{unit},{unit},{unit}"),
                format!("# x y z in {unit}"),
                format!("# X Y Z coordinates in {unit}"),
                format!("# All coordinates are given in {unit}"),
                format!("# CRS: Michigan MI South ({unit})"),
                format!("# x,y,z\n# {unit},{unit},{unit}"),
                format!("{unit},{unit},{unit}"),
                format!("Units: {unit}\nx,y,z"),
            ] {
                assert_eq!(read_bytes("a.asc", format!("{head}\n1,2,3"))?.units(), units, "{head}");
            }
        }
    }
    for head in ["X (UTM),Y (UTM),Z (NAVD88)", "# distance in mm", "# Intensity units: dB", "# Unit 7 of the fleet"] {
        assert_eq!(read_bytes("a.csv", format!("{head}\n1,2,3"))?.units(), Units::Unstated, "{head}");
    }
    let mixed = read_bytes("a.csv", "Horizontal units: m\nVertical units = ft\n1,2,3")?;
    assert_eq!(mixed.units(), Units::Length { horizontal: 1.0, vertical: 0.3048 });
    let ply = "ply\nformat ascii 1.0\ncomment units mm\nelement vertex 0\n\
        property float x\nproperty float y\nproperty float z\nend_header\n";
    assert_eq!(read_bytes("a.ply", ply)?.units(), Units::uniform(0.001));
    assert_eq!(read_bytes("a.csv", "Latitude,Longitude,Altitude\n1,2,3")?.units(), Units::Degrees);

    let (folder, mut cloud) = (tempfile::tempdir()?, read_bytes("a.xyz", "1 2 3")?);
    for units in [Units::US_SURVEY_FEET, Units::uniform(0.2), Units::Length { horizontal: 1.0, vertical: 0.3048 }] {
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

#[test]
fn commas_that_cannot_separate_thousands_mark_decimals() -> Result<()> {
    for (row, z) in [("101;201,5;1,002", 1.002), ("101;201;0,002", 0.002), ("500101;4000201;1,002", 1.002)] {
        assert_eq!(read_bytes("a.csv", row)?.positions()[0][2], z, "{row}");
    }
    Ok(())
}

#[test]
fn point_numbers_and_names_are_not_taken_for_x() -> Result<()> {
    for numbers in [["1", "2", "3"], ["BM1", "101", "CP"]] {
        let cloud = read_bytes("a.txt", numbers.map(|number| format!("{number},10.5,20.5,30.5,oak\n")).concat())?;
        assert_eq!(cloud.positions(), [[10.5, 20.5, 30.5]; 3]);
        assert!(cloud.notes()[0].contains("point numbers"));
    }
    let grid: String = (0..20).map(|k| format!("{} {} 0.5 7\n", k % 5, k / 5)).collect();
    assert_eq!(read_bytes("a.xyz", grid)?.positions()[6], [1.0, 1.0, 0.5]);
    assert_eq!(read_bytes("a.txt", "x y z\n1 7 8 9\n2 7 8 9\n3 7 8 9\n")?.positions(), [[7.0, 8.0, 9.0]; 3]);
    Ok(())
}

#[test]
fn stated_columns_replace_the_guess_and_the_header() -> Result<()> {
    for text in ["17,1.5,2.5,3.5\n", "P,Nord,Ost,Kote\n17,1.5,2.5,3.5\n", "x,y,z,w\n17,1.5,2.5,3.5\n"] {
        assert_eq!(read_columns("a.csv", text, &["id", "y", "x", "z"])?.positions(), [[2.5, 1.5, 3.5]]);
    }
    assert_fails(read_columns("a.csv", "1,2,3,4", &["x", "y", "z"]), "3 columns were stated, but the file has 4");
    assert_fails(read_columns("a.csv", "1,2,3", &["a", "b", "c"]), "do not include x, y and z");
    Ok(())
}

#[test]
fn csv_to_csv_keeps_every_cell() -> Result<()> {
    let table: &[u8] = b"x,y,z,id,code,time,H\xf6he,note,note\n\
        849393.950,1E5,+3,007,1E5,1700000000123456789,NA,M\xfcller,\"a\r\nb\"\n\
        1,2,3.10,010,2,1700000000123456791,1.50, 5,-\n";
    assert_eq!(written("b.csv", &read_bytes("a.csv", table)?)?, table);
    assert_eq!(
        written("b.csv", &read_bytes("a.csv", "x;y;z;note\n1,50;2;3;1,5 m\n")?)?,
        b"x,y,z,note\n1.50,2,3,\"1,5 m\"\n"
    );
    Ok(())
}

#[test]
fn columns_that_have_the_name_of_a_result_are_kept() -> Result<()> {
    let (output, notes) = labelled("a.csv", "x,y,z,label,Confidence\n500,0,0,oak,high\n", "b.csv")?;
    assert!(output.starts_with(b"x,y,z,label,Confidence,label_2,confidence_2\n500,0,0,oak,high,"));
    assert!(notes.contains("`confidence_2`"), "{notes}");
    Ok(())
}

#[test]
fn a_column_that_is_needed_names_its_damaged_cell() -> Result<()> {
    let cloud = read_bytes("a.csv", "x,y,z,label\n1,2,3,2\n1,2,3,two\n")?;
    assert_fails(candle_minkowski_scene::synthetic::config().check_labels(&cloud), "line 3: `two` in column `label`");
    Ok(())
}
