//! Borrowing the idle threads of the current rayon pool, without ever waiting on the pool.
//!
//! A kernel holds the locks of its tensors while it runs. In a rayon scope, its thread would meanwhile pick up other
//! jobs, and would wait for its own to start; either deadlocks once another job wants one of those locks. Here the
//! caller posts its work, invites workers to it, and does it too. It then waits only for the workers that came, which
//! take no locks. So a kernel also finishes when the pool is blocked, or has lost its threads in a `fork`.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

/// How often the caller yields before it sleeps on the last tasks of others, which mostly end sooner than it could wake.
const YIELDS: usize = 200;

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Board {
    /// A worker holds a read lock for as long as it works.
    work: RwLock<Option<Work<'static>>>,
    /// Invitations that the pool has not taken up yet. They serve the next work, so a busy pool does not pile them up.
    invited: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

thread_local! {
    /// One for each depth to which this thread has nested its calls.
    static BOARDS: RefCell<Vec<Arc<Board>>> = const { RefCell::new(Vec::new()) };
}

impl Board {
    fn run(&self, work: Work) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock() = Some(panic);
        }
    }

    fn help(&self) {
        self.invited.fetch_sub(1, Ordering::SeqCst);
        if let Some(posted) = self.work.try_read()
            && let Some(work) = *posted
        {
            self.run(work);
        }
    }
}

/// Calls `work` on this thread, and meanwhile on up to `helpers` others.
pub(super) fn run(helpers: usize, work: Work) {
    let board = BOARDS.try_with(|boards| boards.borrow_mut().pop()).ok().flatten().unwrap_or_default();
    // SAFETY: the work is taken down below, under the lock that its users hold, and nothing unwinds before that.
    *board.work.write() = Some(unsafe { std::mem::transmute::<Work, Work<'static>>(work) });
    board.run(&|| {
        for _ in board.invited.fetch_max(helpers, Ordering::SeqCst)..helpers {
            let board = board.clone();
            rayon::spawn(move || board.help());
        }
        work();
    });
    (0..YIELDS).take_while(|_| board.work.is_locked()).for_each(|_| std::thread::yield_now());
    *board.work.write() = None;
    let panic = board.panic.lock().take();
    // A thread that is ending has no more use for it.
    BOARDS.try_with(|boards| boards.borrow_mut().push(board)).unwrap_or_default();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn pool(threads: usize) -> rayon::ThreadPool {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn idle_workers_come_and_their_panic_reaches_the_caller() {
        let (all_here, pool) = (Barrier::new(3), pool(3));
        let outcome = pool.install(|| {
            let caller = std::thread::current().id();
            catch_unwind(AssertUnwindSafe(|| {
                run(2, &|| {
                    all_here.wait();
                    assert!(std::thread::current().id() == caller, "from a helper");
                })
            }))
        });
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"from a helper"));
    }

    #[test]
    fn a_blocked_pool_holds_nothing_up_and_collects_no_invitations() {
        let (meeting, calls) = (Barrier::new(2), AtomicUsize::new(0));
        pool(2).broadcast(|worker| {
            meeting.wait();
            if worker.index() == 0 {
                (0..100).for_each(|_| run(1, &|| _ = calls.fetch_add(1, Ordering::Relaxed)));
                assert_eq!(BOARDS.with_borrow(|boards| boards.iter().map(Arc::strong_count).collect::<Vec<_>>()), [2]);
            }
            meeting.wait();
        });
        assert_eq!(calls.into_inner(), 100);
    }
}
