// The surveys: reading them by run and step, and cutting them.

const surveySteps = choice => DATA.surveys.groups[choice.group].steps;
const surveyedLayers = () => distinct((DATA.surveys?.frames ?? []).map(frame => frame.name));
const frameOf = layer => DATA.surveys.frames[layer.frame];
const total = values => values.reduce((a, b) => a + b, 0);

// A choice's surveys at the nth of its steps, each with its seed's name. A saved survey has no step.
function readSurveys(choice, n) {
  const { steps, count, held, seeds } = DATA.surveys.groups[choice.group],
    step = hasRuns() ? steps[n] : undefined,
    when = step === undefined ? "" : ` at step ${whole(step)}`;
  const all = choice.seeds.map(({ name, seed }) => ({ name, survey: seeds[seed][n] }));
  const cause = !count
    ? "none was recorded"
    : held
      ? "it was skipped, or the run has no such record"
      : "the surveys are too large for the page. Survey fewer layers, or make a page of fewer runs";
  const found = all.filter(seed => seed.survey);
  return {
    step,
    name: choice.name + when,
    seeds: found,
    gaps: all.filter(seed => !seed.survey).map(({ name }) => `${name} has no survey${when}: ${cause}.`),
    thinning: held > 0 && held < count && `The page holds ${held} of the ${whole(count)} surveys of ${choice.name}.`,
    notes: found.flatMap(({ survey }) => DATA.surveys.notes[survey.notes]),
  };
}

const surveysAt = (choice, step) => readSurveys(choice, nearest(surveySteps(choice), step));
const surveysOver = choice => range(surveySteps(choice).length || 1).map(n => readSurveys(choice, n));
const layerOf = (survey, name) => survey.layers.find(layer => frameOf(layer).name === name);

// A layer's irreps in their usual order, each with where its copies lie among the layer's values.
function irrepsOf(layer) {
  const { order, labels, dims, copies, shares } = frameOf(layer),
    starts = [0];
  for (const count of copies) starts.push(starts.at(-1) + count);
  return order.map(i => ({ i, label: labels[i], dim: dims[i], count: copies[i], share: shares[i], start: starts[i] }));
}

// What a cut keeps or drops whole, by descending value, with the channels up to it and the squared error from it on.
function rankedCopies(survey) {
  const units = survey.layers.flatMap((layer, n) => {
    const { dims, copies, steps, shares } = frameOf(layer);
    let start = 0;
    return copies.flatMap((count, irrep) => {
      const size = dims[irrep] * steps[irrep] * shares[irrep],
        values = layer.balanced.subarray(start, (start += count));
      return range(size ? count / steps[irrep] : 0).map(k => {
        const value = values[k * steps[irrep]];
        return { n, irrep, size, value, cost: layer.coherence * value ** 2 * size };
      });
    });
  });
  units.sort((a, b) => b.value - a.value);
  units.reduce((sum, unit) => (unit.channels = sum + unit.size), 0);
  units.reduceRight((sum, unit) => (unit.rest = sum + unit.cost), 0);
  return units;
}

// `Survey.cut(keep=percent / 100)`, or nothing where every value is zero.
function cutOf(survey, percent) {
  const units = (survey.units ??= rankedCopies(survey)),
    all = units.at(-1).channels;
  if (!units[0].value) return null;
  const first = units.findIndex(unit => unit.channels > (percent / 100) * all + 1e-9),
    count = first < 0 ? units.length : first;
  const copies = () => {
    const frames = survey.layers.map(frameOf),
      kept = frames.map(frame => frame.copies.map(() => 0));
    for (const { n, irrep } of units.slice(0, count)) kept[n][irrep] += frames[n].steps[irrep];
    return frames.map(({ shares, partners }, n) => kept[n].map((own, i) => (shares[i] ? own : kept[n][partners[i]])));
  };
  return { channels: units[count - 1]?.channels ?? 0, all, error: Math.sqrt(units[count]?.rest ?? 0), copies };
}

// As a `LayerCut` prints.
function inWords({ labels, order, steps, terms, separator }, copies) {
  const words = terms.length
    ? terms
        .map(([label, term]) => [labels.indexOf(label), term])
        .filter(([i]) => copies[i])
        .map(([i, term]) => term.replaceAll("{}", copies[i] / steps[i]))
    : order.filter(i => copies[i]).map(i => `${copies[i]}x${labels[i]}`);
  return words.join(terms.length ? separator : " + ") || "nothing";
}
