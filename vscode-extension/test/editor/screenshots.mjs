// Rewrites the pictures in docs/images. It needs pngquant, which makes them a third of the size.
// All are of the default layout on a laptop's screen.

import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { repository } from "../../scripts/paths.mjs";
import { debugToCrash, explanation } from "./explanation.mjs";
import { stopInBlock } from "./gpt.mjs";
import { launchEditor } from "./launch.mjs";
import { Picture } from "./picture.mjs";
import { findTools } from "./tools.mjs";

/** These show the paths of the machine that takes the pictures. */
const WITH_PATHS = ".xterm-rows, .breadcrumbs-control, .file-path, .repl .monaco-list-rows";

const tools = findTools();
if (tools.missing) throw new Error(tools.missing);

const editor = await launchEditor(tools, { viewport: { width: 1440, height: 900 }, scale: 1.25 });
const { panel, page } = editor;
const theme = (name) => editor.set("workbench.colorTheme", `Default ${name} Modern`);
try {
  for (const take of [crash, example, layers, firstNan, distilgpt2]) await take();
} finally {
  await editor.close();
}

async function crash() {
  await debugToCrash(editor, "crash.py");
  await page.locator(".squiggly-error").first().waitFor({ state: "attached" });
  await editor.sourceShows(/f32\[/);
  await editor.command("workbench.action.focusActiveEditorGroup");
  await editor.command("editor.debug.action.closeExceptionWidget");
  await shoot("crash");
}

async function example() {
  await theme("Light");
  await editor.debug("finetune.py");
  await panel.shows(/^Findings/m);
  await explanation(editor);
  await editor.hover("finetune.py", "log‸its = model(", /σ/);
  await shoot("panel");
  await page.mouse.move(5, 5);
  await page.keyboard.press("Escape");

  for (const [name, command, first, second] of [
    ["changes", "trackChanges", /starts here/, /Did not change/],
    ["memory", "showMemory", /Parameters/, /\+968/],
  ]) {
    await editor.command(`torchloupe.${command}`);
    await panel.shows(first);
    await editor.command("workbench.action.debug.continue");
    await panel.shows(second);
    await shoot(name, await panel.pane.boundingBox());
    await editor.command("torchloupe.dismissAll");
  }
  await theme("Dark");
}

async function layers() {
  await editor.prepare("deep.py");
  await editor.command("torchloupe.saveRun", join(editor.workspace, "deep.loupe"));
  await panel.shows(/deep\.py:21 /);
  await editor.command("torchloupe.showLayers", "model");
  await (await Picture.find(editor, "Layers of model")).shows(/step 39/);
  await shoot("layers");
  await editor.command("torchloupe.dismissAll");
  await editor.command("workbench.action.closeAllGroups");
}

async function firstNan() {
  await editor.prepare("nan_in_backward_where.py");
  await editor.command("workbench.debug.viewlet.action.removeAllBreakpoints");
  await editor.command("torchloupe.breakOnNan");
  await editor.command("workbench.action.debug.start");
  await panel.shows(/^Stopped/m);
  await explanation(editor);
  await shoot("breakpoints");
  await editor.command("torchloupe.removeBreakpoint", "first NaN or Inf");
}

async function distilgpt2() {
  const file = await stopInBlock(editor);
  await panel.shows(/hidden_states .*σ/);
  await ask("showLineage", "hidden_states");
  await editor.sourceShows(/f32\[/);
  await editor.hover(file, "self.mlp(hid‸den_states)", /σ/);
  await shoot("distilgpt2");

  await editor.command("torchloupe.dismissAll");
  await editor.continueTo("gpt.py");
  await editor.evaluate("model.transformer.wpe.weight.data[700, 300] = float('nan')");
  await panel.shows(/^Findings/m);
  await editor.command("torchloupe.viewTensor", "model.transformer.wpe.weight");
  await (await Picture.find(editor, "model.transformer.wpe")).shows(/1 NaN/);
  await shoot("viewer");

  await theme("Light");
  await editor.command("torchloupe.showGraph", "loss");
  await (await Picture.find(editor, "Lineage of loss")).shows(/lm_head/);
  await shoot("graph");
}

async function ask(command, expression) {
  await editor.command(`torchloupe.${command}`, expression);
  await panel.find(new RegExp(` ${expression}$`), /./);
}

async function shoot(name, clip) {
  await editor.command("notifications.clearAll");
  await page.addStyleTag({ content: `${WITH_PATHS} { visibility: hidden }` });
  await panel.lacks(/ …( |$)/m);
  const input = await page.screenshot({ clip, animations: "disabled" });
  const file = join(repository, "docs", "images", `${name}.png`);
  execFileSync("pngquant", ["--force", "--nofs", "--strip", "--output", file, "128", "-"], {
    input,
  });
}
