import type { View } from "../src/protocol";
import { numberText } from "./colours";
import type { Display, Surroundings } from "./display";
import { html } from "./dom";
import { request } from "./host";

/** The finite values of the slice, in bins of one width. */
export class Histogram implements Display {
  readonly element = html("div", { class: "histogram" });

  constructor(private readonly around: Surroundings) {}

  async load(view: View): Promise<void> {
    const { histogram, range, span, sampled } = await request("figures", view);
    const [low = 0, high = 0] = span;
    const edge = (at: number) => {
      const share = at / histogram.length;
      return numberText(low * (1 - share) + high * share, 4);
    };
    const tallest = Math.max(...histogram, 1);
    const bars = histogram.map((count, at) => {
      const text = `${edge(at)} … ${edge(at + 1)}: ${count}${sampled ? " of the sample" : ""}`;
      const bar = html("div");
      bar.style.height = count ? `max(1px, ${(100 * count) / tallest}%)` : "0";
      const bin = html("div", { class: "bin", tabindex: 0, role: "img", "aria-label": text }, bar);
      for (const event of ["focus", "pointerenter"]) {
        bin.addEventListener(event, () => this.around.read(text));
      }
      return bin;
    });
    const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => edge(share * histogram.length));
    const axis = html("div", { class: "ticks" }, ...ticks.map((tick) => html("span", {}, tick)));
    const parts = [html("div", { class: "bins" }, ...bars), axis];
    this.element.replaceChildren(...(bars.length > 0 ? parts : ["No value is finite."]));
    const total = histogram.reduce((sum, count) => sum + count, 0);
    this.around.read("");
    const outside = range[0]! < low || range[1]! > high ? "; others lie outside the range" : "";
    this.around.legend(`${sampled ? "a sample of " : ""}${total} finite values${outside}`);
    this.around.range([low, high]);
  }
}
