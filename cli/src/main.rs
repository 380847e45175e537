//! The `minkowski` command. Results go to standard output, progress and messages to standard error.

mod commands;
mod files;
mod interrupt;
mod job;
mod options;
mod receipt;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;

/// Train sparse convolutional networks on point clouds, and label clouds with them.
#[derive(Parser)]
#[command(name = "minkowski", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let threads = Some(options::threads(command.compute()));
    let settings = [
        // Rayon's pool and candle's own are each set up once, from the environment.
        ("RAYON_NUM_THREADS", threads),
        ("CANDLE_NUM_THREADS", threads),
        // By default candle's pool spins after each of its ops, on the cores that our next kernel needs.
        ("CANDLE_BARRIER_POOL_SPIN_LIMIT", Some(500)),
        // RUST_BACKTRACE is for panics; candle would also put a backtrace into every error message.
        ("RUST_LIB_BACKTRACE", std::env::var_os("RUST_LIB_BACKTRACE").is_none().then_some(0)),
    ];
    for (variable, value) in settings.into_iter().filter_map(|(variable, value)| Some((variable, value?))) {
        // SAFETY: no other thread has been started, so nothing else can be reading the environment.
        #[allow(unsafe_code)]
        unsafe {
            std::env::set_var(variable, value.to_string())
        };
    }
    candle_minkowski::keep_freed_memory();
    terminal::silence_caught_panics();
    match command.run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref().is_some_and(terminal::is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => ExitCode::from(report(&error)),
    }
}

/// Prints the error that ends the process, and returns its exit status.
fn report(error: &anyhow::Error) -> u8 {
    terminal::note(format_args!("error: {error:#}"));
    if interrupt::requested() { interrupt::EXIT_CODE } else { 1 }
}
