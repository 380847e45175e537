//! Runs a launch: a few resident blocks, their warps interleaved in a seeded order, 32 lanes per instruction.
//!
//! A diverged warp is a set of paths. The one with the lowest program counter runs, and paths merge where they meet.

use crate::compile::Kernel;
use crate::memory::{poison, Actor, Heap, Shared, POISON};
use crate::stats::Work;
use crate::{Fault, Result, Rng, CONFIG};
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

pub const ALL: u32 = u32::MAX;
/// Loop iterations after which a path yields to the rest of its warp, which may hold a lock it is waiting for.
const PATIENCE: u32 = 1024;

/// A register slot: 64 bits per lane. Bits above an instruction's type are ignored when read.
#[derive(Clone, Copy, PartialEq)]
pub struct Reg(pub u32);

impl Reg {
    pub const SINK: Reg = Reg(0);
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pred {
    pub index: u32,
    pub invert: u32,
}

impl Pred {
    pub const TRUE: Pred = Pred { index: 0, invert: ALL };
    pub const SINK: Pred = Pred { index: 1, invert: 0 };

    pub fn inverted(self) -> Pred {
        Pred { invert: !self.invert, ..self }
    }
}

/// Executes one instruction for the lanes in the mask, which is never empty.
pub type Exec = Box<dyn Fn(&mut Warp, &mut Env, u32) -> Result + Send + Sync>;
pub type Special = Box<dyn Fn(&Thread) -> u64 + Send + Sync>;

#[derive(Clone, Copy)]
pub enum Vote {
    Count(Reg),
    All(Pred),
    Any(Pred),
}

pub enum Op {
    Plain(Exec),
    /// Waits for the lanes named in the register (every live lane if there is none), then executes.
    Together(Option<Reg>, Exec),
    /// `bar.warp.sync`, which lanes may reach at different places.
    WarpBarrier(Reg),
    Barrier {
        id: Reg,
        threads: Option<Reg>,
        wait: bool,
        vote: Option<(Pred, Vote)>,
    },
    Branch(usize),
    Switch(Reg, Vec<usize>),
    Exit,
}

pub struct Inst {
    pub guard: Pred,
    pub op: Op,
    pub is_fma: bool,
}

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub params: Vec<u8>,
    /// The grid barrier's memory, in a cooperative launch.
    pub workspace: Option<u64>,
}

/// What special registers are computed from.
pub struct Thread<'a> {
    pub launch: &'a Launch,
    pub block: [u32; 3],
    pub index: [u32; 3],
    pub warp: u32,
    pub lane: u32,
}

pub struct Env<'a> {
    pub heap: &'a mut Heap,
    pub shared: &'a mut Shared,
    pub params: &'a mut [u8],
    pub counters: &'a mut Work,
    pub rng: &'a mut Rng,
    /// `None` when global races are not being looked for.
    pub actor: Option<Actor>,
    /// Ends the warp's turn.
    pub pause: bool,
    pub count_accesses: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Lanes([u64; 32]);

/// A `cp.async` that has read its source and not yet written its target.
pub struct PendingCopy {
    pub group: u32,
    pub at: usize,
    pub len: usize,
    pub data: [u8; 16],
}

#[derive(Clone, Copy)]
struct Path {
    pc: usize,
    lanes: u32,
    blocked: bool,
}

#[derive(Default)]
pub struct Warp {
    regs: Vec<Lanes>,
    preds: Vec<u32>,
    pub id: u8,
    pub carry: u32,
    /// Changes whenever lanes wait for each other, which orders their shared-memory accesses.
    pub meetings: u32,
    pub local: Vec<u8>,
    pub copies: [VecDeque<PendingCopy>; 32],
    pub committed: [u32; 32],
    live: u32,
    paths: Vec<Path>,
    spins: u32,
    /// The barrier the warp is waiting at, and that instruction's index.
    waiting: Option<(usize, usize)>,
}

impl Index<Reg> for Warp {
    type Output = [u64; 32];
    #[inline(always)]
    fn index(&self, reg: Reg) -> &[u64; 32] {
        &self.regs[reg.0 as usize].0
    }
}

impl IndexMut<Reg> for Warp {
    #[inline(always)]
    fn index_mut(&mut self, reg: Reg) -> &mut [u64; 32] {
        &mut self.regs[reg.0 as usize].0
    }
}

#[inline(always)]
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize & 31);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
pub fn mask_of(test: impl Fn(usize) -> bool) -> u32 {
    (0..32).fold(0, |mask, lane| mask | (test(lane) as u32) << lane)
}

impl Warp {
    #[inline(always)]
    pub fn test(&self, pred: Pred) -> u32 {
        self.preds[pred.index as usize] ^ pred.invert
    }

    #[inline(always)]
    pub fn set(&mut self, pred: Pred, mask: u32, value: u32) {
        let slot = &mut self.preds[pred.index as usize];
        *slot = *slot & !mask | value & mask;
    }

    /// Sets `reg` in the masked lanes. `value` may read only its own lane of `reg`.
    #[inline(always)]
    pub fn write(&mut self, reg: Reg, mask: u32, value: impl Fn(&Warp, usize) -> u64) {
        if mask == ALL {
            let mut all = [0; 32];
            for (lane, slot) in all.iter_mut().enumerate() {
                *slot = value(self, lane);
            }
            self[reg] = all;
        } else {
            for lane in lanes(mask) {
                self[reg][lane] = value(self, lane);
            }
        }
    }

    /// `reg = f(sources)` in the masked lanes, written so that a full warp vectorises.
    #[inline(always)]
    pub fn map<const N: usize>(&mut self, reg: Reg, sources: [Reg; N], mask: u32, f: impl Fn([u64; N]) -> u64) {
        if mask == ALL {
            let rows = sources.map(|source| &self[source]);
            let mut all = [0; 32];
            for (lane, slot) in all.iter_mut().enumerate() {
                *slot = f(std::array::from_fn(|i| rows[i][lane]));
            }
            self[reg] = all;
        } else {
            for lane in lanes(mask) {
                self[reg][lane] = f(std::array::from_fn(|i| self[sources[i]][lane]));
            }
        }
    }

    fn meet(&mut self) {
        self.meetings = self.meetings.wrapping_add(1);
    }

    fn park(&mut self, pc: usize, lanes: u32, blocked: bool) {
        match self.paths.iter_mut().find(|path| path.pc == pc) {
            _ if lanes == 0 => {}
            Some(path) => *path = Path { pc, lanes: path.lanes | lanes, blocked: false },
            None => self.paths.push(Path { pc, lanes, blocked }),
        }
    }

    /// The live lanes that the lanes in `mask` must meet.
    fn partners(&self, members: Option<Reg>, mask: u32) -> Result<u32> {
        let Some(members) = members else { return Ok(self.live) };
        let members = &self[members];
        match lanes(mask).find(|&lane| members[lane] >> lane & 1 == 0) {
            Some(lane) => fail!(LaunchFailed, "lane {lane} is not in its own member mask {:#x}", members[lane] as u32),
            None => Ok(lanes(mask).fold(0, |all, lane| all | members[lane] as u32) & self.live),
        }
    }

    /// With every path blocked: releases lanes that wait for each other at different `bar.warp.sync`s.
    fn release_warp_barriers(&mut self, kernel: &Kernel) -> Result {
        let members = |path: &Path| match kernel.code[path.pc].op {
            Op::WarpBarrier(members) => self.partners(Some(members), path.lanes).ok(),
            _ => None,
        };
        let present = self.paths.iter().filter(|p| members(p).is_some()).fold(0, |all, p| all | p.lanes);
        let (ready, rest): (Vec<Path>, _) =
            self.paths.iter().partition(|p| members(p).is_some_and(|m| m & !present == 0));
        if ready.is_empty() {
            let places = rest.iter().map(|p| format!("lanes {:#010x} at {}", p.lanes, kernel.listing[p.pc]));
            fail!(LaunchFailed, "deadlock inside a warp: {}", places.collect::<Vec<_>>().join(", "));
        }
        self.paths = rest;
        self.meet();
        ready.iter().for_each(|path| self.park(path.pc + 1, path.lanes, false));
        Ok(())
    }

    /// Runs about `fuel` instructions; stops early at a barrier, on a pause or when every lane has exited.
    fn run(&mut self, kernel: &Kernel, env: &mut Env, barriers: &mut [Barrier; 16], mut fuel: u32) -> Result {
        while fuel > 0 && self.live != 0 && self.waiting.is_none() && !env.pause {
            let ready = || self.paths.iter().enumerate().filter(|(_, path)| !path.blocked);
            let next = if self.spins < PATIENCE {
                ready().min_by_key(|(_, path)| path.pc)
            } else {
                self.spins = 0;
                ready().nth(env.rng.below(ready().count()))
            };
            let Some((index, _)) = next else {
                self.release_warp_barriers(kernel)?;
                continue;
            };
            let Path { mut pc, lanes: mut mine, .. } = self.paths.swap_remove(index);
            let limit = self.paths.iter().map(|path| path.pc).filter(|&other| other > pc).min().unwrap_or(usize::MAX);
            let mut stop = false;
            while pc < limit && fuel > 0 && !stop {
                let inst = &kernel.code[pc];
                let mask = mine & self.test(inst.guard);
                fuel -= 1;
                env.counters.warp_instructions += 1;
                env.counters.instructions += mine.count_ones() as u64;
                let at = pc;
                let place = |fault: Box<Fault>| fault.within(&kernel.listing[at]);
                pc += 1;
                if mask == 0 {
                    continue;
                }
                let members = match &inst.op {
                    Op::Plain(exec) => {
                        env.counters.fma += u64::from(inst.is_fma) * u64::from(mask.count_ones());
                        exec(self, env, mask).map_err(place)?;
                        stop = env.pause;
                        continue;
                    }
                    &Op::Branch(target) => {
                        if target <= at && (mask != mine || !self.paths.is_empty()) {
                            self.spins += 1;
                            stop = true;
                        }
                        if mask == mine {
                            pc = target;
                        } else {
                            self.park(target, mask, false);
                            (mine, stop) = (mine & !mask, true);
                        }
                        continue;
                    }
                    Op::Switch(index, targets) => {
                        for lane in lanes(mask) {
                            let Some(&target) = targets.get(self[*index][lane] as u32 as usize) else {
                                fail!(LaunchFailed, "{}: index outside the branch table", kernel.listing[at]);
                            };
                            self.park(target, 1 << lane, false);
                        }
                        (mine, stop) = (mine & !mask, true);
                        continue;
                    }
                    Op::Exit => {
                        self.live &= !mask;
                        self.paths.iter_mut().for_each(|path| path.blocked = false);
                        (mine, stop) = (mine & !mask, true);
                        continue;
                    }
                    Op::Together(members, _) => *members,
                    Op::WarpBarrier(members) => Some(*members),
                    Op::Barrier { .. } => None,
                };
                if self.partners(members, mask).map_err(place)? & !mask != 0 {
                    self.park(at, mask, true);
                    (mine, stop) = (mine & !mask, true);
                } else if let Op::Together(_, exec) = &inst.op {
                    self.meet();
                    exec(self, env, mask).map_err(place)?;
                    self.meet();
                } else if let Op::WarpBarrier(_) = inst.op {
                    self.meet();
                } else if let &Op::Barrier { id, threads, wait, vote } = &inst.op {
                    let lane = mask.trailing_zeros() as usize;
                    let id = self[id][lane] as u32 as usize;
                    let Some(barrier) = barriers.get_mut(id) else { fail!(LaunchFailed, "no barrier {id}") };
                    barrier.warps += 1;
                    barrier.expected = threads.map(|threads| (self[threads][lane] as u32).div_ceil(32));
                    barrier.voters += mask.count_ones();
                    barrier.yes += vote.map_or(0, |(pred, _)| (self.test(pred) & mask).count_ones());
                    self.waiting = wait.then_some((id, at));
                    (env.pause, stop) = (true, true);
                }
            }
            self.park(pc, mine, false);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    warps: u32,
    /// `None`: every warp that has not exited.
    expected: Option<u32>,
    voters: u32,
    yes: u32,
}

struct Block {
    number: u64,
    index: [u32; 3],
    /// How many barriers have opened.
    epoch: u32,
    /// The warps that have not exited.
    warps: Vec<Warp>,
    /// Indices into `warps` of those not waiting at a barrier.
    ready: Vec<usize>,
    shared: Shared,
    barriers: [Barrier; 16],
}

impl Block {
    /// Opens the barriers that are complete and works out which warps can run.
    fn settle(&mut self, kernel: &Kernel) -> Result {
        for (id, barrier) in self.barriers.iter_mut().enumerate() {
            if barrier.warps == 0 || barrier.warps < barrier.expected.unwrap_or(self.warps.len() as u32) {
                continue;
            }
            let Barrier { voters, yes, .. } = std::mem::take(barrier);
            self.shared.synchronise();
            self.epoch += 1;
            for warp in &mut self.warps {
                let Some((_, at)) = warp.waiting.take_if(|waiting| waiting.0 == id) else { continue };
                match kernel.code[at].op {
                    Op::Barrier { vote: Some((_, Vote::Count(d))), .. } => warp[d] = [yes as u64; 32],
                    Op::Barrier { vote: Some((_, Vote::All(d))), .. } => warp.set(d, ALL, ALL * (yes == voters) as u32),
                    Op::Barrier { vote: Some((_, Vote::Any(d))), .. } => warp.set(d, ALL, ALL * (yes > 0) as u32),
                    _ => {}
                }
            }
        }
        self.ready.clear();
        self.ready.extend((0..self.warps.len()).filter(|&i| self.warps[i].waiting.is_none()));
        if self.ready.is_empty() && !self.warps.is_empty() {
            let places =
                self.warps.iter().filter_map(|w| Some(format!("warp {} at {}", w.id, kernel.listing[w.waiting?.1])));
            fail!(LaunchFailed, "barrier deadlock: {}", places.collect::<Vec<_>>().join(", "));
        }
        Ok(())
    }
}

fn unflatten(index: u64, dims: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = dims.map(u64::from);
    if index < x {
        return [index as u32, 0, 0];
    }
    [index % x, index / x % y, index / x / y].map(|v| v as u32)
}

/// Warps kept between launches so that their register files are not allocated again.
#[derive(Default)]
pub struct Pool {
    idle: Vec<Warp>,
    /// Those already prepared for the current kernel.
    prepared: Vec<Warp>,
}

impl Pool {
    fn start(&mut self, kernel: &Kernel, launch: &Launch, block: [u32; 3], id: u32) -> Warp {
        let mut warp = self.prepared.pop().unwrap_or_else(|| {
            let mut warp = self.idle.pop().unwrap_or_default();
            if warp.regs.len() < kernel.registers {
                warp.regs.resize(kernel.registers, Lanes([POISON; 32]));
            }
            warp.preds = vec![0; kernel.predicates];
            warp.local.resize(32 * kernel.local_bytes.next_multiple_of(16), 0);
            kernel.constants.iter().for_each(|(&value, &reg)| warp[reg] = [value; 32]);
            warp
        });
        let count = (launch.block.iter().product::<u32>() - id * 32).min(32);
        warp.id = id as u8;
        warp.live = ALL >> (32 - count);
        warp.paths.push(Path { pc: 0, lanes: warp.live, blocked: false });
        warp.spins = 0;
        warp.copies.iter_mut().for_each(VecDeque::clear);
        poison(&mut warp.local);
        for lane in 0..count {
            let index = unflatten((id * 32 + lane) as u64, launch.block);
            let thread = Thread { launch, block, index, warp: id, lane };
            kernel.specials.iter().for_each(|(reg, value)| warp[*reg][lane as usize] = value(&thread));
        }
        warp
    }
}

pub fn run(
    kernel: &Kernel,
    launch: &Launch,
    heap: &mut Heap,
    pool: &mut Pool,
    counters: &mut Work,
    seed: u64,
) -> Result {
    let total: u64 = launch.grid.iter().map(|&n| n as u64).product();
    let warps = launch.block.iter().product::<u32>().div_ceil(32);
    let resident = if launch.workspace.is_some() { total as usize } else { (16 / warps as usize).max(2) };
    let mut layout = kernel.shared.clone();
    layout.push((kernel.dynamic_shared_start(), launch.dynamic_shared));
    pool.idle.append(&mut pool.prepared);

    let (mut rng, mut params) = (Rng(seed), launch.params.clone());
    let (mut blocks, mut started, mut last_progress) = (Vec::<Block>::new(), 0, counters.warp_instructions);
    loop {
        while blocks.len() < resident && started < total {
            let index = unflatten(started, launch.grid);
            blocks.push(Block {
                number: started,
                epoch: 0,
                index,
                warps: (0..warps).map(|id| pool.start(kernel, launch, index, id)).collect(),
                ready: (0..warps as usize).collect(),
                shared: Shared::new(&layout),
                barriers: Default::default(),
            });
            started += 1;
        }
        if blocks.is_empty() {
            return Ok(());
        }
        let which = rng.below(blocks.len());
        let block = &mut blocks[which];
        let slot = block.ready[rng.below(block.ready.len())];
        let warp = &mut block.warps[slot];
        let fuel = 1 + rng.below(512) as u32;
        let (shared, rng, params, count_accesses) = (&mut block.shared, &mut rng, &mut params[..], CONFIG.stats);
        let actor = Actor { block: block.number, epoch: block.epoch, warp: warp.id };
        let actor = (CONFIG.races > 1 && !kernel.fenced).then_some(actor);
        let mut env = Env { heap, shared, params, counters, rng, actor, pause: false, count_accesses };
        let outcome = warp.run(kernel, &mut env, &mut block.barriers, fuel);
        outcome.map_err(|fault| fault.within(format_args!("block {:?}, warp {}", block.index, warp.id)))?;

        if counters.warp_instructions - last_progress > CONFIG.watchdog {
            let place = warp.paths.first().map_or("its end", |path| &kernel.listing[path.pc]);
            fail!(
                Timeout,
                "no block finished within PTXSIM_WATCHDOG instructions; block {:?} is at {place}",
                block.index
            );
        }
        let exited = warp.live == 0;
        if exited {
            pool.prepared.push(block.warps.swap_remove(slot));
        }
        if exited || block.barriers.iter().any(|barrier| barrier.warps > 0) {
            block.settle(kernel).map_err(|fault| fault.within(format_args!("block {:?}", block.index)))?;
        }
        if block.warps.is_empty() {
            blocks.swap_remove(which);
            last_progress = counters.warp_instructions;
        }
    }
}
