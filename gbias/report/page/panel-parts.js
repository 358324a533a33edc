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
const shownRuns = view => [...wholeRuns(), ...(view.run.isWhole ? [] : [view.run])];
const seedsText = ({ name, seeds }) => (seeds.length > 1 ? `${name} (${seeds.length} seeds)` : name);
const rowCount = (view, few) => (view.rows === "all" ? Infinity : few);
const irrepsText = (shown, all, which) =>
  shown < all ? `The chart shows the ${whole(shown)} of ${whole(all)} irreps ${which}.` : "";
const tensorsText = (shown, all, which) =>
  shown < all ? `The chart shows the ${shown} of ${whole(all)} tensors ${which}.` : "";
const fewer = notes =>
  notes.length > MOST_NOTES
    ? [...notes.slice(0, MOST_NOTES - 1), `The table has ${whole(notes.length - MOST_NOTES + 1)} more.`]
    : notes;
const tensorsOf = view => DATA.tensors.filter(tensor => view.section === "all" || tensor.section === view.section);
const occurs = (readings, i) => readings.some(reading => !reading.gap && !reading.lacks(i));
const hasRuns = () => DATA.tensors.length > 0;
const hasSurveys = () => Boolean(DATA.surveys);
const hasLayers = () => DATA.tensors.length > 1;

// What an export says it is of. A depth that no model has is only an exponent.
const aboutDepth = ({ depth: { depth } }) => (DATA.hasDepth ? { Depth: depth } : { p: 2 / depth });
const aboutReading = ({ choice, step }) => ({ Run: choice.name, Step: step });

// The lowest and the highest of a figure over a reading's seeds.
function spread(reading, read) {
  const values = reading.gap ? [] : reading.seeds.map(read);
  return [least(values), most(values)];
}

function areApart(pair, read) {
  if (pair.some(reading => reading.gap || reading.seeds.length < 2)) return "";
  const [[low, high], [from, to]] = pair.map(reading => spread(reading, read));
  return low > to || high < from ? "yes" : "no";
}

// Each reason once, with its tensors or its steps.
function gapsOf(readings) {
  const found = new Map();
  for (const reading of readings.filter(one => one.gap)) {
    const key = `${reading.choice.n} ${reading.gap}`;
    (found.get(key) ?? found.set(key, []).get(key)).push(reading);
  }
  return fewer(
    [...found.values()].map(some => {
      const [{ choice, gap, isMeasured }] = some,
        steps = distinct(some.map(reading => whole(reading.step)));
      const when = isMeasured ? ` at step${steps.length > 1 ? "s" : ""} ${listed(steps, 5)}` : "";
      return `${choice.name} has no figures for ${listed(distinct(some.map(one => one.tensor.name)), 2)}${when}: ${gap}.`;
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

const remarksOn = readings => ({ gaps: gapsOf(readings), marks: marksOf(readings) });

function stepsHeld(steps, { name, records, lacking }) {
  const thinned = `The page holds ${whole(steps.length)} of the ${whole(records)} steps of ${name} for this.`;
  return [lacking, steps.length < records && thinned].filter(Boolean);
}

function irrepsHeld(readings) {
  const { tensor, facts } = readings.find(({ tensor, facts }) => facts.irrepCount > tensor.labels.length) ?? {};
  return tensor
    ? `The page holds ${whole(tensor.labels.length)} leading irreps of ${whole(facts.irrepCount)} for ${readings.some(other => other.tensor !== tensor) ? "some tensors" : "this tensor"}.`
    : "";
}

function mixedSpaces(readings) {
  const spaces = distinct(readings.map(reading => reading.facts.space).filter(Boolean));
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

// Each tensor's readings on the two sides of the comparison. Under another group the second side is blank.
function pairsOf(view, tensors = tensorsOf(view)) {
  const ours = Reading.together(tensors, view.run, view.step),
    theirs = Reading.together(tensors, view.against, view.since ?? ours[0].step);
  const pairs = ours.map((reading, n) => {
    const other = theirs[n],
      [group, another] = [reading.facts.group, other.facts.group];
    if (reading.gap || other.gap || group === another) return [reading, other];
    const gap = `it is under ${another}, and cannot be compared with one under ${group}`;
    return [reading, new Reading(other.tensor, other.choice, other.step, gap)];
  });
  const names = [ours[0].name, theirs[0].name];
  return {
    pairs,
    names,
    about: { ...aboutReading(ours[0]), "Against run": view.against.name, "Against step": theirs[0].step },
    context: names.join(", against "),
    remarks: remarksOn(pairs.flat()),
    notes: [
      names[0] === names[1] && "Both sides are the same. Choose another run or step under Against.",
      pairs.map(mixedSpaces).find(Boolean),
    ],
  };
}

// Dots in named rows, each with the range of its seeds. A side is { name, values, spreads }.
function dotChart(view, frame, names, sides, chance, row, title) {
  const y = range(names.length),
    { theme } = frame;
  const dots = sides.map(({ name, values, spreads }, n) => {
    const [lows, highs] = [0, 1].map(end => spreads.map(ends => ends[end]));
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
  const apart = areApart([ours, theirs], seed => seed.energy[i]);
  return [
    labels[i],
    dims[i],
    ours.energy[i],
    theirs.energy[i],
    change,
    Math.abs(change),
    apart,
    ours.chance.energy[i],
    ours.marks,
    ours.gap || theirs.gap,
  ];
}
