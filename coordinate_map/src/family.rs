//! Families of maps, what they descend from, and when they go.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::CoordinateMap;
use crate::axes::{Axes, divides};
use crate::pairs::{Connection, Pairs};
use crate::weak_map::WeakMap;

/// A map and all that is strided from it, on every device that has asked for them.
///
/// It lives as long as something can still use it: a key, a descendant that a transposed op could take back to it, or
/// the manager, for the few that it can find without a key.
pub(crate) struct Family {
    pub(crate) name: String,
    /// Identifies the manager, and orders its families by age.
    pub(crate) manager: Arc<()>,
    pub(crate) serial: usize,
    /// `None` for an inserted family.
    pub(crate) lineage: Option<Lineage>,
    /// The number of cells per axis at the root's stride, if the grid is bounded.
    pub(crate) spatial_shape: Option<Vec<usize>>,
    pub(crate) root: Arc<CoordinateMap>,
    pub(crate) maps: Mutex<Vec<Arc<CoordinateMap>>>,
    pub(crate) caches: Mutex<Caches>,
}

/// What has been built from a family's maps.
#[derive(Default)]
pub(crate) struct Caches {
    /// By the serial of the family at the other end, which is this one or an older one.
    kernel_maps: HashMap<usize, HashMap<Connection, Arc<Pairs>>>,
    /// The younger families that hold a kernel map to this one.
    partners: WeakMap<usize, Family>,
    /// An entry outlives its family, to tell an inverse convolution what it may undo.
    pub(crate) expansions: HashMap<Expansion, Weak<Family>>,
    /// By tensor stride and the serials of the other operands.
    pub(crate) unions: WeakMap<(Axes<usize>, Vec<usize>), Family>,
}

/// What an expanded map was made from, within its parent's family.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Expansion {
    pub(crate) from: Axes<usize>,
    pub(crate) to: Axes<usize>,
    pub(crate) offsets: Vec<i32>,
    pub(crate) shape: Option<Vec<usize>>,
}

/// Where a transposed op can go back to from a derived family.
#[derive(Default)]
pub(crate) struct Lineage {
    /// Nearest first. Those that the family itself hides are left out, so that a map which is united and pruned frame
    /// after frame holds on to no earlier frame.
    pub(crate) ancestors: Vec<Arc<Family>>,
    /// The rows came from different finer maps, so that no one of them is the way back.
    pub(crate) mixed: bool,
}

impl Lineage {
    /// That of a family at `stride` that is made from a map of `parent`.
    pub(crate) fn below(parent: &Arc<Family>, stride: &[usize]) -> Self {
        let all = std::iter::once(parent).chain(parent.ancestors());
        let ancestors = all.filter(|family| !divides(stride, family.root.tensor_stride())).cloned().collect();
        Self { ancestors, mixed: parent.is_mixed() }
    }
}

/// The first of `families` that has a map at `stride`.
pub(crate) fn nearest<'a>(families: &'a [Arc<Family>], stride: &[usize]) -> Option<&'a Arc<Family>> {
    families.iter().find(|family| family.reaches(stride))
}

impl Family {
    pub(crate) fn reaches(&self, stride: &[usize]) -> bool {
        divides(self.root.tensor_stride(), stride)
    }

    pub(crate) fn ancestors(&self) -> &[Arc<Family>] {
        self.lineage.as_ref().map_or(&[], |lineage| &lineage.ancestors)
    }

    pub(crate) fn is_mixed(&self) -> bool {
        self.lineage.as_ref().is_some_and(|lineage| lineage.mixed)
    }

    /// The cached pairs between maps of these two families, which go with either of them.
    pub(crate) fn pairs(ends: [&Arc<Self>; 2], connection: Connection, new: impl FnOnce() -> Pairs) -> Arc<Pairs> {
        let [older, younger] = if ends[0].serial <= ends[1].serial { ends } else { [ends[1], ends[0]] };
        older.caches.lock().partners.get_or_insert(younger.serial, younger);
        let mut caches = younger.caches.lock();
        caches.kernel_maps.entry(older.serial).or_default().entry(connection).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        for partner in self.caches.get_mut().partners.values() {
            partner.caches.lock().kernel_maps.remove(&self.serial);
        }
        // One by one, because a long line of ancestors would overflow the stack.
        let take = |family: &mut Self| family.lineage.take().unwrap_or_default().ancestors;
        let mut ancestors = take(self);
        while let Some(ancestor) = ancestors.pop() {
            ancestors.extend(Arc::into_inner(ancestor).iter_mut().flat_map(take));
        }
    }
}
