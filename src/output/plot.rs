//! Curves, as SVG.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::sim::Estimate;

type Drawn = Result<(), Box<dyn std::error::Error>>;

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

#[derive(Clone, Copy)]
pub enum Axis {
    /// From 0 to 1.
    Share,
    /// From 0 to a little past the greatest value.
    Linear,
    /// Logarithmic. That has no zero, so smaller values are drawn at this one.
    Decades(f64),
}

impl Axis {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Share | Self::Linear => value,
            Self::Decades(floor) => value.max(floor).log10(),
        }
    }

    /// Whole decades round `values`, and the most labels that fall on whole ones.
    fn range(self, values: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        match self {
            Self::Share => return (0.0..1.0, 11),
            Self::Linear => return (0.0..1.05 * values.fold(1e-3, f64::max), 11),
            Self::Decades(_) => {}
        }
        let places = values.map(|value| self.place(value));
        let least = places.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let most = places.fold(least + 1.0, f64::max).ceil();
        (least..most, ((most - least) as usize + 1).min(11))
    }

    fn label(self, place: f64) -> String {
        match self {
            Self::Share => format!("{place:.1}"),
            Self::Linear => ((place * 1e6).round() / 1e6).to_string(),
            Self::Decades(_) if (-2.0..=5.0).contains(&place) => {
                format!("{:.*}", (-place).max(0.0) as usize, 10f64.powf(place))
            }
            Self::Decades(_) => format!("1e{place:.0}"),
        }
    }
}

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, Estimate)>,
}

pub struct Plot {
    pub title: String,
    /// Each axis has a label.
    pub x: (&'static str, Axis),
    pub y: (&'static str, Axis),
    pub series: Vec<Series>,
}

impl Plot {
    /// Past this, curves cannot be told apart: solid and dashed, in each colour.
    pub const MAX_SERIES: usize = 2 * COLOURS.len();

    pub fn svg(&self) -> String {
        Self::stack(std::slice::from_ref(self))
    }

    /// One under another.
    pub fn stack(plots: &[Self]) -> String {
        let (mut svg, height) = (String::new(), |plot: &Self| {
            CHART_HEIGHT + LEGEND_LINE * (plot.series.len() as u32 + 1)
        });
        let draw = |mut rest: DrawingArea<SVGBackend, Shift>| -> Drawn {
            rest.fill(&WHITE)?;
            for plot in plots {
                let area;
                (area, rest) = rest.split_vertically(height(plot));
                plot.draw(&area)?;
            }
            Ok(rest.present()?)
        };
        let backend = SVGBackend::with_string(&mut svg, (WIDTH, plots.iter().map(height).sum()));
        draw(backend.into_drawing_area()).expect("a string takes any drawing");
        svg
    }

    /// A point's place across, and those of the bottom of its interval, its mean and the top.
    fn places(&self, &(x, Estimate { mean, margin }): &(f64, Estimate)) -> (f64, [f64; 3]) {
        (
            self.x.1.place(x),
            [-1.0, 0.0, 1.0].map(|side| self.y.1.place(mean + side * margin.unwrap_or(0.0))),
        )
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Drawn {
        let all = self.series.iter().flat_map(|series| &series.points);
        let (x_range, x_labels) = self.x.1.range(all.clone().map(|point| point.0));
        let (y_range, y_labels) = self.y.1.range(all.map(|point| point.1.mean));
        let (above, legend) = area.split_vertically(CHART_HEIGHT);
        let mut chart = ChartBuilder::on(&above)
            .caption(&self.title, (FONT, 22))
            .margin(20)
            .margin_right(35)
            .x_label_area_size(50)
            .y_label_area_size(70)
            .build_cartesian_2d(x_range, y_range)?;
        chart
            .configure_mesh()
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .x_labels(x_labels)
            .y_labels(y_labels)
            .x_label_formatter(&|&place| self.x.1.label(place))
            .y_label_formatter(&|&place| self.y.1.label(place))
            .label_style((FONT, 17))
            .max_light_lines(0)
            .draw()?;
        for (index, Series { name, points }) in self.series.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            let (style, gap) = (colour.stroke_width(2), if index < COLOURS.len() { 0 } else { 4 });
            let means = || points.iter().map(|point| self.places(point)).map(|(x, y)| (x, y[1]));
            match gap {
                0 => chart.draw_series(LineSeries::new(means(), style))?,
                _ => chart.draw_series(DashedLineSeries::new(means(), 6, gap, style))?,
            };
            let y = (LEGEND_LINE * index as u32 + LEGEND_LINE / 2) as i32;
            legend.draw(&DashedPathElement::new([(90, y), (116, y)], 6, gap, style))?;
            legend.draw(&Text::new(name.as_str(), (126, y - 6), (FONT, 17)))?;
            chart.draw_series(points.iter().map(|point| {
                let (x, [bottom, mean, top]) = self.places(point);
                ErrorBar::new_vertical(x, bottom, mean, top, colour.filled(), 6)
            }))?;
        }
        Ok(())
    }
}
