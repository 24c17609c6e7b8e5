// What speed costs in fidelity, what a rate costs in latency, and how quickly language models answer.
// A section with no data is left out.

const snr = (run) => run.fidelity?.snr_db != null;

function fidelityCard(runs) {
  const all = byWorkload(runs).flatMap(standing).sort((a, b) => a.ms.median - b.ms.median);
  const lossy = all.filter(snr).slice(0, MOST_ROWS);
  const float = (run) => all.find((each) => each !== run && each.place === run.place && each.workload.precision === "fp32");
  const shown = distinct([...lossy, ...lossy.map(float).filter(Boolean)]);
  const columns = [
    ["device and runtime", (run) => marked(run.place, `${run.place.label}, ${run.workload.precision}`)],
    [">ms", (run) => runLink(run, number(run.ms.median))],
    [">speed-up over fp32", (run) => (float(run) ? ratioText(run, float(run)) : "")],
    [">SNR dB", (run) => run.fidelity.snr_db.toFixed(1)],
    [">same top-1", (run) => percent(run.fidelity.top1_agreement)],
    [">accuracy", (run) => percent(run.accuracy?.top1)],
    [">in fp32", (run) => percent(float(run)?.accuracy?.top1)],
  ].filter(([, cell]) => lossy.some(cell));
  const { node, body, row } = table(columns.map(([heading]) => heading));
  body.append(...lossy.map((run) => row(columns.map(([, cell]) => cell(run)))));
  const { model, batch, sizes } = lossy[0].workload;
  const cautions = cautionNotes(lossy.map((run) => float(run) && pairOf(run, float(run))));
  const remarks = [...overflow(all.filter(snr), "slower results"), ...byWorkload(runs).flatMap(failureNotes), ...cautions, ...warningNotes(shown)];
  const doubts = distinct(lossy.flatMap((run) => run.warnings.filter(([code]) => code === "uncalibrated").map(([, message]) => message)));
  return card(`${model}, batch ${batch}`, sizes, notes(doubts.map((message) => span("warn", `Caution: ${message}.`))), fidelityChart(shown), node, notes(remarks));
}

function fidelity(runs) {
  const twins = groups(byAge(runs).current, ([run]) => run.twins).filter((each) => each.flatMap(standing).some(snr));
  return cards(twins.map((each) => each.flat()), 4, fidelityCard);
}

function loadCard(workloads) {
  const newest = workloads.flatMap((each) => newestBy(each.filter((run) => run.load), (run) => run.place));
  const setup = ({ place, workload, load }) => `${place.label}, batch ${workload.batch}, ${plural(load.streams, "stream")}`;
  const runs = newest.sort((a, b) => naturally(setup(a), setup(b)) || a.load.rate_per_s - b.load.rate_per_s);
  // Where the queue only grows, the latency tells how long the run was and no more.
  const steady = ({ load }) => load.utilization < 1;
  const series = groups(runs.filter((run) => steady(run) && run.load.p99_ms != null), setup);
  // One device's lines differ in batch and streams too, so here a shape stands for all of that.
  const setups = ({ place }) => distinct(runs.filter((run) => run.place.device === place.device).map(setup));
  const look = (run) => SHAPES[setups(run).indexOf(setup(run)) % SHAPES.length];
  const { node, body, row } = table(["device and runtime", ">requests/s", ">p50 ms", ">p99 ms", ">utilization"]);
  function build(run) {
    const times = steady(run) ? [run.load.p50, run.load.p99] : ["", span("bad", "overloaded")];
    const name = [setup(run), run.workload.search && span("soft", `, ${run.workload.traffic}`)];
    return row([marked(run.place, name, look(run).glyph), runLink(run, number(run.load.rate_per_s)), ...times, percent(run.load.utilization, 0)]);
  }
  const failed = workloads.flatMap(failures).slice(0, MOST_ROWS).map((run) => failure(run, `${run.place.label}, batch ${run.workload.batch}, ${run.workload.traffic}`));
  const { model, batch, precision, sizes } = workloads[0][0].workload;
  return card(
    model,
    `${precision}, ${sizes} at batch ${batch}`,
    series.length > 0 && loadChart(series.slice(0, MOST_ROWS), look),
    runs.length > 0 && [node, paged(body, runs, 8, build)],
    notes([...overflow(series, "lines"), ...failed, ...warningNotes(runs)]),
  );
}

const underLoad = (runs) => cards(groups(byAge(runs, true).current, ([run]) => run.served), 4, loadCard);

function tokensCard(runs) {
  const all = standing(runs).filter((run) => run.tokens).sort((a, b) => b.tokens.tokens_per_s - a.tokens.tokens_per_s);
  const shown = all.slice(0, MOST_ROWS);
  const prompt = ({ tokens }) => `first token in ${number(tokens.first_token_ms)} ms, ${number(tokens.prompt_tokens_per_s)} prompt tokens/s`;
  return workloadCard(
    runs[0].workload,
    bars(shown, ({ tokens }) => ({ median: tokens.tokens_per_s }), "tokens/s", prompt),
    notes([...overflow(all, "slower results"), ...failureNotes(runs), ...allowanceNotes(shown), ...warningNotes(shown)]),
  );
}

const tokens = (runs) => cards(byAge(runs).current.filter((each) => standing(each).some((run) => run.tokens)), 4, tokensCard);
