//! Tensor-core instructions: `mma`, `ldmatrix`, `stmatrix`, `movmatrix` and `wmma`.
//!
//! Products accumulate in `f32`, rounding to nearest; hardware keeps slightly different low bits.

use super::memory::{misaligned, Place};
use super::*;
use crate::exec::ALL;
use crate::memory::Access;
use crate::softfloat::{half_to_f32, F16};

/// An instruction that needs all 32 lanes.
fn whole_warp(run: impl Fn(&mut Warp, &mut Env) -> Result + Send + Sync + 'static) -> Result<Op> {
    let run = exec(move |w, env, mask| {
        if mask != ALL {
            fail!(LaunchFailed, "needs a whole warp, but only lanes {mask:#010x} are alive");
        }
        run(w, env)
    });
    Ok(Op::Together(None, run))
}

/// Consumes `.m16n8k16` or the like.
fn shape(d: &mut Decoder) -> Option<[usize; 3]> {
    let parse = |word: &str| -> Option<[usize; 3]> {
        let numbers: Option<Vec<_>> = word.strip_prefix('m')?.split(['n', 'k']).map(|n| n.parse().ok()).collect();
        numbers?.try_into().ok()
    };
    let at = d.modifiers.iter().position(|word| parse(word).is_some())?;
    parse(d.modifiers.remove(at))
}

/// Elements in the largest fragment, 32 by 16.
const LARGEST: usize = 512;

/// A matrix spread over a warp's registers.
struct Fragment {
    regs: Vec<Reg>,
    ty: Ty,
    /// For each register, element within it and lane: the row-major index in the matrix.
    places: Vec<[u16; 32]>,
}

impl Fragment {
    /// `place` takes the lane, the register's number and the element's position in the register.
    fn new(regs: Vec<Reg>, ty: Ty, place: impl Fn(usize, usize, usize) -> usize) -> Result<Self> {
        if !matches!(ty, Ty::F16 | Ty::Bf16 | Ty::Tf32 | Ty::F32) {
            return unsupported();
        }
        let per_reg = 4 / ty.bytes();
        let places =
            (0..regs.len() * per_reg).map(|i| std::array::from_fn(|lane| place(lane, i / per_reg, i % per_reg) as u16));
        Ok(Self { places: places.collect(), regs, ty })
    }

    /// The layout of a `wmma` fragment is unspecified; this one is deliberately not the hardware's.
    fn opaque(regs: Vec<Reg>, ty: Ty, elements: usize) -> Result<Self> {
        let per_reg = 4 / ty.bytes().clamp(1, 4);
        let per_lane = regs.len() * per_reg;
        Self::new(regs, ty, |lane, reg, part| (lane * per_lane + reg * per_reg + part) % elements)
    }

    /// Calls `visit` with each element's index in the matrix and its bits.
    #[inline(always)]
    fn each(&self, w: &Warp, mut visit: impl FnMut(usize, u32)) {
        let halves = (self.ty.bytes() == 2) as usize;
        for (i, places) in self.places.iter().enumerate() {
            let (slots, shift) = (&w[self.regs[i >> halves]], 16 * (i & halves));
            places.iter().zip(slots).for_each(|(&at, &slot)| visit(at as usize, slot as u32 >> shift));
        }
    }

    #[inline(always)]
    fn fill(&self, w: &mut Warp, bits: impl Fn(usize) -> u32) {
        for (&reg, places) in self.regs.iter().zip(self.places.chunks(4 / self.ty.bytes())) {
            let element = |part: &[u16; 32], lane: usize| bits(part[lane] as usize) as u64;
            w[reg] =
                std::array::from_fn(|lane| places.iter().rev().fold(0, |all, part| all << 16 | element(part, lane)));
        }
    }

    fn read(&self, w: &Warp) -> [f32; LARGEST] {
        let mut matrix = [0.0; LARGEST];
        match self.ty {
            Ty::F16 => self.each(w, |at, bits| matrix[at] = half_to_f32(bits as u16)),
            Ty::Bf16 => self.each(w, |at, bits| matrix[at] = f32::from_bits(bits << 16)),
            Ty::Tf32 => self.each(w, |at, bits| matrix[at] = f32::from_bits(bits & !0x1fff)),
            _ => self.each(w, |at, bits| matrix[at] = f32::from_bits(bits)),
        }
        matrix
    }
}

fn multiply([m, n, k]: [usize; 3], [d, a, b, c]: [Fragment; 4]) -> Result<Op> {
    whole_warp(move |w, env| {
        let (a, b, mut sums) = (a.read(w), b.read(w), c.read(w));
        for (chunk, out) in sums[..m * n].chunks_exact_mut(8).enumerate() {
            let (row, column) = (chunk * 8 / n, chunk * 8 % n);
            let mut total: [f32; 8] = (&*out).try_into().expect("8 columns");
            for (i, &x) in a[row * k..][..k].iter().enumerate() {
                total.iter_mut().zip(&b[i * n + column..][..8]).for_each(|(sum, y)| *sum += x * y);
            }
            out.copy_from_slice(&total);
        }
        match d.ty {
            Ty::F16 => d.fill(w, |at| F16.nearest(sums[at] as f64) as u32),
            _ => d.fill(w, |at| sums[at].to_bits()),
        }
        env.counters.mma += 1;
        Ok(())
    })
}

pub fn decode(d: &mut Decoder) -> Result<Op> {
    d.flag("sync");
    d.flag("aligned");
    let name = d.name;
    match name {
        "mma" => mma(d),
        "wmma" => wmma(d),
        _ if d.flag("m8n8") && d.ty() == Ty::U(16) => move_matrices(d),
        _ => unsupported(),
    }
}

fn mma(d: &mut Decoder) -> Result<Op> {
    let (Some(dims @ [16, 8, k]), &[td, ta, tb, tc]) = (shape(d), &d.types[..]) else { return unsupported() };
    if !(d.flag("row") && d.flag("col")) || ta.format().is_none() || ta == Ty::F64 {
        return unsupported();
    }
    // Four neighbouring lanes share a row of A or C, or a column of B.
    let per_reg = 4 / ta.bytes();
    let along_k = move |lane: usize, step: usize, part: usize| (step * 4 + lane % 4) * per_reg + part;
    let accumulator = |regs: Vec<Reg>, ty: Ty| {
        Fragment::new(regs, ty, |lane, reg, part| {
            let i = reg * 4 / ty.bytes() + part;
            (lane / 4 + 8 * (i / 2)) * 8 + lane % 4 * 2 + i % 2
        })
    };
    let a =
        Fragment::new(d.srcs(1)?, ta, |lane, reg, part| (lane / 4 + 8 * (reg % 2)) * k + along_k(lane, reg / 2, part))?;
    let b = Fragment::new(d.srcs(2)?, tb, |lane, reg, part| along_k(lane, reg, part) * 8 + lane / 4)?;
    multiply(dims, [accumulator(d.dsts()?, td)?, a, b, accumulator(d.srcs(3)?, tc)?])
}

/// 8x8 matrices of 16-bit elements: lane `l` holds elements `2 * (l % 4)` and the next of row `l / 4`.
fn move_matrices(d: &mut Decoder) -> Result<Op> {
    type Matrix = [[u8; 16]; 8];
    let transposed = d.flag("trans");
    let position = |transposed: bool, lane: usize, half: usize| match (lane / 4, lane % 4 * 2 + half) {
        (row, column) if transposed => (column, row * 2),
        (row, column) => (row, column * 2),
    };
    let spread = move |matrix: &Matrix| {
        let mut slots = [0; 32];
        for (lane, slot) in slots.iter_mut().enumerate() {
            for half in 0..2 {
                let (row, at) = position(transposed, lane, half);
                *slot |= (u16::from_le_bytes([matrix[row][at], matrix[row][at + 1]]) as u64) << (16 * half);
            }
        }
        slots
    };
    let gather = move |slots: &[u64; 32], transposed: bool| {
        let mut matrix = Matrix::default();
        for (lane, slot) in slots.iter().enumerate() {
            for half in 0..2 {
                let (row, at) = position(transposed, lane, half);
                matrix[row][at..at + 2].copy_from_slice(&((slot >> (16 * half)) as u16).to_le_bytes());
            }
        }
        matrix
    };
    if d.name == "movmatrix" {
        let (to, [from]) = d.signature()?;
        return whole_warp(move |w, _| {
            w[to] = spread(&gather(&w[from], false));
            Ok(())
        });
    }
    d.one_of(&["x1", "x2", "x4"]);
    let space = d.space();
    if d.name == "stmatrix" {
        let (place, from) = (Place::new(d, space, 0)?, d.srcs(1)?);
        return whole_warp(move |w, env| {
            place.count_banks(w, env, ALL >> (32 - 8 * from.len()), 16);
            for (i, &reg) in from.iter().enumerate() {
                for (lane, row) in (i * 8..).zip(gather(&w[reg], transposed)) {
                    place.store(w, env, lane, place.address(w, lane), Access::Write, row)?;
                }
            }
            Ok(())
        });
    }
    let (to, place) = (d.dsts()?, Place::new(d, space, 1)?);
    whole_warp(move |w, env| {
        place.count_banks(w, env, ALL >> (32 - 8 * to.len()), 16);
        let mut matrices = [Matrix::default(); 4];
        for lane in 0..to.len() * 8 {
            matrices[lane / 8][lane % 8] = place.load(w, env, lane, place.address(w, lane), Access::Read)?;
        }
        to.iter().zip(&matrices).for_each(|(&reg, matrix)| w[reg] = spread(matrix));
        Ok(())
    })
}

fn wmma(d: &mut Decoder) -> Result<Op> {
    let (Some(dims @ [m, n, k]), Some(action)) = (shape(d), d.one_of(&["load", "store", "mma"])) else {
        return unsupported();
    };
    let by_rows = d.one_of(&["row", "col"]) == Some("row");
    if action == "mma" {
        d.one_of(&["row", "col"]);
        let [td, ta, tb, tc] = match d.types[..] {
            [td, tc] => [td, Ty::F16, Ty::F16, tc],
            [td, ta, tb, tc] => [td, ta, tb, tc],
            _ => return unsupported(),
        };
        let (a, b) = (Fragment::opaque(d.srcs(1)?, ta, m * k)?, Fragment::opaque(d.srcs(2)?, tb, k * n)?);
        return multiply(
            dims,
            [Fragment::opaque(d.dsts()?, td, m * n)?, a, b, Fragment::opaque(d.srcs(3)?, tc, m * n)?],
        );
    }
    let (rows, columns) = match d.one_of(&["a", "b", "c", "d"]) {
        Some("a") => (m, k),
        Some("b") => (k, n),
        _ => (m, n),
    };
    let (loading, space, size) = (action == "load", d.space(), d.ty().bytes());
    let place = Place::new(d, space, loading as usize)?;
    let fragment = Fragment::opaque(if loading { d.dsts()? } else { d.srcs(1)? }, d.ty(), rows * columns)?;
    let stride =
        if d.operands.len() > 2 { d.src(2)? } else { d.compiler.constant(if by_rows { columns } else { rows } as u64) };
    whole_warp(move |w, env| {
        let (base, pitch) = (place.address(w, 0), w[stride][0] as u32 as usize * size);
        if base % 32 != 0 {
            return Err(misaligned(base, 32));
        } else if pitch % 16 != 0 {
            fail!(Misaligned, "misaligned: the leading dimension is {pitch} bytes, not a multiple of 16");
        } else if (0..32).any(|lane| place.address(w, lane) != base) {
            fail!(LaunchFailed, "every lane must pass the same address");
        }
        let mut bits = [0; LARGEST];
        if !loading {
            fragment.each(w, |at, value| bits[at] = value);
        }
        for (i, value) in bits[..rows * columns].iter_mut().enumerate() {
            let (major, minor) = if by_rows { (i / columns, i % columns) } else { (i % columns, i / columns) };
            let address = base + (major * pitch + minor * size) as u64;
            match (loading, size) {
                (true, 2) => *value = u16::from_le_bytes(place.load(w, env, 0, address, Access::Read)?) as u32,
                (true, _) => *value = u32::from_le_bytes(place.load(w, env, 0, address, Access::Read)?),
                (false, 2) => place.store(w, env, 0, address, Access::Write, (*value as u16).to_le_bytes())?,
                (false, _) => place.store(w, env, 0, address, Access::Write, value.to_le_bytes())?,
            }
        }
        if loading {
            fragment.fill(w, |at| bits[at]);
        }
        Ok(())
    })
}
