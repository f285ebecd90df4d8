import assert from "node:assert/strict";
import { until } from "./until.mjs";

/** The page of a tensor viewer or a lineage graph. */
export class Picture {
  /** Waits for the page whose title starts with `name`. */
  static find(editor, name) {
    return until(async () => {
      for (const frame of editor.page.frames()) {
        const titles = await frame.locator("body > header > .name").allTextContents();
        if (titles[0]?.startsWith(name)) return new Picture(frame);
      }
      assert.fail(`no picture of ${name}`);
    });
  }

  constructor(frame) {
    this.frame = frame;
    this.canvas = frame.locator("canvas");
  }

  shows(...patterns) {
    return until(async () => {
      const text = await this.frame.locator("body").innerText();
      for (const pattern of patterns) assert.match(text, pattern);
    });
  }

  press(label) {
    return this.frame.getByRole("button", { name: label, exact: true }).click();
  }

  async slice(text) {
    await this.frame.getByLabel("Slice").fill(text);
    await this.frame.getByLabel("Slice").press("Enter");
  }

  /** Waits until the canvas has a pixel of this colour. */
  paints(colour) {
    const search = (canvas, wanted) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const pixel = new Uint32Array(Uint8Array.of(...wanted, 255).buffer)[0];
      return new Uint32Array(data.buffer).includes(pixel);
    };
    return until(async () => assert.ok(await this.canvas.evaluate(search, colour), `no ${colour}`));
  }

  colours() {
    return this.canvas.evaluate((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return [...new Set(new Uint32Array(data.buffer))];
    });
  }

  /** The titles of the graph's open boxes through which an arrow runs. */
  titlesCrossed() {
    return this.frame.locator("svg").evaluate((svg) => {
      const points = [...svg.querySelectorAll(".arrow path")].flatMap((path) =>
        Array.from({ length: path.getTotalLength() }, (_, at) => path.getPointAtLength(at)),
      );
      const titles = [...svg.querySelectorAll(".box.open rect")];
      const crossed = titles.filter((title) => points.some((point) => title.isPointInFill(point)));
      return crossed.map((title) => title.parentElement.ariaLabel);
    });
  }

  /** The graph's box with this label. */
  box(label) {
    return this.frame.locator(`.box:is([aria-label="${label}"], [aria-label^="${label},"])`);
  }
}
