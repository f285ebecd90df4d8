import { test } from "node:test";

/** The five questions that Torchloupe exists to answer, each on its program in tests/cases. */
export function coreCases(editor) {
  const { panel, page } = editor;
  const stopIn = async (file) => {
    const line = await editor.debug(file);
    await panel.shows(new RegExp(`${file}:${line} `));
  };

  test("the id that was logged is a pair's, and the key is the module's", async () => {
    await stopIn("core_hook_module_id.py");
    await panel.shows(
      /logged_id .*tuple .*second item is model\.trunk\[2\]/,
      /activations\[id\(model\.trunk\[2\]\)\] +f32\[3, 2\]/,
    );
  });

  test("the ids that were printed are strings, and an optimizer's keys are positions", async () => {
    await stopIn("core_optimizer_ids.py");
    const variable = page.locator(".debug-variables .name", { hasText: /^printed_ids\b/ });
    await editor.choose("Resolve id", () => variable.click({ button: "right" }));
    await panel.takeAnswer(/string "conv\.weight".*not the parameter critic\.conv\.weight/);
    await panel.expand("Optimizers", "optimizer", "group 0");
    await panel.expand("Optimizers", "optimizer", "group 1");
    await panel.shows(
      /^ +0 +critic\.score\.weight .*\n +1 +critic\.score\.bias /m,
      /^ +2 +critic\.conv\.weight /m,
    );
    await panel.collapse("Optimizers", "optimizer");
  });

  test("which layers return a tuple", async () => {
    await stopIn("core_hook_output_shapes.py");
    for (const [layer, output] of [
      ["embed", /→ \[3, 7, 5\]/],
      ["lstm", /→ \(\[3, 7, 8\], \(\[2, 3, 4\], \[2, 3, 4\]\)\)/],
      ["head", /→ \[3, 2\]/],
    ]) {
      await editor.command("torchloupe.showCalls", `model.${layer}`);
      await panel.takeAnswer(new RegExp(`^Calls of model\\.${layer}\n`), output);
    }
  });

  test("which layers feed a concatenation", async () => {
    await stopIn("core_layer_inputs.py");
    await editor.command("torchloupe.showCalls", "model.join");
    await panel.expand("Calls of model.join", "call 1", "args[0]");
    await panel.takeAnswer(
      /\[2, 4, 6, 6\] +← model\.norm through relu\n.*\[2, 6, 6, 6\] +← model\.right through relu/,
      /→ model\.head/,
    );
  });

  test("why a gradient lost its attribute", async () => {
    await stopIn("core_gradient_attribute.py");
    await panel.shows(/^Where am I +in the backward of model\.first/m);
    await panel.expand("Where am I", /TaggingBackward/);
    await panel.shows(/sum of 2 gradients.* of model\.side and .* of model\.second/);
  });
}
