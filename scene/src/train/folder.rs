//! The files of a run: its log, checkpoint, model and pictures.

use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Step;
use crate::error::{InFile, bail, ensure};
use crate::io::{PARTIAL_SUFFIX, check_destination, write_atomically};
use crate::picture::Curve;
use crate::{Config, Confusion, Error, Picture, Result};

pub const MODEL: &str = "model.safetensors";
pub const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "log.jsonl";
const CONFIG: &str = "config.toml";

/// A run folder that this process alone writes to.
pub struct RunFolder {
    path: PathBuf,
    /// Also the lock on the folder, which the system releases however the process ends.
    log: File,
    loss: Vec<(usize, f64)>,
    miou: Vec<(usize, f64)>,
}

/// The size and time of each file that makes a folder a run's, if it has something in it.
#[derive(PartialEq)]
pub struct State([Option<(u64, Option<SystemTime>)>; 3]);

impl State {
    fn of(path: &Path) -> Self {
        let files = [MODEL, CHECKPOINT, LOG].map(|name| path.join(name).metadata().ok().filter(|file| file.len() > 0));
        Self(files.map(|file| file.map(|file| (file.len(), file.modified().ok()))))
    }
}

impl RunFolder {
    /// Fails if training here would destroy a run.
    pub fn check(path: &Path, resume: bool) -> Result<State> {
        let check = || {
            ensure!(!path.exists() || path.is_dir(), "this exists and is not a folder");
            let state = State::of(path);
            let [model, checkpoint, log] = state.0.map(|file| file.is_some());
            let taken = model || checkpoint || log;
            ensure!(resume || !taken, "this folder already holds a run: resume it, or choose another folder");
            ensure!(!model || checkpoint, "this folder holds a model but no checkpoint to resume from");
            Ok(state)
        };
        check().in_file(path)
    }

    /// Takes the folder if it is still as it was `checked`, and cuts its log back to the `steps` of the checkpoint.
    pub fn open(path: &Path, checked: &State, config: &Config, steps: usize) -> Result<Self> {
        let open = || {
            std::fs::create_dir_all(path)?;
            let log = File::options().read(true).write(true).create(true).truncate(false).open(path.join(LOG))?;
            // Some network file systems have no locks, which is no reason not to train.
            if let Err(TryLockError::WouldBlock) = log.try_lock() {
                bail!("another process is training in this folder");
            }
            ensure!(
                State::of(path) == *checked,
                "another run wrote to this folder while this one was loading its data"
            );
            let mut folder = Self { path: path.to_owned(), log, loss: Vec::new(), miou: Vec::new() };
            if steps < config.training.steps {
                [CHECKPOINT, MODEL].into_iter().try_for_each(|name| check_destination(&folder.file(name)))?;
            }
            folder.rewind_log(steps)?;
            folder.remove_partial_files()?;
            folder.record_config(config)?;
            Ok(folder)
        };
        open().in_file(path)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn log(&mut self, step: &Step) -> Result<()> {
        let line = serde_json::to_string(step).map_err(Error::invalid)? + "\n";
        let end = self.log.stream_position()?;
        if let Err(error) = self.log.write_all(line.as_bytes()) {
            // A full disk must not leave half a line.
            return self.log.set_len(end).and(Err(error)).in_file(&self.file(LOG));
        }
        self.remember(step);
        Ok(())
    }

    /// Puts the log on disk, as it must be before a checkpoint that relies on it.
    pub fn sync_log(&self) -> Result<()> {
        self.log.sync_data().in_file(&self.file(LOG))
    }

    pub fn draw_curves(&self) -> Result<()> {
        let curves = [
            Curve { title: "loss by step", points: &self.loss },
            Curve { title: "validation mIoU (%) by step", points: &self.miou },
        ];
        Picture::of_curves(&curves).write(self.file("curves.png"))
    }

    pub fn draw_confusion(&self, confusion: &Confusion, config: &Config) -> Result<()> {
        Picture::of_confusion(confusion, config).write(self.file("confusion.png"))
    }

    /// A file that is there already may be the user's own, with comments: it stays if it is right, and is otherwise kept
    /// under a number.
    fn record_config(&self, config: &Config) -> Result<()> {
        let path = self.file(CONFIG);
        if Config::read(&path).is_ok_and(|recorded| recorded == *config) {
            return Ok(());
        }
        let numbered = (1..).map(|number| self.file(&format!("config.{number}.toml"))).find(|path| !path.exists());
        numbered.filter(|_| path.exists()).map(|numbered| std::fs::copy(&path, numbered)).transpose()?;
        write_atomically(&path, |file| Ok(file.write_all(config.to_toml()?.as_bytes())?))
    }

    fn remember(&mut self, step: &Step) {
        self.loss.push((step.step, step.loss));
        self.miou.extend(step.miou.map(|miou| (step.step, miou)));
    }

    fn rewind_log(&mut self, steps: usize) -> Result<()> {
        let (mut reader, mut line, mut kept) = (BufReader::new(self.log.try_clone()?), Vec::new(), 0);
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            match serde_json::from_slice::<Step>(&line) {
                Ok(step) if step.step <= steps => self.remember(&step),
                _ => break,
            }
            kept += line.len() as u64;
            line.clear();
        }
        self.log.set_len(kept)?;
        self.log.seek(SeekFrom::Start(kept))?;
        Ok(())
    }

    /// Removes what a killed process was in the middle of writing.
    fn remove_partial_files(&self) -> Result<()> {
        for entry in self.path.read_dir()? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name.starts_with('.') && name.ends_with(PARTIAL_SUFFIX)) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
