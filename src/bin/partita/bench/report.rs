//! Writes the results as a table, CSV, JSON or SVG.

use super::{
    plot,
    results::{Results, Row},
};
use anyhow::Result;
use partita::raw::config::Size;
use serde::Serialize;
use std::fmt::Write;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Svg,
}

pub fn render(results: &Results, format: Format) -> Result<String> {
    match format {
        Format::Table => table(results),
        Format::Json => Ok(serde_json::to_string_pretty(results)? + "\n"),
        Format::Svg => plot::draw(results),
        Format::Csv => {
            #[derive(Serialize)]
            struct Job<'a> {
                format: u32,
                ranks: usize,
                transport: &'a str,
            }
            let mut csv = csv::Writer::from_writer(Vec::new());
            for row in &results.rows {
                csv.serialize((
                    Job { format: results.format, ranks: results.ranks, transport: &results.transport },
                    row,
                ))?;
            }
            Ok(String::from_utf8(csv.into_inner()?)?)
        }
    }
}

fn table(results: &Results) -> Result<String> {
    let mut text = format!("{} ranks, transport {}\n", results.ranks, results.transport);
    for rows in results.suites() {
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
