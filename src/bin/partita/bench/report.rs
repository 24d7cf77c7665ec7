//! The results, as a table, CSV or JSON.

use anyhow::Result;
use partita::raw::config::Size;
use serde::Serialize;
use std::fmt::Write;

/// The version of the CSV and JSON layouts. A later one only adds fields.
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Svg,
}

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
    /// `seconds` holds each batch's time per step, in order of size.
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
    format: u32,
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

    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Table => self.table(),
            Format::Json => Ok(serde_json::to_string_pretty(self)? + "\n"),
            Format::Svg => super::plot::draw(self),
            Format::Csv => {
                #[derive(Serialize)]
                struct Job<'a> {
                    format: u32,
                    ranks: usize,
                    transport: &'a str,
                }
                let mut csv = csv::Writer::from_writer(Vec::new());
                for row in &self.rows {
                    csv.serialize((Job { format: self.format, ranks: self.ranks, transport: &self.transport }, row))?;
                }
                Ok(String::from_utf8(csv.into_inner()?)?)
            }
        }
    }

    fn table(&self) -> Result<String> {
        let mut text = format!("{} ranks, transport {}\n", self.ranks, self.transport);
        for rows in self.suites() {
            let (suite, width) = (rows[0].suite, rows.iter().map(|row| row.series.len()).fold(12, usize::max));
            writeln!(text, "\n{suite:width$}      size   median µs        min        max        MB/s  M ops/s")?;
            for row in rows {
                let Row { series, median_us, min_us, max_us, megabytes_per_second: bandwidth, .. } = row;
                let (size, rate) = (Size(row.bytes).to_string(), row.operations_per_second / 1e6);
                let overlap = row.overlap_percent.map(|percent| format!("  {percent}% hidden")).unwrap_or_default();
                writeln!(
                    text,
                    "{series:width$} {size:>9} {median_us:11.3} {min_us:10.3} {max_us:10.3} {bandwidth:11.1} {rate:8.3}{overlap}"
                )?;
            }
        }
        Ok(text)
    }
}
