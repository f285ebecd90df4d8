/** The page of the tensor viewer. */

import type { Figures, Plan, NonFiniteCell, View } from "../src/protocol";
import { Controls } from "./controls";
import type { Surroundings } from "./display";
import { button, html } from "./dom";
import { Histogram } from "./histogram";
import { coalesced, onStop, request, vscode } from "./host";
import { RangeControl } from "./legend";
import { Sheet } from "./sheet";
import { Table } from "./table";
import { Viewport } from "./viewport";

/** How many values across the view keeps around a NaN that it goes to. */
const NEIGHBOURHOOD = 48;

let view = (vscode.getState() ?? {}) as View;
let name = "";
let plan: Plan | undefined;
let shown: { key: string; viewport: Viewport } | undefined;
let spot: NonFiniteCell | undefined;
/** Of the whole tensor, which a change of slice leaves as it is. */
let whole: Promise<Figures> | undefined;

const title = html("span", { class: "name" });
const summary = html("span", { class: "summary" });
const message = html("div", { class: "message", role: "status" });
const stage = html("main");
const readout = html("span", { class: "readout", "aria-live": "polite" });
const sliceSummary = html("span");
const legend = html("div", { class: "bar legend" });

const draw = coalesced(load, fail);
const summarise = coalesced(loadFigures, (text) => (summary.textContent = text));
const rangeControl = new RangeControl((range) => change({ range }), coalesced(spanAll, fail));
const around: Surroundings = {
  reload: draw,
  read: (text) => (readout.textContent = text),
  legend: (...parts) => legend.replaceChildren(...parts),
  range: (range, scale) => rangeControl.show(range, !view.range, scale),
};
const sheet = new Sheet(around);
const displays = {
  heatmap: sheet,
  image: sheet,
  table: new Table(around),
  histogram: new Histogram(around),
};
const controls = new Controls(view, change);
const toFault = button("Go to first NaN", coalesced(goToFault, fail));
const zoom = html(
  "span",
  { role: "group", "aria-label": "Zoom" },
  button("−", () => sheet.zoom(1 / 2), "Zoom out"),
  button("+", () => sheet.zoom(2), "Zoom in"),
  button("Fit", () => sheet.zoom(0)),
);
toFault.hidden = true;
controls.toolbar.append(zoom, toFault);
document.body.append(
  html("header", { class: "lines" }, title, summary),
  controls.toolbar,
  controls.axes,
  message,
  stage,
  html("footer", { class: "lines" }, readout, sliceSummary),
  rangeControl.element,
  legend,
);

onStop((subject, reason) => {
  name = subject;
  whole = undefined;
  if (reason === undefined) return change({});
  document.body.classList.add("outdated");
  message.textContent = reason;
});
new ResizeObserver(() => plan && draw()).observe(stage);

function change(changes: View): void {
  if ("gradient" in changes) whole = undefined;
  // A layout that fitted the last slice may not fit this one, and is then detected anew.
  const layout = "slice" in changes ? undefined : view.layout;
  view = { ...view, layout, range: "gradient" in changes ? undefined : view.range, ...changes };
  vscode.setState(view);
  title.textContent = view.gradient ? `${name}.grad` : name;
  if (!whole) summary.textContent = "";
  plan = undefined;
  draw();
}

async function load(): Promise<void> {
  const asked = view;
  const isNew = !plan;
  const current = plan ?? (await request("plan", asked));
  if (asked !== view) return;
  plan = current;
  const display = displays[current.mode];
  if (isNew) {
    controls.show(current);
    title.textContent = `${name}${asked.gradient ? ".grad" : ""}  ${current.heading}`;
    message.textContent = [spot?.text, ...current.notes].filter(Boolean).join(" ");
    zoom.hidden = display !== sheet;
    rangeControl.element.hidden = current.mode === "table";
    if (!display.element.isConnected) stage.replaceChildren(display.element);
  }
  await display.load(asked, current, viewportFor(current));
  if (!isNew) return;
  document.body.classList.remove("outdated");
  // The picture comes first, because the two compete for the same processor.
  summarise();
}

/** Zoom and cursor last for as long as the picture keeps its size, as across most steps. */
function viewportFor({ mode, panels, rows, columns }: Plan): Viewport {
  const key = String([mode === "table", panels.count, rows.count, columns.count]);
  if (shown?.key !== key) shown = { key, viewport: new Viewport(rows.count, columns.count) };
  const { viewport } = shown;
  if (spot) {
    const side = Math.max(viewport.rows.size, viewport.columns.size);
    viewport.zoom(Math.max(1, side / NEIGHBOURHOOD), mode === "image");
    viewport.panel = spot.panel;
    viewport.rows.centreOn(spot.row);
    viewport.columns.centreOn(spot.column);
    displays[mode].element.focus();
    spot = undefined;
  }
  return viewport;
}

function wholeFigures(): Promise<Figures> {
  return (whole ??= request("figures", { gradient: view.gradient, mode: "histogram" }));
}

async function spanAll(): Promise<void> {
  const [low = 0, high = 0] = (await wholeFigures()).range;
  change({ range: [low, high] });
}

async function loadFigures(): Promise<void> {
  const [asked, current] = [view, plan];
  sliceSummary.textContent = "";
  const pending = wholeFigures();
  const { text, nan, inf } = await pending;
  if (pending !== whole) return;
  summary.textContent = text;
  summary.classList.toggle("faulty", nan + inf > 0);
  toFault.hidden = nan + inf === 0;
  toFault.textContent = toFault.title = toFault.ariaLabel = `Go to first ${nan ? "NaN" : "Inf"}`;
  if (!current || current.whole || asked !== view) return;
  const part = await request("figures", asked);
  if (asked === view) sliceSummary.textContent = `this slice: ${part.text}`;
}

async function goToFault(): Promise<void> {
  const mode = !plan || plan.mode === "histogram" ? "heatmap" : plan.mode;
  const fixed = { mode, layout: plan?.mode === "image" ? plan.layout : view.layout };
  spot = (await request("firstNonFinite", { ...view, slice: plan?.slice, ...fixed })) ?? undefined;
  if (spot) change({ ...fixed, slice: spot.slice });
}

/** No old picture stays beside the reason why there is no new one. */
function fail(text: string): void {
  plan = undefined;
  message.replaceChildren(html("span", { class: "faulty" }, text));
  document.body.classList.remove("outdated");
  for (const part of [stage, readout, sliceSummary, legend]) part.replaceChildren();
}
