// Everything that speaks to Plotly.

// Plotly reads its labels as a subset of HTML, links included. Every name goes through this, and none goes
// into a template, where %{...} would be read too.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// A name is never cut, since two may differ anywhere. In a hover label, it goes on in the next line.
const folded = (text) => (text.match(/.{1,44}/gsu) ?? []).map(plain).join("<br>");

// A device has a colour, and a runtime with its schedule has a shape, whatever the filters.
const COLOURS = ["#3574d4", "#e2762b", "#1f9e78", "#9a5fd0", "#d4508a", "#2aa5c0", "#a89018", "#7b8698"];
const SHAPES = [
  { glyph: "●", symbol: "circle", dash: "solid", opacity: 1 },
  { glyph: "◆", symbol: "diamond", dash: "dot", opacity: 0.55 },
  { glyph: "■", symbol: "square", dash: "dash", opacity: 0.35 },
  { glyph: "▲", symbol: "triangle-up", dash: "dashdot", opacity: 0.75 },
  { glyph: "▼", symbol: "triangle-down", dash: "longdash", opacity: 0.45 },
  { glyph: "★", symbol: "star", dash: "longdashdot", opacity: 0.85 },
];
const DEVICES = distinct(data.places.map((place) => place.device)).sort(naturally);
const WAYS = distinct(data.places.map((place) => place.way));
const colour = (place) => COLOURS[DEVICES.indexOf(place.device) % COLOURS.length];
const shape = (place) => SHAPES[WAYS.indexOf(place.way) % SHAPES.length];
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function marked(place, label = place.label, glyph = shape(place).glyph) {
  const mark = span("mark", glyph);
  mark.style.color = colour(place);
  return span("", mark, ...[label].flat());
}

// Drawing is the page's main cost, so a chart waits until it comes near the view, or the page is printed.
const undrawn = new Map();
const nearView = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && draw(target)),
  { rootMargin: "200px" },
);
addEventListener("beforeprint", () => [...undrawn.keys()].forEach(draw));

function chart(height, traces, layout) {
  const node = el("div", { className: "chart" });
  node.style.height = `${height}px`;
  const axis = { gridcolor: theme("rule"), zeroline: false, automargin: true, exponentformat: "none" };
  nearView.observe(node);
  undrawn.set(node, [traces, {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: theme("soft") },
    hoverlabel: { bgcolor: theme("card"), bordercolor: theme("soft"), font: { color: theme("ink") }, align: "left" },
    hovermode: "closest",
    showlegend: false,
    margin: { l: 4, r: 4, t: 6, b: 36 },
    ...layout,
    xaxis: { ...axis, ticklabelstandoff: 8, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }]);
  return node;
}

function draw(node) {
  if (!undrawn.has(node)) return;
  const config = { displayModeBar: false, responsive: true, typesetMath: false, showTips: false };
  Plotly.newPlot(node, ...undrawn.get(node), config);
  node.on("plotly_click", ({ points: [{ customdata }] }) => customdata && runLink({ key: customdata }).click());
  undrawn.delete(node);
  nearView.unobserve(node);
}

function forgetCharts() {
  for (const node of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(node);
  undrawn.clear();
  nearView.disconnect();
}

const titled = (text) => ({ text, standoff: 6, font: { size: 11 } });

function hover(run) {
  const parts = [
    run.place.label,
    `run ${run.id}, ${run.workload.precision}, batch ${run.workload.batch}, ${day(run)}`,
    run.workload.traffic,
    run.load ? run.quality.load : `median ${number(run.ms.median)} ms (${interval(run.ms)})`,
    run.rate && `p99 ${tail(run)}, ${number(run.rate.median)} items/s`,
    run.warnings.map(([code]) => code).join(", "),
  ];
  return parts.filter(Boolean).map(folded).join("<br>");
}

const whiskers = (figures, color) => ({
  type: "data",
  array: figures.map(({ median, high }) => high - median),
  arrayminus: figures.map(({ median, low }) => median - low),
  thickness: 1.2,
  width: 3,
  color,
});

// One line for each list of runs. `y` gives a run's figure with its interval, and `look` its shape.
function lines(series, x, y, look = (run) => shape(run.place)) {
  return series.map((runs) => ({
    type: "scatter",
    mode: "lines+markers",
    x: runs.map(x),
    y: runs.map((run) => y(run).median),
    error_y: runs.length <= 60 ? whiskers(runs.map(y), colour(runs[0].place)) : { visible: false },
    line: { color: colour(runs[0].place), dash: look(runs[0]).dash, width: 1.6 },
    marker: { symbol: look(runs[0]).symbol, size: runs.length <= 60 ? 7 : 3 },
    customdata: runs.map((run) => run.key),
    hovertext: runs.map(hover),
    hoverinfo: "text",
  }));
}

// The axis starts at zero, unless the greatest value is over `linearUpTo` times the least.
function lineChart(traces, title, linearUpTo, xaxis) {
  const values = traces.flatMap((trace) => trace.y);
  const spread = Math.max(...values) / Math.min(...values);
  const dtick = spread > 100 ? 1 : "D2";
  const yaxis = spread > linearUpTo
    ? { type: "log", dtick, minorloglabels: "complete", title: titled(`${title}, log scale`) }
    : { rangemode: "tozero", title: titled(title) };
  return chart(250, traces, { xaxis, yaxis, margin: { l: 52, r: 16, t: 16, b: 36 } });
}

function batchChart(series, y, title, linearUpTo) {
  const batch = (run) => run.workload.batch;
  const tickvals = distinct(series.flat().map(batch));
  const xaxis = { type: "log", tickvals, ticktext: tickvals.map(String), title: titled("batch size") };
  return lineChart(lines(series, batch, y), title, linearUpTo, xaxis);
}

function loadChart(series, look) {
  const p99 = ({ load }) => ({ median: load.p99_ms, low: load.p99_ci_low_ms, high: load.p99_ci_high_ms });
  const traces = lines(series, (run) => run.load.rate_per_s, p99, look);
  return lineChart(traces, "p99 ms", 12, { rangemode: "tozero", title: titled("requests a second") });
}

function historyChart(series, changed) {
  const when = (run) => localTime(run.time, 23);
  const colours = changed.map((run) => theme(run.change.slower ? "bad" : "good"));
  const rings = {
    type: "scatter",
    mode: "markers",
    x: changed.map(when),
    y: changed.map((run) => run.ms.median),
    marker: { symbol: "circle-open", size: 16, color: colours, line: { width: 2 } },
    cliponaxis: false,
    hoverinfo: "skip",
  };
  const traces = lines(series, when, (run) => run.ms);
  return lineChart(changed.length ? [...traces, rings] : traces, series[0][0].load ? "ms per request" : "ms per batch", 3, { type: "date", nticks: 5 });
}

// A point for each run that has a fidelity. The others, which are the float ones, stand as upright lines.
function fidelityChart(runs) {
  const points = lines(runs.filter(snr).map((run) => [run]), (run) => run.ms.median, (run) => ({ median: run.fidelity.snr_db }));
  const upright = ({ ms, place }) => ({
    type: "line", x0: ms.median, x1: ms.median, yref: "paper", y0: 0, y1: 1,
    line: { color: colour(place), dash: shape(place).dash, width: 1.6 },
  });
  const times = runs.map((run) => run.ms.median);
  const levels = points.flatMap((trace) => trace.y);
  return chart(220, points.map((trace) => ({ ...trace, error_y: { visible: false }, marker: { ...trace.marker, size: 11 } })), {
    shapes: runs.filter((run) => !snr(run)).map(upright),
    xaxis: { title: titled("ms per batch"), range: [0, 1.06 * Math.max(...times)] },
    yaxis: { title: titled("SNR, dB"), range: [1.2 * Math.min(0, ...levels), 1.2 * Math.max(10, ...levels)] },
    margin: { l: 52, r: 16, t: 16, b: 36 },
  });
}
