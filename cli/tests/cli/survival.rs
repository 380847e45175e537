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
