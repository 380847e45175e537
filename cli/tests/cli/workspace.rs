//! A temporary folder with a little data, in which commands are run.

use std::path::PathBuf;
use std::process::{Command, Output};

use candle_minkowski_scene::{io, synthetic};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_minkowski");

const TINY: &str = "
    network = { point_channels = 4, stem_channels = 2, planes = [2, 2, 2, 2, 2, 2, 2, 2] }
    training = { steps = 4, batch = 2, crop_size = 18.0, crop_points = 600 }";

pub struct Workspace(tempfile::TempDir);

impl Workspace {
    /// It has `tiny.toml`, `towns/1.laz` and `towns/2.laz`.
    pub fn new() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        workspace.write("tiny.toml", synthetic::config().merged_with(TINY).unwrap().to_toml().unwrap());
        std::fs::create_dir(workspace.path("towns")).unwrap();
        for seed in [1, 2] {
            io::write(workspace.path(&format!("towns/{seed}.laz")), &synthetic::town(seed, 2)).unwrap();
        }
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// The lines of a run's log.
    pub fn log(&self, run: &str) -> Vec<Value> {
        let lines = self.read(&format!("{run}/log.jsonl"));
        serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect()
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Printed {
        Printed::expect(self.command(BINARY, arguments).output().unwrap(), true)
    }

    #[track_caller]
    pub fn fails(&self, arguments: &str, cause: &str) {
        let Printed { stderr, .. } = Printed::expect(self.command(BINARY, arguments).output().unwrap(), false);
        assert!(stderr.contains(cause) && !stderr.contains("panicked"), "{arguments}: {stderr}");
    }
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    #[track_caller]
    pub fn expect(output: Output, success: bool) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.success(), success, "{stdout}{stderr}");
        Self { stdout, stderr }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
