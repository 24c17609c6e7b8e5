// A row for each run, in plain elements, so that its name and its figures wrap where Plotly's would overprint.

function piece(className, from, to, style) {
  const node = span(className);
  Object.assign(node.style, { left: percent(from, 2), width: to == null ? "" : percent(to - from, 2) }, style);
  return node;
}

const barRow = (run, figures, ...pieces) =>
  el("div", { className: "bar" }, span("name", marked(run.place)), span("figures", figures), el("div", { className: "track" }, pieces));

// Bars from zero. `figure` gives a run's `median`, and its interval if it has one.
function bars(runs, figure, unit, remark) {
  const longest = Math.max(...runs.map(figure).map(({ median, high }) => high ?? median));
  return runs.map((run) => {
    const { median, low, high } = figure(run);
    return barRow(
      run,
      [span("soft", remark(run)), " ", runLink(run, el("b", {}, `${number(median)} ${unit}`))],
      piece("fill", 0, median / longest, { background: colour(run.place), opacity: shape(run.place).opacity }),
      high != null && piece("whisker", low / longest, high / longest),
    );
  });
}

// Samples by their distance from their run's median. Those past every whisker stand at the edge.
function spreadRows(runs) {
  const distance = (run, ms) => ms / run.ms.median - 1;
  const ends = runs.flatMap((run) => run.spread.box.map((ms) => distance(run, ms)));
  const [left, right] = [Math.min(-0.01, ...ends), Math.max(0.01, ...ends)];
  const rows = runs.map((run) => {
    const at = (ms) => Math.min(1, Math.max(0, (distance(run, ms) - left) / (right - left)));
    const [p1, q1, , q3, p99] = run.spread.box.map(at);
    const { dots } = run.spread;
    const dot = (ms, i) => piece("dot", at(ms), null, { background: colour(run.place), top: percent(((i * 0.618) % 1) * 0.8) });
    const figures = [span("soft", `median ${number(run.ms.median)}, p99 ${tail(run)} `), runLink(run, el("b", {}, `worst ${number(dots.at(-1))} ms`))];
    return barRow(run, figures, dots.map(dot), piece("whisker", p1, p99), piece("box", q1, q3));
  });
  return [rows, el("div", { className: "axis soft" }, span("", percent(left)), span("", "from the median"), span("", `+${percent(right)}`))];
}
