//! A strict CPU stand-in for the CUDA driver, cuBLAS and cuRAND.
//!
//! `syntax` parses PTX, `compile` turns one kernel into closures (one per instruction, built in `isa`), `exec` runs
//! them a warp at a time against `memory`, and `api` is the C surface.

/// Returns early with a [`Fault`].
macro_rules! fail {
    ($code:ident, $($text:tt)*) => { return Err($crate::Fault::new($crate::Code::$code, format!($($text)*))) };
}

mod api;
mod compile;
mod exec;
mod h100;
mod isa;
mod memory;
mod ptxas;
mod softfloat;
mod stats;
mod streams;
mod syntax;

use std::sync::LazyLock;

/// The `CUresult` values the simulator produces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    InvalidDevice = 101,
    InvalidContext = 201,
    InvalidPtx = 218,
    FileNotFound = 301,
    InvalidHandle = 400,
    NotFound = 500,
    IllegalAddress = 700,
    OutOfResources = 701,
    Timeout = 702,
    Assert = 710,
    Misaligned = 716,
    LaunchFailed = 719,
    CooperativeTooLarge = 720,
    NotSupported = 801,
}

#[derive(Debug)]
pub struct Fault {
    pub code: Code,
    pub text: String,
}

pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    pub fn new(code: Code, text: String) -> Box<Self> {
        Box::new(Self { code, text })
    }

    #[cold]
    pub fn within(mut self: Box<Self>, place: impl std::fmt::Display) -> Box<Self> {
        self.text = format!("{place}: {}", self.text);
        self
    }
}

/// The `PTXSIM_*` environment variables; README.md describes them.
pub struct Config {
    pub seed: u64,
    pub sm: u32,
    pub races: u64,
    pub uninit: u64,
    pub stats: bool,
    pub trace: bool,
    pub watchdog: u64,
    /// Empty, or the starts of the names of the only kernels that are executed.
    pub only: Vec<String>,
}

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let number = |name: &str, default: u64| match std::env::var(name) {
        Ok(text) if !text.is_empty() => text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a number")),
        _ => default,
    };
    let sm = number("PTXSIM_SM", 80) as u32;
    assert!(sm == 80 || sm == 90, "PTXSIM_SM must be 80 or 90");
    Config {
        seed: number("PTXSIM_SEED", 0),
        sm,
        races: number("PTXSIM_RACES", 2),
        uninit: number("PTXSIM_UNINIT", 2),
        stats: number("PTXSIM_STATS", 0) != 0,
        trace: number("PTXSIM_TRACE", 0) != 0,
        watchdog: number("PTXSIM_WATCHDOG", 500_000_000),
        only: std::env::var("PTXSIM_ONLY").unwrap_or_default().split_terminator(',').map(String::from).collect(),
    }
});

fn trace(event: impl std::fmt::Display) {
    if CONFIG.trace {
        eprintln!("ptxsim-trace: {event}");
    }
}

/// SplitMix64.
pub struct Rng(pub u64);

impl Rng {
    pub fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub fn below(&mut self, n: usize) -> usize {
        (((self.draw() >> 32) * n as u64) >> 32) as usize
    }
}
