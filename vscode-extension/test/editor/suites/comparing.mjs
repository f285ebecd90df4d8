import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Picture } from "../picture.mjs";
import { until } from "../until.mjs";

const FILE = "deep.py";

/** Layers over time, two modules side by side, and a run against a saved one. */
export function comparing(editor) {
  const { panel } = editor;
  const saved = join(editor.workspace, "good.loupe");

  after(async () => {
    await editor.command("torchloupe.removeBreakpoint", "first difference from good.loupe");
    await editor.command("workbench.action.closeAllGroups");
  });

  test("a saved run's layers are drawn, and a click leads to one", async () => {
    await editor.prepare(FILE);
    await editor.command("torchloupe.saveRun", saved);
    await panel.shows(/deep\.py:21 /);
    await editor.command("torchloupe.showLayers", "model");
    await panel.shows(/Steps 0 to 39/, /model\[8\] +rms .* grad /);
    const map = await Picture.find(editor, "Layers of model");
    await map.shows(/e-7 +model\[0\]\[0\] +step 39/);
    assert.ok((await map.colours()).length > 30);
    await map.canvas.click({ position: { x: 20, y: 64 + 8.5 * 22 } });
    await editor.cursorIsAt(FILE, "model = nn.Sequential");
  });

  test("two modules are compared by the prompts", async () => {
    await editor.palette("Compare Two Modules or Tensors");
    await editor.answerPrompt("Compare", "model[1]");
    await editor.answerPrompt("Compare model[1] With", "model[2]");
    await panel.takeAnswer(/The calls part at model\[1\]/, /its input differs/);
    await editor.command("workbench.action.closeEditorsInOtherGroups");
  });

  test("Break on First Difference stops in the layer that was changed", async () => {
    await editor.prepare(FILE);
    const path = join(editor.workspace, "changed.py");
    const source = readFileSync(join(editor.workspace, FILE), "utf8");
    writeFileSync(path, source.replace("\noptimizer =", "\nmodel[3][1] = nn.Tanh()$&"));
    await editor.command("torchloupe.breakOnDifference", saved);
    await until(() => editor.moveCursor("changed.py", "import sys"));
    await editor.command("workbench.action.debug.start");
    await panel.shows(/^Stopped +model\[3\]\[1\], step 0/m, /Sigmoid against Tanh/, /output +f32/);
  });
}
