//! Runs that are killed, interrupted or out of disk space.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::workspace::{BINARY, Printed, Workspace};

const TRAIN: &str = "train --config tiny.toml --train towns --steps 60 --checkpoint-every 4";

/// Starts a run, and returns once it has reported its sixth step.
fn under_way(here: &Workspace, arguments: &str) -> Child {
    let mut child = here.command(BINARY, arguments).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("step 6/")));
    child
}

#[test]
fn a_killed_and_an_interrupted_run_end_like_an_unbroken_one() {
    let here = Workspace::new();
    here.succeeds(&format!("{TRAIN} --out unbroken --threads 2"));
    for signal in ["KILL", "INT"] {
        let mut child = under_way(&here, &format!("{TRAIN} --out {signal} --threads 1"));
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        child.wait().unwrap();

        let resumed = here.succeeds(&format!("{TRAIN} --out {signal} --threads 3 --resume")).stderr;
        let from = resumed.lines().find_map(|line| line.strip_prefix("resuming from step ")?.parse::<usize>().ok());
        assert!(from >= Some(if signal == "INT" { 6 } else { 4 }), "{resumed}");
        assert!(here.read(&format!("{signal}/model.safetensors")) == here.read("unbroken/model.safetensors"));
        let losses = |run| here.log(run).iter().map(|line| line["loss"].as_f64()).collect::<Vec<_>>();
        assert_eq!(losses(signal), losses("unbroken"));
    }
}

#[test]
fn running_out_of_space_leaves_the_earlier_output_whole() {
    let here = Workspace::new();
    let segment = "segment towns/1.laz -o towns/out.las";
    here.succeeds(segment);
    let earlier = here.read("towns/out.las");

    let mut limited = here.command("sh", "-c");
    limited.args([&format!("ulimit -f 100 && exec \"$0\" {segment}"), BINARY]);
    assert!(Printed::expect(limited.output().unwrap(), false).stderr.contains("towns/out.las: File too large"));
    assert!(here.read("towns/out.las") == earlier);
    assert_eq!(here.path("towns").read_dir().unwrap().count(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn settings_that_cannot_fit_in_memory_are_refused_before_they_are_tried() {
    let here = Workspace::new();
    let tiny = candle_minkowski_scene::Config::read(here.path("tiny.toml")).unwrap();
    for (changes, cause) in [
        (
            "network = { layers = [32, 32, 32, 32, 1, 1, 1, 1], planes = [1024, 1024, 1024, 1024, 2, 2, 2, 2] }",
            "the network",
        ),
        (
            "training = { batch = 1024, crop_size = 80.0, crop_points = 100000000 }\nnetwork.point_channels = 512",
            "a training step",
        ),
    ] {
        here.write("huge.toml", tiny.merged_with(changes).unwrap().to_toml().unwrap());
        let mut limited = here.command("sh", "-c");
        limited.args([
            "ulimit -v 8000000 && exec \"$0\" train --config huge.toml --train towns --out run --threads 1",
            BINARY,
        ]);
        let stderr = Printed::expect(limited.output().unwrap(), false).stderr;
        assert!(stderr.contains(&format!("{cause} needs at least")) && !here.path("run").exists(), "{stderr}");
    }
}
