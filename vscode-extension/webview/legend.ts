/** What the viewer's colours mean, and the control of their range. */
import { ABOVE, BELOW, classColour, css, INF, NAN, rangeTexts } from "./colours";
import type { Range, Rgb, Scale } from "./colours";
import { button, html } from "./dom";

export class RangeControl {
  readonly element: HTMLElement;
  private readonly ends = ["Lowest", "Highest"].map((which) =>
    html("input", { type: "text", class: "end", "aria-label": `${which} value of the range` }),
  );
  private readonly ramp = html("span", { class: "ramp" });
  private readonly auto: HTMLButtonElement;
  private shown: Range = [0, 0];

  /** `choose` is given nothing for the range that leaves outliers out. */
  constructor(
    private readonly choose: (range?: Range) => void,
    chooseAll: () => void,
  ) {
    this.auto = button("Auto", () => choose(), "Leave outliers out of the range");
    const all = button("All", chooseAll, "Span all finite values");
    this.ends.forEach((input, at) => input.addEventListener("change", () => this.typed(at)));
    const parts = [this.ends[0]!, this.ramp, this.ends[1]!, this.auto, all];
    this.element = html("div", { class: "range", role: "group", "aria-label": "Range" }, ...parts);
  }

  show(range: Range, isAuto: boolean, scale?: Scale): void {
    this.shown = range;
    this.auto.ariaPressed = String(isAuto);
    this.ramp.style.background = scale?.gradient ?? "none";
    rangeTexts(range).forEach((text, at) => {
      const input = this.ends[at]!;
      input.setCustomValidity("");
      if (document.activeElement !== input) input.value = text;
    });
  }

  private typed(at: number): void {
    const input = this.ends[at]!;
    const range: Range = [...this.shown];
    range[at] = input.value.trim() ? Number(input.value) : NaN;
    const isValid = range.every(Number.isFinite) && range[0] < range[1];
    input.setCustomValidity(isValid ? "" : "Type a number. The lowest must be below the highest.");
    if (input.reportValidity()) this.choose(range);
  }
}

export function classKeys(labels: number[]): Node[] {
  return labels.map((label) => key(classColour(label), String(label)));
}

/** For the marks that the picture has. */
export function markKeys(marks: Set<Rgb>, range: Range): Node[] {
  const [low, high] = rangeTexts(range);
  const texts = new Map([
    [BELOW, `below ${low}`],
    [ABOVE, `above ${high}`],
    [NAN, "NaN"],
    [INF, "Inf"],
  ]);
  return [...texts].filter(([mark]) => marks.has(mark)).map(([mark, text]) => key(mark, text));
}

function key(colour: Rgb, text: string): HTMLElement {
  const swatch = html("span", { class: "swatch" });
  swatch.style.background = css(colour);
  return html("span", {}, swatch, text);
}
