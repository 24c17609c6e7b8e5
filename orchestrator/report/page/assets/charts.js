// Everything that speaks to Plotly.

// Plotly reads its labels as a subset of HTML, links included. Every name goes through this, and none goes
// into a template, where %{...} would be read too.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function shorten(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  return `${letters.slice(0, length / 2).join("")}…${letters.slice(1 - length / 2).join("")}`;
}

// A device has a colour, and a runtime with its schedule has a shape, whatever the filters.
const COLOURS = ["#3574d4", "#e2762b", "#1f9e78", "#9a5fd0", "#d4508a", "#2aa5c0", "#a89018", "#7b8698"];
const SHAPES = [
  { glyph: "●", symbol: "circle", dash: "solid", opacity: 1 },
  { glyph: "◆", symbol: "diamond", dash: "dot", opacity: 0.55 },
  { glyph: "■", symbol: "square", dash: "dash", opacity: 0.35 },
  { glyph: "▲", symbol: "triangle-up", dash: "dashdot", opacity: 0.75 },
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
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }]);
  return node;
}

function draw(node) {
  if (!undrawn.has(node)) return;
  const config = { displayModeBar: false, responsive: true, typesetMath: false, showTips: false };
  Plotly.newPlot(node, ...undrawn.get(node), config);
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
    shorten(run.place.label, 60),
    `run ${run.id}, batch ${run.workload.batch}, ${localTime(run.time)}`,
    `median ${number(run.ms.median)} ms (${interval(run.ms)})`,
    `p99 ${number(run.ms.p99)} ms, ${number(run.rate.median)} items/s`,
    shorten(run.warnings.map(([code]) => code).join(", "), 60),
  ];
  return parts.filter(Boolean).map(plain).join("<br>");
}

const whiskers = (figures, color) => ({
  type: "data",
  array: figures.map(({ median, high }) => high - median),
  arrayminus: figures.map(({ median, low }) => median - low),
  thickness: 1.2,
  width: 3,
  color,
});

// A row for each run, with its name and its figures above the marks, where long names have room.
function rowChart(runs, traces, figures, xaxis) {
  const label = (y, x, xanchor, text) => ({
    text, x, xanchor, y, xref: "paper", yanchor: "bottom", yshift: 7, showarrow: false, borderpad: 0,
    bgcolor: theme("card"), font: { size: 12, color: theme("ink") },
  });
  const rows = Math.max(2, runs.length); // Plotly drops a hover label that is taller than its chart
  return chart(42 * rows + 44, traces, {
    annotations: runs.flatMap((run, y) => [
      label(y, 0, "left", plain(shorten(run.place.label, 28))),
      label(y, 1, "right", figures(run)),
    ]),
    xaxis,
    yaxis: { visible: false, fixedrange: true, range: [rows - 0.7, -0.7] },
  });
}

function barChart(runs, remark) {
  const bars = {
    type: "bar",
    orientation: "h",
    x: runs.map((run) => run.ms.median),
    y: runs.map((_, y) => y),
    width: 0.3,
    marker: { color: runs.map((run) => colour(run.place)), opacity: runs.map((run) => shape(run.place).opacity) },
    error_x: whiskers(runs.map((run) => run.ms), theme("ink")),
    hovertext: runs.map(hover),
    hoverinfo: "text",
  };
  const figures = (run) => `${plain(remark(run))}  <b>${number(run.ms.median)} ms</b>`;
  return rowChart(runs, [bars], figures, { title: titled("ms per batch"), rangemode: "tozero", fixedrange: true });
}

function spreadChart(runs) {
  const traces = runs.flatMap((run, y) => {
    const percent = (ms) => 100 * (ms / run.ms.median - 1);
    const [lowerfence, q1, median, q3, upperfence] = run.spread.box.map((ms) => [percent(ms)]);
    const { dots } = run.spread;
    return [
      {
        type: "scatter", mode: "markers", x: dots.map(percent),
        y: dots.map((_, i) => y + 0.26 * (((i * 0.618) % 1) - 0.5)),
        marker: { color: colour(run.place), size: 3.5, opacity: 0.5 },
        hovertext: dots.map((ms) => `${number(ms)} ms`), hoverinfo: "text",
      },
      {
        type: "box", orientation: "h", y: [y], lowerfence, q1, median, q3, upperfence, width: 0.3,
        line: { color: theme("ink"), width: 1 }, fillcolor: "transparent", hoverinfo: "skip",
      },
    ];
  });
  const figures = (run) => `median ${number(run.ms.median)}  <b>p99 ${number(run.ms.p99)} ms</b>`;
  return rowChart(runs, traces, figures, { title: titled("distance from the run's median"), ticksuffix: "%" });
}

// One line for each list of runs. `y` gives a run's figure with its interval.
function lines(series, x, y) {
  return series.map((runs) => ({
    type: "scatter",
    mode: "lines+markers",
    x: runs.map(x),
    y: runs.map((run) => y(run).median),
    error_y: runs.length <= 60 ? whiskers(runs.map(y), colour(runs[0].place)) : { visible: false },
    line: { color: colour(runs[0].place), dash: shape(runs[0].place).dash, width: 1.6 },
    marker: { symbol: shape(runs[0].place).symbol, size: runs.length <= 60 ? 7 : 3 },
    hovertext: runs.map(hover),
    hoverinfo: "text",
  }));
}

// The axis starts at zero, unless the greatest value is over `linearUpTo` times the least.
function lineChart(traces, title, linearUpTo, xaxis) {
  const values = traces.flatMap((trace) => trace.y);
  const spread = Math.max(...values) / Math.min(...values);
  const dtick = spread > 1000 ? 1 : spread > 8 ? "D2" : "D1";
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

function historyChart(series, changed) {
  const when = (run) => localTime(run.time, 23);
  const colours = changed.map((run) => theme(run.change.slower ? "bad" : "good"));
  const rings = {
    type: "scatter",
    mode: "markers+text",
    x: changed.map(when),
    y: changed.map((run) => run.ms.median),
    marker: { symbol: "circle-open", size: 16, color: colours, line: { width: 2 } },
    text: changed.map((run) => `<b>${plain(run.change.size)}</b>`),
    textposition: "top center",
    textfont: { color: colours },
    cliponaxis: false,
    hoverinfo: "skip",
  };
  const traces = lines(series, when, (run) => run.ms);
  return lineChart(changed.length ? [...traces, rings] : traces, "ms per batch", 3, { type: "date" });
}
