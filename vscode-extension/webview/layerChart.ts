import type { LayerMap } from "../src/protocol";
import { numberText } from "./colours";
import { html, penOf, themeColour } from "./dom";
import type { Cells, LayerRow } from "./layerCells";
import { clamp, Extent } from "./viewport";

const CURVES = 64;
const LINE = 13;
const TALLEST_ROW = 22;
const FEWEST_ROWS = 8;

/** Draws the curves and the map on one axis of steps, and follows the pointer and the keys. */
export class LayerChart {
  readonly element = html("canvas", {
    tabindex: 0,
    role: "application",
    "aria-label":
      "Layers against steps. Arrows move, plus and minus zoom, Enter goes to the layer.",
  });
  private shown: { map: LayerMap; cells: Cells } | undefined;
  private rows = new Extent(1);
  private step = 0;

  constructor(
    private readonly read: (text: string) => void,
    private readonly goTo: (layer: LayerRow["layer"]) => void,
  ) {
    const { element } = this;
    element.addEventListener("pointermove", (event) => this.pointAt(event));
    element.addEventListener("click", (event) => this.pointAt(event) && this.open());
    element.addEventListener("keydown", (event) => this.onKey(event));
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(1.5 ** -clamp(event.deltaY / 60, -1, 1));
    });
  }

  show(map: LayerMap, cells: Cells): void {
    if (this.rows.count !== cells.rows.length) this.rows = new Extent(cells.rows.length);
    if (map !== this.shown?.map) this.step = map.steps.length - 1;
    this.shown = { map, cells };
    this.draw();
  }

  draw(): void {
    const pen = penOf(this.element);
    if (!this.shown || this.rows.count === 0) return;
    const { map, cells } = this.shown;
    const { left, width, top, height } = this.area;
    this.drawCurve(pen, "loss", map.losses, "charts-blue", 0);
    this.drawCurve(pen, "learning rate", map.rates, "charts-yellow", 1);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.picture(Math.floor(height)), left, top, width, height);

    pen.fillStyle = themeColour("descriptionForeground");
    const perRow = height / this.rows.size;
    for (let row = 0; row < this.rows.size; row += Math.ceil(LINE / perRow)) {
      const { name } = cells.rows[this.rows.start + row]!.layer;
      const y = top + row * perRow + Math.max(perRow, 8) / 2 + 4;
      pen.fillText(endOf(pen, name, left - 4), 0, y);
    }
    const last = `step ${map.steps.at(-1)}`;
    if (map.steps.length > 1) pen.fillText(`step ${map.steps[0]}`, left, top + height + 12);
    pen.fillText(last, left + width - pen.measureText(last).width, top + height + 12);

    const perStep = width / map.steps.length;
    const y = top + (this.rows.cursor - this.rows.start) * perRow;
    pen.strokeStyle = themeColour("foreground");
    pen.strokeRect(left + this.step * perStep, y - 1, perStep, perRow + 2);
    const { layer, values } = cells.rows[this.rows.cursor]!;
    const text = (value?: number | null) =>
      typeof value === "number" ? numberText(value, 3) : "–";
    const loss = `loss ${text(map.losses[this.step])}`;
    const step = `step ${map.steps[this.step]}`;
    this.read(`${text(values[this.step])}  ${layer.name}  ${step}  ${loss}  ${layer.type}`);
  }

  private get area() {
    const { clientWidth, clientHeight } = this.element;
    const left = Math.min(0.36 * clientWidth, 240);
    const height = Math.min(clientHeight - CURVES - 16, this.rows.size * TALLEST_ROW);
    return { left, width: clientWidth - left - 1, top: CURVES, height: Math.max(height, 1) };
  }

  /** Where layers share a pixel, it shows the one that is furthest from the middle colour. */
  private picture(room: number): OffscreenCanvas {
    const { map, cells } = this.shown!;
    const { start, size } = this.rows;
    const image = new ImageData(map.steps.length, Math.min(size, room));
    const middle = (cells.scale.range[0] + cells.scale.range[1]) / 2;
    const reach = (height: number) => (Number.isNaN(height) ? Infinity : Math.abs(height - middle));
    for (let y = 0; y < image.height; y++) {
      const [first, last] = [y, y + 1].map((at) => start + Math.floor((at * size) / image.height));
      const rows = cells.rows.slice(first, last);
      for (let x = 0; x < image.width; x++) {
        const known = rows.flatMap(({ heights }) => heights[x] ?? []);
        const [height] = known.sort((a, b) => reach(b) - reach(a));
        if (height === undefined) continue;
        image.data.set([...cells.scale.colour(height), 255], 4 * (y * image.width + x));
      }
    }
    const canvas = new OffscreenCanvas(image.width, image.height);
    canvas.getContext("2d")?.putImageData(image, 0, 0);
    return canvas;
  }

  /** Each curve has its own scale, a logarithmic one if it spans a hundredfold. */
  private drawCurve(
    pen: CanvasRenderingContext2D,
    name: string,
    values: (number | null)[],
    colour: string,
    slot: number,
  ): void {
    const finite = values.filter(Number.isFinite) as number[];
    if (finite.length === 0) return;
    const { left, width } = this.area;
    const [low, high] = [Math.min(...finite), Math.max(...finite)];
    const scaled = low > 0 && high > 100 * low ? Math.log : Number;
    pen.strokeStyle = pen.fillStyle = themeColour(colour);
    pen.fillText(name, 0, 12 + 28 * slot);
    const ends = new Set([low, high].map((end) => numberText(end, 2)));
    pen.fillText([...ends].join("…"), 0, 24 + 28 * slot, left - 4);
    pen.beginPath();
    values.forEach((value, at) => {
      if (value === null || !Number.isFinite(value)) return;
      const share = high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5;
      const x = left + ((at + 0.5) * width) / values.length;
      const y = 3 + (1 - share) * (CURVES - 12);
      pen.lineTo(x, y);
      if (finite.length === 1) pen.rect(x - 1, y - 1, 2, 2);
    });
    pen.stroke();
  }

  private pointAt({ offsetX, offsetY }: MouseEvent): boolean {
    const { left, width, top, height } = this.area;
    if (!this.shown || offsetY < top || offsetY >= top + height) return false;
    const { length } = this.shown.map.steps;
    if (offsetX >= left)
      this.step = Math.min(Math.floor(((offsetX - left) / width) * length), length - 1);
    this.rows.moveTo(this.rows.start + ((offsetY - top) / height) * this.rows.size);
    this.draw();
    return true;
  }

  private onKey(event: KeyboardEvent): void {
    if (!this.shown || event.ctrlKey || event.metaKey || event.altKey) return;
    const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -this.rows.size, PageDown: this.rows.size }[
      event.key
    ];
    const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const factor = { "+": 2, "=": 2, "-": 1 / 2, "0": 0 }[event.key];
    if (down) this.rows.moveTo(this.rows.cursor + down);
    else if (across) this.step = clamp(this.step + across, 0, this.shown.map.steps.length - 1);
    else if (factor !== undefined) this.zoom(factor);
    else if (event.key === "Enter") this.open();
    else return;
    event.preventDefault();
    this.draw();
  }

  private zoom(factor: number): void {
    this.rows.resize(Math.max(this.rows.size / factor, FEWEST_ROWS));
    this.draw();
  }

  private open(): void {
    const row = this.shown?.cells.rows[this.rows.cursor];
    if (row) this.goTo(row.layer);
  }
}

/** The end of a qualified name says the most. */
function endOf(pen: CanvasRenderingContext2D, name: string, room: number): string {
  const most = Math.floor(room / pen.measureText("0").width);
  return name.length > most ? `…${name.slice(1 - most)}` : name;
}
