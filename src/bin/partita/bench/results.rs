//! What was measured. The fields are those of the CSV and JSON output.

use serde::Serialize;

/// The version of the CSV and JSON layouts. A later one only adds fields.
const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Row {
    pub suite: &'static str,
    pub series: String,
    pub bytes: usize,
    pub operations: usize,
    pub median_us: f64,
    pub min_us: f64,
    pub max_us: f64,
    pub megabytes_per_second: f64,
    pub operations_per_second: f64,
    pub overlap_percent: Option<f64>,
}

impl Row {
    /// `seconds` holds each batch's time per step, in ascending order.
    pub fn new(suite: &'static str, series: &str, bytes: usize, operations: usize, seconds: &[f64]) -> Self {
        let median = seconds[seconds.len() / 2];
        let micros = |seconds: f64| (seconds * 1e10).round() / 1e4;
        Self {
            suite,
            series: series.into(),
            bytes,
            operations,
            median_us: micros(median),
            min_us: micros(seconds[0]),
            max_us: micros(seconds[seconds.len() - 1]),
            megabytes_per_second: (bytes as f64 / median / 1e5).round() / 10.0,
            operations_per_second: (operations as f64 / median).round(),
            overlap_percent: None,
        }
    }
}

#[derive(Serialize)]
pub struct Results {
    pub format: u32,
    version: &'static str,
    pub ranks: usize,
    pub transport: String,
    pub rows: Vec<Row>,
}

impl Results {
    pub fn new(ranks: usize, transport: String, rows: Vec<Row>) -> Self {
        Self { format: FORMAT, version: env!("CARGO_PKG_VERSION"), ranks, transport, rows }
    }

    pub fn suites(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.suite == b.suite)
    }
}
