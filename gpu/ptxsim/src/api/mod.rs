//! The C surface. Every function is exported as `ptxsim_<name>`; `tools/build-sim` generates libcuda.so.1,
//! libcublas.so.13 and the rest, which forward to these and report any other name as unimplemented.
//!
//! All work happens inside the call, under one lock, so streams and events only tell `streams` what is ordered.
#![allow(non_snake_case, clippy::too_many_arguments)]

/// Defines exported functions. Each body returns `Ok(())` implicitly and has the locked device as `$device`.
macro_rules! api {
    ($status:path, $device:ident; $(fn $name:ident($($arg:tt: $ty:ty),*) $body:block)*) => {$(
        #[export_name = concat!("ptxsim_", stringify!($name))]
        #[allow(unused_variables, unused_unsafe, unreachable_code)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> u32 {
            $crate::api::call(stringify!($name), |$device| unsafe { $body; Ok(()) }).map_or_else($status, |()| 0)
        }
    )*};
}

mod blas;
mod device;
mod launch;
mod rand;
mod transfer;

use crate::streams::{Stream, Streams, LEGACY};
use crate::{exec::Pool, memory::Heap, stats::Stats, Code, Result, CONFIG};
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{c_char, c_void, CStr, CString};
use std::sync::{LazyLock, Mutex};

/// Few, so that grids sized from this number stay small.
pub const MULTIPROCESSORS: u32 = 4;

type Handle = *mut c_void;

#[derive(Default)]
struct Device {
    heap: Heap,
    pool: Pool,
    stats: Stats,
    streams: Streams,
    /// A module's handle is its index plus one.
    modules: Vec<Option<launch::Module>>,
}

static DEVICE: LazyLock<Mutex<Device>> = LazyLock::new(|| {
    extern "C" {
        fn atexit(callback: extern "C" fn()) -> i32;
    }
    extern "C" fn report() {
        let device = DEVICE.lock().unwrap();
        device.stats.print(device.heap.peak);
    }
    if CONFIG.stats {
        // SAFETY: the library stays loaded until the process ends.
        unsafe { atexit(report) };
    }
    Mutex::default()
});

/// The handle of a created stream is its number plus this. 0 and 1 are the legacy stream and 2 is the thread's own.
const CREATED_STREAMS: usize = 16;

impl Device {
    fn stream(&mut self, handle: Handle) -> Stream {
        match handle as usize {
            0 | 1 => LEGACY,
            2 => OWN_STREAM.with(|own| *own.get_or_init(|| self.streams.create(true))),
            created => created - CREATED_STREAMS,
        }
    }

    /// Queues an operation on these allocations, each with whether it is written.
    fn queue(&mut self, handle: Handle, uses: impl IntoIterator<Item = (usize, bool)>) -> Result {
        let stream = self.stream(handle);
        self.streams.queue(stream, None);
        let mut checked = uses.into_iter().filter(|_| CONFIG.races > 1);
        checked.try_for_each(|(allocation, is_write)| self.streams.access(stream, allocation, is_write))
    }

    fn wait_for(&mut self, handle: Handle) {
        let stream = self.stream(handle);
        self.streams.wait_for_stream(stream);
    }
}

thread_local! {
    static OWN_STREAM: OnceCell<Stream> = const { OnceCell::new() };
    static CONTEXT: Cell<usize> = const { Cell::new(0) };
    /// The latest fault, which `cuGetErrorString` returns so that it shows up in the caller's error value.
    static LAST_FAULT: RefCell<Option<(u32, &'static CStr)>> = const { RefCell::new(None) };
}

fn call(name: &str, body: impl FnOnce(&mut Device) -> Result) -> std::result::Result<(), Code> {
    body(&mut DEVICE.lock().unwrap()).map_err(|fault| {
        let text = format!("ptxsim: {name}: {}", fault.text);
        eprintln!("{text}");
        let text = Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str());
        LAST_FAULT.set(Some((fault.code as u32, text)));
        fault.code
    })
}

fn driver_status(code: Code) -> u32 {
    code as u32
}

fn need_context() -> Result {
    if CONTEXT.get() == 0 {
        fail!(InvalidContext, "no context is current on this thread");
    }
    Ok(())
}

#[no_mangle]
unsafe extern "C" fn ptxsim_missing(name: *const c_char) {
    let _ = call(&CStr::from_ptr(name).to_string_lossy(), |_| fail!(NotSupported, "not implemented"));
}

/// The driver's private interface. NVRTC probes it and does without; libcudart cannot, so it does not work here.
#[no_mangle]
extern "C" fn ptxsim_cuGetExportTable() -> u32 {
    Code::NotSupported as u32
}

/// The running total of a counter named as in the `PTXSIM_STATS` report, or `u64::MAX`. Find it with `dlsym`.
#[no_mangle]
unsafe extern "C" fn ptxsim_counter(name: *const c_char) -> u64 {
    DEVICE.lock().unwrap().stats.total(&CStr::from_ptr(name).to_string_lossy()).unwrap_or(u64::MAX)
}
