// The panels with a row for each tensor.

function rankChanges(view) {
  const { pairs, names, about, context, remarks, notes } = pairsOf(view);
  const rank = reading => reading.figure("rank", view.depth).value;
  const rows = pairs.map(([ours, theirs]) => {
    const [now, then] = [ours, theirs].map(rank);
    return [
      ours.tensor.name,
      now,
      then,
      now - then,
      now / then - 1,
      Math.abs(now / then - 1),
      areApart([ours, theirs], rank),
      ours.chanceRank(view.depth),
      ours.marks,
      ours.gap || theirs.gap,
    ];
  });
  const sizes = rows.map(row => row[5]),
    shown = leadingIndices(sizes, rowCount(view, FEW_TENSORS));
  const side = (name, n) => {
    const readings = shown.map(i => pairs[i][n]),
      overChance = reading => one => rank(one) / reading.chanceRank(view.depth);
    return {
      name,
      values: readings.map(reading => overChance(reading)(reading)),
      spreads: readings.map(reading => spread(reading, overChance(reading))),
    };
  };
  return {
    about: { ...about, ...aboutDepth(view) },
    context: `${context}, at ${view.depth.text}`,
    columns: [
      TENSOR,
      RANK,
      ["Against", "figure"],
      ["Change", "change"],
      ["Relative", "ratio"],
      ["Size", "share", "The relative change, without its sign"],
      APART,
      CHANCE_RANK,
      MARKS,
      GAP,
    ],
    rows: () => [...rows],
    order: "-Size",
    chart:
      rows.some(row => isNumber(row[1]) || isNumber(row[2])) &&
      (frame =>
        dotChart(
          view,
          frame,
          shown.map(i => rows[i][0]),
          names.map(side),
          null,
          i => rows[shown[i]],
          "effective rank over chance",
        )),
    ...remarks,
    notes: [...notes, tensorsText(shown.length, rows.length, "that changed most")],
  };
}

// Tensors down and irreps across. `valuesOf(n)` follows the nth tensor's labels, and `rowOf(n, irrep)` is its row.
function layerMap(view, tensors, valuesOf, rowOf, heat, which) {
  const values = tensors.map((_, n) => valuesOf(n)),
    peaks = new Map();
  tensors.forEach(({ labels }, n) =>
    labels.forEach((label, i) => {
      if (isNumber(values[n][i])) peaks.set(label, Math.max(peaks.get(label) ?? 0, Math.abs(values[n][i])));
    }),
  );
  const shown = leadingIndices(
      values.map(line => most(line.map(Math.abs))),
      rowCount(view, FEW_TENSORS),
    ),
    labels = [...peaks.keys()];
  const chart = frame => {
    const y = namesDown(
        shown.map(n => tensors[n].name),
        frame,
      ),
      count = Math.floor((frame.width - y.room - 14) / 16);
    const across = leadingIndices([...peaks.values()], count).map(i => labels[i]);
    const places = shown.map(n => across.map(label => tensors[n].labels.indexOf(label)));
    const z = shown.map((n, j) => places[j].map(i => values[n][i] ?? NaN));
    const row = (i, j) => (places[j][i] < 0 ? [tensors[shown[j]].name, across[i]] : rowOf(shown[j], places[j][i]));
    const title = across.length < labels.length ? `${across.length} of ${whole(labels.length)} irreps` : "irrep";
    return {
      traces: [heat(z, row, frame.theme)],
      x: { ...namesAcross(across, frame), title },
      y,
      height: Math.max(ROW * shown.length, 60),
    };
  };
  const rows = () => tensors.flatMap((tensor, n) => tensor.labels.map((_, i) => rowOf(n, i)));
  return { rows, chart: peaks.size > 0 && chart, note: tensorsText(shown.length, tensors.length, which) };
}

function shareChanges(view) {
  const { pairs, about, context, remarks, notes } = pairsOf(view),
    tensors = pairs.map(([ours]) => ours.tensor);
  const rowOf = (n, i) => [tensors[n].name, ...changeRow(pairs[n], i)];
  const heat = (z, row, theme) => changeHeat(z, row, "change of the share, in percentage points", theme);
  const changes = n =>
    Array.from(pairs[n][0].energy, (share, i) => (occurs(pairs[n], i) ? share - pairs[n][1].energy[i] : NaN));
  const { rows, chart, note } = layerMap(view, tensors, changes, rowOf, heat, "that changed most");
  return {
    about,
    context,
    columns: [TENSOR, ...CHANGE_COLUMNS],
    rows,
    order: "-Size",
    chart,
    ...remarks,
    notes: [...notes, note, irrepsHeld(pairs.flat())],
  };
}

function layerShares(view) {
  const tensors = tensorsOf(view),
    readings = Reading.together(tensors, view.run, view.step);
  const rowOf = (n, i) => [
    tensors[n].name,
    tensors[n].labels[i],
    tensors[n].dims[i],
    readings[n].energy[i],
    readings[n].chance.energy[i],
    readings[n].step,
    readings[n].marks,
    readings[n].gap,
  ];
  const heat = (z, row) => shareHeat(z, row, "share of the tensor's energy");
  const { rows, chart, note } = layerMap(
    view,
    tensors,
    n => readings[n].energy.map((share, i) => (readings[n].lacks(i) ? NaN : share)),
    rowOf,
    heat,
    "with the largest shares",
  );
  const columns = [TENSOR, IRREP, DIMENSION, SHARE, CHANCE_SHARE, STEP, MARKS, GAP];
  return {
    about: aboutReading(readings[0]),
    context: readings[0].name,
    columns,
    rows,
    order: "-Share",
    chart,
    ...remarksOn(readings),
    notes: [note, irrepsHeld(readings)],
  };
}

function layerRanks(view) {
  const tensors = tensorsOf(view),
    steps = fewestSteps(tensors, view.run);
  const readings = tensors.map(tensor => steps.map(step => new Reading(tensor, view.run, step)));
  const rows = readings.map(line =>
    line.map(reading => {
      const rank = reading.figure("rank", view.depth).value,
        chance = reading.chanceRank(view.depth);
      return [reading.tensor.name, reading.step, rank, chance, rank / chance, reading.marks, reading.gap];
    }),
  );
  const z = rows.map(line => line.map(row => row[4])),
    shown = leadingIndices(
      z.map(line => most(line) - least(line)),
      rowCount(view, FEW_TENSORS),
    );
  const chart = frame => {
    const colorbar = { title: "effective rank over chance", tickformat: "~%" };
    const heat = {
      type: "heatmap",
      x: steps,
      z: shown.map(n => z[n]),
      colorscale: "Viridis",
      reversescale: true,
      colorbar,
      row: (i, j) => rows[shown[j]][i],
    };
    const y = namesDown(
      shown.map(n => tensors[n].name),
      frame,
    );
    return { traces: [heat], x: stepAxis(view, steps), y, height: Math.max(ROW * shown.length, 60) };
  };
  return {
    about: { Run: view.run.name, ...aboutDepth(view) },
    context: `${seedsText(view.run)}, at ${view.depth.text}`,
    columns: [TENSOR, STEP, RANK, CHANCE_RANK, ["Over chance", "share"], MARKS, GAP],
    rows: () => rows.flat(),
    chart: z.flat().some(isNumber) && chart,
    ...remarksOn(readings.flat()),
    notes: [tensorsText(shown.length, tensors.length, "that vary most"), ...stepsHeld(steps, view.run)],
  };
}
