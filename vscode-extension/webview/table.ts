import type { Plan, View } from "../src/protocol";
import { indexOn, indexText, moveCursor } from "./display";
import type { Display, Surroundings } from "./display";
import { html } from "./dom";
import { request } from "./host";
import type { Viewport } from "./viewport";

/** As style.css draws them. */
const ROW_HEIGHT = 22;
const LETTER = 7.3;
const PADDING = 14;

/** The numbers that fit on the screen. Scrolling asks for others. */
export class Table implements Display {
  readonly element = html("div", {
    class: "numbers",
    tabindex: 0,
    role: "application",
    "aria-label": "Numbers. Arrows, Page Up, Page Down, Home and End move the cursor.",
  });
  private viewport: Viewport | undefined;
  /** The longest number seen, so that no digit is ever cut off. */
  private letters = 6;

  constructor(private readonly around: Surroundings) {
    this.element.addEventListener("keydown", (event) => {
      const rows = this.viewport?.rows;
      if (!this.viewport || !rows || event.ctrlKey || event.metaKey || event.altKey) return;
      const turn = { PageUp: -1, PageDown: 1 }[event.key];
      if (turn) rows.moveTo(rows.cursor + turn * rows.size);
      else if (!moveCursor(event.key, this.viewport)) return;
      event.preventDefault();
      around.reload();
    });
    this.element.addEventListener("wheel", (event) => {
      if (!this.viewport) return;
      const { rows, columns } = this.viewport;
      const sideways = event.shiftKey || rows.size === rows.count;
      const [down, across] = sideways
        ? [0, event.deltaX || event.deltaY]
        : [event.deltaY, event.deltaX];
      const cells = (pixels: number) => Math.sign(pixels) * Math.ceil(Math.abs(pixels) / 40);
      rows.scrollTo(rows.start + cells(down));
      columns.scrollTo(columns.start + cells(across));
      event.preventDefault();
      around.reload();
    });
  }

  async load(view: View, plan: Plan, viewport: Viewport): Promise<void> {
    const { rows, columns } = (this.viewport = viewport);
    rows.resize(Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1);
    const width = this.letters * LETTER + PADDING;
    columns.resize(Math.floor(this.element.clientWidth / width - 0.6));
    const { window } = viewport;
    const [top, left] = window;
    const numbers = await request("numbers", { ...view, window });

    const longest = Math.max(...numbers.flat().map(({ length }) => length));
    if (longest > this.letters) {
      this.letters = longest;
      return this.load(view, plan, viewport);
    }
    this.element.style.setProperty("--cell", `${width}px`);
    const cell = (text: string, row: number, column: number) => {
      const made = html("td", { title: text }, text);
      if (/nan/i.test(text)) made.classList.add("nan");
      else if (/inf/i.test(text)) made.classList.add("inf");
      if (row === rows.cursor && column === columns.cursor) {
        made.classList.add("cursor");
        this.around.read(`${indexText(plan, [0, row, column])} = ${text}`);
      }
      made.addEventListener("click", () => {
        rows.moveTo(row);
        columns.moveTo(column);
        this.around.reload();
      });
      return made;
    };
    const head = (span: Plan["rows"], position: number) =>
      html("th", {}, span.axis === null ? "" : String(indexOn(span, position)));
    const heads = numbers[0]!.map((_, column) => head(plan.columns, left + column));
    const lines = numbers.map((line, row) =>
      html(
        "tr",
        {},
        head(plan.rows, top + row),
        ...line.map((text, column) => cell(text, top + row, left + column)),
      ),
    );
    this.element.replaceChildren(html("table", {}, html("tr", {}, html("th"), ...heads), ...lines));
    const shown = `${rows.size} of ${rows.count} rows, ${columns.size} of ${columns.count} columns`;
    this.around.legend(shown);
  }
}
