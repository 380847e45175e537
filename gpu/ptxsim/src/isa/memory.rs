//! Loads, stores, atomics and asynchronous copies.

use super::*;
use crate::exec::{lanes, PendingCopy};
use crate::memory::{poison, Access, Stamp, HEAP_START, LOCAL_WINDOW, PARAM_WINDOW, REGION_BITS, SHARED_WINDOW};
use crate::softfloat::{sum, F32};
use crate::{Code, Fault};

/// A memory operand.
#[derive(Clone, Copy)]
pub struct Place {
    space: Space,
    base: Reg,
    offset: u64,
    uniform: bool,
}

impl Place {
    pub fn new(d: &mut Decoder, space: Space, operand: usize) -> Result<Self> {
        let (base, offset, uniform) = d.compiler.address(d.operand(operand)?)?;
        Ok(Self { space, base, offset, uniform })
    }

    /// The generic address. Only shared addresses differ from their generic form.
    #[inline(always)]
    pub fn address(self, w: &Warp, lane: usize) -> u64 {
        let address = w[self.base][lane].wrapping_add(self.offset);
        if self.space == Space::Shared {
            SHARED_WINDOW + address as u32 as u64
        } else {
            address
        }
    }

    /// Adds the 32-byte sectors a warp touches to the counters: a measure of coalescing.
    #[inline(always)]
    fn count_sectors(self, w: &Warp, env: &mut Env, mask: u32) {
        if env.count_accesses && matches!(self.space, Space::Global | Space::Generic) {
            let mut sectors: Vec<_> =
                lanes(mask).map(|l| self.address(w, l)).filter(|&a| a >= HEAP_START).map(|a| a / 32).collect();
            sectors.sort_unstable();
            sectors.dedup();
            env.counters.sectors += sectors.len() as u64;
        }
    }

    /// Counts the passes of a warp through the 32 banks of shared memory. A pass serves 128 bytes' worth of lanes, and
    /// one word of each bank.
    #[inline(always)]
    pub fn count_banks(self, w: &Warp, env: &mut Env, mask: u32, size: usize) {
        if !env.count_accesses || !matches!(self.space, Space::Shared | Space::Generic) {
            return;
        }
        let group = 128 / size.max(4);
        for first in (0..32).step_by(group) {
            let addresses = (first..first + group).filter(|l| mask >> l & 1 != 0).map(|l| self.address(w, l));
            let shared = addresses.filter(|a| (SHARED_WINDOW..LOCAL_WINDOW).contains(a));
            let mut words: Vec<_> = shared.map(|a| a / 4).collect();
            words.sort_unstable();
            words.dedup();
            // Accesses are aligned, so two that meet in any bank meet in their first.
            let mut depths = [0; 32];
            words.iter().for_each(|word| depths[*word as usize % 32] += 1);
            let passes: u64 = depths.into_iter().max().unwrap_or(0);
            env.counters.shared_passes += passes.min(1);
            env.counters.bank_conflicts += passes.saturating_sub(1);
        }
    }

    #[inline(always)]
    pub fn load<const N: usize>(
        self,
        w: &mut Warp,
        env: &mut Env,
        lane: usize,
        address: u64,
        access: Access,
    ) -> Result<[u8; N]> {
        Ok(locate::<N>(w, env, lane, self.space, address, access, &[])?.try_into().expect("N bytes"))
    }

    #[inline(always)]
    pub fn store<const N: usize>(
        self,
        w: &mut Warp,
        env: &mut Env,
        lane: usize,
        address: u64,
        access: Access,
        new: [u8; N],
    ) -> Result {
        locate::<N>(w, env, lane, self.space, address, access, &new)?.copy_from_slice(&new);
        Ok(())
    }
}

/// The `N` bytes at a generic address, after every check. `new` is empty unless this is a store.
#[inline(always)]
pub fn locate<'a, const N: usize>(
    w: &'a mut Warp,
    env: &'a mut Env,
    lane: usize,
    space: Space,
    address: u64,
    access: Access,
    new: &[u8],
) -> Result<&'a mut [u8]> {
    let (window, offset) = (address >> REGION_BITS << REGION_BITS, (address & ((1 << REGION_BITS) - 1)) as usize);
    let found = match (window, space) {
        _ if offset % N != 0 => Err(misaligned(address, N)),
        (SHARED_WINDOW, Space::Shared | Space::Generic) => {
            env.shared.touch::<N>(offset, w.id, Stamp::new(w.meetings, lane), access, new)
        }
        (LOCAL_WINDOW, Space::Local | Space::Param | Space::Generic) => {
            let size = w.local.len() / 32;
            w.local[lane * size..][..size].get_mut(offset..offset + N).ok_or_else(|| outside("local", offset))
        }
        (PARAM_WINDOW, Space::Param | Space::Generic) if new.is_empty() => {
            env.params.get_mut(offset..offset + N).ok_or_else(|| outside("parameter", offset))
        }
        (_, Space::Local) => Err(outside("local", offset)),
        _ => global::<N>(env, address, access, new),
    };
    match found {
        Ok(bytes) => Ok(&mut bytes[..N]),
        Err(fault) => Err(in_lane(fault, lane)),
    }
}

#[inline(always)]
fn global<'a, const N: usize>(env: &'a mut Env, address: u64, access: Access, new: &[u8]) -> Result<&'a mut [u8]> {
    match access {
        Access::Accumulate | Access::Atomic => env.counters.atomics += 1,
        _ if new.is_empty() => env.counters.bytes_read += N as u64,
        _ => env.counters.bytes_written += N as u64,
    }
    env.heap.bytes(address, N)?;
    env.heap.note_use(address, !new.is_empty() || matches!(access, Access::Accumulate | Access::Atomic));
    if let Some(me) = env.actor.filter(|_| access != Access::Ordered) {
        env.heap.check_race::<N>(address, me, new)?;
    }
    if new.is_empty() {
        env.heap.check_written(address, N)?;
    }
    env.heap.bytes(address, N)
}

#[cold]
fn in_lane(fault: Box<Fault>, lane: usize) -> Box<Fault> {
    fault.within(format_args!("lane {lane}"))
}

#[cold]
pub fn misaligned(address: u64, size: usize) -> Box<Fault> {
    Fault::new(Code::Misaligned, format!("misaligned: address {address:#x} must be a multiple of {size}"))
}

#[cold]
fn outside(space: &str, offset: usize) -> Box<Fault> {
    Fault::new(Code::IllegalAddress, format!("out of bounds: offset {offset} in {space} memory"))
}

/// Consumes scope and cache modifiers, which cannot change a result here, and reports whether the access is ordered.
fn ordered(d: &mut Decoder) -> bool {
    const IDLE: [&str; 13] = ["weak", "cta", "gpu", "sys", "gl", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];
    d.modifiers.retain(|m| !(IDLE.contains(m) || m.starts_with("L1::") || m.starts_with("L2::")));
    let fence = d.one_of(&["acquire", "release", "acq_rel", "sc"]).is_some() || matches!(d.name, "membar" | "fence");
    d.compiler.kernel.fenced |= fence;
    fence || d.one_of(&["volatile", "relaxed"]).is_some()
}

/// Calls `$f::<element bytes, total bytes>`.
macro_rules! by_shape {
    ($f:ident, $size:expr, $count:expr, $args:tt) => {
        by_shape!(@ $f, ($size, $size * $count), $args, 1 1, 1 2, 1 4, 2 2, 2 4, 2 8, 4 4, 4 8, 4 16, 8 8, 8 16)
    };
    (@ $f:ident, $shape:expr, $args:tt, $($e:literal $n:literal),*) => {
        match $shape { $(($e, $n) => Ok(Op::Plain($f::<$e, $n> $args)),)* _ => unsupported() }
    };
}

pub fn decode(d: &mut Decoder) -> Result<Op> {
    let (ty, cache_hint, is_ordered) = (d.ty(), d.flag("L2::cache_hint"), ordered(d));
    d.one_of(&["v2", "v4", "v8"]);
    let name = d.name;
    match name {
        "ld" | "ldu" => {
            let space = d.space();
            let (to, place) = (d.dsts()?, Place::new(d, space, 1)?);
            by_shape!(
                load,
                ty.bytes(),
                to.len(),
                (place, to, ty, if is_ordered { Access::Ordered } else { Access::Read })
            )
        }
        "st" => {
            let space = d.space();
            let (place, from) = (Place::new(d, space, 0)?, d.srcs(1)?);
            by_shape!(
                store,
                ty.bytes(),
                from.len(),
                (place, from, if is_ordered { Access::Ordered } else { Access::Write })
            )
        }
        "atom" | "red" => atomic(d),
        "cp" if d.flag("async") => async_copy(d, cache_hint),
        "cvta" => match (d.flag("to"), d.space()) {
            (true, Space::Shared) => d.map(|[a]: [u64; 1]| a.wrapping_sub(SHARED_WINDOW)),
            (false, Space::Shared) => d.map(|[a]: [u32; 1]| SHARED_WINDOW + a as u64),
            _ if ty.bits() == 64 => d.map(|[a]: [u64; 1]| a),
            _ => unsupported(),
        },
        "isspacep" => {
            let range = match d.space() {
                Space::Shared => SHARED_WINDOW..LOCAL_WINDOW,
                Space::Local => LOCAL_WINDOW..PARAM_WINDOW,
                Space::Global => HEAP_START..u64::MAX,
                _ => return unsupported(),
            };
            let (p, a) = (d.pred(0)?, d.src(1)?);
            pure(move |w, mask| w.set(p, mask, crate::exec::mask_of(|lane| range.contains(&w[a][lane]))))
        }
        // Memory is always coherent here. A fence may be half of a hand-made barrier, so it resets race detection.
        "membar" | "fence" => Ok(Op::Plain(exec(|_, env, _| {
            env.shared.synchronise();
            Ok(())
        }))),
        "prefetch" | "prefetchu" | "createpolicy" => {
            d.modifiers.clear();
            pure(|_, _| {})
        }
        _ => unsupported(),
    }
}

fn load<const E: usize, const N: usize>(place: Place, to: Vec<Reg>, ty: Ty, access: Access) -> Exec {
    let signed = matches!(ty, Ty::S(_));
    let element = move |bytes: &[u8; N], i: usize| {
        let mut slot = [0; 8];
        slot[..E].copy_from_slice(&bytes[i * E..][..E]);
        extend(u64::from_le_bytes(slot), if signed { Ty::S(8 * E as u32) } else { Ty::U(64) })
    };
    exec(move |w, env, mask| {
        if place.uniform && place.address(w, 0) >> REGION_BITS == PARAM_WINDOW >> REGION_BITS {
            let bytes = place.load::<N>(w, env, 0, place.address(w, 0), access)?;
            (0..N / E).for_each(|i| w.write(to[i], mask, |_, _| element(&bytes, i)));
            return Ok(());
        }
        place.count_sectors(w, env, mask);
        place.count_banks(w, env, mask, N);
        let before = env.counters.bytes_read;
        let mut rows = [[0; N]; 32];
        // Spelling out the commonest case lets the compiler drop the others from its loop.
        if place.space == Space::Shared && access == Access::Read {
            let place = Place { space: Space::Shared, ..place };
            for lane in lanes(mask) {
                rows[lane] = place.load(w, env, lane, place.address(w, lane), Access::Read)?;
            }
        } else {
            for lane in lanes(mask) {
                rows[lane] = place.load(w, env, lane, place.address(w, lane), access)?;
            }
        }
        (0..N / E).for_each(|i| w.write(to[i], mask, |_, lane| element(&rows[lane], i)));
        // Other warps get to run while a global load is in flight, which is what exposes an unguarded `*p += x`.
        env.pause = env.counters.bytes_read != before && env.rng.below(4) == 0;
        Ok(())
    })
}

fn store<const E: usize, const N: usize>(place: Place, from: Vec<Reg>, access: Access) -> Exec {
    exec(move |w, env, mask| {
        place.count_sectors(w, env, mask);
        place.count_banks(w, env, mask, N);
        for lane in shuffled(mask, env) {
            let mut bytes = [0; N];
            (0..N / E).for_each(|i| bytes[i * E..][..E].copy_from_slice(&w[from[i]][lane].to_le_bytes()[..E]));
            place.store(w, env, lane, place.address(w, lane), access, bytes)?;
        }
        Ok(())
    })
}

/// The lanes in a seeded order: hardware does not say which of several lanes reaches an address first.
#[inline(always)]
fn shuffled(mask: u32, env: &mut Env) -> impl Iterator<Item = usize> {
    let first = env.rng.below(32);
    lanes(mask.rotate_right(first as u32)).map(move |lane| (lane + first) & 31)
}

fn atomic(d: &mut Decoder) -> Result<Op> {
    let (ty, space, first) = (d.ty(), d.space(), (d.name == "atom") as usize);
    d.flag("noftz");
    let name = d.one_of(&["add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"]).unwrap_or("");
    // Each takes the type, the old value, the operand and, for `cas`, the replacement.
    let update: fn(Ty, u64, u64, u64) -> u64 = match (name, ty.format()) {
        ("add", Some(_)) => |ty, old, b, _| {
            let format = ty.format().expect("a float type");
            let tidy = |bits| if format == F32 { format.flush(bits) } else { bits };
            let add = |a, b| tidy(format.encode(sum(format.decode(tidy(a)), format.decode(tidy(b))), Round::Nearest));
            add(old, b) | if ty.packed() { add(old >> 16, b >> 16) << 16 } else { 0 }
        },
        ("add", None) => |_, old, b, _| old.wrapping_add(b),
        ("min", None) => |ty, old, b, _| wide(old, ty).min(wide(b, ty)) as u64,
        ("max", None) => |ty, old, b, _| wide(old, ty).max(wide(b, ty)) as u64,
        ("inc", None) => |ty, old, b, _| if old >= extend(b, ty) { 0 } else { old + 1 },
        ("dec", None) => |ty, old, b, _| if old == 0 || old > extend(b, ty) { b } else { old - 1 },
        ("and", None) => |_, old, b, _| old & b,
        ("or", None) => |_, old, b, _| old | b,
        ("xor", None) => |_, old, b, _| old ^ b,
        ("exch", None) => |_, _, b, _| b,
        ("cas", None) => |ty, old, b, c| if old == extend(b, ty) { c } else { old },
        _ => return unsupported(),
    };
    let (place, operands) = (Place::new(d, space, first)?, d.srcs(first + 1)?);
    let to = if first == 1 { d.dsts()? } else { vec![Reg::SINK; operands.len()] };
    let replacement = if name == "cas" { d.src(first + 2)? } else { Reg::SINK };
    let (access, size) = (if name == "add" { Access::Accumulate } else { Access::Atomic }, ty.bytes());
    let total = size * operands.len();
    Ok(Op::Plain(exec(move |w, env, mask| {
        place.count_sectors(w, env, mask);
        for lane in shuffled(mask, env) {
            let (address, c) = (place.address(w, lane), w[replacement][lane]);
            let mut values = [0; 8];
            operands.iter().zip(&mut values).for_each(|(&reg, value)| *value = w[reg][lane]);
            let bytes = match total {
                2 => locate::<2>(w, env, lane, space, address, access, &[]),
                4 => locate::<4>(w, env, lane, space, address, access, &[]),
                8 => locate::<8>(w, env, lane, space, address, access, &[]),
                _ => locate::<16>(w, env, lane, space, address, access, &[]),
            }?;
            for (cell, value) in bytes.chunks_mut(size).zip(&mut values) {
                let old = cell.iter().rev().fold(0, |all, &byte| all << 8 | byte as u64);
                cell.copy_from_slice(&update(ty, old, *value, c).to_le_bytes()[..size]);
                *value = old;
            }
            to.iter().zip(values).for_each(|(&reg, old)| w[reg][lane] = old);
        }
        env.pause = env.rng.below(4) == 0;
        Ok(())
    })))
}

/// Checks and records a write of 4, 8 or 16 bytes of shared memory.
fn shared_target<'a>(w: &'a mut Warp, env: &'a mut Env, lane: usize, at: usize, new: &[u8]) -> Result<&'a mut [u8]> {
    let address = SHARED_WINDOW + at as u64;
    match new.len() {
        4 => locate::<4>(w, env, lane, Space::Shared, address, Access::Write, new),
        8 => locate::<8>(w, env, lane, Space::Shared, address, Access::Write, new),
        _ => locate::<16>(w, env, lane, Space::Shared, address, Access::Write, new),
    }
}

/// The target is poisoned when a copy is issued and filled only when the thread waits for it.
fn async_copy(d: &mut Decoder, cache_hint: bool) -> Result<Op> {
    if d.flag("commit_group") {
        return pure(|w, mask| lanes(mask).for_each(|lane| w.committed[lane] = w.committed[lane].wrapping_add(1)));
    }
    if let Some(kind) = d.one_of(&["wait_group", "wait_all"]) {
        let newest = match (kind, d.operands) {
            ("wait_group", &[Operand::Int(n)]) => n as i32,
            ("wait_all", []) => -1,
            _ => return unsupported(),
        };
        return Ok(Op::Plain(exec(move |w, env, mask| {
            for lane in lanes(mask) {
                let committed = w.committed[lane];
                while w.copies[lane].front().is_some_and(|copy| committed.wrapping_sub(copy.group) as i32 > newest) {
                    let PendingCopy { at, len, data, .. } = w.copies[lane].pop_front().expect("just seen");
                    shared_target(w, env, lane, at, &data[..len])?.copy_from_slice(&data[..len]);
                    env.shared.set_in_flight(at, len, false);
                }
            }
            Ok(())
        })));
    }
    let (Space::Shared, Space::Global, Some(&Operand::Int(len @ (4 | 8 | 16)))) =
        (d.space(), d.space(), d.operands.get(2))
    else {
        return unsupported();
    };
    let (len, target, source) = (len as usize, Place::new(d, Space::Shared, 0)?, Place::new(d, Space::Global, 1)?);
    let (mut size, mut ignore) = (d.src(2)?, Pred::TRUE.inverted());
    if d.operands.len() > 3 + cache_hint as usize {
        match d.src(3) {
            Ok(reg) => size = reg,
            Err(_) => ignore = d.pred(3)?,
        }
    }
    Ok(Op::Plain(exec(move |w, env, mask| {
        source.count_sectors(w, env, mask & !w.test(ignore) & crate::exec::mask_of(|lane| w[size][lane] as u32 != 0));
        target.count_banks(w, env, mask, len);
        for lane in lanes(mask) {
            let wanted = if w.test(ignore) >> lane & 1 != 0 { 0 } else { w[size][lane] as u32 as usize };
            let (from, at) = (source.address(w, lane), target.address(w, lane) as u32 as usize);
            let mut data = [0; 16];
            if wanted > len {
                fail!(LaunchFailed, "lane {lane}: source size {wanted} exceeds the copy size");
            } else if wanted > 0 {
                let bytes =
                    if from % len as u64 == 0 { env.heap.bytes(from, wanted) } else { Err(misaligned(from, len)) };
                data[..wanted].copy_from_slice(bytes.map_err(|fault| in_lane(fault, lane))?);
                env.heap.check_written(from, wanted).map_err(|fault| in_lane(fault, lane))?;
                env.heap.note_use(from, false);
                env.counters.bytes_read += wanted as u64;
            }
            let mut junk = [0; 16];
            poison(&mut junk);
            shared_target(w, env, lane, at, &junk[..len])?.copy_from_slice(&junk[..len]);
            env.shared.set_in_flight(at, len, true);
            w.copies[lane].push_back(PendingCopy { group: w.committed[lane], at, len, data });
        }
        Ok(())
    })))
}
