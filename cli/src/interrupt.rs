//! Ctrl-C and termination: the first signal asks the work to stop tidily, and the second ends the process.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::{consts, flag};

/// What shells report for a process that Ctrl-C ended.
pub const EXIT_CODE: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Starts listening. Call it once, before work that has a tidy way to stop.
pub fn listen() -> std::io::Result<()> {
    for signal in [consts::SIGINT, consts::SIGTERM] {
        flag::register_conditional_shutdown(signal, EXIT_CODE.into(), REQUESTED.clone())?;
        flag::register(signal, REQUESTED.clone())?;
    }
    // With this signal caught, a limit on file sizes is a write error like a full disk, and not the end of the process.
    #[cfg(unix)]
    flag::register(consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// The answer for a progress callback.
pub fn flow() -> ControlFlow<()> {
    if requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
