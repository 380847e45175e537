//! The learning-rate schedule.

/// A linear warm-up to a peak, then half a cosine down to a floor.
///
/// ```
/// # use candle_minkowski_nn::Schedule;
/// let schedule = Schedule::cosine(0.01, 110).warmup(10);
/// assert_eq!([4, 10, 60, 110].map(|step| schedule.rate(step)), [0.005, 0.01, 0.005, 0.0]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    peak: f64,
    steps: usize,
    warmup: usize,
    floor: f64,
}

impl Schedule {
    /// From `peak` down to 0 in `steps` steps.
    pub fn cosine(peak: f64, steps: usize) -> Self {
        Self { peak, steps, warmup: 0, floor: 0.0 }
    }

    /// Spends the first `steps` rising to the peak.
    pub fn warmup(self, steps: usize) -> Self {
        Self { warmup: steps, ..self }
    }

    /// The rate at the end, and after it.
    pub fn floor(self, rate: f64) -> Self {
        Self { floor: rate, ..self }
    }

    /// The rate of a step, counted from 0.
    pub fn rate(&self, step: usize) -> f64 {
        let Some(falling) = step.checked_sub(self.warmup) else {
            return self.peak * (step + 1) as f64 / self.warmup as f64;
        };
        let progress = (falling as f64 / self.steps.saturating_sub(self.warmup).max(1) as f64).min(1.0);
        self.floor + (self.peak - self.floor) * (1.0 + (std::f64::consts::PI * progress).cos()) / 2.0
    }
}
