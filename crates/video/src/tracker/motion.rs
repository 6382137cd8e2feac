//! A Kalman filter for one box, in continuous time, so that it holds at any frame rate.
//!
//! The position has a velocity; the logarithms of width and height are random walks. Lengths in the
//! constants are in units of the person's size, so they hold at any resolution and distance.

use passant_metrics::Corners;

/// Standard deviations of a detection's x and y.
const X_NOISE: f32 = 0.02;
const Y_NOISE: f32 = 0.02;
/// Standard deviations of the logarithms of a detection's width and height.
const WIDTH_NOISE: f32 = 0.13;
const HEIGHT_NOISE: f32 = 0.06;
/// Standard deviations of a new track's velocity, per second. A walker's speed is about 0.8.
const X_SPEED: f32 = 0.7;
const Y_SPEED: f32 = 0.35;
/// The standard deviation of the change in velocity over one second, relative to the above.
const ACCELERATION_NOISE: f32 = 0.35;
/// The standard deviation of the change in a logarithmic side over one second.
const SIZE_DRIFT: f32 = 0.15;
/// The vertical reference point, as a fraction of the height. Occlusion mostly moves the bottom edge.
const ANCHOR_FRACTION: f32 = 0.3;
/// Of the Student's t distribution of residuals, whose heavy tails allow for partial boxes.
const DEGREES_OF_FREEDOM: f32 = 4.0;
/// Motion is extrapolated for at most this many seconds in one step.
const MAX_PREDICTION_SECONDS: f32 = 1.2;

const MEASUREMENT_NOISE: [f32; 4] = [X_NOISE, Y_NOISE, WIDTH_NOISE, HEIGHT_NOISE];
const INITIAL_SPEED: [f32; 4] = [X_SPEED, Y_SPEED, 0.0, 0.0];
const DRIFT: [f32; 4] = [0.0, 0.0, SIZE_DRIFT, SIZE_DRIFT];

/// A box as x and y of its reference point, and the logarithms of its width and height.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measurement(pub [f32; 4]);

impl From<Corners> for Measurement {
    fn from([x0, y0, x1, y1]: Corners) -> Self {
        let [width, height] = [x1 - x0, y1 - y0].map(|side| side.max(f32::EPSILON));
        Self([x0.midpoint(x1), y0 + ANCHOR_FRACTION * height, width.ln(), height.ln()])
    }
}

/// A constant-velocity filter for one coordinate.
#[derive(Clone, Copy, Debug, Default)]
struct AxisFilter {
    value: f32,
    velocity: f32,
    variance: f32,
    covariance: f32,
    velocity_variance: f32,
}

/// The estimated state of a box, with one filter for each coordinate of a [`Measurement`].
#[derive(Clone, Copy, Debug)]
pub(super) struct BoxFilter([AxisFilter; 4]);

impl BoxFilter {
    pub fn new(measurement: Measurement) -> Self {
        let mut filter =
            Self(measurement.0.map(|value| AxisFilter { value, ..Default::default() }));
        let units = filter.get_units();
        for (index, axis) in filter.0.iter_mut().enumerate() {
            axis.variance = (MEASUREMENT_NOISE[index] * units[index]).powi(2);
            axis.velocity_variance = (INITIAL_SPEED[index] * units[index]).powi(2);
        }
        filter
    }

    /// The person's size in pixels. The width stands in for the height of a partly visible body.
    pub fn get_size(&self) -> f32 {
        self.0[3].value.exp().max(1.5 * self.0[2].value.exp())
    }

    fn get_units(&self) -> [f32; 4] {
        let size = self.get_size();
        [size, size, 1.0, 1.0]
    }

    pub fn get_position(&self) -> [f32; 2] {
        [self.0[0].value, self.0[1].value]
    }

    pub fn get_corners(&self) -> Corners {
        let ([x, y], width, height) =
            (self.get_position(), self.0[2].value.exp(), self.0[3].value.exp());
        let top = y - ANCHOR_FRACTION * height;
        [x - width / 2.0, top, x + width / 2.0, top + height]
    }

    /// The standard deviations of x and y, in pixels.
    pub fn get_position_deviations(&self) -> [f32; 2] {
        [self.0[0].variance.sqrt(), self.0[1].variance.sqrt()]
    }

    /// The state after `seconds` without a measurement.
    pub fn predict(mut self, seconds: f32) -> Self {
        let (dt, units) = (seconds.min(MAX_PREDICTION_SECONDS), self.get_units());
        for (index, axis) in self.0.iter_mut().enumerate() {
            let noise = (ACCELERATION_NOISE * INITIAL_SPEED[index] * units[index]).powi(2) * dt;
            axis.value += axis.velocity * dt;
            axis.variance += dt
                * (2.0 * axis.covariance + dt * (axis.velocity_variance + noise / 3.0))
                + DRIFT[index].powi(2) * dt;
            axis.covariance += dt * (axis.velocity_variance + noise / 2.0);
            axis.velocity_variance += noise;
        }
        self
    }

    /// The state after a camera motion of `offset` pixels.
    pub fn translate(mut self, offset: [f32; 2]) -> Self {
        self.0[0].value += offset[0];
        self.0[1].value += offset[1];
        self
    }

    /// The negative log-likelihood of `measurement`. It is 0 for an exact match with a certain
    /// state, and grows with both the residual and the state's uncertainty.
    pub fn compute_cost(&self, measurement: Measurement) -> f32 {
        let units = self.get_units();
        let (mut spread, mut residual) = (1.0, 1.0);
        for (index, axis) in self.0.iter().enumerate() {
            let noise = (MEASUREMENT_NOISE[index] * units[index]).powi(2);
            let variance = axis.variance + noise;
            spread *= variance / noise;
            residual *=
                1.0 + (measurement.0[index] - axis.value).powi(2) / (DEGREES_OF_FREEDOM * variance);
        }
        0.5 * (spread.ln() + (DEGREES_OF_FREEDOM + 1.0) * residual.ln())
    }

    pub fn update(&mut self, measurement: Measurement) {
        let units = self.get_units();
        for (index, axis) in self.0.iter_mut().enumerate() {
            let variance = axis.variance + (MEASUREMENT_NOISE[index] * units[index]).powi(2);
            let (gain, velocity_gain) = (axis.variance / variance, axis.covariance / variance);
            let residual = measurement.0[index] - axis.value;
            axis.value += gain * residual;
            axis.velocity += velocity_gain * residual;
            axis.velocity_variance -= velocity_gain * axis.covariance;
            axis.covariance *= 1.0 - gain;
            axis.variance *= 1.0 - gain;
        }
    }
}
