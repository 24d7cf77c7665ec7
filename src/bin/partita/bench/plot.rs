//! The results as SVG: for each suite, time against size.

use super::results::{Results, Row};
use anyhow::Result;
use partita::raw::config::Size;
use plotters::{coord::Shift, prelude::*};

const PANEL: (u32, u32) = (960, 440);
const LEGEND: u32 = 290;

pub fn draw(results: &Results) -> Result<String> {
    let (mut svg, panels) = (String::new(), results.suites().count());
    {
        let root = SVGBackend::with_string(&mut svg, (PANEL.0, PANEL.1 * panels as u32)).into_drawing_area();
        root.fill(&WHITE)?;
        for (area, rows) in root.split_evenly((panels, 1)).iter().zip(results.suites()) {
            panel(area, &format!("{}: {} ranks, {}", rows[0].suite, results.ranks, results.transport), rows)?;
        }
        root.present()?;
    }
    Ok(svg)
}

fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, title: &str, rows: &[Row]) -> Result<()> {
    let (area, legend) = area.split_horizontally(PANEL.0 - LEGEND);
    let x = |row: &Row| (row.bytes.max(1) as f64).log2();
    let (least, most) =
        rows.iter().fold((f64::MAX, 0.0), |(least, most), row| (least.min(row.min_us), row.max_us.max(most)));
    let widest = rows.iter().map(x).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 22))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(70)
        .build_cartesian_2d(-0.5..widest + 0.5, (least.max(1e-4) / 1.5..most.max(1e-3) * 1.5).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|power| Size(power.exp2().round() as usize).to_string())
        .y_label_formatter(&|micros| format!("{}", (micros * 1e4).round() / 1e4))
        .x_desc("size")
        .y_desc("µs: median, fastest and slowest batch")
        .draw()?;

    let mut names: Vec<&str> = Vec::new();
    for row in rows {
        if !names.contains(&&*row.series) {
            names.push(&row.series);
        }
    }
    for (index, name) in names.iter().enumerate() {
        let colour = HSLColor(index as f64 / names.len() as f64, 0.8, if index % 2 == 0 { 0.45 } else { 0.3 });
        let series = || rows.iter().filter(|row| row.series == *name);
        chart.draw_series(
            LineSeries::new(series().map(|row| (x(row), row.median_us)), colour.stroke_width(2)).point_size(3),
        )?;
        chart
            .draw_series(series().map(|row| PathElement::new([(x(row), row.min_us), (x(row), row.max_us)], colour)))?;
        let y = 56 + 22 * index as i32;
        legend.draw(&PathElement::new([(0, y), (22, y)], colour.stroke_width(3)))?;
        legend.draw(&Text::new(*name, (30, y - 6), ("sans-serif", 15)))?;
    }
    Ok(())
}
