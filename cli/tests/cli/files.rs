//! No command loses a file, or passes one over without a word.

use crate::workspace::Workspace;

#[test]
fn raw_tiles_are_not_replaced_unless_told_to() {
    let here = Workspace::new();
    let raw = here.read("towns/1.laz");
    // What a shell makes of `-o towns/*.laz`.
    here.fails("segment -o towns/1.laz towns/2.laz", "does not hold the input's points");
    std::fs::create_dir(here.path("other")).unwrap();
    here.write("other/2.laz", &raw);
    here.fails("segment towns -o other", "2.laz: this exists");
    assert!(here.read("towns/1.laz") == raw && here.read("other/2.laz") == raw);

    here.succeeds("segment towns -o other --overwrite");
    assert_eq!(here.succeeds("segment towns -o other").stdout.lines().count(), 2);
}

#[test]
fn an_import_replaces_only_its_own_model() {
    let here = Workspace::new();
    let config = String::from_utf8(here.read("tiny.toml")).unwrap();
    here.write("plain.toml", config.replace("point_channels = 4", "point_channels = 0"));
    here.succeeds("train --config plain.toml --train towns --out run --steps 1");
    let import = "import run/model.safetensors --config plain.toml -o";
    here.fails(&format!("{import} towns/1.laz"), "does not hold these weights");
    for arguments in ["towns/1.laz --overwrite", "towns/1.laz"] {
        here.succeeds(&format!("{import} {arguments}"));
    }
}

#[test]
fn only_what_this_model_has_finished_is_skipped() {
    let here = Workspace::new();
    here.succeeds("train --config tiny.toml --train towns --out run --steps 1");
    let labels = |options: &str| {
        let printed = here.succeeds(&format!("segment towns/1.laz -o a.laz --skip-existing {options}"));
        printed.stdout.contains("wrote")
    };
    let ours = "--model run/model.safetensors";
    here.succeeds("segment towns/1.laz -o a.laz");
    assert_eq!(["", ours, ours, "", "--confidence"].map(labels), [false, true, false, true, true]);
    here.write("a.laz", "");
    assert_eq!(["", ""].map(labels), [true, false]);

    // A copy has no record, so it may have been corrected by hand.
    here.write("b.laz", here.read("a.laz"));
    here.fails(&format!("segment towns/1.laz -o b.laz --skip-existing {ours}"), "made by another model");
    here.succeeds("segment towns/1.laz -o b.laz --skip-existing");
}

#[test]
fn a_folder_gives_each_output_a_name_that_suits_it() {
    let here = Workspace::new();
    std::fs::rename(here.path("towns/2.laz"), here.path("towns/2.copc.laz")).unwrap();
    for name in ["3.txt", "4.csv"] {
        here.write(&format!("towns/{name}"), "x y z i return_number number_of_returns\n500 0 0 1 1 1\n");
    }
    here.write("towns/readme.txt", "Four tiles.");
    let printed = here.succeeds("segment towns -o out");
    assert!(["1.laz", "2.laz", "3.csv", "4.csv"].iter().all(|name| here.path("out").join(name).is_file()));
    assert!(printed.stderr.contains("readme.txt"), "{}", printed.stderr);
}

#[test]
fn files_of_one_name_each_get_a_picture() {
    let here = Workspace::new();
    std::fs::create_dir(here.path("more")).unwrap();
    here.write("more/1.laz", here.read("towns/2.laz"));
    here.succeeds("evaluate towns/1.laz more --pictures drawn");
    assert!(here.read("drawn/towns/1.laz.png") != here.read("drawn/more/1.laz.png"));
}

#[test]
fn every_command_takes_the_columns() {
    let here = Workspace::new();
    let town = candle_minkowski_scene::synthetic::town(1, 2);
    let rows = town.positions().iter().zip(town.field("label").unwrap().values());
    here.write("a.xyz", rows.map(|([x, y, z], label)| format!("{label} {x} {y} {z}\n")).collect::<String>());
    let columns = "a.xyz --columns label,x,y,z";
    assert_eq!(here.succeeds(&format!("info {columns} --json")).json()["min"][2], town.bounds().unwrap()[0][2]);
    here.succeeds(&format!("train --config tiny.toml --out run --steps 1 --train {columns}"));
    here.succeeds(&format!("evaluate {columns} --model run/model.safetensors"));
    here.succeeds(&format!("segment {columns} -o b.csv --model run/model.safetensors"));
    assert!(here.read("b.csv").starts_with(b"x,y,z,label\n"));
}

#[test]
#[cfg(unix)]
fn a_dangling_link_does_not_stop_a_folder() {
    let here = Workspace::new();
    std::os::unix::fs::symlink("moved.laz", here.path("towns/0.laz")).unwrap();
    here.fails("segment towns -o out", "towns/0.laz: this is a link to moved.laz, which is not there");
    assert!(here.path("out/1.laz").is_file() && here.path("out/2.laz").is_file());
}

#[test]
#[cfg(unix)]
fn names_cannot_steer_the_terminal() {
    let here = Workspace::new();
    here.write("towns/a\x1b[2J\nb.laz", here.read("towns/1.laz"));
    here.write("towns/c.csv", "x,y,z,\"\x1b[2J\nd\"\n1,2,3,4\n");
    let (segment, info) = (here.succeeds("segment towns -o out"), here.succeeds("info towns/c.csv"));
    for text in [segment.stdout, segment.stderr, info.stdout] {
        assert!(text.contains(r"\u{1b}[2J\n") && !text.contains('\x1b'), "{text}");
    }
}
