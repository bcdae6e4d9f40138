//! A topology as SVG.

use std::f64::consts::TAU;
use std::fmt::Write;

use control::topology::{Shape, SwitchId, Topology, Torus};

const MAX_CABLES: u64 = 100_000;
const WIDTH: f64 = 1000.0;
const MARGIN: f64 = 60.0;
/// Switches that are smaller than this have no room for their number.
const MIN_LABELLED: f64 = 7.0;

type Point = [f64; 2];

/// Why a network of this shape could not be drawn, if it could not.
pub fn obstacle(shape: &Shape) -> Option<String> {
    let cables = shape.size().cables;
    (cables > MAX_CABLES)
        .then(|| format!("it has {cables} cables, and a drawing has at most {MAX_CABLES}"))
}

fn on_circle(turns: f64) -> Point {
    [0.5 + (turns * TAU).sin() / 2.0, 0.5 - (turns * TAU).cos() / 2.0]
}

/// Dimensions go across and down in turn, each as copies of all before it with a gap between.
fn in_grid(torus: &Torus, switch: SwitchId) -> Point {
    let (mut place, mut extent) = ([0.0; 2], [0.0; 2]);
    for (dimension, (at, &ring)) in torus.coordinates(switch).zip(torus.rings()).enumerate() {
        let pitch = extent[dimension % 2] + 1.0 + (dimension / 2) as f64 * 0.7;
        place[dimension % 2] += at as f64 * pitch;
        extent[dimension % 2] += (ring - 1) as f64 * pitch;
    }
    place.map(|along| along / extent[0].max(extent[1]))
}

/// By switch, within the unit square.
fn places(topology: &Topology) -> Vec<Point> {
    let (switches, all) = (topology.switches(), topology.switches().len() as f64);
    match topology.shape() {
        Shape::FatTree(tree) => {
            let tiers: Vec<_> = switches.map(|switch| tree.tier_of(switch)).collect();
            let top = tiers[tiers.len() - 1];
            let row = |tier: &[u64]| {
                let (count, y) =
                    (tier.len() as f64, 0.5 * (top - tier[0]) as f64 / top.max(1) as f64);
                (0..tier.len()).map(move |nth| [(nth as f64 + 0.5) / count, y])
            };
            tiers.chunk_by(u64::eq).flat_map(row).collect()
        }
        Shape::Dragonfly(dragonfly) => {
            let around = all + dragonfly.groups() as f64;
            switches
                .map(|switch| {
                    on_circle((switch.index() + dragonfly.group_of(switch)) as f64 / around)
                })
                .collect()
        }
        Shape::Torus(torus) if torus.rings().len() > 1 => {
            switches.map(|switch| in_grid(torus, switch)).collect()
        }
        _ => switches.map(|switch| on_circle(switch.index() as f64 / all)).collect(),
    }
}

/// How far a cable bows, as a share of its length. Cables along one line would hide each other.
fn bow(shape: &Shape, [a, b]: [SwitchId; 2]) -> f64 {
    match shape {
        Shape::Dragonfly(dragonfly) if dragonfly.group_of(a) == dragonfly.group_of(b) => 0.4,
        Shape::Torus(_) => 0.08,
        _ => 0.0,
    }
}

pub fn svg(topology: &Topology) -> String {
    let (shape, size) = (topology.shape(), topology.shape().size());
    let places: Vec<_> = places(topology)
        .into_iter()
        .map(|point| point.map(|at| MARGIN + at * (WIDTH - 2.0 * MARGIN)))
        .collect();
    let gaps =
        places.windows(2).map(|pair| (pair[0][0] - pair[1][0]).hypot(pair[0][1] - pair[1][1]));
    let (radius, bottom) =
        (gaps.fold(40.0, f64::min) * 0.4, places.iter().map(|point| point[1]).fold(0.0, f64::max));
    let (height, opacity) = (bottom + 2.0 * MARGIN, (20.0 / (size.cables as f64).sqrt()).min(1.0));
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height:.0}' font-family='sans-serif' text-anchor='middle'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<g fill='none' stroke='#555' stroke-opacity='{opacity:.2}'>\n"
    );
    for (switch, port, far) in topology.cables() {
        let ([ax, ay], [bx, by]) = (places[switch.index()], places[far.switch.index()]);
        let (bow, style) = match topology.circuit_at(switch, port) {
            Some(_) => {
                (0.15, " class='circuit' stroke='#d55e00' stroke-width='3' stroke-opacity='1'")
            }
            None => (bow(shape, [switch, far.switch]), ""),
        };
        let [cx, cy] = [(ax + bx) / 2.0 + bow * (by - ay), (ay + by) / 2.0 - bow * (bx - ax)];
        _ = writeln!(svg, "<path d='M{ax:.1} {ay:.1}Q{cx:.1} {cy:.1} {bx:.1} {by:.1}'{style}/>");
    }
    svg += "</g>\n";
    for (switch, [x, y]) in topology.switches().zip(&places) {
        let colour = if topology.endpoints_of(switch).is_empty() { "#e69f00" } else { "#56b4e9" };
        _ = writeln!(
            svg,
            "<circle cx='{x:.1}' cy='{y:.1}' r='{radius:.1}' fill='{colour}'><title>switch {switch}</title></circle>"
        );
        if radius >= MIN_LABELLED {
            _ = writeln!(
                svg,
                "<text x='{x:.1}' y='{:.1}' font-size='{radius:.1}'>{switch}</text>",
                y + radius * 0.35
            );
        }
    }
    let circuits = match topology.circuits().len() {
        0 => String::new(),
        circuits => format!(", with {circuits} circuits in red"),
    };
    svg + &format!(
        "<text x='{}' y='{:.0}' font-size='18'>{shape}: {} endpoints on the blue switches, and {} cables between switches{circuits}</text>\n</svg>\n",
        WIDTH / 2.0,
        height - MARGIN / 2.0,
        size.endpoints,
        size.cables
    )
}
