//! A plan's memory over time, for a terminal and as a picture.

use accelport::format_size;
use accelport::memory::Plan;
use accelport_text::one_line;

/// The highest live and reserved bytes in each of `count` equal spans of the ops.
fn columns(plan: &Plan, count: usize) -> Vec<(f64, f64)> {
    let steps = plan.timeline();
    let column = |at: usize| {
        let start = at * steps.len() / count;
        let span = &steps[start..((at + 1) * steps.len() / count).max(start + 1)];
        let live = span.iter().map(|step| step.live_bytes).max().unwrap_or(0);
        (live as f64, span[span.len() - 1].reserved_bytes as f64)
    };
    (0..count).map(column).collect()
}

pub(crate) fn text(plan: &Plan) -> String {
    const WIDTH: usize = 64;
    const HEIGHT: usize = 8;
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (columns, top) = (columns(plan, WIDTH), plan.peak_bytes().max(1) as f64);
    let mut chart = String::new();
    for row in (0..HEIGHT).rev() {
        let label = if row % 4 == 3 {
            format_size((top * (row + 1) as f64 / HEIGHT as f64) as u64)
        } else {
            String::new()
        };
        let cell = |&(live, _): &(f64, f64)| {
            EIGHTHS
                [((live / top * (8 * HEIGHT) as f64 + 0.5) as usize).saturating_sub(8 * row).min(8)]
        };
        chart +=
            &format!("{label:>10} │{}\n", columns.iter().map(cell).collect::<String>().trim_end());
    }
    chart
        + &format!(
            "{:>10} └{}\n{:12}live memory over {} ops",
            0,
            "─".repeat(WIDTH),
            "",
            plan.timeline().len()
        )
}

pub(crate) fn svg(plan: &Plan, budget: Option<u64>, file: &str) -> String {
    const LEFT: f64 = 90.0;
    const RIGHT: f64 = 870.0;
    const TOP: f64 = 80.0;
    const BOTTOM: f64 = 390.0;
    // A budget far above the plan would flatten it.
    let budget = budget.filter(|&budget| budget / 4 <= plan.reserved_bytes());
    let tick = (plan.reserved_bytes().max(budget.unwrap_or(4)) / 6).max(1).next_power_of_two();
    let ticks = plan.reserved_bytes().max(budget.unwrap_or(0)) / tick + 1;
    let y = |bytes: f64| BOTTOM - bytes / (tick * ticks) as f64 * (BOTTOM - TOP);
    let x = |share: f64| LEFT + share * (RIGHT - LEFT);
    let label = |x: f64, y: f64, style: &str, text: &str| {
        let text = one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!(
            "<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n",
            text.replace(['\u{fffe}', '\u{ffff}'], "?")
        )
    };
    let rule = |y: f64, style: &str| format!("<path d=\"M{LEFT} {y:.1}H{RIGHT}\" {style}/>\n");
    let ops = plan.timeline().len();
    let columns = columns(plan, ops.min(780));
    let area = |pick: fn(&(f64, f64)) -> f64, colour: &str| {
        let step = |(at, column)| {
            format!("V{:.1}H{:.1}", y(pick(column)), x((at + 1) as f64 / columns.len() as f64))
        };
        let steps: String = columns.iter().enumerate().map(step).collect();
        format!("<path d=\"M{LEFT} {BOTTOM}{steps}V{BOTTOM}Z\" fill=\"{colour}\"/>\n")
    };

    let mut out = String::from(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 900 440\" font-family=\"sans-serif\" \
         font-size=\"13\" fill=\"#222\">\n<rect width=\"900\" height=\"440\" fill=\"white\"/>\n",
    );
    let batch = plan.batch().map(|batch| format!(", batch {batch}")).unwrap_or_default();
    let title = format!("{file}{batch}{}", if plan.is_exact() { "" } else { " (inexact)" });
    out += &label(LEFT, 28.0, "font-size=\"17\" font-weight=\"bold\"", &title);
    let (peak, index, op) = (plan.peak_bytes(), plan.peak_op().index(), plan.peak_op().name());
    let legend = format!("■ live: peak {} at op {index}, {op}", format_size(peak));
    out += &label(LEFT + 190.0, 56.0, "fill=\"#2563a8\"", &legend);
    out += &label(
        LEFT,
        56.0,
        "fill=\"#5f87b0\"",
        &format!("□ reserved: {}", format_size(plan.reserved_bytes())),
    );
    for bytes in (0..=ticks).map(|step| step * tick) {
        out += &rule(y(bytes as f64), "stroke=\"#e4e4e4\"");
        out +=
            &label(LEFT - 8.0, y(bytes as f64) + 4.0, "text-anchor=\"end\"", &format_size(bytes));
    }
    out += &(area(|column| column.1, "#cfe0f2") + &area(|column| column.0, "#2563a8"));
    let (peak_x, peak_y) = (x((index as f64 + 0.5) / ops as f64), y(peak as f64));
    out += &format!("<circle cx=\"{peak_x:.1}\" cy=\"{peak_y:.1}\" r=\"4\" stroke=\"white\"/>\n");
    if let Some(budget) = budget {
        out += &rule(y(budget as f64), "stroke=\"#c0392b\" stroke-dasharray=\"6 4\"");
        out += &label(
            LEFT + 4.0,
            y(budget as f64) - 6.0,
            "fill=\"#c0392b\"",
            &format!("memory: {}", format_size(budget)),
        );
    }
    for (share, text) in [(0.0, "0".into()), (0.5, "op".into()), (1.0, (ops - 1).to_string())] {
        out += &label(x(share), BOTTOM + 22.0, "text-anchor=\"middle\"", &text);
    }
    out + "</svg>\n"
}
