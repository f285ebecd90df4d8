import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Picture } from "../picture.mjs";
import { until } from "../until.mjs";

const FILE = "pictures.py";
const MAGENTA = [255, 0, 255];

export function pictures(editor) {
  const { panel, page } = editor;
  let cube;

  before(async () => {
    await editor.debug(FILE);
    await editor.sourceShows(/large +f32/);
  });

  after(() => editor.command("workbench.action.closeAllGroups"));

  test("from a hover: a batch of images is detected, and can be read another way", async () => {
    const hover = await editor.hover(FILE, "re‸d = ", /f32\[5, 3, 8, 8\]/);
    await hover.getByText("View", { exact: true }).click();
    const picture = await Picture.find(editor, "red");
    await picture.paints([255, 0, 0]);
    await picture.shows(/\[0, :, 0, 0\] = 1, 0, 0/);
    await picture.frame.getByLabel("Image layout").selectOption("HWC");
    await picture.shows(/no HWC image/);
    await picture.frame.getByLabel("Image layout").selectOption("HW");
    await picture.paints([255, 255, 255]);
  });

  test("from the tree: a lone NaN shows in a shrunk heatmap, and can be gone to", async () => {
    await panel.choose("View Tensor", "Tensors", "large");
    const picture = await Picture.find(editor, "large");
    await picture.shows(/1 NaN/, /the most extreme of \d+ × \d+ values/);
    await picture.paints(MAGENTA);
    await picture.slice("[0]");
    await picture.shows(/this slice: all 0/);
    await picture.press("Go to first NaN");
    await picture.shows(/\[1, 1234, 567\] = NaN/);
    await page.keyboard.press("ArrowRight");
    await picture.shows(/\[1, 1234, 568\] = 0/);
  });

  test("from Variables: a table, sliced by typing and by a slider", async () => {
    const name = page.locator(".debug-variables .name", { hasText: /^cube\b/ });
    await editor.choose("View Tensor", () => name.click({ button: "right" }));
    cube = await Picture.find(editor, "cube");
    await cube.press("Table");
    await cube.slice("[0, :, 2:10]");
    await cube.shows(/0\s+2\s+3\s+1\s+6\s+7\s+2\s+10\s+11/);
    await cube.frame.getByLabel("Index on axis 0").press("ArrowRight");
    await cube.shows(/0\s+14\s+15\s+1\s+18\s+19/);
    await cube.slice("[7]");
    await cube.shows(/Index 7 is outside axis 0, whose size is 2/);
    await cube.slice("[1]");
  });

  test("the histogram, and the gradient", async () => {
    await cube.press("Histogram");
    await cube.shows(/12 finite values/);
    await cube.press("Table");
    await cube.frame.getByLabel("Gradient").check();
    await cube.shows(/cube\.grad/, /\[1, 0, 0\] = 10/);
    await cube.frame.getByLabel("Gradient").uncheck();
    await cube.shows(/\[1, 0, 0\] = 12/);
  });

  test("a page cannot reach the network", async () => {
    const policy = await cube.frame
      .locator('meta[http-equiv="Content-Security-Policy"]')
      .getAttribute("content");
    assert.match(policy, /^default-src 'none'; style-src 'nonce-\S+'; script-src 'nonce-\S+'$/);
  });

  test("the viewer follows a step", async () => {
    await editor.command("workbench.action.debug.stepOver");
    await cube.shows(/\[1, 0, 0\] = -12/);
  });

  test("the graph opens by mouse and keyboard, and leads to the source", async () => {
    await panel.choose("Show Lineage Graph", "Tensors", "loss");
    const graph = await Picture.find(editor, "Lineage of loss");
    await graph.shows(/\[2, 4\]/, /odd\["<b>x<\/b>"\]/);
    const block = graph.frame.locator('.box[aria-label*="Block"]');
    await block.click();
    await graph.box("gate").waitFor();
    await graph.box("linear").press("Enter");
    await graph.shows(/addmm/, /weight/);
    await graph.box("gate").press("s");
    await editor.cursorIsAt(FILE, "gated = self.gate");
  });

  test("the graph marks a finding, and exports as SVG", async () => {
    const graph = await Picture.find(editor, "Lineage of loss");
    await graph.box("gate").and(graph.frame.locator(".error")).focus();
    await graph.shows(/in.place/);
    await graph.press("Export SVG");
    await page.locator(".quick-input-title", { hasText: "Export as SVG" }).waitFor();
    await page.locator(".quick-input-widget").getByRole("button", { name: "OK" }).click();
    const file = join(editor.workspace, "lineage.svg");
    await until(() =>
      assert.match(readFileSync(file, "utf8"), /^<svg xmlns=[^]*addmm[^]*<\/svg>$/),
    );
    assert.match(readFileSync(file, "utf8"), /&lt;b&gt;x/);
  });

  test("a picture says when the program has ended", async () => {
    await editor.stopDebugging();
    await (await Picture.find(editor, "Lineage of loss")).shows(/Start debugging/);
  });
}
