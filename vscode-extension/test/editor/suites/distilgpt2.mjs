import assert from "node:assert/strict";
import { before, test } from "node:test";
import { stopInBlock } from "../gpt.mjs";
import { Picture } from "../picture.mjs";

export function distilgpt2(editor) {
  const { panel } = editor;
  let file;

  before(async () => {
    file = await stopInBlock(editor);
  });

  test("inside a block, tensors and modules have their names", async () => {
    await panel.shows(/hidden_states +f32\[1, 7, 768\] .*← .*ln_2/, /model\.transformer\.h\[0\]/);
    await editor.hover(file, "self.mlp(hid‸den_states)", /f32\[1, 7, 768\][^]*ln_2/);
    await editor.sourceShows(/hidden_states +f32\[1, 7, 768\] *= self\.ln_2/);
  });

  test("even without justMyCode, no frame of Torchloupe's is on the stack", async () => {
    const files = await editor.host(async ({ debug: { activeStackItem: item } }) => {
      const trace = await item.session.customRequest("stackTrace", { threadId: item.threadId });
      return trace.stackFrames.map(({ source }) => source.path);
    });
    assert.ok(files.some((path) => path.endsWith("nn/modules/module.py")));
    assert.deepEqual(
      files.filter((path) => /_torchloupe|torchloupe\/(sidecar|recording)/.test(path)),
      [],
    );
  });

  test("hooks and lineage", async () => {
    await panel.choose("Show Hooks on This Module", "Modules", "self");
    await panel.takeAnswer(/keep_attention.*attn.*fired 1×/);
    await panel.choose("Show Lineage", "Tensors", "hidden_states");
    await panel.takeAnswer(/ln_2/);
  });

  test("the graph of the loss is legible on one screen", async (t) => {
    t.after(() => editor.command("workbench.action.closeAllGroups"));
    await editor.continueTo("gpt.py");
    await panel.choose("Show Lineage Graph", "Tensors", "loss");
    const graph = await Picture.find(editor, "Lineage of loss");
    await graph.shows(/h\[0\][^]*h\[5\][^]*lm_head/, /\[1, 7, 50257\]/);
    const height = await graph.frame.locator("svg").evaluate((svg) => svg.viewBox.baseVal.height);
    assert.ok(height < 800, `at full size it is ${height} pixels tall`);
  });
}
