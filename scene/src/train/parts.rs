//! Choosing a network's tensors by the parts that a config names.

use glob::Pattern;

use crate::error::ensure;
use crate::{Config, Error, Result, StockNetwork};

/// Each part as it was named, with the patterns that it stands for.
#[derive(Clone)]
pub struct Parts(Vec<(String, Vec<Pattern>)>);

impl Parts {
    pub fn new(names: &[String], config: &Config) -> Result<Self> {
        let part = |name: &String| {
            let texts = StockNetwork::part(name, config).into_iter().chain([name.as_str()]);
            let patterns = texts.map(Pattern::new).collect::<Result<_, _>>();
            Ok((name.clone(), patterns.map_err(|error| Error::Invalid(format!("the part `{name}`: {}", error.msg)))?))
        };
        names.iter().map(part).collect::<Result<_>>().map(Self)
    }

    pub fn contain(&self, tensor: &str) -> bool {
        self.0.iter().any(|(_, patterns)| matches(patterns, tensor))
    }

    /// Fails if a part, which was given under `key`, has none of the tensors.
    pub fn check<'a>(&self, key: &str, tensors: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        for (name, patterns) in &self.0 {
            let mut layers: Vec<_> = tensors.clone().filter_map(|tensor| tensor.split('.').next()).collect();
            layers.dedup();
            let found = tensors.clone().any(|tensor| matches(patterns, tensor));
            ensure!(found, "{key} names `{name}`, which is none of the layers {:.600}", layers.join(", "));
        }
        Ok(())
    }
}

/// Whether a pattern fits the tensor's name, or that of a module that holds it.
fn matches(patterns: &[Pattern], tensor: &str) -> bool {
    let mut names = tensor.match_indices('.').map(|(end, _)| &tensor[..end]).chain([tensor]);
    names.any(|name| patterns.iter().any(|pattern| pattern.matches(name)))
}
