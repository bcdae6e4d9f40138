//! Curves on a logarithmic axis, as SVG.

use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::Estimate;

const WIDTH: u32 = 900;
const CHART_HEIGHT: u32 = 540;
/// The legend is under the chart, where it hides nothing.
const LEGEND_LINE: u32 = 22;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
/// A logarithmic axis has no zero, so smaller values are drawn here.
const FLOOR: f64 = 0.01;

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, Estimate)>,
}

/// Its horizontal axis runs from 0 to 1.
pub struct Plot {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub series: Vec<Series>,
}

/// The bottom of the confidence interval, the mean and the top.
fn span(Estimate { mean, margin }: Estimate) -> [f64; 3] {
    [-1.0, 0.0, 1.0].map(|side| (mean + side * margin.unwrap_or(0.0)).max(FLOOR))
}

impl Plot {
    /// Past this, curves cannot be told apart: solid and dashed, in each colour.
    pub const MOST_SERIES: usize = 2 * COLOURS.len();

    pub fn svg(&self) -> String {
        let mut svg = String::new();
        let height = CHART_HEIGHT + LEGEND_LINE * (self.series.len() as u32 + 1);
        self.draw(SVGBackend::with_string(&mut svg, (WIDTH, height)))
            .expect("a string takes any drawing");
        svg
    }

    /// Whole decades round the means.
    fn y_range(&self) -> std::ops::Range<f64> {
        let points = self.series.iter().flat_map(|series| &series.points);
        let decades = points.map(|point| span(point.1)[1].log10());
        let least = decades.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let most = decades.fold(least, f64::max).floor() + 1.0;
        10f64.powf(least)..10f64.powf(most)
    }

    fn draw(&self, backend: SVGBackend) -> Result<(), Box<dyn std::error::Error>> {
        let area = backend.into_drawing_area();
        area.fill(&WHITE)?;
        let (above, legend) = area.split_vertically(CHART_HEIGHT);
        let mut chart = ChartBuilder::on(&above)
            .caption(&self.title, (FONT, 22))
            .margin(20)
            .x_label_area_size(50)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..1.0, self.y_range().log_scale())?;
        chart
            .configure_mesh()
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .y_label_formatter(&|value| format!("{}", (value / FLOOR).round() * FLOOR))
            .label_style((FONT, 17))
            .max_light_lines(0)
            .draw()?;
        for (index, Series { name, points }) in self.series.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            let (style, gap) = (colour.stroke_width(2), if index < COLOURS.len() { 0 } else { 4 });
            let means = || points.iter().map(|&(x, y)| (x, span(y)[1]));
            match gap {
                0 => chart.draw_series(LineSeries::new(means(), style))?,
                _ => chart.draw_series(DashedLineSeries::new(means(), 6, gap, style))?,
            };
            let y = (LEGEND_LINE * index as u32 + LEGEND_LINE / 2) as i32;
            legend.draw(&DashedPathElement::new([(90, y), (116, y)], 6, gap, style))?;
            legend.draw(&Text::new(name.as_str(), (126, y - 6), (FONT, 17)))?;
            chart.draw_series(points.iter().map(|&(x, y)| {
                let [bottom, mean, top] = span(y);
                ErrorBar::new_vertical(x, bottom, mean, top, colour.filled(), 6)
            }))?;
        }
        Ok(area.present()?)
    }
}
