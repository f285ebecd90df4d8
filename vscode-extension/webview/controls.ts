import type { Plan, View } from "../src/protocol";
import { button, html } from "./dom";

const MODES = ["heatmap", "image", "table", "histogram"] as const;
const LAYOUTS = ["CHW", "HWC", "HW"];

/** The viewer's toolbar, and a slider for each axis. */
export class Controls {
  readonly toolbar: HTMLElement;
  readonly axes = html("div", { class: "bar" });
  private readonly modes: HTMLButtonElement[];
  private readonly layout = html(
    "select",
    { "aria-label": "Image layout", hidden: "" },
    ...LAYOUTS.map((name) => html("option", {}, name)),
  );
  private readonly gradient = html("input", { type: "checkbox" });
  private readonly slice = html("input", {
    type: "text",
    "aria-label": "Slice",
    placeholder: "[0, :, 2:10]",
    spellcheck: "false",
  });
  private plan: Plan | undefined;
  /** An answer that arrives meanwhile must not replace the text. */
  private isTyping = false;
  private showPicks: ((pick: string) => void)[] = [];

  constructor(
    initial: View,
    private readonly change: (changes: View) => void,
  ) {
    this.modes = MODES.map((mode) => button(capitalised(mode), () => change({ mode })));
    this.gradient.checked = initial.gradient ?? false;
    this.slice.value = initial.slice ?? "";
    this.layout.addEventListener("change", () =>
      change({ mode: "image", layout: this.layout.value }),
    );
    this.gradient.addEventListener("change", () => change({ gradient: this.gradient.checked }));
    this.slice.addEventListener("input", () => (this.isTyping = true));
    this.slice.addEventListener("blur", () => (this.isTyping = false));
    this.slice.addEventListener("change", () => {
      this.isTyping = false;
      change({ slice: this.slice.value });
    });
    this.toolbar = html(
      "div",
      { class: "bar" },
      html("span", { role: "group", "aria-label": "Mode" }, ...this.modes),
      this.layout,
      this.slice,
      html("label", {}, this.gradient, "Gradient"),
    );
  }

  show(plan: Plan): void {
    if (String(plan.shape) !== String(this.plan?.shape)) {
      this.showPicks = [];
      this.axes.replaceChildren(...plan.shape.map((size, axis) => this.axis(axis, size)));
    }
    this.plan = plan;
    MODES.forEach((mode, at) =>
      this.modes[at]!.setAttribute("aria-pressed", `${mode === plan.mode}`),
    );
    this.layout.hidden = plan.mode !== "image";
    this.layout.value = plan.layout;
    if (!this.isTyping) this.slice.value = plan.slice;
    plan.picks.forEach((pick, axis) => this.showPicks[axis]?.(pick));
  }

  private axis(axis: number, size: number): HTMLElement {
    const slider = html("input", {
      type: "range",
      max: size - 1,
      value: 0,
      "aria-label": `Index on axis ${axis}`,
    });
    const pick = (text: string) => {
      const picks = this.plan!.picks.map((other, at) => (at === axis ? text : other));
      this.change({ slice: `[${picks.join(", ")}]` });
    };
    const isRange = () => this.plan!.picks[axis]!.includes(":");
    const label = `Switch axis ${axis} between all indices and one`;
    const toggle = button(":", () => pick(isRange() ? slider.value : ":"), label);
    slider.addEventListener("input", () => pick(slider.value));
    this.showPicks[axis] = (text) => {
      toggle.textContent = isRange() ? ":" : text;
      slider.classList.toggle("idle", isRange());
      // The answer to an earlier position must not pull the slider from under the user.
      if (!isRange() && document.activeElement !== slider) slider.value = text;
    };
    return html("span", { class: "axis" }, `axis ${axis}`, slider, toggle);
  }
}

function capitalised(word: string): string {
  return word.charAt(0).toUpperCase() + word.slice(1);
}
