//! What `top` draws. crossterm leaves the colours out when `NO_COLOR` is set.

use monitor_core::domain::{Source, Text};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, RenderDirection, Row, Sparkline, Table, TableState, Wrap};

use super::{Explaining, Top};
use crate::commands::output::{BAD, NOTABLE};
use crate::commands::{status, tree, wording};
use crate::control::view::{FindingView, RecentVerdict, WorkloadView};

const STATE_COLUMN: usize = 2;
/// From this column on they hold amounts, which are set to the right.
const FIRST_AMOUNT: usize = 3;
const LONGEST_LABEL: u16 = 60;

pub fn draw(frame: &mut Frame<'_>, top: &Top) {
    let [header, body, footer] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    frame.render_widget(headline(top), header);
    if let Some(open) = &top.explanation {
        frame.render_widget(explanation(open), body);
        frame.render_widget("↑↓ scroll   Esc back   q quit".dim(), footer);
        return;
    }
    let status = &top.sample.status;
    let quarter = body.height / 4;
    let findings_height = match status.findings.len() {
        0 => 0,
        count => quarter.min(count as u16 + 1),
    };
    let [graph, table, open, recent] = Layout::vertical([
        Constraint::Length(quarter.min(9)),
        Constraint::Fill(1),
        Constraint::Length(findings_height),
        Constraint::Length(quarter),
    ])
    .areas(body);
    frame.render_widget(memory(top), graph);
    workloads(frame, top, table);
    frame.render_widget(pane("Open findings", status.findings.iter().map(finding).collect()), open);
    frame.render_widget(pane("Recent verdicts", status.recent_verdicts.iter().map(verdict).collect()), recent);
    frame.render_widget("↑↓ select   Enter explain   q quit".dim(), footer);
}

fn titled(title: &str) -> Block<'static> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(format!("{title} ").not_dim().bold())
}

fn pane<'a>(title: &str, lines: Vec<Line<'a>>) -> Paragraph<'a> {
    Paragraph::new(if lines.is_empty() { vec!["none".dim().into()] } else { lines }).block(titled(title))
}

fn headline(top: &Top) -> Line<'_> {
    if let Some(trouble) = &top.trouble {
        return format!("Stale: {trouble}").red().bold().into();
    }
    let status = &top.sample.status;
    let (source, colour) = match status.source {
        Source::Ebpf => ("eBPF", Color::Green),
        Source::Procfs => ("procfs", Color::Yellow),
    };
    Line::from(vec![
        "procwarden  ".bold(),
        status::health(status).fg(if status.healthy { colour } else { Color::Red }),
        if status.dry_run { "  dry run" } else { "" }.yellow(),
        format!("  {source}  up {}", wording::span(status.uptime_ms)).into(),
        format!("  watching {}", wording::count(status.processes, "process")).into(),
    ])
}

fn memory(top: &Top) -> Sparkline<'static> {
    let peak = top.memory.iter().copied().max().unwrap_or(0);
    let now = top.memory.front().copied().unwrap_or(0);
    Sparkline::default()
        .block(titled(&format!("Memory held: {}, peak {}", wording::size(now), wording::size(peak))))
        .data(top.memory.iter().copied())
        .max(peak.max(1))
        .direction(RenderDirection::RightToLeft)
        .cyan()
}

fn workloads(frame: &mut Frame<'_>, top: &Top, area: Rect) {
    let rows = tree::rows(&top.sample.workloads);
    let mut widths = [0; 7];
    let mut lay_out = |texts: [String; 7], colour: Color| {
        Row::new(texts.into_iter().enumerate().map(|(column, text)| {
            let line = Line::from(text);
            widths[column] = widths[column].max(line.width().min(LONGEST_LABEL.into()) as u16);
            match column {
                STATE_COLUMN => Cell::from(line.fg(colour)),
                FIRST_AMOUNT.. => Cell::from(line.right_aligned()),
                _ => Cell::from(line),
            }
        }))
    };
    let header = lay_out(tree::COLUMNS.map(String::from), Color::Reset).bold();
    let body: Vec<_> = rows.iter().map(|row| lay_out(row.cells(), row.workload.map_or(Color::Reset, colour))).collect();
    let mut constraints = widths.map(Constraint::Length);
    // The label gives way on a narrow screen.
    constraints[0] = Constraint::Fill(1);
    let table = Table::new(body, constraints)
        .header(header)
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed())
        .block(titled(&tree::totals(&top.sample.workloads)));
    let selected = rows.iter().position(|row| Some(row.id) == top.selected);
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

fn colour(workload: &WorkloadView) -> Color {
    match tree::colour_of(workload) {
        style if style == BAD => Color::Red,
        style if style == NOTABLE => Color::Yellow,
        _ => Color::Green,
    }
}

fn ago(milliseconds: u64) -> Span<'static> {
    format!("{:>6} ", wording::span(milliseconds)).dim()
}

fn finding(finding: &FindingView) -> Line<'_> {
    Line::from(vec![ago(finding.age_ms), finding.message.as_str().into()])
}

fn verdict(recent: &RecentVerdict) -> Line<'_> {
    let reason = wording::grounds(&recent.verdict).next().map_or("", Text::as_str);
    Line::from(vec![
        ago(recent.age_ms),
        recent.outcome.as_str().bold(),
        format!(" {} {}, rule {}: {reason}", recent.name, recent.workload.pid, recent.verdict.rule).into(),
    ])
}

fn explanation(open: &Explaining) -> Paragraph<'_> {
    Paragraph::new(open.text.as_str())
        .wrap(Wrap { trim: false })
        .scroll((open.scrolled, 0))
        .block(titled("Explanation"))
}
