//! `MinkowskiEngine._engine`: the maps and ops of candle-minkowski, on torch's memory. `_engine.pyi` has its types.

mod call;
mod maps;
mod ops;

use pyo3::prelude::*;

#[pymodule]
fn _engine(module: &Bound<PyModule>) -> PyResult<()> {
    // Before any fork.
    module.py().import("torch")?;
    call::team();
    module.add("HAS_CUDA", cfg!(feature = "cuda"))?;
    module.add_class::<maps::Manager>()?;
    module.add_class::<maps::Map>()?;
    module.add_class::<maps::Points>()?;
    module.add_class::<maps::Region>()?;
    module.add_class::<ops::Op>()?;
    module.add_class::<ops::Pullback>()?;
    module.add_function(wrap_pyfunction!(maps::quantize, module)?)
}
