//! `minkowski bench-points`: the workloads of Open3D's benchmark in `tests/golden/open3d/bench.py`.
//!
//! Every repeat starts from bare tensors, so it pays for its checks, trees and inverted lists.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use candle_minkowski::points::{
    ConvOptions, Distances, FilterSampling, HashTableConfig, NeighborList, Neighborhood, Placement, Points,
    SearchConfig, SpatialHashTable, VoxelPoolingConfig, continuous_conv, fixed_radius_search, knn_search, sparse_conv,
    voxel_pooling,
};
use serde_json::{Value, json};

use crate::options::Compute;

const CHANNELS: usize = 32;
const NEAREST: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file with `points`, f32 [N, 3]
    scene: PathBuf,
    /// The radius of the search and of the continuous filter, and the voxel size of the pooling
    #[arg(long, value_name = "R")]
    radius: f64,
    /// The voxel size of sparse_conv [default: half the radius]
    #[arg(long, value_name = "SIZE")]
    conv_voxel: Option<f64>,
    /// Timed runs of each workload, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Run only the workloads whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    let (device, radius, file) = (args.compute.device()?, args.radius, args.scene.display());
    let mut scene =
        candle_core::safetensors::load(&args.scene, &device).with_context(|| format!("cannot read {file}"))?;
    let positions = scene.remove("points").with_context(|| format!("{file} has no tensor `points`"))?;
    ensure!(
        positions.dtype() == DType::F32 && positions.elem_count() > 0,
        "{file}: `points` must be f32 and not empty"
    );
    let bench = Bench { args: &args, device };

    let radius_search = || {
        let points = Points::new(&positions)?;
        fixed_radius_search(&points, &points, radius, &SearchConfig::default())
    };
    let list = radius_search()?.list;
    let (rows, edges) = (list.num_rows(), list.num_edges());
    let mean_neighbors = (100.0 * edges as f64 / rows as f64).round() / 100.0;
    let name = args.scene.file_name().map(|name| name.to_string_lossy());
    print(
        json!({"name": "scene", "file": name, "points": rows, "radius": radius, "mean_neighbors": mean_neighbors, "repeat": args.repeat}),
    )?;

    bench.time("fixed_radius_search", json!({"radius": radius, "rows": rows, "edges": edges}), radius_search)?;
    bench.time("hash_table_search", json!({"radius": radius, "rows": rows, "edges": edges}), || {
        let points = Points::new(&positions)?;
        let table = SpatialHashTable::new(&points, radius, &HashTableConfig::default())?;
        table.fixed_radius_search(&points, &points, radius, &SearchConfig::default())
    })?;
    bench.time("knn_search", json!({"k": NEAREST, "rows": rows, "edges": rows * NEAREST.min(rows)}), || {
        let points = Points::new(&positions)?;
        knn_search(&points, &points, NEAREST, &SearchConfig::default().distances(Distances::Plain))
    })?;

    let features = bench.random(&[rows, CHANNELS])?;
    let pooling = || voxel_pooling(&features, &Points::new(&positions)?, radius, &VoxelPoolingConfig::default());
    bench.time(
        "voxel_pooling",
        json!({"voxel_size": radius, "rows": rows, "voxels": pooling()?.points.len()}),
        pooling,
    )?;
    bench.time("invert_neighbors_list", json!({"rows": rows, "edges": edges}), || fresh(&list)?.inverse().cloned())?;

    bench.convolution(
        "continuous_conv",
        json!({"rows": rows, "edges": edges}),
        &list,
        &[4, 4, 4],
        |x, filters, neighborhood| {
            let points = Points::new(&positions)?;
            let placement =
                Placement::new(&points, &points, 2.0 * radius).sampling(FilterSampling::default().align_corners(true));
            continuous_conv(x, filters, neighborhood, &placement, &ConvOptions::default().normalize(true))
        },
    )?;

    let voxel_size = args.conv_voxel.unwrap_or(radius / 2.0);
    let (list, slots) = voxel_lists(&positions, voxel_size)?;
    let facts = json!({"rows": list.num_rows(), "edges": list.num_edges(), "voxel_size": voxel_size});
    bench.convolution("sparse_conv", facts, &list, &[27], |x, filters, neighborhood| {
        sparse_conv(x, filters, neighborhood, &slots, &ConvOptions::default())
    })
}

struct Bench<'a> {
    args: &'a Args,
    device: Device,
}

impl Bench<'_> {
    fn random(&self, shape: &[usize]) -> candle_core::Result<Tensor> {
        Tensor::rand(-1f32, 1f32, shape, &self.device)
    }

    fn time<R>(&self, name: &str, facts: Value, work: impl Fn() -> candle_core::Result<R>) -> Result<()> {
        self.time_after(name, facts, || Ok(()), |()| work())
    }

    /// Times `work` on what `prepare` gives, which is made anew for each run.
    fn time_after<P, R>(
        &self,
        name: &str,
        mut facts: Value,
        prepare: impl Fn() -> candle_core::Result<P>,
        work: impl Fn(&P) -> candle_core::Result<R>,
    ) -> Result<()> {
        if !name.contains(&self.args.only) {
            return Ok(());
        }
        let run = |_| -> Result<f64> {
            let prepared = prepare()?;
            self.device.synchronize()?;
            let start = Instant::now();
            work(&prepared)?;
            self.device.synchronize()?;
            Ok(start.elapsed().as_micros() as f64 / 1e3)
        };
        let mut times = (0..=self.args.repeat).map(run).collect::<Result<Vec<_>>>()?.split_off(1);
        times.sort_by(f64::total_cmp);
        facts["name"] = json!(name);
        facts["median_ms"] = json!((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0);
        facts["min_ms"] = json!(times[0]);
        print(facts)
    }

    /// The backward line covers both gradients, with the inversion of the list, and leaves the forward pass out.
    fn convolution(
        &self,
        name: &str,
        facts: Value,
        list: &NeighborList,
        slots: &[usize],
        convolve: impl Fn(&Tensor, &Tensor, &Neighborhood) -> candle_core::Result<Tensor>,
    ) -> Result<()> {
        let x = self.random(&[list.num_points(), CHANNELS])?;
        let filters = (self.random(&[slots, &[CHANNELS, CHANNELS]].concat())? * 0.05)?;
        let forward = |x: &Tensor, filters: &Tensor| convolve(x, filters, &Neighborhood::new(&fresh(list)?));
        self.time(&format!("{name}.forward"), facts.clone(), || forward(&x, &filters))?;
        // candle starts a backward pass from ones, and no kernel's work depends on the values of the gradient.
        let (x, filters) = (Var::from_tensor(&x)?, Var::from_tensor(&filters)?);
        self.time_after(&format!("{name}.backward"), facts, || forward(&x, &filters), Tensor::backward)
    }
}

/// The same list, checked again and without its inverse.
fn fresh(list: &NeighborList) -> candle_core::Result<NeighborList> {
    NeighborList::new(list.index(), list.row_splits(), list.num_points())
}

/// The 3x3x3 neighbours of the occupied voxels, in x, y, z order, and the slot of each edge.
fn voxel_lists(positions: &Tensor, size: f64) -> Result<(NeighborList, Tensor)> {
    ensure!(size > 0.0 && size.is_finite(), "the voxel size must be positive and finite, not {size}");
    let voxel = |point: &Vec<f32>| [0, 1, 2].map(|axis| i64::from((point[axis] / size as f32).floor() as i32));
    let mut voxels: Vec<_> = positions.to_vec2::<f32>()?.iter().map(voxel).collect();
    voxels.sort_unstable();
    voxels.dedup();
    let (mut rows, mut slots) = (Vec::new(), Vec::new());
    for [x, y, z] in &voxels {
        let neighbour = |slot: i64| voxels.binary_search(&[x + slot / 9 - 1, y + slot / 3 % 3 - 1, z + slot % 3 - 1]);
        let found = (0..27).filter_map(|slot| Some((neighbour(slot).ok()? as u32, slot as u8)));
        let (row, row_slots): (Vec<_>, Vec<_>) = found.unzip();
        rows.push(row);
        slots.extend(row_slots);
    }
    Ok((NeighborList::from_rows(&rows, voxels.len(), positions.device())?, Tensor::new(slots, positions.device())?))
}

fn print(mut line: Value) -> Result<()> {
    line["impl"] = json!("candle-minkowski");
    line["threads"] = json!(rayon::current_num_threads());
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
