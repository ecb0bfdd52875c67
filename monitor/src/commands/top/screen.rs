//! What `top` draws. crossterm leaves the colours out when `NO_COLOR` is set.

use monitor_core::domain::{Source, Text};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, RenderDirection, Sparkline, Wrap};

use super::cut::cut;
use super::state::{Explaining, Notice, Question, Reply, Top};
use super::table;
use crate::commands::{status, wording};
use crate::control::view::{FindingView, RecentVerdict};

const LIST_KEYS: &str = "↑↓ select  Enter explain  K keep  U undo keep  r reap  s sort  q quit";
const EXPLANATION_KEYS: &str = "↑↓ scroll  Esc back  K keep  U undo keep  r reap  q quit";

pub fn draw(frame: &mut Frame<'_>, top: &Top) {
    let width = frame.area().width;
    let (above, below) = (header(top), footer(top, width));
    let [above_area, body, below_area] = Layout::vertical([
        Constraint::Length(above.len() as u16),
        Constraint::Fill(1),
        Constraint::Length(below.len() as u16),
    ])
    .areas(frame.area());
    frame.render_widget(fitted(above, width), above_area);
    frame.render_widget(fitted(below, width), below_area);
    match &top.explanation {
        Some(open) => frame.render_widget(explanation(open, width), body),
        None => lists(frame, top, body),
    }
}

fn lists(frame: &mut Frame<'_>, top: &Top, area: Rect) {
    let status = &top.sample.status;
    let quarter = area.height / 4;
    let findings_height = match status.findings.len() {
        0 => 0,
        count => quarter.min(count as u16 + 1),
    };
    let [graph, workloads, open, recent] = Layout::vertical([
        Constraint::Length(quarter.min(9)),
        Constraint::Fill(1),
        Constraint::Length(findings_height),
        Constraint::Length(quarter),
    ])
    .areas(area);
    frame.render_widget(memory(top, area.width), graph);
    table::draw(frame, top, workloads);
    let title = match u64::from(findings_height.saturating_sub(1)) {
        shown if shown < status.open_findings => format!("Open findings: {shown} of {}", status.open_findings),
        _ => "Open findings".to_owned(),
    };
    frame.render_widget(pane(&title, status.findings.iter().map(finding).collect(), area.width), open);
    let verdicts = status.recent_verdicts.iter().map(verdict).collect();
    frame.render_widget(pane("Recent verdicts", verdicts, area.width), recent);
}

pub fn titled(title: &str, width: u16) -> Block<'static> {
    let title = cut(format!("{title} ").not_dim().bold(), width);
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title)
}

fn fitted(lines: Vec<Line<'_>>, width: u16) -> Paragraph<'_> {
    Paragraph::new(lines.into_iter().map(|line| cut(line, width)).collect::<Vec<_>>())
}

fn pane<'a>(title: &str, lines: Vec<Line<'a>>, width: u16) -> Paragraph<'a> {
    fitted(if lines.is_empty() { vec!["none".dim().into()] } else { lines }, width).block(titled(title, width))
}

fn header(top: &Top) -> Vec<Line<'_>> {
    if let Some(trouble) = &top.trouble {
        return vec![format!("Stale: {trouble}").red().bold().into()];
    }
    let status = &top.sample.status;
    let source = match status.source {
        Source::Ebpf => "eBPF",
        Source::Procfs => "procfs",
    };
    let mut lines = vec![Line::from(vec![
        "procwarden  ".bold(),
        status::health(status).fg(if status.healthy { Color::Green } else { Color::Red }),
        if status.dry_run && status.scopes.is_empty() { "  dry run" } else { "" }.yellow(),
        format!("  {source}  up {}", wording::span(status.uptime_ms)).into(),
        format!("  watching {}", wording::count(status.processes, "process")).into(),
    ])];
    if !status.scopes.is_empty() {
        let scopes = status.scopes.iter().map(|it| (&it.name, it.dry_run));
        lines.extend(wording::modes(scopes, status.dry_run).map(Line::from));
    }
    lines
}

fn footer(top: &Top, width: u16) -> Vec<Line<'_>> {
    if let Some(open) = &top.question {
        return question(open);
    }
    let (notice, style) = match &top.notice {
        None => ("", Style::new()),
        Some(Notice::Plain(text)) => (text.as_str(), Style::new().bold()),
        Some(Notice::Refusal(text)) => (text.as_str(), Style::new().red().bold()),
    };
    // A refusal ends in its cure, so it is not cut.
    let rows = textwrap::wrap(notice, usize::from(width)).into_iter().filter(|row| !row.is_empty());
    let keys = if top.explanation.is_some() { EXPLANATION_KEYS } else { LIST_KEYS };
    rows.map(|row| Line::styled(row, style)).chain([keys.dim().into()]).collect()
}

fn question(Question { workload, reply }: &Question) -> Vec<Line<'_>> {
    let owner = workload.owner.as_ref().map(|it| format!(", started by {}", wording::party(it))).unwrap_or_default();
    let holds = format!(
        "{}, {}{owner}",
        wording::count(workload.members.len() as u64, "process"),
        wording::or_unknown(workload.memory_bytes, wording::size)
    );
    let dry_run = if workload.dry_run { " In this dry run it is only logged." } else { "" };
    let keys = match reply {
        Reply::Awaited => "y reap  any other key leaves it",
        Reply::Yes => "Reaping it in a moment. Any key leaves it",
        Reply::YesAmongOtherInput => "Not taken: that y came among other input. Pause, then press y once",
    };
    // The id comes first, since a long name can be cut.
    let asked = format!("Reap {}, {}?{dry_run}", workload.id, workload.name);
    vec![asked.red().bold().into(), format!("{}: {holds}", wording::state(workload)).into(), keys.bold().into()]
}

fn memory(top: &Top, width: u16) -> Sparkline<'static> {
    let peak = top.memory.iter().copied().max().unwrap_or(0);
    let now = top.memory.front().copied().unwrap_or(0);
    Sparkline::default()
        .block(titled(&format!("Memory held: {}, peak {}", wording::size(now), wording::size(peak)), width))
        .data(top.memory.iter().copied())
        .max(peak.max(1))
        .direction(RenderDirection::RightToLeft)
        .cyan()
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

fn explanation(open: &Explaining, width: u16) -> Paragraph<'_> {
    Paragraph::new(open.text.as_str())
        .wrap(Wrap { trim: false })
        .scroll((open.scrolled, 0))
        .block(titled("Explanation", width))
}
