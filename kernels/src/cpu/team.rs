//! Running on another library's OpenMP threads.
//!
//! Those spin for milliseconds after each of its ops. Threads of our own would share the cores with them meanwhile.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use parking_lot::Mutex;

/// `GOMP_parallel`, which the runtimes of GCC, LLVM and Intel all have: a function, its argument, the threads and flags.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// An OpenMP runtime. It must not be used in a forked child, where it would wait for its parent's threads.
#[derive(Clone, Copy)]
pub struct OpenMp(Parallel);

thread_local! {
    static INSTALLED: Cell<Option<(OpenMp, usize)>> = const { Cell::new(None) };
}

/// Puts the enclosing team back, also after a panic.
struct Outer(Option<(OpenMp, usize)>);

impl Drop for Outer {
    fn drop(&mut self) {
        INSTALLED.set(self.0);
    }
}

struct Job<'a> {
    runtime: OpenMp,
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl OpenMp {
    /// The one that a loaded library links to, on Linux.
    pub fn of_library(_name: &CStr) -> Option<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: nothing is loaded, so no code runs. The handle is never closed, and the symbol has this type.
        unsafe {
            let library = std::ptr::NonNull::new(libc::dlopen(_name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            let symbol = libc::dlsym(library.as_ptr(), c"GOMP_parallel".as_ptr());
            std::mem::transmute::<*mut c_void, Option<Parallel>>(symbol).map(Self)
        }
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// Runs `work` on this thread, and its kernels on this many of the runtime's, in place of rayon's.
    pub fn install<R>(self, threads: usize, work: impl FnOnce() -> R) -> R {
        let _outer = Outer(INSTALLED.replace(Some((self, threads.max(1)))));
        work()
    }

    /// Calls `work` on each thread. Asking for fewer at times would make the runtime end and start them.
    pub(super) fn run(self, threads: usize, work: &(dyn Fn() + Sync)) {
        extern "C" fn member(job: *mut c_void) {
            // SAFETY: it is the job below, which outlives the call.
            let job = unsafe { &*job.cast::<Job>() };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job.runtime.install(1, job.work))) {
                *job.panic.lock() = Some(panic);
            }
        }
        let job = Job { runtime: self, work, panic: Mutex::new(None) };
        // SAFETY: the call returns when all members have, none of which unwinds, and they can share the job.
        unsafe { (self.0)(member, (&raw const job).cast_mut().cast(), threads as c_uint, 0) };
        if let Some(panic) = job.panic.into_inner() {
            resume_unwind(panic)
        }
    }
}

/// This thread's runtime and number of threads, within [`OpenMp::install`].
pub(super) fn installed() -> Option<(OpenMp, usize)> {
    INSTALLED.get()
}
