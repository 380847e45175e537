//! Work counters, printed at exit when `PTXSIM_STATS=1`.

use crate::{exec::Launch, h100, ptxas::Resources};
use std::collections::BTreeMap;

/// What launches did.
#[derive(Default)]
pub struct Work {
    /// Summed over threads.
    pub instructions: u64,
    pub warp_instructions: u64,
    /// Per warp.
    pub mma: u64,
    /// Summed over threads.
    pub fma: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub sectors: u64,
    /// On global memory, per thread.
    pub atomics: u64,
    /// The passes through shared memory without conflicts, and those that conflicts add.
    pub shared_passes: u64,
    pub bank_conflicts: u64,
}

const COLUMNS: [&str; 10] = [
    "launches",
    "instructions",
    "warp_instructions",
    "mma",
    "fma",
    "bytes_read",
    "bytes_written",
    "sectors",
    "atomics",
    "bank_conflicts",
];

/// The launches of one kernel.
#[derive(Default)]
pub struct Counters {
    columns: [u64; COLUMNS.len()],
    resources: Option<Resources>,
    /// The least of any launch: its blocks, and those that fit on a multiprocessor of an H100.
    least: Option<(u64, u32)>,
    estimated_microseconds: f64,
}

impl Counters {
    pub fn add(&mut self, work: &Work, launch: &Launch, resources: Option<Resources>, static_shared: usize) {
        let Work { instructions, warp_instructions, mma, fma, bytes_read, bytes_written, sectors, atomics, .. } = *work;
        let added = [
            1,
            instructions,
            warp_instructions,
            mma,
            fma,
            bytes_read,
            bytes_written,
            sectors,
            atomics,
            work.bank_conflicts,
        ];
        self.columns.iter_mut().zip(added).for_each(|(sum, value)| *sum += value);
        self.resources = resources;
        let (blocks, threads) = (launch.grid.map(u64::from).iter().product(), launch.block.iter().product());
        let registers = resources.map_or(32, |r| r.registers);
        let fit = h100::blocks_per_sm(threads, registers, static_shared + launch.dynamic_shared);
        self.least = Some(self.least.map_or((blocks, fit), |least| (least.0.min(blocks), least.1.min(fit))));
        self.estimated_microseconds += h100::estimated_microseconds(work, blocks, threads, fit);
    }
}

#[derive(Default)]
pub struct Stats {
    pub kernels: BTreeMap<String, Counters>,
    host: BTreeMap<&'static str, u64>,
}

const HOST: [&str; 11] = [
    "dtoh_copies",
    "dtoh_bytes",
    "htod_copies",
    "htod_bytes",
    "dtod_copies",
    "memsets",
    "synchronisations",
    "allocations",
    "events_created",
    "gemm_calls",
    "gemm_flops",
];

impl Stats {
    pub fn add(&mut self, name: &'static str, amount: usize) {
        assert!(HOST.contains(&name));
        *self.host.entry(name).or_default() += amount as u64;
    }

    /// A host counter, or a kernel column summed over all kernels.
    pub fn total(&self, name: &str) -> Option<u64> {
        match COLUMNS.iter().position(|column| *column == name) {
            Some(i) => Some(self.kernels.values().map(|counters| counters.columns[i]).sum()),
            None => HOST.contains(&name).then(|| self.host.get(name).copied().unwrap_or(0)),
        }
    }

    pub fn print(&self, peak_bytes: usize) {
        let cell = |text: &dyn ToString, column: &str| format!(" {:>1$}", text.to_string(), column.len().max(11));
        let header = COLUMNS.map(|column| cell(&column, column)).concat();
        eprintln!("ptxsim:{header}  regs spill least_blocks blocks_per_sm estimated_us  kernel");
        for (name, counters) in &self.kernels {
            let row: String = counters.columns.iter().zip(COLUMNS).map(|(value, column)| cell(value, column)).collect();
            let [regs, spill] = counters
                .resources
                .map_or(["-".into(), "-".into()], |r| [r.registers, r.spill_bytes].map(|n| n.to_string()));
            let ((blocks, fit), time) = (counters.least.unwrap_or_default(), counters.estimated_microseconds);
            eprintln!("ptxsim:{row} {regs:>5} {spill:>5} {blocks:>12} {fit:>13} {time:>12.1}  {name}");
        }
        let host = HOST.map(|name| format!("{name}={}", self.total(name).unwrap_or(0)));
        eprintln!("ptxsim: {} peak_bytes={peak_bytes}", host.join(" "));
    }
}
