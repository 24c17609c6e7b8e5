// Batch sizes, samples and history.

function bestTable(series, label) {
  const known = ([field]) => series.flat().some((run) => run[field]);
  const yields = [["perWatt", ">most items/s per watt"], ["perPrice", ">most items/s per unit of price"]].filter(known);
  const headings = ["device and runtime", ">lowest latency", ">highest throughput", ">p99 at that batch"];
  const { node, body, row } = table([...headings, ...yields.map(([, heading]) => heading)]);
  const at = (run, text) => [text, span("soft", ` at batch ${run.workload.batch}`)];
  for (const runs of series) {
    const quickest = least(runs, (run) => run.ms.median);
    const busiest = least(runs, (run) => -run.rate.median);
    function most([field]) {
      const run = least(runs, (each) => -(each[field] ?? 0));
      return run[field] ? at(run, number(run[field])) : span("soft", "unknown");
    }
    body.append(row([
      label(runs),
      at(quickest, `${number(quickest.ms.median)} ms`),
      at(busiest, `${number(busiest.rate.median)} items/s`),
      tail(busiest),
      ...yields.map(most),
    ]));
  }
  return node;
}

const swept = (runs) => runs.some((run) => run.workload !== runs[0].workload);

function batchCard(family) {
  const runs = family.flatMap(standing);
  const failed = family.flatMap(failures).slice(0, MOST_ROWS).map((run) => failure(run, `Batch ${run.workload.batch} on ${run.place.label}`));
  // A device's name may have stood for other hardware when some batch size last ran.
  const all = groups(runs, (run) => `${data.places.indexOf(run.place)} ${run.worker?.summary}`);
  const peak = (each) => Math.max(...each.map((run) => run.rate.median));
  const series = all.sort((a, b) => peak(b) - peak(a)).slice(0, MOST_ROWS);
  function label([{ place, worker }]) {
    const shared = all.filter(([run]) => run.place === place).length > 1;
    return marked(place, shared ? `${place.label} (${worker?.summary ?? "unknown hardware"})` : place.label);
  }
  const { model, batch, detail } = runs[0].workload;
  return card(
    model,
    `${detail} at batch ${batch}`,
    swept(runs) && el(
      "div",
      { className: "pair" },
      batchChart(series, (run) => run.ms, "ms per batch", 12),
      batchChart(series, (run) => run.rate, "items per second", 50),
    ),
    bestTable(series, label),
    notes([...failed, ...(swept(runs) ? overflow(all, "slower lines") : [span("soft", "For curves, submit it with --batch 1,8,16.")])]),
  );
}

function batchSizes(runs) {
  const families = groups(byAge(runs).current, ([run]) => run.workload.family).filter((each) => each.flat().some((run) => run.ms));
  return cards(families.sort((a, b) => swept(b.flat()) - swept(a.flat())), 3, batchCard, NO_RESULT);
}

function spreadCard(runs) {
  const sampled = runs.filter((run) => run.spread);
  const absent = runs.filter((run) => !run.spread).map((run) => run.id);
  return workloadCard(
    runs[0].workload,
    sampled.length > 0 && spreadRows(sampled.slice(0, MOST_ROWS)),
    notes([
      ...overflow(sampled, "slower results"),
      ...(absent.length ? [`This page does not hold the samples of run ${absent.join(", ")}.`] : []),
    ]),
  );
}

const spreads = (runs) => cards(byAge(runs).current.map(standing).filter((each) => each.length), 3, spreadCard, NO_RESULT);

function changeNote(run) {
  const { change } = run;
  return [
    marked(run.place, el("b", { className: change.slower ? "bad" : "good" }, change.size)),
    ` ${run.place.label}, from `, runLink(run), ` on ${localTime(run.time)}. `,
    span("soft", change.what.length ? `What changed: ${change.what.join("; ")}.` : "Nothing that orch records changed."),
  ];
}

function historyCard(all) {
  const series = all.slice(0, MOST_ROWS);
  const changed = series.flat().filter((run) => run.change).sort((a, b) => a.index - b.index);
  const list = notes(overflow(all, "lines"));
  const more = paged(list, changed, 5, (run) => el("li", {}, changeNote(run)));
  return workloadCard(
    least(series.flat(), (run) => run.index).workload,
    historyChart(series, changed),
    el("div", { className: "legend" }, series.map(([run]) => marked(run.place))),
    list,
    more,
  );
}

function timeline(runs) {
  const lineages = groups(runs.filter((run) => run.ms), (run) => run.lineage).sort(([a], [b]) => a.workload.order - b.workload.order);
  const repeated = (each) => groups(each.reverse(), (run) => run.series).filter((line) => line.length > 1);
  const changed = (series) => series.flat().some((run) => run.change);
  const workloads = lineages.map(repeated).filter((series) => series.length);
  workloads.sort((a, b) => changed(b) - changed(a));
  return cards(workloads, 4, historyCard, "Nothing here has been measured twice yet.");
}
