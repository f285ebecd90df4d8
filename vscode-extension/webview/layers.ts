/** The page of a model's layers: the loss and learning rate, above a map of layers against steps. */
import type { LayerMap } from "../src/protocol";
import { numberText } from "./colours";
import { button, html, onThemeChange } from "./dom";
import { coalesced, onStop, request, vscode } from "./host";
import { LayerChart } from "./layerChart";
import { cellsOf } from "./layerCells";
import { markKeys } from "./legend";

const FIGURES = {
  activation: ["Activations", "The root mean square of each layer's output"],
  dead: ["Dead", "The share of a layer's units that were 0 for the whole batch"],
  gradient: ["Gradients", "The norm of each layer's gradients"],
  update: ["Updates", "The norm of each step's update, over that of the weights"],
} as const;
type Figure = keyof typeof FIGURES;

const state = { isRelative: false, ...(vscode.getState() as object) } as {
  figure?: Figure;
  isRelative: boolean;
};
let map: LayerMap | undefined;

const title = html("span", { class: "name" });
const message = html("div", { class: "message", role: "status" });
const readout = html("span", { class: "readout", "aria-live": "polite" });
const legend = html("div", { class: "bar legend" });
const chart = new LayerChart(
  (text) => (readout.textContent = text),
  ({ source }) => {
    if (source) vscode.postMessage({ type: "source", source });
    else readout.textContent = "Where this layer was built is not recorded.";
  },
);
const stage = html("main", {}, chart.element);
const buttons = Object.entries(FIGURES).map(([figure, [text, meaning]]) =>
  button(text, () => choose({ figure: figure as Figure }), meaning),
);
const relative = html("input", { type: "checkbox" });
relative.checked = state.isRelative;
relative.addEventListener("change", () => choose({ isRelative: relative.checked }));
const reload = coalesced(load, (text) => {
  map = undefined;
  message.textContent = text;
  document.body.classList.remove("outdated");
  stage.hidden = legend.hidden = readout.hidden = true;
});
document.body.append(
  html("header", { class: "bar" }, title, html("label", {}, relative, "Against the first step")),
  html("span", { role: "group", "aria-label": "Figure" }, ...buttons),
  message,
  stage,
  html("footer", { class: "lines" }, readout),
  legend,
);

onStop((name, reason) => {
  title.textContent = `Layers of ${name}`;
  if (reason === undefined) return reload();
  // The map of a run that has ended is still worth reading.
  message.textContent = reason;
});
new ResizeObserver(() => chart.draw()).observe(stage);
onThemeChange(show);

async function load(): Promise<void> {
  map = await request("layerMap", {});
  stage.hidden = legend.hidden = readout.hidden = false;
  show();
}

function choose(changes: Partial<typeof state>): void {
  vscode.setState(Object.assign(state, changes));
  show();
}

function show(): void {
  if (!map) return;
  const hasGradients = cellsOf(map, "gradient", false).rows.length > 0;
  const figure = state.figure ?? (hasGradients ? "gradient" : "activation");
  Object.keys(FIGURES).forEach((each, at) => (buttons[at]!.ariaPressed = `${each === figure}`));
  const cells = cellsOf(map, figure, state.isRelative);
  message.textContent = cells.rows.length > 0 ? cells.firstFault : "No layer has this figure yet.";
  const ramp = html("span", { class: "ramp" });
  ramp.style.background = cells.scale.gradient;
  const [low, high] = cells.ends.map((end) => numberText(end, 2) + cells.unit);
  legend.replaceChildren(
    html("span", {}, low!, ramp, high!),
    ...markKeys(cells.marks, cells.scale.range),
    html("span", {}, "Click a layer for its line. The wheel zooms."),
  );
  chart.show(map, cells);
}
