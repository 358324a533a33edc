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
  const rows = readings.flatMap(({ choice, step }) =>
    choice.seeds.map(seed => {
      const reading = Reading.at(view.tensor, { ...choice, seeds: [seed] }, step),
        { facts } = reading;
      const { value, low, high } = reading.figure("rank", view.depth),
        norm = reading.figure("norm", view.depth).value;
      return [
        seed.name,
        step,
        value,
        low,
        high,
        reading.chanceRank(view.depth),
        facts?.fullRank,
        norm,
        facts?.samples,
        facts?.leftOut,
        facts?.space,
        reading.marks,
        reading.gap,
      ];
    }),
  );
  const own = readings[view.run.group],
    facts = own.all.map(seed => seed.facts).filter(Boolean),
    runs = view.run.seeds.map(seed => seed.run);
  return {
    context: `${view.tensor.name}, at ${depthText(view.depth)}`,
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
      ...fewer(distinct(facts.flatMap(one => one.notes))),
      ...runs.map(run => `The depth of ${view.run.name} is ${run.depth}.`),
      ...runs
        .map(run =>
          Object.entries(run.versions)
            .map(pair => pair.join(" ").trim())
            .join(", "),
        )
        .map(text => text && `Written with ${text}.`),
      DATA.tensorCount > DATA.tensors.length &&
        `The page holds the first ${whole(DATA.tensors.length)} of ${whole(DATA.tensorCount)} tensors.`,
    ],
  };
}

function differences() {
  const rows = DATA.findings.flatMap(finding =>
    finding.results.map(({ depth, numbers: [first, second, change, low, high] }) => [
      sideText(finding, 0),
      sideText(finding, 1),
      depth,
      first,
      second,
      change,
      low,
      high,
      finding.seeds.join(" and "),
    ]),
  );
  return {
    context: `The effective rank of the ${distinct(DATA.findings.map(finding => finding.subject)).join(" or the ")}`,
    columns: [
      ["First", "text"],
      ["Second", "text"],
      ["Depth", "count"],
      ["Its rank", "figure"],
      ["Against", "figure"],
      ["Difference", "change"],
      ["95% from", "change"],
      ["95% to", "change"],
      ["Seeds", "text"],
    ],
    rows: () => [...rows],
    gaps: DATA.findings
      .filter(finding => !finding.results.length)
      .map(finding => `${claimOf(finding)} ${finding.notes.join(" ")}`),
    notes: DATA.findings.filter(finding => finding.results.length).flatMap(finding => finding.notes),
  };
}

const curves = kind => view => {
  const isRank = kind === "rank",
    format = isRank ? "figure" : "logarithm";
  const choices = [...wholeRuns(), ...(view.run.isWhole ? [] : [view.run])],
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
        reading.seeds.length,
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
      // The line would jump where a seed ends, so a mean of fewer seeds is a ring apart from it.
      const counts = readings[n].map(reading => reading.seeds.length),
        full = most(counts),
        onLine = i => counts[i] === full && isNumber(y[i]);
      const isAlone = i => onLine(i) && !onLine(i - 1) && !onLine(i + 1),
        only = (test, values = y) => values.map((value, i) => (test(i) ? value : NaN));
      const line = {
        x,
        y: only(onLine),
        mode: "lines",
        line: { color, dash: DASHES[n % 3], width: 2 },
        name: seedsText(choices[n]),
        row,
      };
      if (y.some((_, i) => isAlone(i)))
        Object.assign(line, {
          mode: "lines+markers",
          marker: { size: y.map((_, i) => (isAlone(i) ? 7 : 0)), opacity: 1 },
        });
      const rings = { x, y: only(i => !onLine(i)), mode: "markers", marker: { color, symbol: "circle-open" }, row };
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
        { ...bandOf(x, only(onLine, lows), highs), fillcolor: `${color}30` },
        line,
        ...(isRank ? [chance] : []),
        ...(rings.y.some(isNumber) ? [rings] : []),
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
    context: `${view.tensor.name}, at ${depthText(view.depth)}. A band goes ${bands.join(", or ")}.`,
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
      readings.some(some => distinct(some.map(reading => reading.seeds.length).filter(Boolean)).length > 1) &&
        "A ring is a mean of fewer seeds than the line has.",
      mixedSpaces(readings.flat()),
      ...fewer(
        wholeRuns()
          .map(choice => thinning(view.tensor, choice))
          .filter(Boolean),
      ),
    ],
  };
};
