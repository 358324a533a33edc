// The view, which lives in the address, its controls, and the drawing of the panels.

const byId = id => document.getElementById(id);
const darkScheme = matchMedia("(prefers-color-scheme: dark)"),
  narrow = matchMedia("(max-width: 700px)");
const MENUS = ["run", "tensor", "depth", "against", "section", "rows", "digits", "layer"],
  SLIDERS = { step: "run", since: "against" };
let address,
  view,
  panels,
  library,
  turn = 0;

// Each menu's options, as [name in the address, value, text].
function optionsOf(key) {
  const choices = () => DATA.choices.map(choice => [choice.name, choice, seedsText(choice)]),
    plain = names => names.map(name => [name, name, name]);
  return {
    run: choices,
    against: choices,
    tensor: () => DATA.tensors.map(tensor => [tensor.name, tensor, tensor.name]),
    depth: () => DATA.depths.map(depth => [String(depth), depth, depthText(depth).slice(6)]),
    section: () => plain(["all", ...distinct(DATA.tensors.map(tensor => tensor.section))]),
    layer: () => plain(surveyedLayers()),
    rows: () => plain(["leading", "all"]),
    digits: () => plain(["usual", "all"]),
  }[key]();
}

// What the address does not say, or says wrongly, has its default. A step stays as it was chosen, whatever the run.
function readView() {
  const [first, second] = wholeRuns(),
    chosen = key => optionsOf(key).find(([name]) => name === address.get(key))?.[1];
  const number = key => (Number.isFinite(parseFloat(address.get(key))) ? parseFloat(address.get(key)) : undefined);
  const read = Object.fromEntries(MENUS.map(key => [key, chosen(key) ?? optionsOf(key)[0]?.[1]]));
  const end = (choice, which) => (which === "first" ? least : most)(choice.seeds.map(seed => seed.run[which]));
  read.depth = chosen("depth") ?? first.seeds[0].run.depth;
  read.against = chosen("against") ?? (second && read.run.group === 0 ? second : first);
  read.step = number("step") ?? end(read.run, "last");
  read.since =
    number("since") ??
    (read.against.group === read.run.group ? end(read.run, "first") : (number("step") ?? end(read.against, "last")));
  read.keep = Math.min(Math.max(number("keep") ?? 50, 0), 100);
  read.zoom = number("from") < number("to") ? [number("from"), number("to")] : undefined;
  return read;
}

function change(entries) {
  for (const [key, value] of Object.entries(entries))
    value === undefined ? address.delete(key) : address.set(key, value);
  // Browsers refuse a page that rewrites its address many times a second, as a slider would.
  clearTimeout(change.timer);
  change.timer = setTimeout(() => history.replaceState(null, "", `#${address}`), 100);
  refresh();
}

const stepsOf = choice => view.tensor?.steps[choice.group] ?? [0];

function showControls() {
  for (const key of MENUS) byId(key).selectedIndex = optionsOf(key).findIndex(([, value]) => value === view[key]);
  for (const [key, owner] of Object.entries(SLIDERS)) {
    const steps = stepsOf(view[owner]),
      n = nearest(steps, view[key]);
    Object.assign(byId(key), { max: steps.length - 1, value: n, ariaValueText: `step ${steps[n]}` });
    byId(`${key}-shown`).value = whole(steps[n]);
  }
  byId("keep").value = view.keep;
  byId("keep-shown").value = `${view.keep}%`;
  const shown = hasRuns() ? `step ${byId("step-shown").value}, ${view.tensor.name}` : `keep ${view.keep}%`;
  byId("view-shown").textContent = `View: ${view.run.name}, ${shown}`;
}

class Panel {
  constructor(kind) {
    const { id, title, help, isWide, isTable } = (this.kind = kind);
    const cell = (row, name) => row[this.content.columns.findIndex(column => column[0] === name)];
    this.table = new Table(order => change({ [`${id}.order`]: order }));
    this.plot = new Plot(title, {
      describe: row =>
        this.content.columns
          .flatMap(([name, format], n) =>
            isBlank(row[n]) || name === "Size" ? [] : `${name}: ${written(row[n], format, view.digits === "all")}`,
          )
          .join("\n"),
      pick: row =>
        change(
          Object.fromEntries(
            ["Tensor", "Layer", "Step", "Keep"]
              .map(name => [name.toLowerCase(), cell(row, name)])
              .filter(([, value]) => !isBlank(value)),
          ),
        ),
      zoom: (from, to) => {
        this.drawn = null;
        change({ from: from?.toFixed(1), to: to?.toFixed(1) });
      },
    });
    this.toggle = button("Table", () => change({ [`${id}.table`]: address.has(`${id}.table`) ? undefined : "open" }), {
      hidden: isTable,
    });
    this.pictures = ["SVG", "PNG"].map(format => button(format, () => this.savePicture(format.toLowerCase())));
    [this.context, this.finding, this.notes] = [
      element("p", { className: "context" }),
      element("strong"),
      element("ul", { className: "notes" }),
    ];
    const actions = element(
      "div",
      {},
      this.toggle,
      ...this.pictures,
      button("CSV", () => this.saveTable()),
    );
    const heading = element("div", { className: "heading" }, element("h2", {}, title), actions);
    const parts = [
      heading,
      element("p", { className: "help" }, help),
      this.context,
      this.plot.node,
      this.table.node,
      this.notes,
    ];
    this.link = button(title, () => this.node.scrollIntoView());
    this.node = element("section", { id, className: isWide ? "wide" : "", ariaLabel: title }, ...parts);
  }

  // Each part is made again only if something that it depends on has changed.
  build() {
    const key = JSON.stringify(this.kind.uses.map(name => view[name]?.name ?? view[name]));
    if (key !== this.built) [this.content, this.built] = [this.kind.build(view), key];
    return this.content;
  }

  async draw() {
    const content = this.build(),
      { id, isTable } = this.kind;
    this.node.hidden = this.link.hidden = !content;
    if (!content) return;
    const note = className => text => element("li", { className }, text);
    this.finding.textContent = content.finding || "";
    this.context.replaceChildren(`${content.context.replace(/\.$/, "")}. `, this.finding);
    this.notes.replaceChildren(
      ...content.gaps.map(note("gap")),
      ...(content.marks ?? []).map(text => element("li", { className: "marks", title: DATA.marksLegend }, text)),
      ...distinct(content.notes ?? [])
        .filter(Boolean)
        .map(note("")),
    );
    const isOpen = Boolean(isTable) || address.has(`${id}.table`),
      order = address.get(`${id}.order`) ?? content.order;
    this.toggle.ariaExpanded = String(isOpen);
    this.table.node.hidden = !isOpen;
    const tabled = [this.built, order, view.digits].join();
    if (isOpen && tabled !== this.tabled)
      this.table.show(content.columns, content.rows(), order, view.digits === "all");
    if (isOpen) this.tabled = tabled;
    for (const node of [this.plot.node, ...this.pictures]) node.hidden = !content.chart;
    const frame = { width: this.node.clientWidth, theme: THEMES[darkScheme.matches ? "dark" : "light"] };
    const drawn = [this.built, frame.width, darkScheme.matches].join();
    if (!content.chart || drawn === this.drawn) return;
    await library;
    this.drawn = drawn;
    await this.plot.draw(content.chart(frame), frame);
  }

  async savePicture(format) {
    const { chart, context, gaps, marks = [], notes = [] } = this.build(),
      frame = { width: this.kind.isWide ? 1100 : 720, theme: THEMES.light, isExport: true };
    const caption = [context, ...gaps, ...marks, ...distinct(notes).filter(Boolean)].map(text =>
      text.replace(/ Set Rows.*/, ""),
    );
    await library;
    download(
      `gbias-${this.kind.id}.${format}`,
      await imageOf(chart(frame), frame, [this.kind.title, ...caption], format),
    );
  }

  saveTable() {
    const { columns, rows } = this.build();
    download(
      `gbias-${this.kind.id}.csv`,
      URL.createObjectURL(new Blob([csvOf(columns, rows())], { type: "text/csv" })),
    );
  }

  get distance() {
    const { top, bottom } = this.node.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom, 0);
  }
}

// The panels on screen come first, and the rest follow one by one, until the view changes again.
async function refresh() {
  const mine = ++turn,
    main = document.querySelector("main"),
    waiting = [...panels];
  view = readView();
  showControls();
  main.ariaBusy = "true";
  while (waiting.length) {
    const next = waiting.reduce((a, b) => (b.distance < a.distance ? b : a));
    await new Promise(resume => setTimeout(resume));
    if (mine !== turn) return;
    await waiting.splice(waiting.indexOf(next), 1)[0].draw();
  }
  if (mine === turn) main.ariaBusy = "false";
}

function showFindings() {
  const inside = panels
    .filter(panel => panel.kind.isFinding)
    .map(panel => [panel, panel.build()])
    .filter(([, content]) => content.finding);
  const pointer = ([panel, { finding }]) => [` ${finding} `, button("Show", () => panel.node.scrollIntoView())];
  const where = inside
    .slice(0, 1)
    .map(([, { context }]) =>
      element(
        "p",
        {},
        element("strong", {}, "Inside the model:"),
        ` ${context}.`,
        ...inside.flatMap(pointer),
        element("span", { className: "help" }, " Each is the largest of many, and has no interval."),
      ),
    );
  const cuts = panels
    .filter(panel => panel.kind.id === "cut" && panel.build().finding)
    .map(panel => {
      const content = panel.build();
      return element("p", {}, element("strong", {}, "Survey:"), ` ${content.context}.`, ...pointer([panel, content]));
    });
  byId("lead").append(...(hasRuns() ? leadParagraphs(view) : []), ...where, ...cuts);
  byId("theorem").append(...(hasRuns() ? verdictParagraphs() : []));
}

function showTerms() {
  const isMarked = DATA.tensors.some(tensor => tensor.facts.some(facts => facts.marks));
  byId("terms").hidden = !hasRuns();
  byId("orbit-terms").hidden = !DATA.tensors.some(tensor => tensor.section === "orbits");
  byId("mark-terms").textContent = isMarked ? DATA.marksLegend : "";
}

function bindControls() {
  for (const key of MENUS) {
    byId(key).append(...optionsOf(key).map(([name, , text]) => new Option(text, name)));
    // The step that is shown stays, though it was only the last run's default.
    byId(key).oninput = () => change({ [key]: byId(key).value, ...(key === "run" && { step: view.step }) });
  }
  for (const [key, owner] of Object.entries(SLIDERS))
    byId(key).oninput = () => change({ [key]: stepsOf(view[owner])[byId(key).value] });
  byId("keep").oninput = () => change({ keep: byId("keep").value });
  const used = new Set(["digits", ...panels.flatMap(panel => panel.kind.uses)]);
  if (!hasRuns()) used.delete("step");
  for (const key of [...MENUS, ...Object.keys(SLIDERS), "keep"]) byId(key).parentNode.hidden = !used.has(key);
  (narrow.onchange = () => {
    byId("controls").open = !narrow.matches;
  })();
  darkScheme.onchange = onresize = refresh;
}

async function start() {
  const source = unpack("library").then(response => response.text());
  await loadData();
  panels = PANELS.filter(kind => (kind.when ?? hasRuns)()).map(kind => new Panel(kind));
  document.querySelector("main").append(...panels.map(panel => panel.node));
  document.querySelector("nav").append(...panels.map(panel => panel.link));
  // The findings are those of the first view, whatever the address says.
  address = new URLSearchParams();
  view = readView();
  showFindings();
  showTerms();
  bindControls();
  library = loadLibrary(source);
  (onhashchange = () => {
    address = new URLSearchParams(location.hash.slice(1));
    refresh();
  })();
}

start();
