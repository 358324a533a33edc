// Draws DATA for the chosen run, subject, depth and step.

const DECADES = 3, DASHES = ["none", "7 3", "7 3 2 3"];
const byId = id => document.getElementById(id);
const controls = { run: byId("run"), part: byId("part"), depth: byId("depth"), step: byId("step") };
const shareLevel = share => (share ?? null) === null ? null : 1 + Math.log10(Math.max(share, 1e-30)) / DECADES;
const named = (labels, most = 16) => labels.map((label, index) => [index + 0.5, shortened(label, most)]);
const room = labels => 26 + 6 * Math.max(...labels.map(([, text]) => text.length));
const stroke = n => ({ stroke: DATA.colours[n % DATA.colours.length], "stroke-dasharray": DASHES[n % 3], "stroke-width": 2, fill: "none" });

function nearest(steps, step) {
  return steps.reduce((best, other, n) => Math.abs(other - step) < Math.abs(steps[best] - step) ? n : best, 0);
}

function stepAxis(steps) {
  const low = Math.min(...steps), high = Math.max(...steps, low + 1);
  return { range: [low, high], title: "training step", ticks: roundTicks(low, high, 1).map(t => [t, number(t)]) };
}

function drawCurves(id, series, figure, depth, step) {
  const isRank = figure === "rank", records = series.flatMap(({ part }) => part.records).filter(Boolean);
  const values = records.flatMap(r => [...r[figure][depth], isRank ? r.chance[depth] : null]).filter(v => v !== null);
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const range = isRank ? [0, most * 1.05] : [Math.floor(least), Math.floor(most) + 1];
  const ticks = roundTicks(...range, isRank ? 0 : 1).map(t => [t, isRank ? number(t) : powerOfTen(t)]);
  const y = { range, ticks, grid: true, title: `${isRank ? "effective rank" : "norm"} at depth ${DATA.depths[depth]}` };
  const plot = chart(byId(id), stepAxis(series.flatMap(({ run }) => run.steps)), y);
  markStep(plot, step);
  for (const { run, part, index } of series) {
    const curve = pick => part.records.map((record, n) => [run.steps[n], record && pick(record)]);
    const [low, median, high] = [0, 1, 2].map(level => curve(record => record[figure][depth][level]));
    const style = stroke(index), ends = { "stroke-linecap": "round", "stroke-width": median.length > 1 ? 2 : 7 };
    shape(plot.svg, "path", { d: trace(plot, [...low, ...high.reverse()]), fill: style.stroke, opacity: 0.18 });
    const line = shape(plot.svg, "path", { d: trace(plot, [...median, median.at(-1)]), class: "run", ...style, ...ends });
    shape(line, "title", {}, run.name);
    if (isRank) shape(plot.svg, "path", { d: trace(plot, curve(r => r.chance[depth])), ...style, "stroke-dasharray": "1.5 4" });
  }
}

function drawIrreps(run, part, step) {
  const others = part.irrepCount - part.irreps.length, columns = 600, x = stepAxis(run.steps);
  const ticks = named([...part.irreps, ...(others > 0 ? [`the other ${number(others)}`] : [])]);
  const plot = chart(byId("irreps"), x, { range: [ticks.length, 0], ticks }, { left: room(ticks), right: 80 });
  const at = Array.from({ length: columns }, (_, n) => x.range[0] + (x.range[1] - x.range[0]) * (n + 0.5) / columns);
  const energies = at.map(place => part.records[nearest(run.steps, place)]?.energy);
  const share = (energy, row) => row < energy.length ? energy[row] : 1 - energy.reduce((sum, one) => sum + one, 0);
  heatMap(plot, columns, ticks.length, (n, row) => energies[n] ? shareLevel(share(energies[n], row)) : null, DECADES);
  markStep(plot, step);
}

function drawValues(part, record) {
  const largest = part.chanceValues.map(values => values[0]), measured = record?.values ?? [];
  const low = Math.floor(Math.log10(Math.min(0.5, ...[...measured.flat(), ...largest].filter(value => value > 0))));
  const ticks = named(part.irreps), x = { range: [0, ticks.length], ticks, upright: true };
  const y = { range: [low, 0], ticks: roundTicks(low, 0, 1).map(t => [t, powerOfTen(t)]), grid: true };
  const plot = chart(byId("values"), x, { ...y, title: "singular value / norm(2)" }, { bottom: room(ticks) - 10 });
  ticks.forEach(([place], n) => {
    const cx = plot.across(place), height = value => plot.up(Math.log10(value));
    if (largest[n] > 0) shape(plot.svg, "path", { d: `M${cx - 8} ${height(largest[n])}h16`, stroke: "#888", "stroke-width": 2 });
    for (const value of (measured[n] ?? []).filter(value => value > 0)) {
      const dot = shape(plot.svg, "circle", { cx, cy: height(value), r: 3.5, fill: DATA.colours[0] });
      shape(dot, "title", {}, `${part.irreps[n]}: ${value}`);
    }
  });
}

function drawLayers(run, at) {
  byId("layers").parentNode.hidden = run.parts.length < 2;
  const columns = named(run.across), stride = Math.ceil(run.parts.length / 20);
  const rows = named(run.parts.map(part => part.subject), 30).filter((_, n) => n % stride === 0);
  const x = { range: [0, columns.length], ticks: columns, upright: true }, y = { range: [run.parts.length, 0], ticks: rows };
  const plot = chart(byId("layers"), x, y, { left: room(rows), right: 80, bottom: room(columns) - 10 });
  heatMap(plot, columns.length, run.parts.length, (n, row) => shareLevel(run.parts[row].records[at]?.across[n]), DECADES);
}

function drawPlane(plane) {
  byId("plane").parentNode.hidden = !plane;
  if (!plane) return;
  const [height, width] = plane.shape, levels = atob(plane.levels);
  const axis = (size, title) => {
    const range = [-Math.floor(size / 2) - 0.5, Math.ceil(size / 2) - 0.5];
    return { range, title, ticks: roundTicks(...range, 1).map(t => [t, String(t)]) };
  };
  const plot = chart(byId("plane"), axis(width, "cycles across the image"), axis(height, "cycles down the image"), { right: 200 });
  heatMap(plot, width, height, (n, row) => levels.charCodeAt((height - 1 - row) * width + n) / 255, DATA.planeDecades);
}

function fillTable(series, depth, step) {
  byId("comparison").replaceChildren();
  for (const { run, part, index } of series) {
    const at = nearest(run.steps, step), record = part.records[at], row = byId("comparison").insertRow();
    const [low, median, high] = (record?.rank[depth] ?? [null, null, null]).map(number);
    const space = part.space + (part.order ? `, order ${number(part.order)}` : "");
    const figures = record ? [powerOfTen(record.logNorm[depth][1]), median, `${low} to ${high}`, number(record.chance[depth]), number(record.fullRank)] : [];
    for (const text of [run.name, space, number(run.steps[at]), ...figures]) row.insertCell().append(text);
    const key = shape(row.cells[0], "svg", { viewBox: "0 0 34 10" });
    shape(key, "path", { d: "M0 5H34", ...stroke(index) });
    row.cells[0].prepend(key);
  }
}

function describe(run, part) {
  const unmet = Object.keys(run.theorem ?? {}).filter(assumption => !run.theorem[assumption]);
  let verdict = "These are measurements. The theorem of “Implicit Bias of Linear Equivariant Networks” covers only linear, full-width G-CNNs, and this model is not known to be one.";
  if (unmet.length) verdict = `These are measurements. This network is outside the theorem, which assumes: ${unmet.join(", ")}.`;
  else if (run.theorem) verdict = `The theorem covers this network. If descent on the exponential loss separates the data and converges in direction, it ends at a stationary point of the norm at depth ${run.depth}, for its margin.`;
  byId("theorem").replaceChildren(`${run.name}${run.model && ` (${run.model})`}: ${verdict}`);
  const versions = Object.entries(run.versions).map(pair => pair.join(" ").trim()).join(", ");
  const notes = [
    part.output && `Output: ${part.output}. The run's own depth is ${run.depth}.`,
    ...part.notes,
    run.steps.length < run.stored.steps && `The page shows ${number(run.steps.length)} of ${number(run.stored.steps)} steps, evenly spaced.`,
    run.parts.length < run.stored.parts && `The page shows the first ${run.parts.length} of ${number(run.stored.parts)} measured tensors.`,
    versions && `Written with ${versions}.`,
  ];
  byId("notes").replaceChildren(...notes.filter(Boolean).map(textContent => Object.assign(document.createElement("li"), { textContent })));
}

// The subject names the input only where a model has several.
const kind = part => part.subject.startsWith("local linearizations") ? "input" : part.subject;

function draw() {
  const run = DATA.runs[controls.run.selectedIndex], part = run.parts[controls.part.selectedIndex];
  const depth = controls.depth.selectedIndex, at = Number(controls.step.value), step = run.steps[at];
  const counterpart = other => other.parts.find(one => kind(one) === kind(part));
  const series = DATA.runs.map((other, index) => ({ run: other, part: counterpart(other), index })).filter(one => one.part);
  byId("step-shown").value = number(step);
  fillTable(series, depth, step);
  describe(run, part);
  drawCurves("rank", series, "rank", depth, step);
  drawCurves("norm", series, "logNorm", depth, step);
  drawIrreps(run, part, step);
  drawValues(part, part.records[at]);
  drawLayers(run, at);
  drawPlane(part.records[at]?.plane);
}

function chooseRun() {
  const run = DATA.runs[controls.run.selectedIndex];
  controls.part.replaceChildren(...run.parts.map(part => new Option(part.subject)));
  controls.step.max = run.steps.length - 1;
  controls.step.value = controls.step.max;
  draw();
}

controls.run.append(...DATA.runs.map(run => new Option(run.name)));
controls.depth.append(...DATA.depths.map(depth => new Option(depth)));
controls.depth.selectedIndex = DATA.depths.indexOf(DATA.runs[0].depth);
for (const control of Object.values(controls)) control.addEventListener("input", control === controls.run ? chooseRun : draw);
chooseRun();
