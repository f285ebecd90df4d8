import assert from "node:assert/strict";
import { before, test } from "node:test";
import { explanation } from "../explanation.mjs";
import { until } from "../until.mjs";

const FILE = "inplace.py";

/** A program whose backward will fail, because a saved output was changed in place. */
export function findings(editor) {
  const { panel, page } = editor;
  const squiggles = page.locator(".editor-instance .squiggly-error");
  const markedLinesAre = (...marks) =>
    until(async () => {
      const lines = await editor.host((vscode) =>
        vscode.languages.getDiagnostics().flatMap(([, all]) => all.map((d) => d.range.start.line)),
      );
      assert.deepEqual(
        lines,
        marks.map((mark) => editor.locate(FILE, mark).line),
      );
      assert.equal(await squiggles.count(), marks.length);
    });

  before(async () => {
    await editor.debug(FILE);
  });

  test("a finding is in the panel, on its line and in the tensor's hover", async () => {
    await panel.shows(/^Findings +1\n +The backward of loss will fail.*modified-in-place/m);
    await markedLinesAre("hidden = model(");
    await editor.hover(FILE, "loss = hid‸den", /f32\[2, 4\][^]*⚠ The backward of loss will fail/);
  });

  test("the finding is read in full without a click, and gives way to a selected one", async () => {
    const full = await explanation(editor, /The backward of loss will fail/);
    assert.match(await full.locator("article").innerText(), /clone the tensor[^]*written by/);
    await panel.choose("Why Is .grad None?", "Tensors", "hidden");
    await explanation(editor, /^hidden.*leaf/);
    await panel.takeAnswer(/^Gradient of hidden\n.*leaf/);
    await (await panel.find("Findings", /^The backward/)).element.click();
    await explanation(editor, /The backward of loss will fail/);
  });

  test("a finding that is silenced from its row leaves the panel and the source", async (t) => {
    t.after(() =>
      editor.host((vscode) =>
        vscode.workspace.getConfiguration("torchloupe").update("silencedFindings", undefined),
      ),
    );
    await panel.choose("Silence Findings of This Kind", "Findings", /^The backward/);
    await panel.lacks(/^Findings/m);
    await markedLinesAre();
  });

  test("Restart with Op Recording, from the finding, gives the line that wrote", async () => {
    await panel.choose("Restart with Op Recording", "Findings", /^The backward/);
    await panel.shows(/add_\(\) in shift at inplace\.py:8/);
    await markedLinesAre("torch.Tensor.add_");
    await editor.statusShows(/record: ops/);
  });

  test("the diagnostics go when the program resumes", async () => {
    await editor.command("workbench.action.debug.continue");
    await markedLinesAre();
  });
}
