//! A trained model: everything that labelling needs, in one file.

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::Weights;
use serde::{Deserialize, Serialize};

use crate::archive::{self, Description, Tensors};
use crate::config::NetworkKind;
use crate::error::{InFile, ensure};
use crate::experience::Experience;
use crate::{Config, Preset, Result, StockNetwork};

/// Weights, with the config that they were trained under.
///
/// [`Trainer`](crate::Trainer) makes one, and [`Segmenter`](crate::Segmenter) runs it.
///
/// ```
/// # use candle_minkowski_scene::Model;
/// let folder = tempfile::tempdir()?;
/// Model::built_in()?.write(folder.path().join("aerial.safetensors"))?;
/// assert_eq!(Model::read(folder.path().join("aerial.safetensors"))?.config().classes[0].name, "ground");
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    config: Config,
    weights: Weights,
    network: Option<String>,
    pub(crate) experience: Option<Experience>,
}

#[derive(Serialize, Deserialize)]
struct ModelFile {
    /// As the text of a config file.
    config: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    network: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    experience: Option<Experience>,
}

impl Description for ModelFile {
    const KIND: &str = "model";
}

impl Model {
    /// Fails if the config is not valid or a weight is not finite.
    pub fn new(config: Config, weights: Weights) -> Result<Self> {
        config.check()?;
        for (name, tensor) in weights.iter() {
            ensure!(is_finite(tensor)?, "the weight `{name}` is not finite");
        }
        Ok(Self { config, weights, network: None, experience: None })
    }

    /// Records which network of your own the weights are for.
    pub fn of_network(self, name: impl Into<String>) -> Self {
        Self { network: Some(name.into()), ..self }
    }

    /// `stock`, or the name of a network of the user's own. Files of release 0.1 do not say.
    pub fn network(&self) -> Option<&str> {
        self.network.as_deref()
    }

    /// Fails if the model is known to be of another network than the stock one.
    pub(crate) fn check_stock(&self) -> Result<()> {
        let name = self.network().unwrap_or(StockNetwork::NAME);
        ensure!(
            name == StockNetwork::NAME,
            "this model holds the network `{name:.200}`, which only a program with its code can run: see `Segmenter::with_network`"
        );
        Ok(())
    }

    /// A model for airborne lidar and photogrammetry of any density, with the standard codes of LAS.
    ///
    /// It has the classes of the [aerial preset](crate::Preset::Aerial), and was trained on generated land and on surveys
    /// by IGN (Licence Ouverte, Etalab 2.0), AHN (CC0), IGN/CNIG Spain and NEON (CC BY 4.0) and Natural Resources Canada (Open
    /// Government Licence - Canada), and on a file of PDAL's (BSD).
    pub fn built_in() -> Result<Self> {
        let mut model = Self::from_archive(archive::parse(include_bytes!("../models/aerial.safetensors"))?)?;
        // What was particular to its own data is not to reach a run that starts from it.
        let Config { label_groups, augmentation, training, .. } = Config::preset(Preset::Aerial);
        (model.config.label_groups, model.config.augmentation, model.config.training) =
            (label_groups, augmentation, training);
        Ok(model)
    }

    /// Reads a model file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        archive::read(path).and_then(Self::from_archive).in_file(path)
    }

    /// Takes the weights of a MinkowskiEngine MinkUNet, or of one of Pointcept's networks, from a `.pth` or safetensors file.
    ///
    /// `config` must say how the network was shaped and fed. A missing or misshapen tensor is an error that names it.
    pub fn import(checkpoint: impl AsRef<Path>, config: Config) -> Result<Self> {
        config.check()?;
        ensure!(config.network.point_channels == 0, "an imported network needs `point_channels = 0` under [network]");
        ensure!(
            config.network.kind != NetworkKind::Ptv3 || config.network.legacy.is_some(),
            "say which PTv3 these weights are for, since the other loads them too and labels badly: the released ones need \
             `--network ptv3-legacy` (`legacy = true` under [network]), and those trained after Pointcept v1.5.1 \
             `--network ptv3-current` (`legacy = false`)"
        );
        let path = checkpoint.as_ref();
        crate::io::Input::open(path).in_file(path)?;
        let weights = Weights::read(path)?;
        weights.build(DType::F32, &Device::Cpu, |vb| StockNetwork::new(&config, vb)).in_file(path)?;
        Ok(Self::new(config, weights).in_file(path)?.of_network(StockNetwork::NAME))
    }

    /// Writes a model file, whole or not at all. It is safetensors, with the config in its metadata.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let tensors = self.weights.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect();
        archive::write(
            path.as_ref(),
            &ModelFile {
                config: self.config.to_toml()?,
                network: self.network.clone(),
                experience: self.experience.clone(),
            },
            &tensors,
        )
    }

    /// The classes, features and network.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The network's parameters and statistics, by name.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    fn from_archive((file, tensors): (ModelFile, Tensors)) -> Result<Self> {
        Ok(Self {
            network: file.network,
            experience: file.experience,
            ..Self::new(Config::from_toml(&file.config)?, tensors.into_iter().collect())?
        })
    }
}

pub(crate) fn is_finite(tensor: &Tensor) -> Result<bool> {
    Ok(tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>()?.iter().all(|value| value.is_finite()))
}
