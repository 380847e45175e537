//! Which codes a file gets.

use std::collections::BTreeMap;

use crate::codes::{HIGH_NOISE, LOW_NOISE, OTHER, VEGETATION, code_of};
use crate::error::ensure;
use crate::labels::NO_CLASS;
use crate::{Config, Field, Prediction, Result};

/// What becomes of the codes that a file has, and of those that a model gives.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CodeRules {
    /// Points that have one of these codes keep it. The network still sees them.
    pub keep: Vec<u16>,
    /// If there are any, the model writes only these of its codes. Other points keep theirs, unless it is one that is
    /// written, and otherwise get 1.
    pub only: Vec<u16>,
    /// What to write instead of a code of the model's.
    pub map: BTreeMap<u16, u16>,
}

impl CodeRules {
    /// Fails if a rule is about a code that the model never gives, or if one that is written exceeds `highest`.
    pub(super) fn check(&self, config: &Config, highest: u16, holder: &str) -> Result<()> {
        let settings = &config.segmenting;
        let bands = VEGETATION
            .into_iter()
            .filter(|&code| !settings.vegetation_breaks.is_empty() && config.class_of(code).is_some());
        let noise = [LOW_NOISE, HIGH_NOISE].into_iter().filter(|_| settings.mark_noise);
        let mut given: Vec<u16> = config.classes.iter().map(|class| class.codes[0]).chain(bands).chain(noise).collect();
        given.sort_unstable();
        given.dedup();
        for code in self.only.iter().chain(self.map.keys()) {
            ensure!(given.contains(code), "the model never gives the code {code}; its codes are {given:?}");
        }
        for (own, code) in given.into_iter().filter_map(|own| Some((own, self.written(own)?))) {
            let name = config.name_of(own);
            ensure!(code <= highest, "the class `{name}` has code {code}, but {holder} ends at {highest}");
        }
        Ok(())
    }

    fn written(&self, code: u16) -> Option<u16> {
        (self.only.is_empty() || self.only.contains(&code)).then(|| self.map.get(&code).copied().unwrap_or(code))
    }

    /// Applies `only` and `map`. `earlier` has the codes of the input.
    pub(super) fn apply(&self, prediction: &mut Prediction, earlier: Option<&Field>) {
        let replaced: Vec<u16> = self.only.iter().filter_map(|&code| self.written(code)).collect();
        for (point, (class, code)) in prediction.classes.iter_mut().zip(&mut prediction.codes).enumerate() {
            match self.written(*code) {
                _ if *class == NO_CLASS => {}
                Some(written) => *code = written,
                None => {
                    let old = earlier.and_then(|field| code_of(field.at(point)));
                    (*class, *code) = (NO_CLASS, old.filter(|old| !replaced.contains(old)).unwrap_or(OTHER));
                }
            }
        }
    }
}
