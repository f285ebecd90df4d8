import assert from "node:assert/strict";
import { until } from "./until.mjs";

/** The Torchloupe view, as it is drawn. */
export class Panel {
  constructor(editor) {
    this.editor = editor;
    const title = editor.page.locator(".pane-header .title", { hasText: /^Torchloupe$/i });
    this.pane = editor.page.locator(".pane", { has: title });
  }

  /** The rows in view, from the top. */
  rows() {
    return this.pane.locator(".monaco-list-row").evaluateAll((elements) =>
      elements
        .map((element) => ({
          index: Number(element.dataset.index),
          level: Number(element.getAttribute("aria-level")),
          expanded: element.getAttribute("aria-expanded"),
          told: element.ariaLabel,
          detail: element.querySelector(".label-description")?.textContent ?? "",
        }))
        // A long name is drawn without its middle.
        .map(({ told, ...row }) => ({ ...row, label: told.replace(row.detail, "").trimEnd() }))
        .sort((a, b) => a.index - b.index),
    );
  }

  /** The title, the message and the rows, one a line and indented by level. */
  async text() {
    const head = await this.pane.locator(".pane-header .description, .message").allInnerTexts();
    const rows = (await this.rows()).map(({ level, label, detail }) =>
      `${"  ".repeat(level - 1)}${label}  ${detail}`.trimEnd(),
    );
    return [...head, ...rows].join("\n");
  }

  shows(...patterns) {
    return until(async () => {
      const text = await this.text();
      for (const pattern of patterns) assert.match(text, pattern);
      return text;
    });
  }

  lacks(pattern) {
    return until(async () => assert.doesNotMatch(await this.text(), pattern));
  }

  /** The row at a path of labels, each a string or a pattern. A path may skip levels. */
  find(...path) {
    return until(async () => {
      let rows = await this.rows();
      let found;
      for (const step of path) {
        found = rows.find((row) => matches(row, step));
        if (!found) assert.fail(`no row ${path.join(" > ")} in\n${await this.text()}`);
        const { index, level } = found;
        const next = rows.find((row) => row.index > index && row.level <= level);
        rows = rows.filter((row) => row.index > index && row.index < (next?.index ?? Infinity));
      }
      return { ...found, element: await this.elementOf(found), below: rows };
    });
  }

  /** By its label where that is enough, since rows that arrive above it change its position. */
  async elementOf({ index, level, label }) {
    const [whole, start] = [label, `${label} `].map((text) => JSON.stringify(text));
    const named = this.pane.locator(
      `.monaco-list-row[aria-level="${level}"]:is([aria-label=${whole}], [aria-label^=${start}])`,
    );
    if ((await named.count()) === 1) return named;
    return this.pane.locator(`.monaco-list-row[data-index="${index}"]`);
  }

  /** Expands each row along a path. */
  async expand(...path) {
    for (let depth = 1; depth <= path.length; depth++)
      await this.toggle(path.slice(0, depth), true);
  }

  collapse(...path) {
    return this.toggle(path, false);
  }

  async toggle(path, open) {
    await until(async () => {
      const { element, expanded } = await this.find(...path);
      if (expanded !== String(open)) await element.locator(".monaco-tl-twistie").click();
      await until(async () => {
        const row = await this.find(...path);
        assert.equal(row.below.length > 0, open, `${path.join(" > ")} did not open or close`);
      }, 5000);
    });
  }

  /** Chooses from a row's context menu. */
  choose(item, ...path) {
    return this.editor.choose(item, async () => {
      // VS Code forgets which row a menu is for if it redraws the rows, as when figures arrive.
      await this.lacks(/\S +…( |$)/m);
      const { element } = await this.find(...path);
      await element.locator(".label-name").click({ button: "right" });
    });
  }

  /** The text of the newest answer, once it matches. Then all answers are dismissed. */
  async takeAnswer(...patterns) {
    const text = await until(async () => {
      const first = this.pane.locator('.monaco-list-row[data-index="0"] .codicon-search');
      assert.equal(await first.count(), 1, `no answer in\n${await this.text()}`);
      const { label, below } = await this.find(/./);
      const answer = [label, ...below.map((row) => `${row.label}  ${row.detail}`)].join("\n");
      for (const pattern of patterns) assert.match(answer, pattern);
      return answer;
    });
    await this.editor.command("torchloupe.dismissAll");
    await this.pane
      .locator(".monaco-list-row .codicon-search")
      .first()
      .waitFor({ state: "detached" });
    return text;
  }

  /** Scrolls down, or with -1 up, until a row with this label is well in view. */
  async scrollTo(label, direction = 1) {
    await this.pane.locator(".monaco-list").hover();
    await until(async () => {
      await this.editor.page.mouse.wheel(0, direction * 400);
      const rows = await this.rows();
      assert.ok(
        rows.some((row) => matches(row, label)),
        `no row ${label}`,
      );
    });
  }

  /** The labels of the rows whose shape does not end within the row. */
  shapesCutOff() {
    return this.pane.locator(".label-description").evaluateAll((details) =>
      details.flatMap((detail) => {
        const shape = /^\w+\[.*?\]/.exec(detail.textContent)?.[0];
        if (!shape) return [];
        const range = new globalThis.Range();
        range.setStart(detail.firstChild, 0);
        range.setEnd(detail.firstChild, shape.length);
        const row = detail.closest(".monaco-icon-label-container");
        // The ellipsis takes the last pixels.
        const fits = range.getBoundingClientRect().right <= row.getBoundingClientRect().right - 12;
        return fits ? [] : [row.textContent];
      }),
    );
  }
}

function matches({ label }, wanted) {
  return typeof wanted === "string" ? label === wanted : wanted.test(label);
}
