// The panels that look into one tensor.

function irrepShares(view) {
  const { pairs, names, about, context, remarks, notes } = pairsOf(view, [view.tensor]),
    [pair] = pairs,
    { labels } = view.tensor;
  const shown = leadingIndices(
    labels.map((_, i) => most(pair.map(reading => reading.energy[i]))),
    rowCount(view, FEW_IRREPS),
  ).filter(i => occurs(pair, i));
  const count = labels.filter((_, i) => occurs(pair, i)).length;
  const side = (name, n) => ({
    name,
    values: shown.map(i => pair[n].energy[i]),
    spreads: shown.map(i => spread(pair[n], seed => seed.energy[i])),
  });
  const chance = shown.map(i => pair.find(reading => !reading.gap)?.chance.energy[i]);
  return {
    about: { ...about, Tensor: view.tensor.name },
    context: `${view.tensor.name}: ${context}`,
    columns: CHANGE_COLUMNS,
    rows: () => labels.map((_, i) => changeRow(pair, i)),
    order: "-Share",
    chart:
      pair.some(reading => !reading.gap) &&
      (frame =>
        dotChart(
          view,
          frame,
          shown.map(i => labels[i]),
          names.map(side),
          chance,
          i => changeRow(pair, shown[i]),
          "share of the energy",
        )),
    ...remarks,
    notes: [...notes, irrepsText(shown.length, count, "with the largest shares"), irrepsHeld(pair)],
  };
}

function irrepsByStep(view) {
  const { labels, dims } = view.tensor,
    readings = Reading.over(view.tensor, view.run),
    steps = readings.map(reading => reading.step);
  const peaks = labels.map(() => 0),
    count = most(readings.map(reading => reading.facts.irrepCount));
  for (const reading of readings)
    reading.energy.forEach((share, i) => {
      if (share > peaks[i]) peaks[i] = share;
    });
  const shown = leadingIndices(peaks, rowCount(view, FEW_IRREPS)).filter(i => occurs(readings, i)),
    others = count - labels.filter((_, i) => !occurs(readings, i)).length - shown.length;
  const names = [...shown.map(i => labels[i]), ...(others > 0 ? [`the other ${whole(others)}`] : [])];
  const rowOf = (reading, i) => [
    labels[i],
    dims[i],
    reading.step,
    reading.energy[i],
    reading.chance.energy[i],
    reading.gap,
  ];
  const rest = (reading, shares) =>
    !reading.gap
      ? Math.max(
          shown.reduce((left, i) => left - (shares[i] || 0), 1),
          0,
        )
      : NaN;
  const row = (n, j) =>
    j < shown.length
      ? rowOf(readings[n], shown[j])
      : [
          names[j],
          null,
          steps[n],
          rest(readings[n], readings[n].energy),
          rest(readings[n], readings[n].chance.energy),
          readings[n].gap,
        ];
  const chart = frame => {
    const z = names.map((_, j) =>
      readings.map(reading => (j < shown.length ? reading.energy[shown[j]] : rest(reading, reading.energy))),
    );
    const traces = [{ ...shareHeat(z, row, "share of the energy"), x: steps }];
    return { traces, x: stepAxis(view, steps), y: namesDown(names, frame), height: Math.max(ROW * names.length, 60) };
  };
  return {
    about: { Run: view.run.name, Tensor: view.tensor.name },
    context: `${view.tensor.name}: ${seedsText(view.run)}`,
    columns: [IRREP, DIMENSION, STEP, SHARE, CHANCE_SHARE, GAP],
    rows: () => readings.flatMap(reading => labels.map((_, i) => rowOf(reading, i))),
    chart: readings.some(reading => !reading.gap) && chart,
    ...remarksOn(readings),
    notes: [irrepsHeld(readings), ...stepsHeld(steps, view.run)],
  };
}

function singularValues(view) {
  const { labels, dims, leading, valueCount } = view.tensor,
    reading = Reading.at(view.tensor, view.run, view.step);
  const present = leading.filter(i => !reading.lacks(i));
  const points = present
    .flatMap((irrep, x) =>
      range(valueCount).map(index => {
        const place = leading.indexOf(irrep) * valueCount + index,
          [value, chance] = [reading.values[place], reading.chance.values[place]];
        return { x, value, chance, row: [labels[irrep], dims[irrep], index + 1, value, chance] };
      }),
    )
    .filter(point => isNumber(point.value));
  const drawn = points.filter(point => point.value > 0),
    largest = points.filter(point => point.row[2] === 1);
  const chart = frame => {
    const dash = { symbol: "line-ew-open", size: 11, color: frame.theme.grey, line: { width: 2 } },
      dot = { size: 7, color: colourOf(view.run.group, frame.theme) };
    const traces = [
      {
        x: drawn.map(p => p.x),
        y: drawn.map(p => Math.log10(p.value)),
        mode: "markers",
        marker: dot,
        name: reading.name,
        row: i => drawn[i].row,
      },
      {
        x: largest.map(p => p.x),
        y: largest.map(p => Math.log10(p.chance)),
        mode: "markers",
        marker: dash,
        name: "largest by chance",
      },
    ];
    const y = powerAxis(
      "singular value / norm(2)",
      traces.flatMap(trace => trace.y),
    );
    return {
      traces,
      x: namesAcross(
        present.map(i => labels[i]),
        frame,
      ),
      y,
      height: 260,
    };
  };
  return {
    about: { ...aboutReading(reading), Tensor: view.tensor.name },
    context: `${view.tensor.name}: ${reading.name}. The first ${valueCount > 1 ? `${valueCount} values` : "value"} of ${counted(present.length, "leading irrep")}.`,
    columns: [
      IRREP,
      DIMENSION,
      ["Index", "count", "1 is the irrep's largest value"],
      ["Value", "single", "Over norm(2)"],
      ["Chance", "single"],
    ],
    rows: () => points.map(point => point.row),
    order: "-Value",
    chart: drawn.length > 0 && chart,
    ...remarksOn([reading]),
  };
}

function frequencies(view) {
  const reading = Reading.at(view.tensor, view.run, view.step),
    plane = view.tensor.planes[reading.facts.plane];
  if (!plane) return null;
  const [y, x] = plane.shape.map(size => range(size).map(n => n - Math.floor(size / 2)));
  const [shares, chances] = [reading.energy, reading.chance.energy].map(energy => {
    const sums = new Map();
    plane.owners.forEach((orbit, i) => sums.set(orbit, (sums.get(orbit) ?? 0) + energy[i]));
    return y.map((_, j) => x.map((_, i) => sums.get(plane.orbits[j * x.length + i]) / plane.sizes[j * x.length + i]));
  });
  const row = (i, j) => [x[i], y[j], shares[j][i], chances[j][i]];
  const axis = (title, cycles) => ({ title, constrain: "domain", ...(cycles.length < 9 && { dtick: 1 }) });
  const chart = frame => ({
    traces: [{ ...shareHeat(shares, row, "share of the energy", 5), x, y }],
    height: Math.min(frame.width - 80, 320),
    x: axis("cycles across the image", x),
    y: { ...axis("cycles down the image", y), scaleanchor: "x" },
  });
  return {
    about: { ...aboutReading(reading), Tensor: view.tensor.name },
    context: `${view.tensor.name}: ${reading.name}`,
    columns: [["Across", "count"], ["Down", "count"], SHARE, CHANCE_SHARE],
    rows: () => y.flatMap((_, j) => x.map((_, i) => row(i, j))),
    order: "-Share",
    chart: !reading.gap && chart,
    ...remarksOn([reading]),
    notes: [irrepsHeld([reading]) && `${irrepsHeld([reading])} The frequencies of the others are blank.`],
  };
}
