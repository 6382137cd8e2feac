//! Bar and line charts, as inline SVG, with one colour for each model.

use crate::Entry;
use crate::html::Html;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];

fn get_colour(model: usize) -> &'static str {
    COLOURS[model % COLOURS.len()]
}

fn render_figure(models: &[Entry], width: f64, height: f64, shapes: &str) -> Html {
    let render_legend_entry = |(index, (name, _)): (usize, &Entry)| {
        format!(
            "<span><i style=\"background:{}\"></i>{}</span>",
            get_colour(index),
            Html::text(name)
        )
    };
    let legend: String = models.iter().enumerate().map(render_legend_entry).collect();
    Html::trusted(format!(
        "<div class=\"legend\">{legend}</div>\n\
         <svg role=\"img\" width=\"{width}\" viewBox=\"0 0 {width} {height}\">{shapes}</svg>\n"
    ))
}

fn render_label(x: f64, y: f64, anchor: &'static str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>", Html::text(text))
}

fn render_line(class: &'static str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!("<path class=\"{class}\" d=\"M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}\"/>")
}

/// One row of bars for each name, with a percentage from each model. They start at 50, or chance.
pub(crate) fn render_bar_chart(models: &[Entry], rows: &[(&str, Vec<Option<f64>>)]) -> Html {
    let (left, bar_height) = (190.0, 13.0);
    let row_height = bar_height * models.len() as f64 + 6.0;
    let height = 24.0 + row_height * rows.len() as f64;
    let x = |percent: f64| left + (percent.max(50.0) - 50.0) * 11.0;
    let mut shapes = String::new();
    for tick in (50..=100).step_by(10).map(f64::from) {
        shapes += &render_line("grid", [x(tick), 18.0], [x(tick), height]);
        shapes += &render_label(x(tick), 12.0, "middle", &tick.to_string());
    }
    for (row, (name, values)) in rows.iter().enumerate() {
        let top = 22.0 + row_height * row as f64;
        shapes += &render_label(left - 8.0, top + row_height / 2.0 + 1.0, "end", name);
        for (model, value) in values.iter().enumerate() {
            let (y, end) = (top + bar_height * model as f64, x(value.unwrap_or(0.0)));
            let (width, fill) = (end - left, get_colour(model));
            shapes += &format!(
                "<rect x=\"{left}\" y=\"{y}\" width=\"{width:.1}\" height=\"12\" fill=\"{fill}\"/>"
            );
            shapes += &render_label(
                end + 4.0,
                y + 10.0,
                "start",
                &value.map_or("none".into(), |v| format!("{v:.1}")),
            );
        }
    }
    render_figure(models, x(100.0) + 50.0, height, &shapes)
}

/// An axis from 0.
pub(crate) struct Axis {
    pub title: &'static str,
    pub step: f64,
    pub end: f64,
}

/// One line through `[x, y]` points for each model. `has_diagonal` draws the diagonal.
pub(crate) fn render_line_chart(
    models: &[Entry],
    series: &[Vec<[f64; 2]>],
    [x_axis, y_axis]: [Axis; 2],
    has_diagonal: bool,
) -> Html {
    if series.iter().all(Vec::is_empty) {
        return Html::default();
    }
    let (width, height) = (if has_diagonal { 400.0 } else { 720.0 }, 340.0);
    let to_canvas =
        |[x, y]: [f64; 2]| [44.0 + x / x_axis.end * (width - 60.0), 296.0 - y / y_axis.end * 266.0];
    let ticks = |&Axis { step, end, .. }: &Axis| {
        (0..=(end / step).round() as u32).map(move |i| f64::from(i) * step)
    };
    let mut shapes = render_label(width / 2.0 + 14.0, 332.0, "middle", x_axis.title)
        + &render_label(10.0, 14.0, "start", y_axis.title);
    for tick in ticks(&x_axis) {
        shapes += &render_label(to_canvas([tick, 0.0])[0], 313.0, "middle", &tick.to_string());
    }
    for tick in ticks(&y_axis) {
        shapes += &render_line("grid", to_canvas([0.0, tick]), to_canvas([x_axis.end, tick]));
        shapes += &render_label(38.0, to_canvas([0.0, tick])[1] + 4.0, "end", &tick.to_string());
    }
    if has_diagonal {
        shapes += &render_line("ideal", to_canvas([0.0, 0.0]), to_canvas([x_axis.end, y_axis.end]));
    }
    for (model, points) in series.iter().enumerate() {
        let (points, colour) = (points.iter().map(|&point| to_canvas(point)), get_colour(model));
        let path: String = points.clone().map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
        shapes += &format!(
            "<polyline points=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>"
        );
        shapes.extend(points.map(|[x, y]| {
            format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\" fill=\"{colour}\"/>")
        }));
    }
    render_figure(models, width, height, &shapes)
}
