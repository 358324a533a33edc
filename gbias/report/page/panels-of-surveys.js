// The panels of surveys. A cut fits one model, so each seed has its own.

const LAYER = ["Layer", "text"],
  CHANNELS = ["Channels", "count", "The numbers at one site"],
  SURVEY_RANK = ["Effective rank", "figure", "Of the balanced values: r, if r channels matter alike"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"];

// The seeds that can be cut, and why the others cannot.
function cutsAt(view, keep) {
  const reading = surveysAt(view.run, view.step),
    all = reading.seeds.map(seed => ({ ...seed, cut: cutOf(seed.survey, keep) }));
  const dead = all.filter(seed => !seed.cut).map(({ name }) => `${name} has no cut: every balanced value is zero.`);
  return { ...reading, seeds: all.filter(seed => seed.cut), gaps: [...reading.gaps, ...dead] };
}

function spanText(values, write) {
  return distinct([least(values), most(values)].map(value => write(value))).join(" to ");
}

function keptCopies(view) {
  const { name, seeds, gaps, notes, thinning } = cutsAt(view, view.keep);
  const tables = seeds.map(({ name, survey, cut }) =>
    cut.copies().map((copies, n) => {
      const layer = survey.layers[n],
        frame = frameOf(layer),
        kept = total(copies.map((count, i) => count * frame.dims[i] * frame.shares[i]));
      const words = [copies, frame.copies].map(some => inWords(frame, some));
      return [frame.name, name, ...words, kept, frame.channels, kept / frame.channels, layer.rank, layer.sites];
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
  const over = (pick, write) => spanText(seeds.map(pick), write);
  return {
    context: `${name}, with keep=${significant(view.keep / 100, 6)}`,
    finding:
      seeds.length > 0 &&
      `A cut that keeps ${over(({ cut }) => cut.channels, whole)} of the ${over(({ cut }) => cut.all, whole)} surveyed channels is predicted to change the output by ${over(({ cut }) => cut.error, figureText)}, on data like the survey's ${over(({ survey }) => survey.samples, whole)} samples.`,
    columns: [
      LAYER,
      RUN,
      ["Copies kept", "text"],
      ["Out of", "text"],
      ["Kept", "count", "The channels that the kept copies have"],
      CHANNELS,
      ["Share", "share"],
      SURVEY_RANK,
      ["Sites", "count", "The pixels, nodes or samples that the survey saw"],
    ],
    rows: () => [...rows],
    chart: rows.length > 0 && chart,
    gaps,
    notes: [...notes, thinning, tensorsText(shown.length, layers.length, "that lose most channels")],
  };
}

function cutErrors(view) {
  const { name, seeds, gaps, notes } = cutsAt(view, 100);
  const tables = seeds.map(({ name, survey }) =>
    range(101).map(keep => {
      const { channels, all, error } = cutOf(survey, keep);
      return [name, keep, channels, all, error];
    }),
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

// The chosen layer of each seed, and why the others lack it.
function layersIn(reading, name) {
  const all = reading.seeds.map(seed => ({ ...seed, layer: layerOf(seed.survey, name) }));
  const lacking = all.filter(seed => !seed.layer).map(seed => `${seed.name} did not survey ${name}.`);
  return { ...reading, seeds: all.filter(seed => seed.layer), gaps: [...reading.gaps, ...lacking] };
}

function balancedValues(view) {
  const { name, seeds, gaps, notes } = layersIn(surveysAt(view.run, view.step), view.layer);
  const lines = seeds.flatMap(({ name, survey, layer }) => {
    const kept = cutOf(survey, view.keep)?.copies()[survey.layers.indexOf(layer)];
    return irrepsOf(layer).map(({ i, label, dim, count, start }) =>
      range(count).map(k => {
        const values = [layer.balanced, layer.activations, layer.gradients].map(all => all[start + k]);
        return [name, label, dim, k + 1, ...values, kept && (k < kept[i] ? "yes" : "no")];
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
    context: `Layer ${view.layer}: ${name}. A line is one seed's irrep, and its filled marks stay with keep=${significant(view.keep / 100, 6)}.`,
    columns: [
      RUN,
      IRREP,
      DIMENSION,
      ["Index", "count", "1 is the irrep's largest value"],
      ["Balanced", "figure", "What is both carried and listened to"],
      ["Activations", "single", "What the layer carries"],
      ["Gradients", "single", "What the rest of the model listens to"],
      ["Kept", "text"],
    ],
    rows: () => lines.flat(),
    order: "-Balanced",
    chart: drawn.length > 0 && chart,
    gaps,
    notes: [...notes, irrepsText(shown.length, labels.length, "with the largest values")],
  };
}

const gapsOver = readings => fewer(distinct(readings.flatMap(reading => reading.gaps)));

function surveyRanks(view) {
  const choices = [...wholeRuns(), ...(view.run.isWhole ? [] : [view.run])].filter(one => surveySteps(one).length),
    readings = choices.map(choice => surveysOver(choice).map(reading => layersIn(reading, view.layer)));
  const tables = readings.map((some, n) =>
    some.map(({ step, seeds }) => {
      const ranks = seeds.map(seed => seed.layer.rank),
        channels = most(seeds.map(seed => frameOf(seed.layer).channels));
      return [choices[n].name, step, mean(ranks), least(ranks), most(ranks), channels, seeds.length];
    }),
  );
  const all = tables.flat();
  const chart = frame => ({
    traces: tables.flatMap((rows, n) => {
      const [x, y, lows, highs, , counts] = range(6).map(column => rows.map(row => row[column + 1])),
        color = choices[n].isWhole ? colourOf(choices[n].group, frame.theme) : frame.theme.ink;
      const symbol = counts.map(count => (count < most(counts) ? "circle-open" : "circle"));
      const style = { line: { color, dash: DASHES[n % 3], width: 2 }, marker: { symbol, size: 5 } };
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
    context: `Layer ${view.layer}. A band goes from the lowest seed to the highest, and a ring is a mean of fewer seeds.`,
    columns: [RUN, STEP, SURVEY_RANK, ["Band from", "figure"], ["Band to", "figure"], CHANNELS, ["Seeds", "count"]],
    rows: () => [...all],
    chart: all.some(row => isNumber(row[2])) && chart,
    gaps: gapsOver(readings.flat()),
    notes: readings.map(([first]) => first.thinning),
  };
}

function surveyIrreps(view) {
  const readings = surveysOver(view.run).map(reading => layersIn(reading, view.layer)),
    steps = readings.map(reading => reading.step);
  const dims = new Map();
  const found = readings.map(({ seeds }) =>
    seeds.map(({ layer }) => {
      const irreps = irrepsOf(layer),
        sums = irreps.map(({ dim, start, count }) => dim * total(layer.balanced.subarray(start, start + count))),
        sum = total(irreps.map(({ share }, n) => share * sums[n]));
      for (const { label, dim } of irreps) dims.set(label, dim);
      return new Map(irreps.map(({ label, start }, n) => [label, [sums[n] / sum, layer.balanced[start]]]));
    }),
  );
  const tables = [...dims].map(([label, dim]) =>
    found.map((seeds, n) => {
      const [shares, largest] = [0, 1].map(k => seeds.map(seed => seed.get(label)?.[k]));
      return [label, dim, steps[n], mean(shares), least(shares), most(shares), mean(largest), seeds.length];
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
    context: `Layer ${view.layer}: ${seedsText(view.run)}`,
    columns: [
      IRREP,
      DIMENSION,
      STEP,
      ["Share", "share", "Of the sum of the layer's balanced values, as a mean over the seeds"],
      ["Lowest seed", "share"],
      ["Highest seed", "share"],
      ["Largest value", "figure", "The irrep's largest balanced value, as a mean over the seeds"],
      ["Seeds", "count"],
    ],
    rows: () => tables.flat(),
    chart: z.flat().some(isNumber) && chart,
    gaps: gapsOver(readings),
    notes: [irrepsText(shown.length, tables.length, "with the largest shares"), readings[0].thinning],
  };
}
