import type { Plan, Tile, View } from "../src/protocol";
import { classColour, css, INF, NAN, Scale } from "./colours";
import type { Rgb } from "./colours";
import { indexOn, indexText, moveCursor } from "./display";
import type { Display, Surroundings } from "./display";
import { html, onThemeChange, penOf, themeColour } from "./dom";
import { coalesced, request } from "./host";
import { classKeys, markKeys } from "./legend";
import { clamp } from "./viewport";
import type { Viewport } from "./viewport";

const GAP = 8;
const CAPTION = 16;
const LARGEST_CELL = 72;
/** A value smaller than this many pixels each way is too easily missed. */
const SMALLEST_CELL = 2;
const MAX_CELLS = 400_000;
const MAX_RINGS = 32;

interface Grid {
  across: number;
  width: number;
  height: number;
}

interface Drawn {
  view: View;
  plan: Plan;
  viewport: Viewport;
  window: Viewport["window"];
  tile: Tile;
  values: Float32Array | Float64Array;
  grid: Grid;
}

/** Heatmaps and images: a grid of panels on one canvas. */
export class Sheet implements Display {
  readonly element = html("canvas", {
    tabindex: 0,
    role: "application",
    "aria-label": "Values. Arrows move the cursor, Page Down changes panel, plus and minus zoom.",
  });
  private drawn: Drawn | undefined;
  private panels: OffscreenCanvas[] = [];
  private faults: { panel: number; row: number; column: number; value: number }[] = [];
  private pointed: { panel: number; window: number[] } | undefined;
  private readonly readOut = coalesced(
    () => this.loadReadout(),
    (text) => this.around.read(text),
  );
  private grip: { x: number; y: number; top: number; left: number } | undefined;

  constructor(private readonly around: Surroundings) {
    const { element } = this;
    element.addEventListener("keydown", (event) => this.onKey(event));
    element.addEventListener("pointermove", (event) => this.onPointer(event));
    element.addEventListener("pointerdown", (event) => {
      const [top, left] = this.drawn?.viewport.window ?? [0, 0];
      this.grip = { x: event.offsetX, y: event.offsetY, top, left };
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("lostpointercapture", () => (this.grip = undefined));
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(1.5 ** -clamp(event.deltaY / 60, -1, 1));
    });
    onThemeChange(() => this.paint());
  }

  async load(view: View, plan: Plan, viewport: Viewport): Promise<void> {
    const { window } = viewport;
    const grid = this.gridFor(plan);
    const cells = plan.panels.count * plan.channels.count * grid.width * grid.height;
    const pixels = Math.max(
      plan.mode === "image" ? 1 : SMALLEST_CELL,
      Math.sqrt(cells / MAX_CELLS),
    );
    const room = [grid.height, grid.width].map((side) => Math.max(1, Math.floor(side / pixels)));
    const tile = await request("tile", { ...view, window, room });
    const { buffer } = new Uint8Array(tile.values);
    const values = tile.bytes === 4 ? new Float32Array(buffer) : new Float64Array(buffer);
    this.drawn = { view, plan, viewport, window, tile, values, grid };
    this.paint();
  }

  zoom(factor: number): void {
    this.drawn?.viewport.zoom(factor, this.drawn.plan.mode === "image");
    this.around.reload();
  }

  /** The number of panels across that makes each the largest. Zooming does not change it. */
  private gridFor(plan: Plan): Grid {
    const [rows, columns] = [plan.rows.count, plan.columns.count];
    const { clientWidth, clientHeight } = this.element;
    const { count } = plan.panels;
    // A long heatmap's short side is stretched, the more so the more values it has to show.
    const share = (values: number, room: number) =>
      clamp((values * SMALLEST_CELL) / room, 1 / 4, 1);
    const [slimmest, flattest] = [share(columns, clientHeight), 1 / share(rows, clientWidth)];
    const shape =
      plan.mode === "image" ? columns / rows : clamp(columns / rows, slimmest, flattest);
    const grids = Array.from({ length: count }, (_, less) => {
      const across = count - less;
      const widest = clientWidth / across - GAP;
      const tallest = clientHeight / Math.ceil(count / across) - CAPTION - GAP;
      const width = Math.max(1, Math.min(widest, tallest * shape, columns * LARGEST_CELL));
      return { across, width, height: Math.min(width / shape, rows * LARGEST_CELL) };
    });
    return grids.reduce((best, grid) => (grid.width > best.width ? grid : best));
  }

  private paint(): void {
    if (!this.drawn) return;
    const { view, plan, tile } = this.drawn;
    const [rows, columns] = tile.size;
    const scale = new Scale(view.range ?? tile.scale, plan.mode === "image" ? "grey" : undefined);
    const hasClasses = plan.classes.length > 0 && plan.mode === "heatmap" && !view.range;
    const classes = new Map(plan.classes.map((label) => [label, classColour(label)]));
    const marks = new Set<Rgb>();
    const colourOf = (parts: number[]): number[] => {
      const first = parts[0]!;
      if (hasClasses)
        return classes.get(first) ?? classes.set(first, classColour(first)).get(first)!;
      const found = parts.map((part) => scale.mark(part));
      const mark = found.includes(NAN) ? NAN : found.find(Boolean);
      if (mark) marks.add(mark);
      return (
        mark ?? (parts.length > 1 ? parts.map((part) => scale.level(part)) : scale.colour(first))
      );
    };
    this.faults = [];
    this.panels = Array.from({ length: plan.panels.count }, (_, panel) => {
      const image = new ImageData(columns, rows);
      for (let at = 0; at < rows * columns; at++) {
        const parts = this.valuesAt(panel, at);
        const value = parts.find(Number.isNaN) ?? parts.find((part) => !Number.isFinite(part));
        if (value !== undefined && this.faults.length <= MAX_RINGS) {
          this.faults.push({ panel, row: Math.floor(at / columns), column: at % columns, value });
        }
        image.data[4 * at + 3] = 255;
        image.data.set(colourOf(parts), 4 * at);
      }
      const canvas = new OffscreenCanvas(columns, rows);
      canvas.getContext("2d")?.putImageData(image, 0, 0);
      return canvas;
    });
    const labels = [...classes.keys()].sort((a, b) => a - b);
    const shrunk = `each cell shows the most extreme of ${tile.cell.join(" × ")} values`;
    this.around.legend(
      ...(hasClasses ? classKeys(labels) : markKeys(marks, scale.range)),
      tile.cell[0] * tile.cell[1] > 1 ? html("span", {}, shrunk) : "",
    );
    this.around.range(scale.range, hasClasses ? undefined : scale);
    this.draw();
  }

  private valuesAt(panel: number, at: number): number[] {
    const { plan, tile, values } = this.drawn!;
    const parts = [];
    for (let channel = 0; channel < plan.channels.count; channel++) {
      parts.push(
        values[(panel * plan.channels.count + channel) * tile.size[0] * tile.size[1] + at]!,
      );
    }
    return parts;
  }

  private corner(panel: number): [number, number] {
    const { across, width, height } = this.drawn!.grid;
    const top = Math.floor(panel / across) * (height + CAPTION + GAP) + CAPTION;
    return [Math.round((panel % across) * (width + GAP)) + 1, Math.round(top)];
  }

  private draw(): void {
    const { plan, viewport, window, tile, grid } = this.drawn!;
    const pen = penOf(this.element);
    pen.imageSmoothingEnabled = false;
    pen.fillStyle = themeColour("descriptionForeground");
    pen.strokeStyle = themeColour("editorWidget-border");
    // The last cell of a row or a column may cover fewer values than the others.
    const [down, across] = [window[2] / tile.cell[0], window[3] / tile.cell[1]];
    this.panels.forEach((canvas, panel) => {
      const [x, y] = this.corner(panel);
      const caption =
        this.panels.length > 1
          ? String(indexOn(plan.panels, panel))
          : indexText(plan, [0, window[0], window[1]], window.slice(2));
      pen.fillText(caption, x, y - 4);
      pen.drawImage(canvas, 0, 0, across, down, x, y, grid.width, grid.height);
      pen.strokeRect(x - 0.5, y - 0.5, grid.width + 1, grid.height + 1);
    });

    const [width, height] = [grid.width / across, grid.height / down];
    const frame = (panel: number, row: number, column: number, margin: number, colour: string) => {
      const [x, y] = this.corner(panel);
      pen.strokeStyle = colour;
      const sides = [width + 2 * margin, height + 2 * margin] as const;
      pen.strokeRect(x + column * width - margin, y + row * height - margin, ...sides);
    };
    pen.lineWidth = 2;
    if (this.faults.length <= MAX_RINGS && Math.min(width, height) < 8) {
      for (const { panel, row, column, value } of this.faults) {
        frame(panel, row, column, 6, css(Number.isNaN(value) ? NAN : INF));
      }
    }

    const row = Math.floor((viewport.rows.cursor - window[0]) / tile.cell[0]);
    const column = Math.floor((viewport.columns.cursor - window[1]) / tile.cell[1]);
    if (row < 0 || column < 0 || row >= tile.size[0] || column >= tile.size[1]) return;
    frame(viewport.panel, row, column, 1, themeColour("foreground"));
    const [top, left] = [window[0] + row * tile.cell[0], window[1] + column * tile.cell[1]];
    const extent = [
      Math.min(tile.cell[0], window[0] + window[2] - top),
      Math.min(tile.cell[1], window[1] + window[3] - left),
    ];
    this.pointed = { panel: viewport.panel, window: [top, left, ...extent] };
    this.readOut();
  }

  /** The picture's own floats would not do: they round large integers. */
  private async loadReadout(): Promise<void> {
    const { drawn, pointed } = this;
    if (!drawn || !pointed) return;
    const texts = await request("cell", { ...drawn.view, ...pointed });
    const [top, left, ...extent] = pointed.window;
    const index = indexText(drawn.plan, [pointed.panel, top!, left!], extent);
    const verb = extent[0]! * extent[1]! > 1 ? "holds" : "=";
    const isCurrent = drawn === this.drawn && this.element.isConnected;
    if (isCurrent) this.around.read(`${index} ${verb} ${texts.join(", ")}`);
  }

  private onKey(event: KeyboardEvent): void {
    if (!this.drawn || event.ctrlKey || event.metaKey || event.altKey) return;
    const { plan, viewport, window, tile } = this.drawn;
    const factor = { "+": 2, "=": 2, "-": 1 / 2, "0": 0 }[event.key];
    const turn = { PageUp: -1, PageDown: 1 }[event.key];
    if (factor !== undefined) this.zoom(factor);
    else if (turn) viewport.panel = clamp(viewport.panel + turn, 0, plan.panels.count - 1);
    else if (!moveCursor(event.key, viewport, tile.cell)) return;
    event.preventDefault();
    if (String(viewport.window) === String(window)) this.draw();
    else this.around.reload();
  }

  private onPointer({ offsetX, offsetY }: PointerEvent): void {
    if (!this.drawn) return;
    const { viewport, window, grid } = this.drawn;
    const [perRow, perColumn] = [window[2] / grid.height, window[3] / grid.width];
    if (this.grip) {
      viewport.rows.scrollTo(this.grip.top - (offsetY - this.grip.y) * perRow);
      viewport.columns.scrollTo(this.grip.left - (offsetX - this.grip.x) * perColumn);
      if (String(viewport.window) !== String(window)) this.around.reload();
      return;
    }
    if (String(viewport.window) !== String(window)) return;
    this.panels.forEach((_, panel) => {
      const [x, y] = this.corner(panel);
      const [down, across] = [offsetY - y, offsetX - x];
      if (down < 0 || across < 0 || down >= grid.height || across >= grid.width) return;
      viewport.panel = panel;
      viewport.rows.moveTo(window[0] + down * perRow);
      viewport.columns.moveTo(window[1] + across * perColumn);
      this.draw();
    });
  }
}
