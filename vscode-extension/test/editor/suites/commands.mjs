import assert from "node:assert/strict";
import { before, test } from "node:test";
import { until } from "../until.mjs";
import { TRANSPORT } from "../variants.mjs";

const SHOW_HOOKS = "Show Hooks on This Module";

export function commands(editor) {
  const { panel, page } = editor;
  const clipboard = () => editor.host((vscode) => vscode.env.clipboard.readText());
  const loggedIds = async () => {
    const text = await editor.terminalShows(/recording module \d+[^]*recording module \d+/);
    return [...text.matchAll(/recording module (\d+)/g)].slice(-2).map((match) => match[1]);
  };

  before(async () => {
    await editor.debug("train.py");
    await editor.sourceShows(/logits +f32/);
  });

  test("Show Hooks from the palette, picked and typed", async () => {
    await editor.palette(SHOW_HOOKS);
    await editor.quickRow("model").click();
    await panel.takeAnswer(/^Hooks on model\n1 forward .*save.*left\[1\].*\n2 forward .*right/);
    await editor.palette(SHOW_HOOKS);
    await editor.answerPrompt("Show Hooks", "model.left[-2]");
    await panel.takeAnswer(/^Hooks on model\.left\[-2\]\n1 forward · Recorder\.save/);
  });

  test("Show Hooks from the editor's context menu", async () => {
    await editor.choose(SHOW_HOOKS, async () => {
      const point = await editor.pointAt("train.py", "model.ri‸ght.register");
      await page.mouse.click(...point, { button: "right" });
    });
    await panel.takeAnswer(/^Hooks on model\.right\n1 forward · Recorder\.save.*train\.py:\d+/);
  });

  test("Show Hooks from Variables", async () => {
    const name = page.locator(".debug-variables .name", { hasText: /^model\b/ });
    await editor.choose(SHOW_HOOKS, () => name.click({ button: "right" }));
    await panel.takeAnswer(/^Hooks on model\n1 forward/);
  });

  test("Show Hooks from the tree", async () => {
    await panel.choose(SHOW_HOOKS, "Modules", "model");
    await panel.takeAnswer(/^Hooks on model\n1 forward/);
  });

  test("Show Hooks and Show Lineage from a hover's links", async () => {
    const module = await editor.hover("train.py", "model.ri‸ght.register", /Conv2d/);
    await module.getByText("Hooks", { exact: true }).click();
    await panel.takeAnswer(/^Hooks on model\.right\n1 forward/);
    const tensor = await editor.hover("train.py", "log‸its =", /f32/);
    await tensor.getByText("Lineage").click();
    await panel.takeAnswer(/^Lineage of logits\n[^]*model\.head/);
  });

  test("Show All Hooks and Show Calls", async () => {
    await editor.palette("Show All Hooks");
    await panel.takeAnswer(/on model\.left\[1\]/, /on model\.right/);
    await panel.choose("Show Calls", "Modules", "model");
    await panel.takeAnswer(/^Calls of model\n/, /\[16, 3, 8, 8\]/);
  });

  test("a wrong expression gets its reason", async () => {
    await editor.command("torchloupe.showHooks", "modle");
    await editor.notified(/no variable modle/);
    await editor.command("notifications.clearAll");
  });

  test("Resolve id: a link in the terminal", async () => {
    const [, right] = await loggedIds();
    await editor.followTerminalLink(right);
    await panel.takeAnswer(/model\.right/);
  });

  test("Resolve id: typed as hex, and a log on the clipboard", async () => {
    const [left, right] = await loggedIds();
    await editor.palette("Resolve id");
    await editor.answerPrompt("Resolve id", `0x${BigInt(left).toString(16)}`);
    await panel.takeAnswer(/model\.left\[1\]/);

    const log = `first ${left}\nsecond ${right}\n`;
    await editor.host((vscode, text) => vscode.env.clipboard.writeText(text), log);
    await editor.palette("Resolve id");
    await page.locator(".quick-input-list").getByText("in the clipboard").click();
    await panel.takeAnswer(/model\.left\[1\][^]*model\.right/);
  });

  test("Copy Name and Copy id", async () => {
    await panel.expand("Modules", "model");
    await panel.choose("Copy Name", "Modules", "model", "right");
    await until(async () => assert.equal(await clipboard(), "model.right"));
    const [, right] = await loggedIds();
    await panel.choose("Copy id", "Modules", "model", "right");
    await until(async () => assert.equal(await clipboard(), right));
    await panel.collapse("Modules", "model");
  });

  test("Go to Source", async () => {
    await panel.choose("Go to Source", "Modules", "model");
    await editor.cursorIsAt("train.py", "def forward");
  });

  test("pins and answers follow a step, but pasted ids do not", async () => {
    await editor.palette("Pin Expression");
    await editor.answerPrompt("Pin Expression", "model.head.bias.grad");
    await panel.shows(/^Pinned\n +model\.head\.bias\.grad +None/m);
    await editor.command("torchloupe.showHooks", "model.right");
    await editor.command("torchloupe.resolveId", (await loggedIds())[0]);
    await panel.shows(/^Ids in/m);

    await editor.step();
    await panel.shows(/^Pinned\n +model\.head\.bias\.grad +f32\[5\]/m);
    await panel.lacks(/^Ids in (?!scope)/m);
    await panel.expand("Hooks on model.right");
    await panel.takeAnswer(/^Hooks on model\.right\n1 forward/);
    await panel.choose("Unpin Expression", "Pinned", "model.head.bias.grad");
    await panel.lacks(/Pinned/);
  });

  test("a changed setting reaches the running program", async () => {
    await editor.statusShows(new RegExp(`transport: ${TRANSPORT}`), /record: modules/, /torch: \d/);
    await editor.set("torchloupe.record", "off");
    await editor.statusShows(/record: off/);
    await editor.set("torchloupe.record", undefined);
    await editor.statusShows(/record: modules/);
  });
}
