//! The learning-rate schedule.

/// The peak of a cycle over its first rate.
const START_DIVISOR: f64 = 25.0;

/// A warm-up to a peak, then half a cosine down to a floor.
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
    /// Where the cycle peaks, in steps, if this is the one-cycle policy.
    turn: Option<f64>,
}

impl Schedule {
    /// From `peak` down to 0 in `steps` steps.
    pub fn cosine(peak: f64, steps: usize) -> Self {
        Self { peak, steps, warmup: 0, floor: 0.0, turn: None }
    }

    /// PyTorch's `OneCycleLR`: along cosines from a 25th of `peak` up to it over the share `rising` of the steps, which
    /// is 0.3 there, and down to a 10,000th of the start.
    pub fn one_cycle(peak: f64, steps: usize, rising: f64) -> Self {
        Self { turn: Some(rising * steps as f64 - 1.0), floor: peak / START_DIVISOR / 1e4, ..Self::cosine(peak, steps) }
    }

    /// Spends the first `steps` rising to the peak in a straight line.
    pub fn warmup(self, steps: usize) -> Self {
        Self { warmup: steps, turn: None, ..self }
    }

    /// The rate at the end, and after it.
    pub fn floor(self, rate: f64) -> Self {
        Self { floor: rate, ..self }
    }

    /// The rate of a step, counted from 0.
    pub fn rate(&self, step: usize) -> f64 {
        if let Some(turn) = self.turn {
            return self.cycle(turn, step, [self.peak / START_DIVISOR, self.peak, self.floor]);
        }
        let Some(falling) = step.checked_sub(self.warmup) else {
            return self.peak * (step + 1) as f64 / self.warmup as f64;
        };
        let progress = (falling as f64 / self.steps.saturating_sub(self.warmup).max(1) as f64).min(1.0);
        along_cosine(self.peak, self.floor, progress)
    }

    /// The momentum of a step of the one-cycle policy, which falls from 0.95 to 0.85 while the rate rises, and returns.
    pub fn momentum(&self, step: usize) -> Option<f64> {
        self.turn.map(|turn| self.cycle(turn, step, [0.95, 0.85, 0.95]))
    }

    fn cycle(&self, turn: f64, step: usize, [start, middle, end]: [f64; 3]) -> f64 {
        let (step, last) = (step as f64, self.steps as f64 - 1.0);
        match step {
            _ if step < turn => along_cosine(start, middle, step / turn),
            _ if step < last => along_cosine(middle, end, (step - turn) / (last - turn)),
            _ => end,
        }
    }
}

fn along_cosine(from: f64, to: f64, progress: f64) -> f64 {
    to + (from - to) * (1.0 + (std::f64::consts::PI * progress).cos()) / 2.0
}
