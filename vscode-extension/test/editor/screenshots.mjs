// Rewrites the pictures in docs/images.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { repository } from "../../scripts/paths.mjs";
import { stopInBlock } from "./gpt.mjs";
import { launchEditor } from "./launch.mjs";
import { findTools } from "./tools.mjs";

const tools = findTools();
if (tools.missing) throw new Error(tools.missing);
const images = join(repository, "docs", "images");
mkdirSync(images, { recursive: true });

const editor = await launchEditor(tools, { viewport: { width: 1500, height: 740 }, scale: 1.5 });
const { panel, page } = editor;
try {
  const hide = ["variables", "watchExpressions", "breakPoints"];
  await panel.enlarge({ width: 740, hide });
  await editor.set("breadcrumbs.enabled", false);
  await editor.set("workbench.tree.indent", 16);
  await example();
  await distilgpt2();
} finally {
  await editor.close();
}

async function example() {
  await editor.debug("train.py");
  await page.locator(".pane-header", { hasText: "Call Stack" }).click();
  await editor.command("workbench.action.closePanel");
  await panel.shows(/σ/);
  await ask("torchloupe.showLineage", "logits");
  await ask("torchloupe.showHooks", "model");
  await shoot("panel.png", "train.py", "log‸its =", /σ/);
}

async function distilgpt2() {
  const file = await stopInBlock(editor);
  await editor.set("editor.hover.above", false);
  await editor.command("workbench.action.closePanel");
  await panel.shows(/hidden_states .*σ/);
  await ask("torchloupe.showLineage", "hidden_states");
  await ask("torchloupe.showHooks", "self");
  await shoot("distilgpt2.png", file, "self.mlp(hid‸den_states)", /σ/);
}

async function ask(command, expression) {
  await editor.command(command, expression);
  await panel.find(new RegExp(` ${expression}$`), /./);
}

async function shoot(name, file, place, expected) {
  await editor.sourceShows(/f32\[/);
  await panel.lacks(/ …( |$)/m);
  await editor.hover(file, place, expected);
  await page.screenshot({ path: join(images, name), animations: "disabled" });
}
