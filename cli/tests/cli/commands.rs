//! What each command prints and writes, and how it fails.

use candle_minkowski_scene::{Config, Preset, io};
use serde_json::json;

use crate::workspace::{BINARY, Printed, Workspace};

#[test]
fn train_then_segment_then_evaluate() {
    let here = Workspace::new();
    here.succeeds("train --config tiny.toml --train towns/1.laz --val towns/2.laz --out run");
    let log = here.log("run");
    assert_eq!(
        log.iter().map(|line| (line["step"].as_u64(), line["samples"].as_u64())).collect::<Vec<_>>(),
        [1, 2, 3, 4].map(|step| (Some(step), Some(2)))
    );
    for picture in ["run/curves.png", "run/confusion.png"] {
        assert!(here.read(picture).starts_with(b"\x89PNG"));
    }

    let scores = here.succeeds("evaluate towns/2.laz --model run/model.safetensors --json --pictures drawn").json();
    assert_eq!(scores["miou"], log[3]["miou"]);
    assert!(here.path("drawn/2.laz.png").is_file());
    here.succeeds("segment towns/2.laz -o out.ply --model run/model.safetensors");
    assert_eq!(here.succeeds("evaluate out.ply --model run/model.safetensors --json").json()["accuracy"], 100.0);
}

#[test]
fn a_bad_file_does_not_stop_the_others() {
    let here = Workspace::new();
    here.succeeds("train --config tiny.toml --train towns --out run --steps 1");
    here.write("towns/0.laz", &here.read("towns/1.laz")[..5000]);
    let segment = "segment towns -o towns/done --model run/model.safetensors --skip-existing";
    here.fails(segment, "0.laz: the compressed points are cut off");
    assert_eq!(
        io::find(&[here.path("towns/done")]).unwrap(),
        ["towns/done/1.laz", "towns/done/2.laz"].map(|n| here.path(n))
    );

    here.write("towns/0.laz", here.read("towns/1.laz"));
    assert_eq!(here.succeeds(segment).stdout.replace('\\', "/"), "wrote towns/done/0.laz\n");
}

#[test]
fn the_demo_ends_with_its_score() {
    let here = Workspace::new();
    let stdout = here.succeeds("demo --out shown --steps 2").stdout;
    let score = stdout.lines().last().and_then(|line| line.strip_prefix("mIoU ")).map(str::parse::<f64>);
    assert!(matches!(score, Some(Ok(0.0..=100.0))), "{stdout}");
    assert!(here.path("shown/demo.png").is_file() && here.path("shown/demo.laz").is_file());
}

#[test]
fn info_and_preset_print_what_programs_can_read() {
    let here = Workspace::new();
    here.write("a.csv", "x,y,z,label\n1,2,3,5\nnan,0,0,5\n4,0,6,7\n");
    let expected = json!({
        "points": 3, "finite_points": 2, "min": [1.0, 0.0, 3.0], "max": [4.0, 2.0, 6.0], "units": "unstated",
        "fields": ["x", "y", "z", "label"], "labels": { "5": 2, "7": 1 },
        "file": "a.csv", "density": null, "coordinate_system": null,
    });
    assert_eq!(here.succeeds("info a.csv --json").json(), expected);
    assert_eq!(Config::from_toml(&here.succeeds("preset indoor").stdout).unwrap(), Config::preset(Preset::Indoor));
}

#[test]
fn mistakes_get_one_clear_message() {
    let here = Workspace::new();
    std::fs::create_dir(here.path("empty")).unwrap();
    here.write("typo.toml", "[training]\nstep = 5");
    for (arguments, cause) in [
        ("info missing.laz", if cfg!(unix) { "missing.laz: No such file" } else { "missing.laz: " }),
        ("info tiny.toml", "tiny.toml: unknown format"),
        ("train --train towns --out run", "--preset"),
        ("train --preset aerial --train empty --out run", "empty: the folder holds no point files"),
        ("train --preset aerial --config typo.toml --train towns --out run", "typo.toml: unknown field `step`"),
        ("train --preset indoor --train towns --out run", "1.laz: the feature `colour` needs the field `red`"),
        ("train --config tiny.toml --train towns --out run --steps 0", "training.steps must be from 1"),
        ("segment towns/1.laz -o towns/1.laz", "would overwrite the input"),
        ("segment towns -o towns", "would overwrite an input"),
        ("segment towns -o all.laz", "must be a folder"),
        ("segment towns/1.laz -o a.laz --model tiny.toml", "tiny.toml: this is not a model file"),
        ("segment towns/1.laz -o a.laz --threads 0", "--threads"),
        ("evaluate towns --device gpu", "expected cpu, cuda or cuda:N"),
        ("import missing.pth --config tiny.toml -o tiny.toml", "would overwrite tiny.toml"),
    ] {
        here.fails(arguments, cause);
    }
    assert!(!here.path("run").exists() && !here.path("a.laz").exists());
}

#[test]
fn no_pool_is_larger_than_the_cores_that_may_be_used() {
    let (here, cores) = (Workspace::new(), std::thread::available_parallelism().unwrap().get());
    for (flag, inherited, expected) in
        [("", "", cores), ("--threads 1024", "1", cores), ("", "999", cores), ("", "1", 1)]
    {
        let mut bench = here.command(BINARY, &format!("bench synthetic:100 --only map --repeat 1 {flag}"));
        let stdout = Printed::expect(bench.env("RAYON_NUM_THREADS", inherited).output().unwrap(), true).stdout;
        assert!(stdout.contains(&format!("\"threads\":{expected}")), "{flag} {inherited}: {stdout}");
    }
}

#[test]
#[cfg(not(feature = "mpi"))]
fn several_ranks_are_refused_under_any_launcher() {
    let here = Workspace::new();
    for (variables, alone) in [
        (&[("OMPI_COMM_WORLD_SIZE", "2")][..], false),
        (&[("PMIX_RANK", "0"), ("SLURM_STEP_NUM_TASKS", "2")], false),
        (&[("PMIX_RANK", "1")], false),
        (&[("PMIX_RANK", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_NTASKS", "2")], true),
        (&[("SLURM_NTASKS", "2")], true),
    ] {
        let output = here.command(BINARY, "segment towns/1.laz -o a.laz").envs(variables.iter().copied()).output();
        assert_eq!(Printed::expect(output.unwrap(), alone).stderr.contains("--features mpi"), !alone);
    }
}

#[test]
fn a_run_or_a_model_goes_on_with_its_preset_as_it_was_in_format_1() {
    let workspace = Workspace::new();
    let changes = "
        classes = [{ name = 'ground', codes = [2] }, { name = 'tree', codes = [5] }]
        features = [{ kind = 'constant' }]
        network = { stem_channels = 2, stem_kernel = 3, planes = [2, 2, 2, 2, 2, 2, 2, 2], layers = [1, 1, 1, 1, 1, 1, 1, 1] }
        training = { steps = 2, crop_points = 300 }";
    workspace.write("changes.toml", changes);
    for (name, preset) in [("driving", Preset::Driving), ("indoor", Preset::Indoor)] {
        workspace.write("then.toml", preset.in_format_1().unwrap().merged_with(changes).unwrap().to_toml().unwrap());
        workspace.succeeds(&format!("train --config then.toml --train towns --out {name}"));
        let resume = format!("train --preset {name} --config changes.toml --train towns --out {name} --resume");
        assert!(workspace.succeeds(&resume).stderr.contains("resuming from step 2"));
        workspace.fails(&format!("{resume} --seed 5"), "was started with another");
    }
    let sweep = std::iter::zip(0..400u16, [2u32, 5].repeat(200));
    let values = sweep.clone().flat_map(|(at, _)| [f32::from(at % 20), f32::from(at / 20), 0.0, 0.5]);
    workspace.write("a.bin", Vec::from_iter(values.flat_map(f32::to_le_bytes)));
    workspace.write("a.label", Vec::from_iter(sweep.flat_map(|(_, label)| label.to_le_bytes())));
    let changes = changes.lines().filter(|line| !line.contains("features") && !line.contains("network"));
    workspace.write("changes.toml", Vec::from_iter(changes).join("\n"));
    let then = Preset::Driving.in_format_1().unwrap().merged_with_file(workspace.path("changes.toml")).unwrap();
    workspace.write("then.toml", then.to_toml().unwrap());
    workspace.succeeds("train --config then.toml --train a.bin --out old");
    workspace.succeeds(
        "train --preset driving --config changes.toml --from old/model.safetensors --train a.bin --out tuned",
    );
}
