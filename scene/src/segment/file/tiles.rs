//! The files of one project, which lend each other their margins so that no seam shows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::blocks::taking_part;
use crate::error::InFile;
use crate::excluded::Excluded;
use crate::io::{self, ReadOptions, Reader, las};
use crate::survey::District;
use crate::{Config, PointCloud, Result, Units};

/// Two rings of tiles around one.
const MOST_LENDERS: usize = 24;
/// Files that share more of the smaller one's box are surveys of the same land, not neighbours.
const MOST_OVERLAP: f64 = 0.4;

/// Files that may adjoin, for [`FileOptions::tiles`](super::FileOptions::tiles).
///
/// Each is read once more, and what its neighbours need of it waits in a temporary folder.
#[derive(Debug)]
pub struct Tiles {
    tiles: Vec<Tile>,
    by_path: HashMap<PathBuf, usize>,
    reading: ReadOptions,
    folder: OnceLock<std::io::Result<TempDir>>,
}

#[derive(Debug)]
struct Tile {
    path: PathBuf,
    outline: Outline,
    lenders: Vec<usize>,
    borrowers: Vec<usize>,
    /// Set once its loans are in the folder, or have failed to get there.
    lent: OnceLock<Option<String>>,
}

/// Where a file lies, in its own units.
#[derive(Debug)]
struct Outline {
    min: [f64; 2],
    max: [f64; 2],
    /// Metres per unit across, and up.
    units: [f64; 2],
    system: Option<String>,
}

impl Tiles {
    /// Finds which of these files adjoin. One that cannot be read adjoins none, and only
    /// [surveys](crate::config::Survey) have tiles.
    pub fn new(paths: impl IntoIterator<Item: Into<PathBuf>>, config: &Config, reading: ReadOptions) -> Self {
        let tile = |path: PathBuf| {
            let outline = Outline::of(&path, &reading)?;
            Some(Tile { path, outline, lenders: Vec::new(), borrowers: Vec::new(), lent: OnceLock::new() })
        };
        let paths = paths.into_iter().filter(|_| config.is_for_surveys());
        let mut tiles: Vec<Tile> = paths.map(Into::into).filter_map(tile).collect();
        tiles.sort_by(|a, b| a.outline.min[0].total_cmp(&b.outline.min[0]).then_with(|| a.path.cmp(&b.path)));
        let mut near = vec![Vec::new(); tiles.len()];
        for (first, Tile { outline, .. }) in tiles.iter().enumerate() {
            let east = outline.max[0] + District::REACH / outline.units[0];
            for second in (first + 1..tiles.len()).take_while(|&second| tiles[second].outline.min[0] <= east) {
                if let Some(gap) = outline.gap_to(&tiles[second].outline) {
                    near[first].push((gap, second));
                    near[second].push((gap, first));
                }
            }
        }
        for (borrower, mut near) in near.into_iter().enumerate() {
            near.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (_, lender) in near.into_iter().take(MOST_LENDERS) {
                tiles[borrower].lenders.push(lender);
                tiles[lender].borrowers.push(borrower);
            }
        }
        let by_path = tiles.iter().enumerate().map(|(index, tile)| (tile.path.clone(), index)).collect();
        Self { tiles, by_path, reading, folder: OnceLock::new() }
    }

    /// The points of other tiles around a file, and a note on each tile that could lend none.
    pub(super) fn around(&self, path: &Path, config: &Config) -> (Vec<PointCloud>, Vec<String>) {
        let (mut loans, mut notes) = (Vec::new(), Vec::new());
        let Some(&borrower) = self.by_path.get(path) else { return (loans, notes) };
        for &lender in &self.tiles[borrower].lenders {
            let failure =
                self.tiles[lender].lent.get_or_init(|| self.lend(lender, config).err().map(|e| e.to_string()));
            let loan = || self.file(lender, borrower).and_then(io::read).map_err(|error| error.to_string());
            match failure.clone().map_or_else(loan, Err) {
                Ok(loan) => loans.push(loan),
                Err(reason) => notes.push(format!("it is labelled without a neighbour's margin: {reason}")),
            }
        }
        (loans, notes)
    }

    fn file(&self, lender: usize, borrower: usize) -> Result<PathBuf> {
        let folder = self.folder.get_or_init(tempfile::tempdir).as_ref();
        let folder = folder.map_err(crate::Error::invalid).in_file(&std::env::temp_dir())?;
        Ok(folder.path().join(format!("{lender}_{borrower}.ply")))
    }

    /// The network needs every point of its margin. Beyond that, the terrain needs only the lowest.
    fn lend(&self, lender: usize, config: &Config) -> Result<()> {
        let Tile { path, borrowers, .. } = &self.tiles[lender];
        let cloud = config.read_cloud(path, self.reading.clone())?;
        let (metres, all) =
            taking_part(&cloud, &Excluded::new(&cloud, config, config.segmenting.all_points)).in_file(path)?;
        for &borrower in borrowers {
            let (outline, mut points, mut lowest) =
                (&self.tiles[borrower].outline, Vec::new(), hashbrown::HashMap::new());
            for &point in &all.own {
                let [x, y, _] = cloud.positions()[point as usize];
                match outline.distance([x, y], [x, y]) {
                    distance if distance <= 0.0 || distance > District::REACH => {}
                    distance if distance <= 1.5 * config.segmenting.margin => points.push(point),
                    _ => {
                        let [x, y, z] = metres.at(point);
                        let least = lowest.entry([x, y].map(|value| value.floor() as i64)).or_insert(point);
                        *least = if z < metres.at(*least)[2] { point } else { *least };
                    }
                }
            }
            points.extend(lowest.into_values());
            points.sort_unstable();
            let positions = points.iter().map(|&point| cloud.positions()[point as usize]).collect();
            io::write(self.file(lender, borrower)?, &cloud.moved(&points, positions))?;
        }
        Ok(())
    }
}

impl Outline {
    fn of(path: &Path, reading: &ReadOptions) -> Option<Self> {
        let stated = matches!(Reader::of(path), Ok(Reader::Las)).then(|| las::corners(path).ok()?).flatten();
        let cloud = stated.or_else(|| io::read_fields(path, reading, Some(&[])).ok())?;
        let units = match reading.units.unwrap_or(cloud.units()) {
            Units::Length { horizontal, vertical } => [horizontal, vertical],
            Units::Unstated => [1.0; 2],
            Units::Degrees | Units::Geocentric => return None,
        };
        let [min, max] = cloud.bounds()?.map(|[x, y, _]| [x, y]);
        Some(Self { min, max, units, system: cloud.coordinate_system().map(Into::into) })
    }

    /// Metres from its box to another, along the axis on which they are further apart. Negative if they overlap.
    fn distance(&self, min: [f64; 2], max: [f64; 2]) -> f64 {
        let [x, y] = [0, 1].map(|axis| (min[axis] - self.max[axis]).max(self.min[axis] - max[axis]));
        x.max(y) * self.units[0]
    }

    /// The distance to a neighbour, if `other` is one.
    fn gap_to(&self, other: &Self) -> Option<f64> {
        let area = |min: [f64; 2], max: [f64; 2]| (max[0] - min[0]).max(0.0) * (max[1] - min[1]).max(0.0);
        let shared = area([0, 1].map(|k| self.min[k].max(other.min[k])), [0, 1].map(|k| self.max[k].min(other.max[k])));
        let is_apart = shared < MOST_OVERLAP * area(self.min, self.max).min(area(other.min, other.max));
        // A Mercator's scale changes a little from tile to tile.
        let has_same_units = (0..2).all(|k| (self.units[k] / other.units[k] - 1.0).abs() < 0.01);
        let has_same_system = self.system.as_ref().zip(other.system.as_ref()).is_none_or(|(own, theirs)| own == theirs);
        let gap = self.distance(other.min, other.max);
        (is_apart && has_same_units && has_same_system && gap <= District::REACH).then_some(gap)
    }
}
