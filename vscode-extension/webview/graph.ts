/** The page of the lineage graph. */

import { placeText } from "../src/debug/pathMappings";
import type { Box, Source } from "../src/protocol";
import { button, html, svg, themeColour } from "./dom";
import { drawing } from "./drawing";
import { coalesced, onStop, request, vscode } from "./host";
import { clamp } from "./viewport";

const HELP = "Click a module to open it. Ctrl+click a box, or press S on it, for its source.";
const NO_PLACE = "The graph does not say where this was made. Op recording finds each op's line.";
/** Below this the text cannot be read, so a larger picture scrolls. */
const LEGIBLE = 0.8;
const EXPORTED_STYLES = [
  ...[
    "fill",
    "fill-opacity",
    "stroke",
    "stroke-opacity",
    "stroke-width",
    "stroke-dasharray",
    "paint-order",
  ],
  ...["font-family", "font-size", "text-anchor"],
];

const open = (vscode.getState() ?? {}) as Record<string, boolean>;
let boxes = new Map<string, Box>();
let picture: SVGSVGElement | undefined;
/** Undefined until the user zooms. */
let chosenScale: number | undefined;
let scale = 1;
let toggled: string | undefined;

const title = html("span", { class: "name" });
const message = html("div", { class: "message", role: "status" });
const stage = html("main", { class: "graph" });
const details = html("footer", { class: "details" }, HELP);
const draw = coalesced(load, (text) => {
  message.replaceChildren(html("span", { class: "faulty" }, text));
  document.body.classList.remove("outdated");
  stage.replaceChildren();
  picture = undefined;
});
const zoom = html(
  "span",
  { role: "group", "aria-label": "Zoom" },
  button("−", () => zoomTo(scale / 1.25), "Zoom out"),
  button("+", () => zoomTo(scale * 1.25), "Zoom in"),
  button("Fit", () => zoomTo(fittingScale())),
);
const header = html("header", { class: "bar" }, title, zoom, button("Export SVG", exportSvg));
document.body.append(header, message, stage, details);

onStop((name, reason) => {
  title.textContent = `Lineage of ${name}`;
  if (reason === undefined) return draw();
  document.body.classList.add("outdated");
  message.textContent = reason;
});
new ResizeObserver(resize).observe(stage);
stage.addEventListener("click", (event) => activate(event, event.ctrlKey || event.metaKey));
stage.addEventListener("focusin", describe);
stage.addEventListener("keydown", onKey);
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomTo(scale * 1.1 ** -Math.sign(event.deltaY));
});

async function load(): Promise<void> {
  const diagram = await request("diagram", { open });
  boxes = new Map(diagram.boxes.map((box) => [box.id, box]));
  picture = drawing(diagram);
  message.textContent = diagram.notes.join(" ");
  details.textContent = HELP;
  document.body.classList.remove("outdated");
  stage.replaceChildren(picture);
  resize();
  elements()
    .find((element) => element.dataset.id === toggled)
    ?.focus();
  toggled = undefined;
}

function elements(): SVGGElement[] {
  return [...stage.querySelectorAll<SVGGElement>(".box")];
}

function boxAt({ target }: Event): Box | undefined {
  return boxes.get((target as Element).closest<SVGGElement>(".box")?.dataset.id ?? "");
}

function activate(event: Event, wantsSource: boolean): void {
  const box = boxAt(event);
  if (!box) return;
  describe(event);
  if (wantsSource || box.open === null) return goTo(box.source);
  open[box.id] = !box.open;
  vscode.setState(open);
  toggled = box.id;
  draw();
}

function goTo(source: Source | null): void {
  if (source) vscode.postMessage({ type: "source", source });
}

function describe(event: Event): void {
  const box = boxAt(event);
  if (!box) return;
  const { label, detail, places, findings } = box;
  const links = places.map((place) =>
    button(`${place.label} ${placeText(place)}`, () => goTo(place)),
  );
  details.replaceChildren(
    html("div", { class: "bar" }, html("span", { class: "name" }, label), detail),
    html("div", { class: "bar" }, ...(links.length > 0 ? links : [NO_PLACE])),
    ...findings.map(({ severity, message }) => html("div", { class: severity }, `⚠ ${message}`)),
  );
}

function onKey(event: KeyboardEvent): void {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
  const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
  if (step) {
    const all = elements();
    all[all.indexOf(event.target as SVGGElement) + step]?.focus();
  } else if (factor) zoomTo(scale * factor);
  else if (event.key === "0") zoomTo(fittingScale());
  else if (["Enter", " ", "s", "S"].includes(event.key)) activate(event, /^s$/i.test(event.key));
  else return;
  event.preventDefault();
}

function fittingScale(): number {
  const { width = 1, height = 1 } = picture?.viewBox.baseVal ?? {};
  return Math.min((stage.offsetWidth - 1) / width, (stage.offsetHeight - 1) / height, 1.25);
}

function zoomTo(wanted: number): void {
  chosenScale = clamp(wanted, 0.02, 4);
  resize();
}

function resize(): void {
  if (!picture) return;
  scale = chosenScale ?? Math.max(fittingScale(), LEGIBLE);
  picture.setAttribute("width", String(picture.viewBox.baseVal.width * scale));
  picture.setAttribute("height", String(picture.viewBox.baseVal.height * scale));
}

/** The file has no style sheet and no theme, so each element takes its styles along. */
function exportSvg(): void {
  if (!picture) return;
  const copy = picture.cloneNode(true) as SVGSVGElement;
  const copies = copy.querySelectorAll("rect, path, text");
  picture.querySelectorAll("rect, path, text").forEach((element, at) => {
    const style = getComputedStyle(element);
    for (const name of EXPORTED_STYLES)
      copies[at]!.setAttribute(name, style.getPropertyValue(name));
  });
  const { width, height } = picture.viewBox.baseVal;
  copy.setAttribute("width", String(width));
  copy.setAttribute("height", String(height));
  copy.prepend(svg("rect", { width, height, fill: themeColour("editor-background") }));
  vscode.postMessage({ type: "export", svg: new XMLSerializer().serializeToString(copy) });
}
