//! What the products of one pass share.

use std::any::Any;

use parking_lot::Mutex;

use super::conv::Microkernels;

/// The microkernels that were chosen for this CPU, and scratch memory that one product leaves to the next.
///
/// The threads are those of the caller's rayon pool, and a GPU's stream is that of the operands' device.
#[derive(Default)]
pub struct Context {
    pub(super) kernels: Microkernels,
    pub(super) scratch: Scratch,
}

/// Vectors that are not in use: at most as many as were ever in use together.
#[derive(Default)]
pub(super) struct Scratch(Mutex<Vec<Box<dyn Any + Send>>>);

impl Scratch {
    /// The smallest vector with room for `len` elements, or else the largest, for the caller to replace.
    pub(super) fn take<T: 'static>(&self, len: usize) -> Vec<T> {
        let mut idle = self.0.lock();
        let rooms =
            idle.iter().enumerate().filter_map(|(at, room)| Some((at, room.downcast_ref::<Vec<T>>()?.capacity())));
        let best = rooms.min_by_key(|&(_, room)| (room < len, room.abs_diff(len)));
        best.and_then(|(at, _)| idle.swap_remove(at).downcast().ok()).map_or_else(Vec::new, |room| *room)
    }

    pub(super) fn give<T: Send + 'static>(&self, room: Vec<T>) {
        self.0.lock().push(Box::new(room));
    }
}
