import { before, test } from "node:test";
import { stopInBlock } from "../gpt.mjs";

export function distilgpt2(editor) {
  const { panel } = editor;
  let file;

  before(async () => {
    file = await stopInBlock(editor);
    await panel.grow();
  });

  test("inside a block, tensors and modules have their names", async () => {
    await panel.shows(/hidden_states +f32\[1, 7, 768\] .*← .*ln_2/, /model\.transformer\.h\[0\]/);
    await editor.hover(file, "self.mlp(hid‸den_states)", /f32\[1, 7, 768\][^]*ln_2/);
    await editor.sourceShows(/hidden_states +f32\[1, 7, 768\] *= self\.ln_2/);
  });

  test("hooks and lineage", async () => {
    await panel.choose("Show Hooks on This Module", "Modules", "self");
    await panel.takeAnswer(/keep_attention.*attn.*fired 1×/);
    await panel.choose("Show Lineage", "Tensors", "hidden_states");
    await panel.takeAnswer(/ln_2/);
  });
}
