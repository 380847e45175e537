//! Rectangles on the ground.

#[derive(Clone, Copy)]
pub struct Footprint {
    pub centre: [f64; 2],
    pub half: [f64; 2],
    pub angle: f64,
}

impl Footprint {
    /// The place at `along` and `across`, each from -1 to 1.
    pub fn at(&self, along: f64, across: f64) -> [f64; 2] {
        let ((sin, cos), u, v) = (self.angle.sin_cos(), along * self.half[0], across * self.half[1]);
        [self.centre[0] + u * cos - v * sin, self.centre[1] + u * sin + v * cos]
    }

    /// How far a place lies inside its ends, and inside its sides.
    pub fn depths(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let ((sin, cos), x, y) = (self.angle.sin_cos(), x - self.centre[0], y - self.centre[1]);
        [self.half[0] - (x * cos + y * sin).abs(), self.half[1] - (y * cos - x * sin).abs()]
    }

    /// Whether a place lies inside it, or less than `margin` outside.
    pub fn contains(&self, place: [f64; 2], margin: f64) -> bool {
        self.depths(place).iter().all(|&depth| depth > -margin)
    }
}
