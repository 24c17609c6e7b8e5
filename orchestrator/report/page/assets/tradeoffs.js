// What speed costs in fidelity, and how quickly language models answer. A section with no data is left out.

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
  return card(`${model}, batch ${batch}`, sizes, fidelityChart(shown), node, notes(remarks));
}

function fidelity(runs) {
  const twins = groups(byAge(runs).current, ([run]) => run.twins).filter((each) => each.flatMap(standing).some(snr));
  return cards(twins.map((each) => each.flat()), 4, fidelityCard);
}

function tokensCard(runs) {
  const all = standing(runs).filter((run) => run.tokens).sort((a, b) => b.tokens.tokens_per_s - a.tokens.tokens_per_s);
  const shown = all.slice(0, MOST_ROWS);
  const prompt = ({ tokens }) => `first token in ${number(tokens.first_token_ms)} ms, ${number(tokens.prompt_tokens_per_s)} prompt tokens/s`;
  return workloadCard(
    runs[0].workload,
    bars(shown, ({ tokens }) => ({ median: tokens.tokens_per_s }), "tokens/s", prompt),
    notes([...overflow(all, "slower results"), ...failureNotes(runs), ...warningNotes(shown)]),
  );
}

const tokens = (runs) => cards(byAge(runs).current.filter((each) => standing(each).some((run) => run.tokens)), 4, tokensCard);
