// The panels. Each has a title, its help, the keys of the view that it `uses`, and `build(view)`, which gives:
//   context        the line that says what is shown
//   about          the same by name, for the further columns and the file name of an export
//   columns, rows  its table. `rows` is a function, since a table is made only when it is asked for
//   order          the table's first order
//   chart(frame)   if it has one, for a frame's width and theme
//   gaps, marks, notes  what is missing and why, what its layers are marked as, and all else that a reader must know
// It is on the page `when` that says so, and by default if there are runs.
// A click on a chart or a table moves the view to its row's `Tensor`, `Layer`, `Step` and `Keep`,
// or to the columns that the panel `picks`.
// A new kind of result is one more entry here.

const NOW = ["run", "step"],
  BOTH = [...NOW, "against", "since"],
  LAYERS = ["section", "rows"];
const PANELS = [
  {
    id: "rank",
    title: "Effective rank over training",
    build: curves("rank"),
    uses: [...NOW, "tensor", "depth", "zoom"],
    help: "The median over the samples, and the mean of that over the seeds. Below chance, the model uses fewer directions than noise does. Click to go to a step, drag to zoom, and double-click to go back.",
  },
  {
    id: "norm",
    title: "Schatten norm over training",
    build: curves("norm"),
    uses: [...NOW, "tensor", "depth", "zoom"],
    help: "(Σ σ^p)^(1/p) over the spectrum, which descent on a linear G-CNN makes small for its margin. It also grows with the gradients, so compare runs by their effective rank. Seeds give a geometric mean.",
  },
  {
    id: "figures",
    title: "Each run at this step",
    build: comparison,
    picks: ["run", "step"],
    uses: [...NOW, "tensor", "depth"],
    isWide: true,
    isTable: true,
    help: "Medians over the samples, with the digits that “gbias show” prints. A run without this step is shown at its nearest. Click a row to look into that run.",
  },
  {
    id: "differences",
    title: "Differences and their intervals",
    build: differences,
    picks: [],
    uses: [],
    when: () => DATA.differences?.rows.length || DATA.differences?.gaps.length,
    isWide: true,
    isTable: true,
    help: "From gbias.compare, which also takes any other layer, step or irrep. An interval comes from the spread between seeds, so one seed has none. If it holds zero, chance is not ruled out. p = 1 tells deep models apart where p = 2/L counts every value alike.",
  },
  {
    id: "rank-changes",
    title: "Change of effective rank, by tensor",
    build: rankChanges,
    uses: [...BOTH, ...LAYERS, "depth"],
    when: hasLayers,
    isWide: true,
    help: "Each tensor's effective rank as a share of its chance level, so that tensors of any size compare. A line goes from the lowest seed to the highest. Click a row to look into that tensor, and set Rows to see all.",
  },
  {
    id: "share-changes",
    title: "Change of energy, by tensor and irrep",
    build: shareChanges,
    uses: [...BOTH, ...LAYERS],
    when: hasLayers,
    isWide: true,
    help: "An irrep's share is its part of the tensor's energy, norm(2)². The columns are the irreps whose shares changed most. The largest of so many differences is partly luck, so see in the table whether its seeds are apart. A grey cell has no figures, or no such irrep.",
  },
  {
    id: "irreps",
    title: "Energy by irrep",
    build: irrepShares,
    uses: [...BOTH, "tensor", "rows"],
    help: "Each irrep's share of the energy, norm(2)², as a mean over the samples. A line goes from the lowest seed to the highest. Noise gives an irrep the share of the space's dimensions that it takes up.",
  },
  {
    id: "steps",
    title: "Irrep against step",
    build: irrepsByStep,
    uses: ["run", "tensor", "rows", "zoom"],
    help: "Each leading irrep's share of the energy, as a mean over the samples and seeds. Rows that turn bright are the irreps that the model settles on. A grey column has no figures.",
  },
  {
    id: "values",
    title: "Singular values by irrep",
    build: singularValues,
    uses: [...NOW, "tensor"],
    help: "Each value over norm(2), as a root mean square over the samples and a mean over the seeds. One value far above the irrep's others means a low rank there. Those below the round-off floor are zero, and are not drawn.",
  },
  {
    id: "plane",
    title: "The frequency plane",
    build: frequencies,
    uses: [...NOW, "tensor"],
    help: "The energy by spatial frequency, up to 32 cycles. Frequencies that turns and mirrors exchange belong to the same irreps, and share their energy equally.",
  },
  {
    id: "layer-ranks",
    title: "Tensor against step",
    build: layerRanks,
    uses: ["run", ...LAYERS, "depth", "zoom"],
    when: hasLayers,
    isWide: true,
    help: "Each tensor's effective rank as a share of its chance level. Bright is a low rank, and a grey cell has no figures.",
  },
  {
    id: "layers",
    title: "Tensor against irrep",
    build: layerShares,
    uses: [...NOW, ...LAYERS],
    when: hasLayers,
    isWide: true,
    help: "Each row is one tensor, and its colours are the shares of its own energy. A cell is grey where the tensor has no figures, or no such irrep among those that the page holds.",
  },
  {
    id: "cut",
    title: "Survey: the copies that a cut keeps",
    build: keptCopies,
    uses: [...NOW, "keep", "rows"],
    when: hasSurveys,
    isWide: true,
    isTable: true,
    help: "A layer holds several copies of each irreducible representation, or irrep. A survey gives each copy a balanced value, which is large if the layer carries it on the data and the rest of the model listens to it. A cut keeps the largest, by one threshold over all layers. Set its share with Keep, and click a row to look into that layer.",
  },
  {
    id: "cut-errors",
    title: "Survey: the predicted error of a cut",
    build: cutErrors,
    uses: [...NOW, "keep"],
    when: hasSurveys,
    help: "The root mean square change of the output, in its own units, without retraining. An error of zero is not drawn. Click to keep that share.",
  },
  {
    id: "balanced",
    title: "Survey: balanced values by irrep",
    build: balancedValues,
    uses: [...NOW, "layer", "keep", "rows"],
    when: hasSurveys,
    help: "The values of the surveyed layer's copies. A steep line means that a few copies of that irrep do its work. Those below the round-off floor are zero, and are not drawn.",
  },
  {
    id: "survey-ranks",
    title: "Survey: effective rank over training",
    build: surveyRanks,
    uses: [...NOW, "layer", "zoom"],
    when: () => hasSurveys() && hasRuns(),
    help: "How many of the surveyed layer's channels matter over the whole data set: (Σ σ)² / Σ σ² of its balanced values, as a mean over the seeds.",
  },
  {
    id: "survey-steps",
    title: "Survey: irrep against step",
    build: surveyIrreps,
    uses: ["run", "layer", "rows", "zoom"],
    when: () => hasSurveys() && hasRuns(),
    help: "Each irrep's share of the sum of the surveyed layer's balanced values, in which a value counts as often as its irrep's dimension. A grey column has no figures.",
  },
];
