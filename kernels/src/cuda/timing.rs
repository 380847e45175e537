//! The time of each kernel, for tuning.

use std::cell::RefCell;

use candle_core::Result;
use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::CudaEvent;

use super::tiling::{Product, Tiling};

/// One launch.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// The kernel's name.
    pub kernel: String,
    /// The blocks of its grid.
    pub blocks: usize,
    /// For a convolution, its sizes and how they were cut up.
    pub product: Option<(Product, Tiling)>,
    /// Between the events before and after it.
    pub milliseconds: f64,
}

#[derive(Default)]
struct Record {
    forced: Option<Tiling>,
    next_product: Option<(Product, Tiling)>,
    launches: Vec<(KernelTime, (CudaEvent, CudaEvent))>,
}

thread_local! {
    static RECORD: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// Times each of our kernels that `work` launches from this thread. Convolutions take the `tiling`, if there is one.
pub fn time_kernels(tiling: Option<Tiling>, work: impl FnOnce() -> Result<()>) -> Result<Vec<KernelTime>> {
    let outer = RECORD.replace(Some(Record { forced: tiling, ..Record::default() }));
    let (outcome, record) = (work(), RECORD.replace(outer).unwrap_or_default());
    outcome?;
    let timed = |(time, (start, end)): (KernelTime, (CudaEvent, CudaEvent))| {
        Ok(KernelTime { milliseconds: start.elapsed_ms(&end).w()?.into(), ..time })
    };
    record.launches.into_iter().map(timed).collect()
}

pub(super) fn is_on() -> bool {
    RECORD.with_borrow(Option::is_some)
}

/// The tiling of the next launch: the rule's, unless another is being timed.
pub(super) fn tiling_for(product: Product, by_rule: Tiling) -> Tiling {
    RECORD.with_borrow_mut(|record| {
        let Some(record) = record else { return by_rule };
        record.next_product.insert((product, record.forced.unwrap_or(by_rule))).1
    })
}

pub(super) fn enter(kernel: &str, blocks: usize, events: (CudaEvent, CudaEvent)) {
    RECORD.with_borrow_mut(|record| {
        if let Some(record) = record {
            let time =
                KernelTime { kernel: kernel.into(), blocks, product: record.next_product.take(), milliseconds: 0.0 };
            record.launches.push((time, events));
        }
    });
}
