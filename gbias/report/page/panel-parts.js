// What the panels share: their columns, their notes, and some parts of their charts.

const DASHES = ["solid", "dash", "dashdot"],
  FEW_TENSORS = 50,
  FEW_IRREPS = 20,
  MOST_NOTES = 6;
const TENSOR = ["Tensor", "text"],
  STEP = ["Step", "count"],
  RUN = ["Run", "text"],
  IRREP = ["Irrep", "text"];
const DIMENSION = ["Dimension", "count", "Each of the irrep's singular values occurs this many times"];
const SHARE = ["Share", "share", "Of the energy, norm(2)², as a mean over the samples and seeds"];
const CHANCE_SHARE = ["Chance", "share", "The share that Gaussian noise has"];
const RANK = ["Effective rank", "figure", "The median over the samples, and the mean of that over the seeds"];
const CHANCE_RANK = ["Chance", "figure", "The effective rank of Gaussian noise in the same space"];
const APART = ["Seeds apart", "text", "Whether every seed of the one lies beyond every seed of the other"];
const GAP = ["Missing", "text"];
const MARKS = ["Marks", "text", "Whether the layer's space is assumed, and whether its output moves as that says"];

const wholeRuns = () => DATA.choices.filter(choice => choice.isWhole);
const depthText = depth => `depth ${depth} (p = ${depth > 2 ? `2/${depth}` : 2 / depth})`;
const seedsText = ({ name, seeds }) => (seeds.length > 1 ? `${name} (${seeds.length} seeds)` : name);
const rowCount = (view, few) => (view.rows === "all" ? Infinity : few);
const irrepsText = (shown, all, which) =>
  shown < all ? `The chart shows the ${whole(shown)} of ${whole(all)} irreps ${which}.` : "";
const tensorsText = (shown, all, which) =>
  shown < all ? `The chart shows the ${shown} of ${whole(all)} tensors ${which}. Set Rows to see all.` : "";
const fewer = notes =>
  notes.length > MOST_NOTES
    ? [...notes.slice(0, MOST_NOTES - 1), `The table has ${whole(notes.length - MOST_NOTES + 1)} more.`]
    : notes;
const tensorsOf = view => DATA.tensors.filter(tensor => view.section === "all" || tensor.section === view.section);
const occurs = (readings, i) => readings.some(reading => reading.seeds.length && !reading.lacks(i));
const hasRuns = () => DATA.tensors.length > 0;
const hasSurveys = () => Boolean(DATA.surveys);
const hasLayers = () => DATA.tensors.length > 1;

function areApart(ours, theirs) {
  if (ours.filter(isNumber).length < 2 || theirs.filter(isNumber).length < 2) return "";
  return least(ours) > most(theirs) || most(ours) < least(theirs) ? "yes" : "no";
}

// Each reason once, with its tensors or its steps.
function gapsOf(readings) {
  const found = new Map();
  for (const reading of readings) {
    for (const { name, gap } of reading.all.filter(seed => seed.gap)) {
      const key = `${name}\n${gap}`,
        entry = found.get(key) ?? found.set(key, { name, gap, tensors: new Set(), steps: new Set() }).get(key);
      entry.tensors.add(reading.tensor.name);
      entry.steps.add(reading.step);
    }
  }
  return fewer(
    [...found.values()].map(({ name, gap, tensors, steps }) => {
      const when = gap.startsWith("this run")
        ? ""
        : ` at step${steps.size > 1 ? "s" : ""} ${listed([...steps].sort((a, b) => a - b).map(whole), 5)}`;
      return `${name} has no figures for ${listed([...tensors], 2)}${when}: ${gap}.`;
    }),
  );
}

// Each mark once, with its runs and tensors.
function marksOf(readings) {
  const all = readings.map(reading => reading.marks);
  return distinct(all.filter(Boolean)).map(marks => {
    const some = readings.filter((_, n) => all[n] === marks);
    const [tensors, runs] = ["tensor", "choice"].map(key => distinct(some.map(reading => reading[key].name)));
    return `Marked “${marks}” in ${runs.join(" and ")}: ${listed(tensors, 3)}.`;
  });
}

const marked = reading => reading.tensor.name + (reading.marks && ` (${reading.marks})`);
const remarksOn = readings => ({ gaps: gapsOf(readings), marks: marksOf(readings) });

function thinning(tensor, choice) {
  const held = tensor.steps[choice.group].length,
    records = most(choice.seeds.map(seed => seed.run.records));
  return held < records
    ? `The page holds ${whole(held)} of the ${whole(records)} steps of ${choice.name} for this.`
    : "";
}

function irrepsHeld(readings) {
  const { tensor, facts } = readings.find(({ tensor, facts }) => facts?.irrepCount > tensor.labels.length) ?? {};
  return tensor
    ? `The page holds ${whole(tensor.labels.length)} leading irreps of ${whole(facts.irrepCount)} for ${readings.some(other => other.tensor !== tensor) ? "some tensors" : "this tensor"}.`
    : "";
}

function mixedSpaces(readings) {
  const spaces = distinct(readings.flatMap(reading => reading.seeds.map(seed => seed.facts.space)));
  return spaces.length > 1
    ? `These are in different spaces, where figures and irreps need not mean the same: ${spaces.slice(0, 4).join("; ")}.`
    : "";
}

function stepAxis(view, steps) {
  const [first, last] = [least(steps), most(steps)],
    pad = (last - first) / 50 || 1;
  const ends = view.zoom ?? [first - pad, last + pad];
  return {
    title: "training step",
    range: [...ends],
    fixedrange: false,
    tickformat: ",d",
    ...(ends[1] - ends[0] < 8 && { dtick: 1 }),
  };
}

const rule = (x, theme) => ({
  type: "line",
  x0: x,
  x1: x,
  yref: "paper",
  y0: 0,
  y1: 1,
  line: { color: theme.grey, width: 1 },
});
const stepMark = (step, { theme, isExport }) => (isExport ? [] : [rule(step, theme)]);

// Each tensor's readings on the two sides of the comparison.
function pairsOf(view, tensors = tensorsOf(view)) {
  const pairs = tensors.map(tensor => [
    Reading.at(tensor, view.run, view.step),
    Reading.at(tensor, view.against, view.since),
  ]);
  const [ours, theirs] = pairs.at(-1),
    odd = pairs.find(([a, b]) => a.step !== ours.step || b.step !== theirs.step);
  const notes = [
    ours.name === theirs.name && "Both sides are the same. Choose another run or step under Against.",
    odd &&
      `The page holds more steps of ${odd[0].tensor.name}, for which this is step ${whole(odd[0].step)} against ${whole(odd[1].step)}.`,
    pairs.map(mixedSpaces).find(Boolean),
  ];
  return {
    pairs,
    names: [ours.name, theirs.name],
    context: `${ours.name}, against ${theirs.name}`,
    remarks: remarksOn(pairs.flat()),
    notes,
  };
}

// Dots in named rows, each with the range of its seeds. A side is { name, values, lows, highs }.
function dotChart(view, frame, names, sides, chance, row, title) {
  const y = range(names.length),
    { theme } = frame;
  const dots = sides.map(({ name, values, lows, highs }, n) => {
    const { group } = n ? view.against : view.run,
      color = n && group === view.run.group ? theme.grey : colourOf(group, theme);
    const shift = lows.some((low, i) => low < highs[i]) ? 0.18 * (2 * n - 1) : 0;
    const error_x = {
      array: highs.map((high, i) => high - values[i]),
      arrayminus: lows.map((low, i) => values[i] - low),
      color,
      width: 0,
      thickness: 1.5,
    };
    return {
      x: values,
      y: y.map(i => i + shift),
      name,
      mode: "markers",
      marker: { color, size: 7, symbol: n ? "circle-open" : "circle" },
      error_x,
      row,
    };
  });
  const marker = { symbol: "line-ns-open", size: 11, color: theme.ink, line: { width: 1.5 } };
  const traces = [...dots, ...(chance ? [{ x: chance, y, name: "chance", mode: "markers", marker }] : [])];
  return {
    traces,
    x: { title, tickformat: ",~%" },
    y: { ...namesDown(names, frame), showgrid: true },
    height: Math.max(ROW * names.length, 60),
    isDown: true,
  };
}

const CHANGE_COLUMNS = [
  IRREP,
  DIMENSION,
  SHARE,
  ["Against", "share"],
  ["Change", "points"],
  ["Size", "share", "The change, without its sign"],
  APART,
  CHANCE_SHARE,
  MARKS,
  GAP,
];

function changeRow([ours, theirs], i) {
  const { labels, dims } = ours.tensor,
    change = ours.energy[i] - theirs.energy[i];
  const apart = areApart(ours.energies(i), theirs.energies(i));
  return [
    labels[i],
    dims[i],
    ours.energy[i],
    theirs.energy[i],
    change,
    Math.abs(change),
    apart,
    ours.chanceEnergy[i],
    ours.marks,
    ours.gap || theirs.gap,
  ];
}
