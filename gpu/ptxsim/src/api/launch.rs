//! Modules, functions and launches.

use super::device::{shared_limit, DEFAULT_SHARED};
use super::*;
use crate::compile::{compile, Kernel, Loaded};
use crate::exec::{self, Launch};
use crate::ptxas::{self, Resources};
use crate::{stats::Work, syntax, Rng};

/// The newest PTX that a CUDA 13.0 driver accepts.
const NEWEST_PTX: f32 = 9.0;

pub struct Module {
    loaded: Loaded,
    functions: Vec<Function>,
}

struct Function {
    kernel: Kernel,
    resources: Option<Resources>,
    dynamic_shared_limit: usize,
}

impl Function {
    fn max_threads(&self) -> u32 {
        self.resources.map_or(1024, Resources::max_threads).min(self.kernel.max_threads.unwrap_or(1024))
    }

    fn blocks_per_sm(&self, threads: u32, dynamic_shared: usize) -> u32 {
        let by_shared = (shared_limit() + 1024) / (self.kernel.static_shared_bytes() + dynamic_shared + 1024);
        let registers = self.resources.map_or(32, |r| r.registers.max(32)).next_multiple_of(8);
        (65536 / registers / threads.max(1).next_multiple_of(32)).min(by_shared as u32).min(32)
    }

    fn check(&self, launch: &Launch) -> Result {
        let Launch { grid, block, dynamic_shared, .. } = *launch;
        let threads = block.iter().fold(1u32, |all, &n| all.saturating_mul(n));
        if grid.contains(&0) || threads == 0 {
            fail!(InvalidValue, "empty launch: grid {grid:?}, block {block:?}");
        } else if grid[0] > i32::MAX as u32 || grid[1].max(grid[2]) > 65535 {
            fail!(InvalidValue, "grid {grid:?} is too large: y and z stop at 65535, x at 2^31 - 1");
        } else if threads > 1024 || block[2] > 64 {
            fail!(InvalidValue, "block {block:?} is too large: 1024 threads at most, and 64 in z");
        } else if self.kernel.max_threads.is_some_and(|most| threads > most)
            || self.kernel.required_block.is_some_and(|b| b != block)
        {
            fail!(InvalidValue, "block {block:?} does not fit the kernel's launch bounds");
        } else if threads > self.max_threads() {
            fail!(OutOfResources, "too many registers for {threads} threads: {} fit in a block", self.max_threads());
        } else if dynamic_shared > self.dynamic_shared_limit {
            let limit = self.dynamic_shared_limit;
            fail!(
                InvalidValue,
                "{dynamic_shared} bytes of dynamic shared memory, but MAX_DYNAMIC_SHARED_SIZE_BYTES is {limit}"
            );
        }
        Ok(())
    }
}

fn module(modules: &mut [Option<Module>], handle: usize) -> Result<&mut Module> {
    match modules.get_mut(handle.wrapping_sub(1)) {
        Some(Some(module)) => Ok(module),
        _ => fail!(InvalidHandle, "the module is not loaded"),
    }
}

/// A function's handle is its module's handle in the upper half and its index in the lower.
fn function(modules: &mut [Option<Module>], handle: usize) -> Result<&mut Function> {
    Ok(&mut module(modules, handle >> 32)?.functions[handle as u32 as usize])
}

thread_local! {
    /// Each launch gets a new order, the same from run to run on a given thread.
    static LAUNCHES: Cell<u64> = const { Cell::new(0) };
}

impl Device {
    fn load(&mut self, image: &[u8]) -> Result<usize> {
        need_context()?;
        if image.starts_with(b"\x7fELF") || image.starts_with(&0xba55_ed50u32.to_le_bytes()) {
            fail!(NotSupported, "this is a cubin or fatbin; only PTX text can be simulated");
        }
        let module = syntax::Module::parse(String::from_utf8_lossy(image).into_owned())?;
        let target = module.target.strip_prefix("sm_").and_then(|n| n.trim_end_matches('a').parse::<u32>().ok());
        if target.is_none_or(|target| target > CONFIG.sm) {
            fail!(InvalidPtx, "PTX for `{}` cannot run on sm_{} (see PTXSIM_SM)", module.target, CONFIG.sm);
        } else if !module.version.parse().is_ok_and(|version: f32| version <= NEWEST_PTX) {
            fail!(InvalidPtx, "PTX version `{}` is not one a CUDA 13.0 driver accepts", module.version);
        }
        let loaded = Loaded::new(module, &mut self.heap)?;
        self.modules.push(Some(Module { loaded, functions: Vec::new() }));
        Ok(self.modules.len())
    }

    fn find(&mut self, handle: usize, name: &str) -> Result<usize> {
        let Module { loaded, functions } = module(&mut self.modules, handle)?;
        if let Some(index) = functions.iter().position(|f| f.kernel.name == name) {
            return Ok(handle << 32 | index);
        } else if !loaded.module.functions.get(name).is_some_and(|f| f.is_kernel) {
            fail!(NotFound, "not in the module (no such dtype, or not extern \"C\"?)");
        }
        let resources = ptxas::inspect(&loaded.module.text, &loaded.module.target, name)?;
        let kernel = compile(loaded, name)?;
        let Some(dynamic_shared_limit) = DEFAULT_SHARED.checked_sub(kernel.static_shared_bytes()) else {
            fail!(InvalidPtx, "more than 48 KiB of static shared memory");
        };
        functions.push(Function { kernel, resources, dynamic_shared_limit });
        Ok(handle << 32 | (functions.len() - 1))
    }

    unsafe fn launch(
        &mut self,
        handle: usize,
        dims: [u32; 6],
        shared: u32,
        arguments: *const *const u8,
        stream: Handle,
        cooperative: bool,
    ) -> Result {
        need_context()?;
        let f = function(&mut self.modules, handle)?;
        let named = |fault: Box<crate::Fault>| fault.within(format_args!("kernel {}", f.kernel.name));
        let mut params = vec![0; f.kernel.params.last().map_or(0, |p| p.0 + p.1)];
        for (i, &(offset, len)) in f.kernel.params.iter().enumerate() {
            if arguments.is_null() || (*arguments.add(i)).is_null() {
                fail!(InvalidValue, "kernel {}: argument {i} is missing", f.kernel.name);
            }
            params[offset..].as_mut_ptr().copy_from(*arguments.add(i), len);
        }
        let [gx, gy, gz, bx, by, bz] = dims;
        let mut launch = Launch {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            dynamic_shared: shared as usize,
            params,
            workspace: None,
        };
        f.check(&launch).map_err(named)?;
        if cooperative {
            let most = f.blocks_per_sm(bx * by * bz, shared as usize) * MULTIPROCESSORS;
            if gx as u64 * gy as u64 * gz as u64 > most as u64 {
                fail!(CooperativeTooLarge, "kernel {}: only {most} blocks can be resident", f.kernel.name);
            }
            let workspace = *launch.workspace.insert(self.heap.allocate(8)?);
            self.heap.bytes(workspace, 8)?.fill(0);
        }
        let seed = Rng(Rng(CONFIG.seed).draw() ^ LAUNCHES.replace(LAUNCHES.get() + 1)).draw();
        let (name, mut work) = (f.kernel.name.clone(), Work::default());
        crate::trace(format_args!("{name} {:?}", launch.grid));
        let mut outcome = Ok(());
        if CONFIG.only.is_empty() || CONFIG.only.iter().any(|start| name.starts_with(start)) {
            outcome = exec::run(&f.kernel, &launch, &mut self.heap, &mut self.pool, &mut work, seed);
        }
        let counters = self.stats.kernels.entry(name.clone()).or_default();
        counters.add(&work, &launch, f.resources, f.kernel.static_shared_bytes());
        let uses = self.heap.end_launch();
        launch.workspace.map(|workspace| self.heap.free(workspace)).transpose()?;
        outcome.and_then(|()| self.queue(stream, uses)).map_err(|fault| fault.within(format_args!("kernel {name}")))
    }
}

api! { driver_status, device;
    fn cuModuleLoadData(out: *mut usize, image: *const c_char) { *out = device.load(CStr::from_ptr(image).to_bytes())? }
    fn cuModuleLoadDataEx(out: *mut usize, image: *const c_char, count: u32, options: Handle, values: Handle) {
        *out = device.load(CStr::from_ptr(image).to_bytes())?;
    }
    fn cuModuleLoad(out: *mut usize, path: *const c_char) {
        let path = CStr::from_ptr(path).to_string_lossy();
        let Ok(image) = std::fs::read(&*path) else { fail!(FileNotFound, "cannot read {path}") };
        *out = device.load(&image)?;
    }
    fn cuModuleUnload(handle: usize) {
        for &(address, _) in module(&mut device.modules, handle)?.loaded.globals.values() {
            device.heap.free(address)?;
        }
        device.modules[handle - 1] = None;
    }
    fn cuModuleGetFunction(out: *mut usize, handle: usize, name: *const c_char) {
        let name = CStr::from_ptr(name).to_string_lossy();
        *out = device.find(handle, &name).map_err(|fault| fault.within(format_args!("kernel {name}")))?;
    }
    fn cuModuleGetGlobal_v2(address: *mut u64, len: *mut usize, handle: usize, name: *const c_char) {
        let name = CStr::from_ptr(name).to_string_lossy();
        let Some(global) = module(&mut device.modules, handle)?.loaded.globals.get(&*name) else {
            fail!(NotFound, "no variable `{name}`");
        };
        address.as_mut().into_iter().for_each(|out| *out = global.0);
        len.as_mut().into_iter().for_each(|out| *out = global.1);
    }

    fn cuFuncGetAttribute(out: *mut i32, which: u32, handle: usize) {
        let f = function(&mut device.modules, handle)?;
        *out = match which {
            0 => f.max_threads() as i32,
            1 => f.kernel.static_shared_bytes() as i32,
            2 | 7 => 0,
            3 => f.kernel.local_bytes as i32,
            4 => f.resources.map_or(32, |r| r.registers as i32),
            5 | 6 => CONFIG.sm as i32,
            8 => f.dynamic_shared_limit as i32,
            _ => fail!(NotSupported, "function attribute {which} is not implemented"),
        };
    }
    fn cuFuncSetAttribute(handle: usize, which: u32, value: i32) {
        let f = function(&mut device.modules, handle)?;
        match which {
            8 if value >= 0 && value as usize + f.kernel.static_shared_bytes() <= shared_limit() => f.dynamic_shared_limit = value as usize,
            9 => {}
            _ => fail!(InvalidValue, "kernel {}: attribute {which} cannot be {value}", f.kernel.name),
        }
    }
    fn cuFuncSetCacheConfig(handle: usize, config: u32) {}
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(out: *mut u32, handle: usize, threads: u32, shared: usize) {
        *out = function(&mut device.modules, handle)?.blocks_per_sm(threads, shared);
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out: *mut u32, handle: usize, threads: u32, shared: usize, flags: u32) {
        *out = function(&mut device.modules, handle)?.blocks_per_sm(threads, shared);
    }

    fn cuLaunchKernel(
        handle: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        arguments: *const *const u8, extra: Handle
    ) {
        device.launch(handle, [gx, gy, gz, bx, by, bz], shared, arguments, stream, false)?;
    }
    fn cuLaunchCooperativeKernel(
        handle: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        arguments: *const *const u8
    ) {
        device.launch(handle, [gx, gy, gz, bx, by, bz], shared, arguments, stream, true)?;
    }
}
