//! Finds each building of a generated town: a second head points from every point to its building's centre, and the
//! shifted points are clustered. Give it a folder to keep the run in; it resumes from there.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use candle_core::{DType, Device};
use candle_minkowski_scene::config::Quantity;
use candle_minkowski_scene::{Batch, Event, Outputs, PointCloud, Prediction, Result, Segmenter, Trainer, synthetic};

/// The index of the class, and its code in the clouds.
const BUILDING: (usize, f64) = (2, 6.0);
/// Shifted points in touching cells of this many metres are one building, if they are at least `SMALLEST`.
const CELL: f64 = 0.75;
const SMALLEST: usize = 50;

type Instances = Vec<Vec<usize>>;

/// The points of each building. A generated town has at most one on each plot of 20 m.
fn buildings(cloud: &PointCloud) -> Instances {
    let (labels, mut plots) = (cloud.field("classification"), BTreeMap::<_, Vec<usize>>::new());
    for (point, [x, y, _]) in cloud.positions().iter().enumerate() {
        if labels.and_then(|labels| labels.get(point)) == Some(BUILDING.1) {
            plots.entry([x, y].map(|value| (value / 20.0) as i64)).or_default().push(point);
        }
    }
    plots.into_values().collect()
}

fn offsets(cloud: &PointCloud) -> Result<Vec<f32>> {
    let (positions, mut offsets) = (cloud.positions(), vec![0.0; 3 * cloud.len()]);
    for (points, axis) in buildings(cloud).iter().flat_map(|points| [(points, 0), (points, 1)]) {
        let centre = points.iter().map(|&point| positions[point][axis]).sum::<f64>() / points.len() as f64;
        points.iter().for_each(|&point| offsets[3 * point + axis] = (centre - positions[point][axis]) as f32);
    }
    Ok(offsets)
}

/// The mean L1 error on the buildings.
fn offset_loss(outputs: &Outputs, batch: &Batch) -> Result<candle_core::Tensor> {
    let is_building = batch.labels().eq(BUILDING.0 as u32)?.to_dtype(DType::F32)?;
    let errors = (outputs.head("offset")? - batch.target("offset")?)?.abs()?.sum(1)?;
    Ok((0.25 * ((errors * &is_building)?.sum_all()? / (is_building.sum_all()? + 1.0)?)?)?)
}

fn cluster(cloud: &PointCloud, prediction: &Prediction) -> Result<Instances> {
    let (offsets, mut cells) = (prediction.output("offset")?.to_vec2::<f32>()?, BTreeMap::<_, Vec<usize>>::new());
    for (point, _) in prediction.classes().enumerate().filter(|&(_, class)| class == Some(BUILDING.0)) {
        let shifted = [0, 1].map(|axis| cloud.positions()[point][axis] + f64::from(offsets[point][axis]));
        cells.entry(shifted.map(|value| (value / CELL).floor() as i64)).or_default().push(point);
    }
    let mut clusters = Vec::new();
    while let Some(&first) = cells.keys().next() {
        let (mut points, mut open) = (Vec::new(), vec![first]);
        while let Some([x, y]) = open.pop() {
            if let Some(own) = cells.remove(&[x, y]) {
                points.extend(own);
                open.extend((0..9).map(|at| [x + at % 3 - 1, y + at / 3 - 1]));
            }
        }
        clusters.extend((points.len() >= SMALLEST).then_some(points));
    }
    Ok(clusters)
}

/// The percentage of the buildings that a cluster covers at an IoU above 0.5.
fn recall(cloud: &PointCloud, prediction: &Prediction) -> Result<f64> {
    let (truth, clusters) = (buildings(cloud), cluster(cloud, prediction)?);
    let owners: HashMap<_, _> = (0..).zip(&clusters).flat_map(|(at, own)| own.iter().map(move |p| (p, at))).collect();
    let is_found = |points: &&Vec<usize>| {
        let mut shared = vec![0; clusters.len()];
        points.iter().filter_map(|point| owners.get(point)).for_each(|&cluster: &usize| shared[cluster] += 1);
        shared.iter().zip(&clusters).any(|(&both, cluster)| 2 * both > points.len() + cluster.len() - both)
    };
    Ok(100.0 * truth.iter().filter(is_found).count() as f64 / truth.len() as f64)
}

/// Trains both heads on all towns but the first, and scores on that.
pub fn trainer(mut config: candle_minkowski_scene::Config, towns: &[PointCloud]) -> Trainer<'_> {
    config.heads = vec![Quantity::vector("offset")];
    let trainer = Trainer::new(config).train_on(&towns[1..]).validate_on(&towns[..1]);
    trainer.target(Quantity::vector("offset"), offsets).loss(offset_loss).metric("recall", recall)
}

fn main() -> Result<()> {
    let (towns, temporary) = (Vec::from_iter((0..9).map(|seed| synthetic::town(seed, 4))), tempfile::tempdir()?);
    let folder = std::env::args_os().nth(1).map_or(temporary.path().to_owned(), Into::into);
    let model = trainer(synthetic::config(), &towns).folder(folder).resume(true).run(|event| {
        if let Event::Step(step) = event
            && step.step.is_multiple_of(50)
        {
            println!("step {}: loss {:.3} {:?}", step.step, step.loss, step.metrics);
        }
        ControlFlow::Continue(())
    })?;

    let (mut segmenter, unseen) = (Segmenter::new(&model, DType::F32, &Device::Cpu)?, synthetic::town(100, 8));
    segmenter.keep_outputs(["offset"])?;
    let prediction = segmenter.segment(&unseen)?;
    let (real, found) = (buildings(&unseen).len(), cluster(&unseen, &prediction)?.len());
    println!("{found} clusters find {:.0}% of {real} buildings", recall(&unseen, &prediction)?);
    Ok(())
}
