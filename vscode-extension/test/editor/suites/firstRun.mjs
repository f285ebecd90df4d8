import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "../until.mjs";

/** What a new user meets: a program without torch, then the example. */
export function firstRun(editor) {
  const { panel, page } = editor;

  test("a program without torch notices nothing", async () => {
    await editor.debug("plain.py");
    await editor.hover("plain.py", "to‸tal", /^6/, "debug");
    assert.equal(await panel.pane.count(), 0);
    assert.deepEqual(editor.languageServers(), []);
    await page.keyboard.press("F5");
    await editor.terminalShows(/torch imported: False/);
  });

  test("with no session, the commands say what to do", async () => {
    await editor.stopDebugging();
    await editor.palette("Show All Hooks");
    await editor.notified(/Start debugging a PyTorch program/);
  });

  test("F5 on the example opens the panel and fills it", async () => {
    const line = await editor.debug("train.py");
    await panel.shows(new RegExp(`train.py:${line} · main`));
    await panel.shows(
      /logits +f32\[16, 5\] .*μ .*σ .*← model\.head/,
      /batch\["labels"\] +i64\[16\]/,
      /model +TwoBranches/,
      /optimizer +AdamW/,
    );
  });

  test("a tensor's hover needs no Alt, and has a histogram", async () => {
    const hover = await editor.hover("train.py", "log‸its =", /f32\[16, 5\][^]*model\.head/);
    await until(async () => assert.ok(await hover.locator("img").evaluate((i) => i.naturalWidth)));
    await editor.hover("train.py", 'model(batch["im‸ages"])', /f32\[16, 3, 8, 8\]/);
    await editor.hover("train.py", "model.left[1‸]", /BatchNorm2d[^]*Recorder\.save/);
  });

  test("other hovers are the debugger's own", async () => {
    await editor.hover("train.py", "for st‸ep", /^0/, "debug");
    await editor.hover("train.py", "reco‸rder = ", /outputs/, "debug");
  });

  test("inlay hints give shapes", async () => {
    await editor.sourceShows(/logits +f32\[16, 5\] *= model/, /loss +f32\[\] *= nn/);
    await editor.set("torchloupe.inlayHints", false);
    await until(async () => assert.doesNotMatch(await editor.sourceText(), /f32/));
    await editor.set("torchloupe.inlayHints", undefined);
    await editor.sourceShows(/logits +f32\[16, 5\]/);
  });

  test("lineage names the modules", async () => {
    await panel.expand("Tensors", "logits", "Lineage");
    await panel.find("logits", "Lineage", /model\.head/);
    await panel.collapse("logits");
  });

  test("what is expanded stays so across a step, with new values", async () => {
    await panel.expand("Modules", "model", "head", "bias");
    assert.match((await panel.find("head", "bias", "grad")).detail, /^None/);
    const { line } = editor.locate("train.py", "optimizer.step()");
    await editor.step();
    await panel.shows(new RegExp(`train.py:${line + 1} `), /^ +grad +f32\[5\] .*σ/m);
    assert.equal((await panel.find("logits")).expanded, "false");
    await panel.collapse("Modules", "model");
  });
}
