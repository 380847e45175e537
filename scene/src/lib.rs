//! Semantic segmentation of point clouds with [`candle_minkowski`]: the library under the `minkowski` command.
//!
//! A [`Config`] names the classes, features and network. A [`Trainer`] turns it and some labelled [`PointCloud`]s into
//! a [`Model`], which a [`Segmenter`] runs on clouds of any size. [`Confusion`] scores the result, [`Picture`] draws
//! it, and [`io`] reads and writes point files. Nothing here prints: progress goes to callbacks.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use candle_core::{DType, Device};
//! use candle_minkowski_scene::{Config, Preset, Segmenter, Trainer, io};
//!
//! let trainer = Trainer::new(Config::preset(Preset::Aerial)).train_on(io::find(&["tiles/train"])?);
//! let model = trainer.run(|_| ControlFlow::Continue(()))?;
//!
//! let cloud = io::read("tiles/new.laz")?;
//! let prediction = Segmenter::new(&model, DType::F32, &Device::Cpu)?.segment(&cloud)?;
//! println!("{} points of buildings", prediction.codes().filter(|&code| code == 6).count());
//! # Ok::<(), candle_minkowski_scene::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod config;
pub mod datasets;
pub mod io;
pub mod limits;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod synthetic;

mod agreement;
mod archive;
mod backbone;
mod blocks;
mod carried;
mod cloud;
mod codes;
mod error;
mod excluded;
mod experience;
mod features;
mod field;
mod input;
mod labels;
mod memory;
mod metrics;
mod model;
mod names;
mod network;
mod picture;
mod prediction;
mod regions;
mod segment;
mod stock;
mod survey;
mod train;
mod units;
mod vector;

pub use agreement::Agreement;
pub use candle_minkowski::{self, candle_core, candle_nn};
pub use cloud::PointCloud;
pub use config::{Config, Preset};
pub use error::{Error, Result};
pub use field::{Field, Scalar, Value};
pub use metrics::Confusion;
pub use model::Model;
pub use network::{Outputs, PointNetwork};
pub use picture::Picture;
pub use prediction::Prediction;
pub use segment::{CodeRules, FileOptions, Replace, Segmenter, Tiles};
pub use stock::{Encoded, StockNetwork};
pub use train::{Batch, Batches, Crop, Event, Group, Source, Step, Trainer, Transfer};
pub use units::Units;

#[cfg(doctest)]
#[doc = include_str!("../../docs/segmentation.md")]
mod segmentation_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/training.md")]
mod training_manual {}

#[cfg(all(doctest, feature = "mpi"))]
#[doc = include_str!("../../docs/clusters.md")]
mod clusters_manual {}
