import assert from "node:assert/strict";
import { before, test } from "node:test";
import { until } from "../until.mjs";

/** A program whose backward would fail, because a saved output was changed in place. */
export function findings(editor) {
  const { panel, page } = editor;
  const squiggles = page.locator(".editor-instance :is(.squiggly-error, .squiggly-warning)");

  before(async () => {
    await editor.debug("inplace.py");
    await panel.grow();
  });

  test("a finding is in the panel, and on its line", async () => {
    await panel.shows(/^Findings/m, /in.place/);
    await squiggles.first().waitFor({ state: "attached" });
  });

  test("Why Is .grad None?", async () => {
    await panel.choose("Why Is .grad None?", "Tensors", "hidden");
    await panel.takeAnswer(/hidden/, /leaf|leaves/);
  });

  test("the diagnostics go when the program resumes", async () => {
    assert.ok((await squiggles.count()) > 0);
    await editor.command("workbench.action.debug.continue");
    await until(async () => assert.equal(await squiggles.count(), 0));
  });
}
