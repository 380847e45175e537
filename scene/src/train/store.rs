//! Training data, prepared once and kept on disk in small patches, so that it may be larger than memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;

use super::fingerprint::Fingerprint;
use crate::blocks::{Block, Blocks, WIDEST};
use crate::error::{InFile, ensure};
use crate::field::leading;
use crate::labels::NO_CLASS;
use crate::{Config, PointCloud, Result};

/// Patches along the side of a crop.
const PATCHES_PER_CROP: f64 = 4.0;
/// Metres above or below its neighbours from which a point is none of them.
const STRAY_HEIGHT: f64 = 1000.0;

/// The points of one block in one square of the ground. On disk each is its offset from `anchor`, its features, its
/// targets and its label.
struct Patch {
    anchor: [f64; 3],
    /// Where its points start in the file.
    start: u64,
    points: usize,
    voxels: usize,
}

/// The patches of a cloud, or of a part of it with a space of its own, by the square that they lie in.
type Scene = BTreeMap<[i64; 2], Vec<Patch>>;

/// A square of a scene that has points of some class.
#[derive(Clone, Copy)]
pub struct Spot {
    scene: usize,
    square: [i64; 2],
}

/// A point as it is read back.
pub struct Point<'a> {
    pub position: [f64; 3],
    pub label: u8,
    values: &'a [u8],
}

impl Point<'_> {
    /// Its features, then its targets.
    pub fn values(&self) -> impl Iterator<Item = f32> {
        self.values.chunks_exact(4).map(|bytes| f32::from_le_bytes(leading(bytes)))
    }
}

pub struct StoreBuilder<'a> {
    config: &'a Config,
    store: Store,
    length: u64,
    /// For each class, and then for all partial labels, the spots that have it and how likely each is to be drawn.
    spots: Vec<(Vec<Spot>, Vec<f64>)>,
}

impl<'a> StoreBuilder<'a> {
    /// The data goes to a nameless file in `folder`, which the system removes however the process ends. Each point has
    /// this many `values`.
    pub fn new(config: &'a Config, values: usize, folder: &Path) -> Result<Self> {
        let store = Store {
            file: Mutex::new(tempfile::tempfile_in(folder).in_file(folder)?),
            folder: folder.to_owned(),
            side: config.training.crop_size / PATCHES_PER_CROP,
            reach: WIDEST * config.voxel_size,
            point_size: 4 * (3 + values) + 1,
            scenes: Vec::new(),
            spots: Vec::new(),
            class_points: vec![0; config.classes.len()],
            fingerprint: Fingerprint::default(),
        };
        Ok(Self { config, store, length: 0, spots: vec![Default::default(); config.classes.len() + 1] })
    }

    /// Adds the blocks of a cloud. `labels` and each of `targets` have a row per point. `weight` scales its odds.
    pub fn add(&mut self, blocks: Blocks, labels: &[u8], targets: &[Vec<f32>], weight: f64) -> Result<()> {
        let (mut scene, mut counts, mut blocks) = (Scene::new(), BTreeMap::new(), blocks.peekable());
        if blocks.peek().is_none() {
            self.store.scenes.push(Scene::new());
        }
        while let Some(block) = blocks.next() {
            self.add_block(&block, labels, targets, &mut scene, &mut counts)?;
            if blocks.peek().is_none_or(|next| next.space != block.space) {
                self.add_scene(std::mem::take(&mut scene), std::mem::take(&mut counts), weight);
            }
        }
        Ok(())
    }

    /// Takes note of a cloud that the user gave, which the others were made from.
    pub fn record(&mut self, cloud: &PointCloud, labels: impl Iterator<Item = u8>, targets: &[Vec<f32>]) {
        self.store.fingerprint.add_fields(cloud, self.config);
        self.store.fingerprint.add_values(targets.iter().flatten().map(|&value| value.into()));
        for label in labels {
            self.store.class_points.get_mut(usize::from(label)).into_iter().for_each(|count| *count += 1);
        }
    }

    fn add_scene(&mut self, scene: Scene, counts: BTreeMap<(u8, [i64; 2]), u64>, weight: f64) {
        let mut totals = vec![0; self.spots.len()];
        counts.iter().for_each(|(&(class, _), count)| totals[usize::from(class)] += count);
        for ((class, square), count) in counts {
            // A scene is drawn by the square root of its points of a class, so that small ones still count.
            let (spots, odds) = &mut self.spots[usize::from(class)];
            spots.push(Spot { scene: self.store.scenes.len(), square });
            odds.push(weight * count as f64 / (totals[usize::from(class)] as f64).sqrt());
        }
        self.store.scenes.push(scene);
    }

    fn add_block(
        &mut self,
        block: &Block,
        labels: &[u8],
        targets: &[Vec<f32>],
        scene: &mut Scene,
        counts: &mut BTreeMap<(u8, [i64; 2]), u64>,
    ) -> Result<()> {
        let store = &mut self.store;
        let square_of = |row: usize| [0, 1].map(|axis| (block.positions[row][axis] / store.side).floor() as i64);
        let mut rows: Vec<([i64; 2], usize)> = (0..block.own.len()).map(|row| (square_of(row), row)).collect();
        rows.sort_unstable();
        let channels = self.config.feature_channels();
        let mut bytes = Vec::with_capacity(rows.len() * store.point_size);
        for patch in rows.chunk_by(|a, b| a.0 == b.0) {
            let (square, start) = (patch[0].0, self.length + bytes.len() as u64);
            let anchor = anchor_of(patch.iter().map(|&(_, row)| block.positions[row]).collect());
            let voxel =
                |&(_, row): &(_, usize)| block.positions[row].map(|v| (v / self.config.voxel_size).floor() as i64);
            let voxels = patch.iter().map(voxel).collect::<hashbrown::HashSet<_>>().len();
            scene.entry(square).or_default().push(Patch { anchor, start, points: patch.len(), voxels });
            for &(_, row) in patch {
                let offset = [0, 1, 2].map(|axis| (block.positions[row][axis] - anchor[axis]) as f32);
                bytes.extend(
                    offset.iter().chain(&block.features[row * channels..][..channels]).flat_map(|v| v.to_le_bytes()),
                );
                let point = block.own[row] as usize;
                for (target, width) in targets.iter().map(|target| (target, target.len() / labels.len())) {
                    bytes.extend(target[point * width..][..width].iter().flat_map(|value| value.to_le_bytes()));
                }
                let label = labels[point];
                bytes.push(label);
                if label != NO_CLASS {
                    *counts.entry((label.min(self.config.classes.len() as u8), square)).or_default() += 1;
                }
                store.fingerprint.add_point(block.positions[row], label);
            }
        }
        self.length += bytes.len() as u64;
        store.file.get_mut().unwrap_or_else(PoisonError::into_inner).write_all(&bytes).in_file(&store.folder)
    }

    /// Crops will pick a class by its place in `class_order`.
    pub fn finish(mut self, class_order: &[usize], may_lack_classes: bool) -> Result<Store> {
        let classes = self.config.classes.iter().zip(&self.store.class_points);
        let missing =
            classes.filter(|(_, points)| **points == 0).map(|(class, _)| format!("`{}` {:?}", class.name, class.codes));
        let missing = missing.collect::<Vec<_>>().join(", ");
        let has_enough =
            missing.is_empty() || (may_lack_classes && self.store.class_points.iter().any(|&points| points > 0));
        ensure!(has_enough, "the training data has no points of {missing}: add some, or drop the class");
        let in_order = class_order.iter().copied().chain([class_order.len()]);
        for (spots, odds) in
            in_order.map(|class| std::mem::take(&mut self.spots[class])).filter(|own| !own.0.is_empty())
        {
            self.store.spots.push((spots, WeightedIndex::new(odds).map_err(crate::Error::invalid)?));
        }
        Ok(self.store)
    }
}

/// The middle point, at a typical height if it is itself a stray, from which the others' offsets would be coarse in f32.
fn anchor_of(mut positions: Vec<[f64; 3]>) -> [f64; 3] {
    let middle = positions.len() / 2;
    let [x, y, z] = positions[middle];
    let typical = positions.select_nth_unstable_by(middle, |a, b| a[2].total_cmp(&b[2])).1[2];
    [x, y, if (z - typical).abs() > STRAY_HEIGHT { typical } else { z }]
}

pub struct Store {
    file: Mutex<File>,
    folder: PathBuf,
    /// The side of a patch.
    side: f64,
    /// How far a crop reaches up and down. Beyond it, voxel coordinates could leave `i32`.
    reach: f64,
    point_size: usize,
    scenes: Vec<Scene>,
    spots: Vec<(Vec<Spot>, WeightedIndex<f64>)>,
    pub class_points: Vec<u64>,
    pub fingerprint: Fingerprint,
}

/// A square of the ground in one scene.
#[derive(Clone, Copy)]
pub struct Window {
    scene: usize,
    pub centre: [f64; 2],
}

impl Store {
    /// A window the size of a crop that holds a point of a class, every class being as likely.
    pub fn draw_window(&self, rng: &mut impl Rng) -> Window {
        let (spots, odds) = &self.spots[rng.random_range(0..self.spots.len())];
        let Spot { scene, square } = spots[odds.sample(rng)];
        Window { scene, centre: square.map(|index| (index as f64 + rng.random_range(-0.5..1.5)) * self.side) }
    }

    /// The same square of any other scene, if there is one.
    pub fn in_another_scene(&self, window: Window, rng: &mut impl Rng) -> Window {
        Window { scene: (window.scene + rng.random_range(1..self.scenes.len().max(2))) % self.scenes.len(), ..window }
    }

    /// About how many points and how many voxels lie in a window, without reading it.
    pub fn estimate(&self, window: Window) -> (f64, f64) {
        self.patches(window).fold((0.0, 0.0), |(points, voxels), (patch, share)| {
            (points + patch.points as f64 * share, voxels + patch.voxels as f64 * share)
        })
    }

    /// Calls `visit` with each point in a window.
    pub fn read(&self, window: Window, mut visit: impl FnMut(Point)) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut bytes, sides) = (Vec::new(), self.sides(window));
        let fullest = self.patches(window).max_by_key(|(patch, _)| patch.points);
        let height = fullest.map_or(0.0, |(patch, _)| patch.anchor[2]);
        for (patch, _) in self.patches(window) {
            bytes.resize(patch.points * self.point_size, 0);
            file.seek(SeekFrom::Start(patch.start)).and_then(|_| file.read_exact(&mut bytes)).in_file(&self.folder)?;
            for point in bytes.chunks_exact(self.point_size) {
                let position =
                    [0, 1, 2].map(|k| patch.anchor[k] + f64::from(f32::from_le_bytes(leading(&point[4 * k..]))));
                let is_near = (position[2] - height).abs() <= self.reach;
                if is_near && sides[0].contains(&position[0]) && sides[1].contains(&position[1]) {
                    visit(Point { position, values: &point[12..point.len() - 1], label: point[point.len() - 1] });
                }
            }
        }
        Ok(())
    }

    fn sides(&self, window: Window) -> [RangeInclusive<f64>; 2] {
        let half = self.side * PATCHES_PER_CROP / 2.0;
        window.centre.map(|centre| centre - half..=centre + half)
    }

    /// The patches that a window touches, each with the share of its square that is covered.
    fn patches(&self, window: Window) -> impl Iterator<Item = (&Patch, f64)> {
        let [x, y] = self.sides(window).map(|range| [range.start() / self.side, range.end() / self.side]);
        let covered = |[low, high]: [f64; 2], index: i64| high.min(index as f64 + 1.0) - low.max(index as f64);
        let squares = (x[0].floor() as i64..=x[1].floor() as i64).flat_map(move |column| {
            self.scenes[window.scene].range([column, y[0].floor() as i64]..=[column, y[1].floor() as i64])
        });
        squares.flat_map(move |(square, patches)| {
            patches.iter().map(move |patch| (patch, covered(x, square[0]) * covered(y, square[1])))
        })
    }
}
