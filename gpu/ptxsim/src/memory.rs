//! Device address spaces, and the checks on every access.
//!
//! The top 28 bits of an address pick a region: a window (shared, local, parameters) or one allocation. Allocations
//! are therefore 64 GiB apart, and no overrun can land in a neighbour.

use crate::{Result, CONFIG};
use std::collections::VecDeque;
use std::ops::Range;

pub const REGION_BITS: u32 = 36;
pub const SHARED_WINDOW: u64 = 1 << REGION_BITS;
pub const LOCAL_WINDOW: u64 = 2 << REGION_BITS;
pub const PARAM_WINDOW: u64 = 3 << REGION_BITS;
/// Above every host address, so a host pointer passed to a kernel is caught.
pub const HEAP_START: u64 = 1 << 48;
/// Where an allocation starts in its region: aligned to 256 bytes and no more.
const START: u64 = (1 << (REGION_BITS - 1)) + 256;
pub const CAPACITY: usize = 16 << 30;
/// A freed address is not handed out again until this many more have been freed.
const QUARANTINE: usize = 1 << 20;
const PAGE: usize = 4096;

/// NaN as f16, bf16, f32 and f64; as an integer, a huge index that is not the usual "empty" marker -1.
pub const POISON: u64 = 0x7ffb_7ffb_7ffb_7ffb;

pub fn poison(bytes: &mut [u8]) {
    for (i, byte) in bytes.iter_mut().enumerate() {
        *byte = if i & 1 == 0 { POISON as u8 } else { (POISON >> 8) as u8 };
    }
}

/// Whether a 4-byte word that `at..at + len` overlaps is still all poison. Judging by value needs no shadow memory and
/// follows copies; real data is mistaken for it once in 2^32 random words.
#[inline(always)]
fn unwritten(memory: &[u8], at: usize, len: usize) -> bool {
    let words = memory.get(at & !3..(at + len).next_multiple_of(4)).unwrap_or(&[]);
    words.chunks_exact(4).any(|word| word == (POISON as u32).to_le_bytes())
}

#[cold]
fn uninitialised<T>(place: std::fmt::Arguments) -> Result<T> {
    fail!(LaunchFailed, "uninitialised read of {place}; PTXSIM_UNINIT controls this check")
}

/// Who is running: a warp, between two of its block's barriers.
#[derive(Clone, Copy, PartialEq)]
pub struct Actor {
    pub block: u64,
    pub epoch: u32,
    pub warp: u8,
}

struct Region {
    bytes: Box<[u8]>,
    /// Pages the current launch has stored to. Per byte: 0, or one more than an index into `actors`.
    writers: Box<[Option<Box<[u32; PAGE]>>]>,
    /// Whether the current launch has read it, and has written it.
    used: [bool; 2],
}

#[derive(Default)]
pub struct Heap {
    regions: Vec<Option<Region>>,
    /// The regions whose `writers` are not empty.
    written: Vec<usize>,
    /// The regions that the current launch has used, and whether by writing.
    uses: Vec<(usize, bool)>,
    actors: Vec<Actor>,
    freed: VecDeque<usize>,
    pub used: usize,
    pub peak: usize,
}

impl Heap {
    pub fn allocate(&mut self, len: usize) -> Result<u64> {
        if len > CAPACITY - self.used {
            fail!(OutOfMemory, "{len} bytes asked for with {} of {CAPACITY} in use", self.used);
        }
        let mut bytes = vec![0; len].into_boxed_slice();
        poison(&mut bytes);
        self.used += len;
        self.peak = self.peak.max(self.used);
        let recycled = if self.freed.len() > QUARANTINE { self.freed.pop_front() } else { None };
        let index = recycled.unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() - 1
        });
        self.regions[index] = Some(Region { bytes, writers: Box::default(), used: [false; 2] });
        Ok(HEAP_START + ((index as u64) << REGION_BITS) + START)
    }

    pub fn free(&mut self, address: u64) -> Result {
        let (index, offset) = split(address);
        let Some(Region { bytes, .. }) = self.regions.get_mut(index).filter(|_| offset == 0).and_then(Option::take)
        else {
            fail!(InvalidValue, "{address:#x} is not the start of a live allocation (double free?)");
        };
        self.used -= bytes.len();
        self.freed.push_back(index);
        Ok(())
    }

    #[inline(always)]
    pub fn bytes(&mut self, address: u64, len: usize) -> Result<&mut [u8]> {
        let (index, offset) = split(address);
        match self.regions.get_mut(index) {
            Some(Some(Region { bytes, .. })) => {
                let size = bytes.len();
                match bytes.get_mut(offset..).and_then(|tail| tail.get_mut(..len)) {
                    Some(found) => Ok(found),
                    None => refuse(address, len, Some(Some(size))),
                }
            }
            Some(None) => refuse(address, len, Some(None)),
            None => refuse(address, len, None),
        }
    }

    /// Refuses to read bytes that hold no value yet. The access must be in bounds.
    #[inline(always)]
    pub fn check_written(&self, address: u64, len: usize) -> Result {
        let (index, offset) = split(address);
        match &self.regions[index] {
            Some(Region { bytes, .. }) if unwritten(bytes, offset, len) && CONFIG.uninit > 0 => {
                uninitialised(format_args!("offset {offset} of a {}-byte global allocation", bytes.len()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to touch bytes that another warp stored to earlier in this launch with no barrier in between, unless
    /// it is to store the same value. `new` is empty unless this is a store. The access must be aligned and in bounds.
    #[inline(always)]
    pub fn check_race<const N: usize>(&mut self, address: u64, me: Actor, new: &[u8]) -> Result {
        let (index, offset) = split(address);
        let Some(Region { bytes, writers, .. }) = &mut self.regions[index] else { return Ok(()) };
        if !new.is_empty() {
            if writers.is_empty() {
                *writers = vec![None; bytes.len().div_ceil(PAGE)].into();
                self.written.push(index);
            }
            writers[offset / PAGE].get_or_insert_with(|| vec![0; PAGE].try_into().expect("one page"));
        }
        let Some(Some(page)) = writers.get_mut(offset / PAGE) else { return Ok(()) };
        let marks = &mut page[offset % PAGE..][..N];
        if marks != [0; N] && bytes[offset..offset + N] != *new {
            let mut earlier = marks.iter().filter(|&&mark| mark != 0).map(|&mark| self.actors[mark as usize - 1]);
            if let Some(other) = earlier.find(|a| a.block != me.block || (a.epoch == me.epoch && a.warp != me.warp)) {
                return global_race(other, offset, bytes.len());
            }
        }
        if !new.is_empty() {
            if self.actors.last() != Some(&me) {
                self.actors.push(me);
            }
            marks.fill(self.actors.len() as u32);
        }
        Ok(())
    }

    /// The access must be in bounds.
    #[inline(always)]
    pub fn note_use(&mut self, address: u64, is_write: bool) {
        let index = allocation(address);
        let Some(region) = &mut self.regions[index] else { return };
        if !std::mem::replace(&mut region.used[is_write as usize], true) {
            self.uses.push((index, is_write));
        }
    }

    /// Returns the allocations that the launch used, and whether by writing.
    pub fn end_launch(&mut self) -> Vec<(usize, bool)> {
        self.actors.clear();
        for index in self.written.drain(..) {
            self.regions[index].iter_mut().for_each(|region| region.writers = Box::default());
        }
        for &(index, _) in &self.uses {
            self.regions[index].iter_mut().for_each(|region| region.used = [false; 2]);
        }
        std::mem::take(&mut self.uses)
    }
}

/// The number of the allocation that holds an address.
#[inline(always)]
pub fn allocation(address: u64) -> usize {
    split(address).0
}

#[inline(always)]
fn split(address: u64) -> (usize, usize) {
    let index = address.wrapping_sub(HEAP_START) >> REGION_BITS;
    (index as usize, (address & ((1 << REGION_BITS) - 1)).wrapping_sub(START) as usize)
}

#[cold]
fn refuse<T>(address: u64, len: usize, region: Option<Option<usize>>) -> Result<T> {
    let offset = split(address).1 as isize;
    match region {
        Some(Some(size)) => {
            fail!(IllegalAddress, "out of bounds: {len} bytes at offset {offset} of a {size}-byte global allocation")
        }
        Some(None) => fail!(IllegalAddress, "use after free: {len} bytes at {address:#x}"),
        None => fail!(IllegalAddress, "{address:#x} is not in global memory (null, host or uninitialised pointer?)"),
    }
}

#[cold]
fn global_race(Actor { block, warp, .. }: Actor, offset: usize, size: usize) -> Result {
    fail!(
        LaunchFailed,
        "global-memory race: warp {warp} of block number {block} stored to offset {offset} of this {size}-byte allocation"
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// An atomic add, whose result no other warp should read before a barrier.
    Accumulate,
    /// Any other atomic; these are routinely mixed with plain reads.
    Atomic,
    /// Volatile, relaxed, acquire or release: left out of race detection.
    Ordered,
}

const USABLE: u8 = 0;
const IN_FLIGHT: u8 = 1;
const UNMAPPED: u8 = 2;
/// Shadow bytes hold 0 (nobody since the last barrier), a warp's number plus one, or `SEVERAL`.
const SEVERAL: u8 = 0x7f;
const ATOMICALLY: u8 = 0x80;

/// Which lane of a warp made an access, and after which of the warp's meetings.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp(u32);

impl Stamp {
    /// In place of a lane: more than one stored to the byte.
    const SEVERAL: u32 = 63;

    pub fn new(meetings: u32, lane: usize) -> Self {
        Self(meetings << 6 | lane as u32)
    }

    /// Another lane, with no meeting in between.
    fn unordered(self, other: Self) -> bool {
        self != other && self.0 >> 6 == other.0 >> 6
    }
}

/// One block's shared memory, with a record of which warps touched each byte since the last barrier.
pub struct Shared {
    pub data: Vec<u8>,
    state: Vec<u8>,
    writer: Vec<u8>,
    reader: Vec<u8>,
    /// Of the latest store, where `writer` names one warp.
    stamps: Vec<Stamp>,
    touched: bool,
    races: bool,
}

impl Shared {
    /// `variables` are (offset, length); the gaps between them are out of bounds.
    pub fn new(variables: &[(usize, usize)]) -> Self {
        let size = variables.iter().filter(|v| v.1 > 0).map(|v| v.0 + v.1).max().unwrap_or(0);
        let (mut data, mut state) = (vec![0; size], vec![UNMAPPED; size]);
        poison(&mut data);
        for &(offset, len) in variables.iter().filter(|v| v.1 > 0) {
            state[offset..offset + len].fill(USABLE);
        }
        let (writer, reader, stamps) = (vec![0; size], vec![0; size], vec![Stamp(0); size]);
        Self { data, state, writer, reader, stamps, touched: false, races: CONFIG.races > 0 }
    }

    /// Everything before this point is ordered before everything after it.
    pub fn synchronise(&mut self) {
        if std::mem::take(&mut self.touched) {
            self.writer.fill(0);
            self.reader.fill(0);
        }
    }

    pub fn set_in_flight(&mut self, at: usize, len: usize, on: bool) {
        self.state[at..at + len].fill(if on && self.races { IN_FLIGHT } else { USABLE });
    }

    /// Checks and records an access. `new` is what a write will store: warps may store the same value together.
    #[inline(always)]
    pub fn touch<const N: usize>(
        &mut self,
        at: usize,
        warp: u8,
        stamp: Stamp,
        access: Access,
        new: &[u8],
    ) -> Result<&mut [u8]> {
        if self.state.get(at..at + N).is_none_or(|state| state != [USABLE; N]) {
            self.check_state(at, N, access)?;
        }
        if self.races && access != Access::Ordered {
            self.touched = true;
            let me = warp + 1;
            let writer: &mut [u8; N] = (&mut self.writer[at..at + N]).try_into().expect("N bytes");
            let reader: &mut [u8; N] = (&mut self.reader[at..at + N]).try_into().expect("N bytes");
            let only_me = |marks: &[u8; N]| *marks == [0; N] || *marks == [me; N];
            if *writer != [0; N] {
                Self::between_lanes(&mut self.stamps[at..at + N], writer, me, stamp, access, at)?;
            } else if access == Access::Write {
                self.stamps[at..at + N].fill(stamp);
            }
            // The common cases, where every byte has the same history.
            match access {
                Access::Read if only_me(writer) && *reader == [reader[0]; N] => {
                    *reader = [if only_me(reader) { me } else { SEVERAL }; N]
                }
                Access::Write if only_me(writer) && only_me(reader) => *writer = [me; N],
                _ => self.record(at..at + N, me, access, new)?,
            }
        }
        if new.is_empty() && unwritten(&self.data, at, N) && CONFIG.uninit > 1 {
            return uninitialised(format_args!("shared address {at} (is a barrier missing?)"));
        }
        Ok(&mut self.data[at..at + N])
    }

    /// Refuses a read of what another lane of this warp stored with no `__syncwarp` since. Lanes run in step here,
    /// so nothing else would show it.
    #[inline(always)]
    fn between_lanes(stamps: &mut [Stamp], writer: &[u8], me: u8, stamp: Stamp, access: Access, at: usize) -> Result {
        for (earlier, &writer) in stamps.iter_mut().zip(writer) {
            let unordered = writer == me && earlier.unordered(stamp);
            match access {
                Access::Write => *earlier = if unordered { Stamp(stamp.0 | Stamp::SEVERAL) } else { stamp },
                Access::Read if unordered && earlier.0 & Stamp::SEVERAL != Stamp::SEVERAL => return lane_race(at),
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn record(&mut self, range: Range<usize>, me: u8, access: Access, new: &[u8]) -> Result {
        let other = |mark: u8| mark != 0 && mark & !ATOMICALLY != me;
        let join = |mark: u8| if other(mark) { SEVERAL } else { me };
        for (i, at) in range.enumerate() {
            let (writer, reader) = (&mut self.writer[at], &mut self.reader[at]);
            match access {
                Access::Read if other(*writer) => return race(at, "wrote"),
                Access::Read => *reader = join(*reader),
                Access::Write if other(*reader) => return race(at, "read"),
                Access::Write if other(*writer) && self.data[at] != new[i] => return race(at, "wrote"),
                Access::Write => *writer = join(*writer),
                _ if other(*writer) && *writer & ATOMICALLY == 0 => return race(at, "wrote"),
                Access::Accumulate => *writer = join(*writer) | ATOMICALLY,
                _ => {}
            }
        }
        Ok(())
    }

    #[cold]
    fn check_state(&self, at: usize, len: usize, access: Access) -> Result {
        if self.state.get(at..at + len).is_none_or(|state| state.contains(&UNMAPPED)) {
            fail!(IllegalAddress, "out of bounds: {len} bytes at shared address {at} are outside every shared array");
        }
        if access != Access::Write {
            fail!(LaunchFailed, "shared address {at} is the target of a cp.async that has not been waited for");
        }
        Ok(())
    }
}

#[cold]
fn race<T>(at: usize, what: &str) -> Result<T> {
    fail!(LaunchFailed, "shared-memory race: another warp {what} shared address {at} with no barrier in between")
}

#[cold]
fn lane_race(at: usize) -> Result {
    fail!(LaunchFailed, "shared-memory race: another lane wrote shared address {at} with no __syncwarp in between")
}
