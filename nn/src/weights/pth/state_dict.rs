//! Finding the weights among whatever else a checkpoint holds.

use candle_core::{Result, bail};

use super::Allowance;
use super::pickle::{Id, Pickle};
use super::tensors::is_tensor;
use crate::weights::some_of;

/// How deep a state dict is looked for.
const MAX_DEPTH: usize = 3;

/// A dict that has tensors under names. An optimizer's state has them under numbers.
struct Candidate {
    path: String,
    dict: Id,
    /// Whether it holds only what `state_dict()` puts there.
    pure: bool,
}

/// The state dict under `key`, or else the only one. Tensors beside other values count only if there is no other.
pub(super) fn find(pickle: &Pickle, key: Option<&str>) -> Result<Id> {
    let mut search = Search { pickle, allowance: Allowance::for_bytes(pickle.len), found: Vec::new() };
    search.visit(pickle.root, String::new(), 0)?;
    let mut found = search.found;
    if let Some(named) = found.iter().find(|candidate| Some(&*candidate.path) == key) {
        return Ok(named.dict);
    }
    if found.iter().any(|candidate| candidate.pure) {
        found.retain(|candidate| candidate.pure);
    }
    let paths =
        some_of(found.iter().map(|Candidate { path, .. }| if path.is_empty() { "the top level" } else { path }));
    match (key, &found[..]) {
        (_, []) => bail!("the checkpoint holds no state dict; save `model.state_dict()` rather than the model"),
        (Some(key), _) => bail!("the checkpoint has no state dict under {key:?}, only under {paths}"),
        (None, [first, rest @ ..]) if rest.iter().all(|other| other.dict == first.dict) => Ok(first.dict),
        (None, _) => bail!("the checkpoint holds several state dicts ({paths}); name one"),
    }
}

/// The named tensors of a dict.
pub(super) fn tensors<'a>(pickle: &'a Pickle, dict: Id) -> impl Iterator<Item = (&'a str, Id)> {
    pickle.items(dict).filter_map(|(key, value)| Some((pickle.text(key)?, value)).filter(|_| is_tensor(pickle, value)))
}

struct Search<'a> {
    pickle: &'a Pickle<'a>,
    allowance: Allowance,
    found: Vec<Candidate>,
}

impl Search<'_> {
    fn visit(&mut self, dict: Id, path: String, depth: usize) -> Result<()> {
        let (pickle, mut has_tensors, mut pure) = (self.pickle, false, true);
        for (key, value) in pickle.items(dict) {
            let name = pickle.text(key);
            self.allowance.spend(size_of::<Candidate>() + path.len() + name.map_or(0, str::len))?;
            let Some(name) = name else { continue };
            if is_tensor(pickle, value) {
                has_tensors = true;
            // These are PyTorch's own names for a module's versions and for its state that is no tensor.
            } else if name != "_metadata" && !name.ends_with("_extra_state") {
                pure = false;
                if depth < MAX_DEPTH {
                    self.visit(value, if path.is_empty() { name.into() } else { format!("{path}.{name}") }, depth + 1)?;
                }
            }
        }
        self.found.extend(has_tensors.then_some(Candidate { path, dict, pure }));
        Ok(())
    }
}
