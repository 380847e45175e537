//! Spreading numbered tasks over the threads of the current rayon pool, or of an installed [`team`].

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{helpers, team};

/// The elements that a streaming task handles: enough to hide its start, and few enough to stay in the L2 cache.
pub(crate) const TASK_ELEMENTS: usize = 1 << 14;

/// The rows of `width` elements that a streaming task handles.
pub(crate) fn task_rows(width: usize) -> usize {
    (TASK_ELEMENTS / width.max(1)).max(1)
}

/// Part `index` of `0..len` cut into parts of `size`.
pub(crate) fn part(index: usize, size: usize, len: usize) -> Range<usize> {
    (index * size).min(len)..((index + 1) * size).min(len)
}

/// How many threads the tasks are spread over.
pub(crate) fn threads() -> usize {
    team::installed().map_or_else(rayon::current_num_threads, |(_, threads)| threads)
}

/// Calls `work` once per thread, with an iterator that shares `0..count` among those calls.
///
/// The caller's thread takes part, and waits for no worker of rayon's that has not started.
pub(crate) fn share(count: usize, work: &(dyn Fn(&mut dyn Iterator<Item = usize>) + Sync)) {
    let threads = threads().min(count);
    if threads <= 1 {
        return work(&mut (0..count));
    }
    let next = AtomicUsize::new(0);
    let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < count);
    let take_part = || {
        if let Some(first) = claim() {
            work(&mut std::iter::once(first).chain(std::iter::from_fn(claim)));
        }
    };
    match team::installed() {
        Some((runtime, all)) => runtime.run(all, &take_part),
        None => helpers::run(threads - 1, &take_part),
    }
}

/// Runs `task` for each of `0..count`.
pub(crate) fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    share(count, &|tasks| tasks.for_each(&task));
}

/// Runs `task` on each item.
pub(crate) fn for_each_item<I: Send>(items: impl Iterator<Item = I>, task: impl Fn(usize, I) + Sync) {
    let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
    for_each(items.len(), |index| items[index].lock().take().into_iter().for_each(|item| task(index, item)));
}

/// The results of `task` for `0..count`, in order.
pub(crate) fn map<R: Send>(count: usize, task: impl Fn(usize) -> R + Sync) -> Vec<R> {
    map_with(count, || (), |(), index| task(index))
}

/// Like [`map`], with scratch space that each thread makes once.
pub(crate) fn map_with<S, R: Send>(
    count: usize,
    scratch: impl Fn() -> S + Sync,
    task: impl Fn(&mut S, usize) -> R + Sync,
) -> Vec<R> {
    let results: Vec<_> = (0..count).map(|_| Mutex::new(None)).collect();
    share(count, &|tasks| {
        let mut scratch = scratch();
        tasks.for_each(|index| *results[index].lock() = Some(task(&mut scratch, index)));
    });
    results.into_iter().filter_map(Mutex::into_inner).collect()
}

/// Runs `work` compiled for AVX2 and the instructions that come with it, if the CPU has them.
///
/// Only code that is inlined into `work` gains, so mark the closure `#[inline(always)]` and prefer `for` to
/// `for_each`. Rust does not fuse or reorder float operations, so the result is the same either way.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma,popcnt,bmi1,bmi2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("popcnt") && has!("bmi1") && has!("bmi2") {
            // SAFETY: the CPU has the features.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// Like [`vectorized`], with AVX-512 too. It pays for loops over floats that are cut into [lanes](super::lanes).
#[inline(always)]
pub(crate) fn widest<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            // SAFETY: the CPU has the features.
            return unsafe { with_avx512(work) };
        }
    }
    vectorized(work)
}
