// The panels of surveys. A cut fits one model, so each seed has its own.

const LAYER = ["Layer", "text"],
  CHANNELS = ["Channels", "count", "The numbers at one site"],
  SURVEY_RANK = ["Effective rank", "figure", "Of the balanced values: r, if r channels matter alike"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"];

const surveysOf = choice => DATA.surveys[choice.n];
const surveyedLayers = () => distinct((DATA.surveys ?? []).flatMap(({ courses }) => courses.map(one => one.name)));

// The chosen run's nearest survey that the page holds in full, if it has any.
function stopOf({ run, step }) {
  const { stops } = surveysOf(run),
    held = nearest(
      stops.map(stop => stop.step),
      step,
    );
  return stops.find(stop => stop.step === held);
}

// Each seed's survey at that step, and what the panels of one step have in common.
function surveysAt(view) {
  const stop = stopOf(view),
    { gaps, stopsNote } = surveysOf(view.run);
  const seeds = (stop ? view.run.seeds : []).map(seed => ({
    ...surveysOf(seed).stops.find(({ step }) => step === stop.step),
    name: seed.name,
  }));
  const dead = seeds.filter(seed => !seed.cuts).map(({ name }) => `${name} has no cut: every balanced value is zero.`);
  return {
    name: stop?.name ?? view.run.name,
    seeds: seeds.filter(seed => seed.cuts),
    about: { Run: view.run.name, ...(stop && hasRuns() && { Step: stop.step }) },
    gaps: [...gaps, ...dead],
    notes: [...seeds.flatMap(seed => seed.notes), stopsNote],
  };
}

function keptCopies(view) {
  const { name, seeds, about, gaps, notes } = surveysAt(view),
    { keep } = view;
  const tables = seeds.map(seed =>
    seed.layers.map(({ name, words, kept, channels, rank, sites, faults }) => {
      const counts = [kept[keep], channels, kept[keep] / channels];
      return [name, seed.name, words[keep], words.at(-1), ...counts, faults[keep], rank, sites];
    }),
  );
  const rows = tables.flat(),
    layers = distinct(rows.map(row => row[0]));
  const sizes = layers.map(layer => rows.find(row => row[0] === layer)).map(row => row[5] - row[4]),
    shown = leadingIndices(sizes, rowCount(view, FEW_TENSORS)).map(n => layers[n]);
  const chart = frame => ({
    traces: tables.map((all, n) => {
      const own = all.filter(row => shown.includes(row[0]));
      return {
        x: own.map(row => row[6]),
        y: own.map(row => shown.indexOf(row[0]) + (0.6 * (n + 0.5)) / tables.length - 0.3),
        name: seeds[n].name,
        mode: "markers",
        marker: { color: colourOf(n, frame.theme), size: 7, symbol: SYMBOLS[n % SYMBOLS.length] },
        row: i => own[i],
      };
    }),
    x: { title: "channels kept", tickformat: "~%", range: [-0.03, 1.05] },
    y: { ...namesDown(shown, frame), showgrid: true },
    height: Math.max((ROW + 4 * Math.min(tables.length - 1, 4)) * shown.length, 60),
    isDown: true,
  });
  return {
    about: { ...about, Keep: keep },
    context: `${name}, with keep=${keep / 100}`,
    columns: [
      LAYER,
      RUN,
      ["Copies kept", "text"],
      ["Out of", "text"],
      ["Kept", "count", "The channels that the kept copies have"],
      CHANNELS,
      ["Share", "share"],
      ["Fault", "text", "Why no model can be built with these copies. gbias.shrink builds one that runs"],
      SURVEY_RANK,
      ["Sites", "count", "The pixels, nodes or samples that the survey saw"],
    ],
    rows: () => [...rows],
    chart: rows.length > 0 && chart,
    gaps,
    notes: [...notes, tensorsText(shown.length, layers.length, "that lose most channels")],
  };
}

function cutErrors(view) {
  const { name, seeds, about, gaps, notes } = surveysAt(view);
  const tables = seeds.map(({ name, cuts: { kept, channels, errors } }) =>
    Array.from(errors, (error, keep) => [name, keep, kept[keep], channels, error]),
  );
  const chart = frame => {
    const traces = tables.map((rows, n) => ({
      x: rows.map(row => row[1]),
      y: rows.map(row => (row[4] ? Math.log10(row[4]) : NaN)),
      name: seeds[n].name,
      mode: "lines",
      line: { color: colourOf(n, frame.theme), dash: DASHES[n % 3], width: 2, shape: "hv" },
      row: i => rows[i],
    }));
    const heights = traces.flatMap(trace => trace.y);
    return {
      traces,
      x: { title: "the most channels kept, %", range: [-2, 102] },
      y: powerAxis("predicted change of the output", heights),
      height: 260,
      shapes: stepMark(view.keep, frame),
    };
  };
  return {
    about,
    context: name,
    columns: [
      RUN,
      ["Keep", "count", "The most that stays, in per cent of the channels"],
      ["Kept", "count"],
      CHANNELS,
      ["Predicted error", "figure", "A root mean square, in the output's units"],
    ],
    rows: () => tables.flat(),
    chart: seeds.length > 0 && chart,
    gaps,
    notes: ["It is a first-order estimate for data like the survey's, which gbias.sweep can measure.", ...notes],
  };
}

function balancedValues(view) {
  const { name, seeds, about, gaps, notes } = surveysAt(view);
  const lines = seeds.flatMap(({ name, layers }) => {
    const layer = layers.find(one => one.name === view.layer);
    if (!layer) gaps.push(`${name} did not survey ${view.layer}.`);
    let place = -1;
    return (layer?.irreps ?? []).map(([label, dim, count]) =>
      range(count).map(k => {
        place++;
        const values = [layer.balanced, layer.activations, layer.gradients].map(all => all[place]);
        return [name, label, dim, k + 1, ...values, layer.keptFrom[place] <= view.keep ? "yes" : "no"];
      }),
    );
  });
  const labels = distinct(lines.map(([first]) => first[1])),
    peaks = labels.map(label => most(lines.filter(([first]) => first[1] === label).map(([first]) => first[4])));
  const shown = leadingIndices(peaks, rowCount(view, DATA.colours.length)).map(n => labels[n]),
    drawn = lines.filter(([first]) => first[4] > 0 && shown.includes(first[1]));
  const chart = frame => {
    const traces = drawn.map((rows, n) => {
      const label = rows[0][1],
        place = shown.indexOf(label),
        color = colourOf(place, frame.theme);
      const symbol = rows.map(row => SYMBOLS[place % SYMBOLS.length] + (row[7] === "yes" ? "" : "-open"));
      return {
        x: rows.map(row => row[3]),
        y: rows.map(row => (row[4] ? Math.log10(row[4]) : NaN)),
        name: drawn.findIndex(([first]) => first[1] === label) === n ? label : undefined,
        mode: "lines+markers",
        line: { color, width: 1 },
        marker: { color, size: 6, symbol },
        row: i => rows[i],
      };
    });
    const heights = traces.flatMap(trace => trace.y),
      x = { title: "copies, largest first", ...(most(drawn.map(rows => rows.length)) < 9 && { dtick: 1 }) };
    return { traces, x, y: powerAxis("balanced value", heights), height: 260 };
  };
  return {
    about: { ...about, Layer: view.layer, Keep: view.keep },
    context: `Layer ${view.layer}: ${name}. A line is one seed's irrep, and its filled marks stay with keep=${view.keep / 100}.`,
    columns: [
      RUN,
      IRREP,
      DIMENSION,
      ["Index", "count", "1 is the irrep's largest value"],
      ["Balanced", "figure", "Large only if the layer is active there and the output depends on it"],
      ["Activations", "single", "The singular values of the layer's outputs"],
      ["Gradients", "single", "Those of the gradients at the layer"],
      ["Kept", "text"],
    ],
    rows: () => lines.flat(),
    order: "-Balanced",
    chart: drawn.length > 0 && chart,
    gaps,
    notes: [...notes, irrepsText(shown.length, labels.length, "with the largest values")],
  };
}

// The chosen layer over training, and why a choice lacks it or some of its steps.
const courseOf = (choice, layer) => surveysOf(choice).courses.find(course => course.name === layer);

function courseGaps(choice, layer) {
  const { gaps, courses } = surveysOf(choice);
  return courses.length && !courseOf(choice, layer) ? [`${choice.name} did not survey ${layer}.`] : gaps;
}

function surveyRanks(view) {
  const surveyed = shownRuns(view).filter(choice => surveysOf(choice).courses.length),
    choices = surveyed.filter(choice => courseOf(choice, view.layer));
  const tables = choices.map(choice => {
    const { steps, ranks, channels } = courseOf(choice, view.layer);
    return steps.map((step, n) => [
      choice.name,
      step,
      ...ranks.subarray(3 * n, 3 * n + 3),
      channels,
      choice.seeds.length,
    ]);
  });
  const all = tables.flat();
  const chart = frame => ({
    traces: tables.flatMap((rows, n) => {
      const [x, y, lows, highs] = range(4).map(column => rows.map(row => row[column + 1])),
        color = choices[n].isWhole ? colourOf(choices[n].group, frame.theme) : frame.theme.ink;
      const style = { line: { color, dash: DASHES[n % 3], width: 2 }, marker: { size: 5 } };
      return [
        { ...bandOf(x, lows, highs), fillcolor: `${color}30` },
        { x, y, mode: "lines+markers", ...style, name: seedsText(choices[n]), row: i => rows[i] },
      ];
    }),
    x: stepAxis(
      view,
      all.map(row => row[1]),
    ),
    y: { title: "effective rank, in channels" },
    height: 260,
    shapes: stepMark(view.step, frame),
  });
  return {
    about: { Layer: view.layer },
    context: `Layer ${view.layer}. A band goes from the lowest seed to the highest.`,
    columns: [RUN, STEP, SURVEY_RANK, ["Band from", "figure"], ["Band to", "figure"], CHANNELS, ["Seeds", "count"]],
    rows: () => [...all],
    chart: all.some(row => isNumber(row[2])) && chart,
    gaps: fewer(distinct(surveyed.flatMap(choice => courseGaps(choice, view.layer)))),
    notes: choices.flatMap(choice => [choice.lacking, surveysOf(choice).coursesNote]),
  };
}

function surveyIrreps(view) {
  const { steps, irreps = [], shares } = courseOf(view.run, view.layer) ?? {};
  const tables = irreps.map(([label, dim], i) =>
    steps.map((step, n) => {
      const start = 4 * (n * irreps.length + i);
      return [label, dim, step, ...shares.subarray(start, start + 4), view.run.seeds.length];
    }),
  );
  const z = tables.map(rows => rows.map(row => row[3])),
    shown = leadingIndices(z.map(most), rowCount(view, FEW_IRREPS));
  const chart = frame => {
    const [lines, names] = [shown.map(n => z[n]), shown.map(n => tables[n][0][0])];
    const heat = shareHeat(lines, (i, j) => tables[shown[j]][i], "share of the balanced values");
    const height = Math.max(ROW * shown.length, 60);
    return { traces: [{ ...heat, x: steps }], x: stepAxis(view, steps), y: namesDown(names, frame), height };
  };
  return {
    about: { Run: view.run.name, Layer: view.layer },
    context: `Layer ${view.layer}: ${seedsText(view.run)}`,
    columns: [
      IRREP,
      DIMENSION,
      STEP,
      ["Share", "share", "Of the sum of the layer's balanced values, as a mean over the seeds"],
      ["Lowest seed", "share"],
      ["Highest seed", "share"],
      ["Largest value", "single", "The irrep's largest balanced value, as a mean over the seeds"],
      ["Seeds", "count"],
    ],
    rows: () => tables.flat(),
    chart: z.flat().some(isNumber) && chart,
    gaps: courseGaps(view.run, view.layer),
    notes: [
      irrepsText(shown.length, tables.length, "with the largest shares"),
      view.run.lacking,
      surveysOf(view.run).coursesNote,
    ],
  };
}
