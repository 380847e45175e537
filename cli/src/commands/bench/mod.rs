//! `minkowski bench`: the workloads of `benchmarks/peers/bench.py`, with its arguments and JSON lines.

#[cfg(feature = "cuda")]
mod kernels;
mod ops;
mod scene;
mod workload;

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::Device;
use clap::ValueEnum;
use serde_json::json;

use self::workload::{Group, Lap, Workload};
use crate::options::{Compute, Precision};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file with `coords`, i32 [N, 4], or synthetic[:VOXELS]
    scene: String,
    /// The workloads to time
    #[arg(long, value_enum, value_delimiter = ',', default_value = "sgemm,map,conv,conv_bwd,infer,train")]
    only: Vec<Group>,
    /// The widths of conv and conv_bwd
    #[arg(long, value_delimiter = ',', default_value = "32,64,128,256", value_parser = clap::value_parser!(u16).range(1..))]
    channels: Vec<u16>,
    /// The networks of infer and train: MinkUNets, ptv3 or litept
    #[arg(long, value_delimiter = ',', default_value = "14A,18A,34C")]
    nets: Vec<String>,
    /// Timed runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Untimed runs first
    #[arg(long, default_value_t = 1)]
    warmup: u32,
    /// The number format; with a half type, conv_bwd and train keep f32 weights
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// After infer and train, print the time of each layer and map to standard error
    #[arg(long)]
    profile: bool,
    /// On a GPU, add a line with the time of each kernel
    #[cfg(feature = "cuda")]
    #[arg(long)]
    kernels: bool,
    /// On a GPU, add a line for each shape of convolution, with its time under each tile and split
    #[cfg(feature = "cuda")]
    #[arg(long)]
    tilings: bool,
    /// Which of the measurements this process makes
    #[arg(long, hide = true)]
    job: Option<usize>,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    let variants = |group: Group| match group {
        Group::Sgemm | Group::Map => vec![String::new()],
        Group::Conv | Group::ConvBwd => args.channels.iter().map(u16::to_string).collect(),
        Group::Infer | Group::Train => args.nets.clone(),
        Group::Ops => ops::OPS.map(|(name, _)| name.into()).into(),
    };
    let jobs: Vec<_> =
        args.only.iter().flat_map(|&group| variants(group).into_iter().map(move |variant| (group, variant))).collect();
    for (group, variant) in &jobs {
        workload::validate(*group, variant, args.precision)?;
    }
    if let Some((group, variant)) = args.job.or((jobs.len() == 1).then_some(0)).and_then(|job| jobs.get(job)) {
        return measure(&args, *group, variant);
    }
    ensure!(args.job.is_none(), "there are only {} jobs", jobs.len());
    // A process each, so that each peak of memory is the job's own.
    for job in 0..jobs.len() {
        let status = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(format!("--job={job}"))
            .status()?;
        ensure!(status.success(), "the benchmark stopped");
    }
    Ok(())
}

fn measure(args: &Args, group: Group, variant: &str) -> Result<()> {
    let device = args.compute.device()?;
    let coordinates = scene::load(&args.scene)?.to_device(&device)?;
    let base = memory_mib("VmRSS");
    let Workload { mut step, flop, mut facts } = Workload::new(group, variant, &coordinates, args.precision)?;
    let mut times = Vec::new();
    for run in 0..u64::from(args.warmup) + u64::from(args.repeat) {
        let mut lap = Lap { start: Instant::now(), profile: None };
        step(&mut lap)?;
        device.synchronize()?;
        times.extend((run >= args.warmup.into()).then(|| 1e3 * lap.start.elapsed().as_secs_f64()));
    }
    times.sort_by(f64::total_cmp);
    let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0;
    let rounded = |value: f64| (100.0 * value).round() / 100.0;
    let common = json!({
        "bench": name(group),
        "engine": "candle-minkowski",
        "device": if matches!(device, Device::Cpu) { candle_minkowski::cpu_instruction_set() } else { "cuda" },
        "precision": name(args.precision),
        "threads": rayon::current_num_threads(),
        "scene": std::path::Path::new(&args.scene).file_name().map(|name| name.to_string_lossy()),
        "voxels": coordinates.dim(0)?,
        "median_ms": rounded(median),
        "min_ms": rounded(times[0]),
        "max_ms": rounded(times[times.len() - 1]),
        "repeat": args.repeat,
        "peak_rss_mib": memory_mib("VmHWM"),
        "base_rss_mib": base,
    });
    facts.extend(common.as_object().cloned().unwrap_or_default());
    facts.extend(flop.map(|flop| ("gflops".into(), json!(rounded(flop / median / 1e6)))));
    writeln!(std::io::stdout(), "{}", json!(facts))?;
    #[cfg(feature = "cuda")]
    if device.is_cuda() {
        let mut run = || step(&mut Lap { start: Instant::now(), profile: None });
        let by_kernel = args.kernels.then(|| kernels::by_kernel(&mut run, args.repeat)).transpose()?;
        let by_tiling = args.tilings.then(|| kernels::by_tiling(&mut run, args.repeat)).transpose()?;
        by_kernel.into_iter().chain(by_tiling).flatten().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?;
    }
    if args.profile && matches!(group, Group::Infer | Group::Train) {
        let mut lap = Lap { start: Instant::now(), profile: Some(Default::default()) };
        step(&mut lap)?;
        crate::terminal::note_lines(lap.profile.unwrap_or_default());
    }
    Ok(())
}

fn name(value: impl ValueEnum) -> Option<String> {
    value.to_possible_value().map(|value| value.get_name().into())
}

/// A line of `/proc/self/status`, where there is one.
fn memory_mib(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.lines().find(|line| line.starts_with(field))?.split_whitespace().nth(1)?.parse().ok()?;
    Some((kib + 512) / 1024)
}
