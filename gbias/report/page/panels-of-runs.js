// The panels that set all runs side by side.

// One polygon for each stretch without a gap.
function bandOf(steps, lows, highs) {
  const x = [],
    y = [];
  for (let start = 0, end = 0; end <= steps.length; end++) {
    if (isNumber(lows[end]) && isNumber(highs[end])) continue;
    if (end > start) {
      const along = steps.slice(start, end);
      x.push(...along, ...[...along].reverse(), null);
      y.push(...lows.slice(start, end), ...highs.slice(start, end).reverse(), null);
    }
    start = end + 1;
  }
  return { x, y, mode: "none", fill: "toself" };
}

function comparison(view) {
  const readings = wholeRuns().map(choice => Reading.at(view.tensor, choice, view.step));
  if (!view.run.isWhole) readings.push(Reading.at(view.tensor, view.run, view.step));
  const seeds = [...new Map(readings.flatMap(reading => reading.seeds).map(seed => [seed.name, seed])).values()];
  const rows = seeds.map(seed => {
    const { value, low, high } = seed.figure("rank", view.depth),
      { fullRank, samples, leftOut, space } = seed.facts;
    const figures = [value, low, high, seed.chanceRank(view.depth), fullRank, seed.figure("norm", view.depth).value];
    return [seed.choice.name, seed.step, ...figures, samples, leftOut, space, seed.marks, seed.gap];
  });
  const facts = seeds.filter(seed => view.run.seeds.includes(seed.choice)).map(seed => seed.facts);
  return {
    about: { Tensor: view.tensor.name, ...aboutDepth(view), Step: readings[view.run.group].step },
    context: `${view.tensor.name}, at ${view.depth.text}`,
    columns: [
      RUN,
      STEP,
      RANK,
      ["10%", "figure", "A tenth of the samples lie below"],
      ["90%", "figure", "A tenth of the samples lie above"],
      CHANCE_RANK,
      ["Of", "count", "The largest rank that this tensor can have"],
      ["Norm", "logarithm", "The median Schatten norm"],
      ["Samples", "count"],
      ["Left out", "count", "Samples whose tensor is zero or not finite"],
      ["Space", "text"],
      MARKS,
      GAP,
    ],
    rows: () => [...rows],
    ...remarksOn(readings),
    notes: [
      mixedSpaces(readings),
      ...facts.map(one => one.output && `Output: ${one.output}.`),
      ...fewer(distinct(facts.flatMap(one => one.notes ?? []))),
      ...view.run.origin,
      DATA.tensorCount > DATA.tensors.length &&
        `The page holds the first ${whole(DATA.tensors.length)} of ${whole(DATA.tensorCount)} tensors.`,
    ],
  };
}

function differences() {
  const { rows, gaps, notes } = DATA.differences;
  return {
    context: "The effective rank",
    columns: [
      ["First", "text"],
      ["Second", "text"],
      TENSOR,
      DATA.hasDepth ? ["Depth", "count"] : ["p", "figure"],
      ["Its rank", "figure"],
      ["Against", "figure"],
      ["Difference", "change"],
      ["95% from", "change"],
      ["95% to", "change"],
      ["Seeds", "text"],
    ],
    rows: () => [...rows],
    gaps,
    notes,
  };
}

const curves = kind => view => {
  const isRank = kind === "rank",
    format = isRank ? "figure" : "logarithm";
  const choices = shownRuns(view),
    readings = choices.map(choice => Reading.over(view.tensor, choice));
  const tables = readings.map(some =>
    some.map(reading => {
      const { value, low, high } = reading.figure(kind, view.depth);
      return [
        reading.choice.name,
        reading.step,
        value,
        low,
        high,
        ...(isRank ? [reading.chanceRank(view.depth)] : []),
        reading.choice.seeds.length,
        reading.gap,
      ];
    }),
  );
  const all = tables.flat(),
    height = value => (!Number.isFinite(value) ? NaN : isRank ? value : value / Math.LN10);
  const bands = distinct(
    choices.map(({ seeds }) =>
      seeds.length > 1 ? "from the lowest seed to the highest" : "over 10% to 90% of one seed's samples",
    ),
  );
  const chart = frame => {
    const chances = distinct(
      all
        .map(row => row[5])
        .filter(isNumber)
        .map(level => level.toPrecision(6)),
    );
    const traces = tables.flatMap((rows, n) => {
      const [x, y, lows, highs] = [
        rows.map(row => row[1]),
        ...[2, 3, 4].map(column => rows.map(row => height(row[column]))),
      ];
      if (!y.some(isNumber)) return [];
      const color = choices[n].isWhole ? colourOf(n, frame.theme) : frame.theme.ink,
        row = i => rows[i];
      const line = { x, y, mode: "lines", line: { color, dash: DASHES[n % 3], width: 2 }, row };
      const sizes = y.map((value, i) => (isNumber(value) && !isNumber(y[i - 1]) && !isNumber(y[i + 1]) ? 7 : 0));
      if (sizes.some(Boolean)) Object.assign(line, { mode: "lines+markers", marker: { size: sizes, opacity: 1 } });
      const dotted = { color: chances.length > 1 ? color : frame.theme.grey, dash: "dot", width: 1.5 };
      const chance = {
        x,
        y: rows.map(row => row[5]),
        mode: x.length > 1 ? "lines" : "markers",
        line: dotted,
        marker: { symbol: "diamond-open" },
        legendrank: 2000,
      };
      return [
        { ...bandOf(x, lows, highs), fillcolor: `${color}30` },
        { ...line, name: seedsText(choices[n]) },
        ...(isRank ? [chance] : []),
      ];
    });
    if (isRank) traces[2].name = "chance";
    const y = isRank
      ? { title: "effective rank" }
      : powerAxis(
          "norm",
          all.flatMap(row => row.slice(2, 5).map(height)),
        );
    return {
      traces,
      x: stepAxis(
        view,
        all.map(row => row[1]),
      ),
      y,
      height: 260,
      shapes: stepMark(view.step, frame),
    };
  };
  return {
    about: { Tensor: view.tensor.name, ...aboutDepth(view) },
    context: `${view.tensor.name}, at ${view.depth.text}. A band goes ${bands.join(", or ")}.`,
    columns: [
      RUN,
      STEP,
      isRank ? RANK : ["Norm", format],
      ["Band from", format],
      ["Band to", format],
      ...(isRank ? [CHANCE_RANK] : []),
      ["Seeds", "count"],
      GAP,
    ],
    rows: () => [...all],
    chart: all.some(row => isNumber(height(row[2]))) && chart,
    ...remarksOn(readings.flat()),
    notes: [
      mixedSpaces(readings.flat()),
      ...fewer(wholeRuns().flatMap(choice => stepsHeld(view.tensor.steps[choice.n], choice))),
    ],
  };
};
