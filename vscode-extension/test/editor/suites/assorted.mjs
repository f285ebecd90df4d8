import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { until } from "../until.mjs";
import { TRANSPORT } from "../variants.mjs";

const NO_SOCKET = TRANSPORT !== "socket" && "it garbles the socket";

const FILE = "assorted.py";

export function assorted(editor) {
  const { panel, page } = editor;
  const variable = (name) =>
    page.locator(".debug-variables .name", { hasText: new RegExp(`^${name}\\b`) });

  before(async () => {
    await editor.debug(FILE);
    await panel.shows(/broken +f32\[2\]/);
  });

  test("a new run has the level of the settings again", async () => {
    await editor.statusShows(/record: modules/);
  });

  test("a NaN stands out in colour", async () => {
    await panel.shows(/broken .*1 NaN/);
    const colour = async (label) =>
      (await panel.find("Tensors", label)).element
        .locator(".label-name")
        .evaluate((name) => globalThis.getComputedStyle(name).color);
    await until(async () => assert.notEqual(await colour("broken"), await colour("x")));
  });

  test("a long list is paged", async () => {
    await panel.expand("Tensors", "many");
    await panel.shows(/\[3\] +f32\[2\] +all 3/);
    await panel.scrollTo(/^100 … 199$/);
    await panel.pane.getByText("100 … 199").click();
    await panel.scrollTo("[100]");
    await panel.shows(/\[100\] +f32\[2\] +all 100/);
    await panel.scrollTo("Tensors", -1);
    await panel.collapse("Tensors", "many");
  });

  test("a hint stands only beside the binding that made the value", async () => {
    await editor.sourceShows(/x = torch\.ones/, /x +f32\[6\] *= x\.reshape/);
  });

  test("hovers are right after wide characters, and never show another function's variable", async () => {
    await editor.hover(FILE, "größe[1‸])", /f32\[5, 7\]/);
    await editor.hover(FILE, "return ‸x", /f32\[6\]|tensor/, "debug");
  });

  test("markup in a name stays text", async () => {
    const name = 'odd["$(bug) [run](command:workbench.action.quit) <b>bold</b> **x**"]';
    const { element } = await panel.find("Modules", /^odd\["\$\(bug\) \[run\]\(.*<b>bold/);
    assert.equal(await element.locator(".codicon-bug, b").count(), 0);
    await editor.palette("Show Hooks on This Module");
    const other = name.replace('"]', '!"]');
    await editor.quickRow(other).click();
    assert.ok((await panel.takeAnswer(/No hooks/)).includes(other));

    const hover = await editor.hover(FILE, "la‸yer = ", /Linear/);
    assert.ok((await hover.innerText()).includes(name));
    assert.deepEqual(await hover.locator("a").allInnerTexts(), ["Hooks", "Calls"]);
  });

  test("Resolve id on a variable, and its hover", async () => {
    await editor.choose("Resolve id", () => variable("address").click({ button: "right" }));
    await panel.takeAnswer(/broken/);
    await editor.hover(FILE, "addr‸ess = ", /broken/);
  });

  test("the panel and the hints reload after a console evaluation", async () => {
    await editor.evaluate("x.resize_(4)");
    await panel.shows(/^ +x +f32\[4\]/m);
    await editor.sourceShows(/x +f32\[4\]/);
  });

  test("the panel reloads after a variable is set", async () => {
    await editor.command("torchloupe.pin", "limit");
    await panel.shows(/^Pinned\n +limit +3/m);
    await editor.choose("Set Value", () => variable("limit").click({ button: "right" }));
    await page.locator(".debug-variables input").fill("4");
    await page.keyboard.press("Enter");
    await panel.shows(/^Pinned\n +limit +4/m);
    await panel.choose("Unpin Expression", "Pinned", "limit");
  });

  test("after a broken frame the editor connects again", { skip: NO_SOCKET }, async () => {
    const connections = () => editor.log().match(/Connected to/g).length;
    const before = connections();
    await editor.evaluate("__import__('garble').garble()");
    await until(() => assert.ok(connections() > before));
    await editor.command("torchloupe.showHooks", "layer");
    await panel.takeAnswer(/No hooks/);
  });

  test("Variables shows a tensor shape first, unless that is turned off", async (t) => {
    const line = page.locator(".debug-variables .expression", { hasText: /^broken/ });
    await until(async () => assert.match(await line.innerText(), /f32\[2\].*NaN/));
    t.after(() => editor.set("torchloupe.safeVariables", undefined));
    await editor.set("torchloupe.safeVariables", false);
    await until(async () => {
      await editor.evaluate("None");
      assert.match(await line.innerText(), /tensor\(\[ ?1\., +nan\]\)/);
    });
  });

  test("a global that a local hides is not taken for the local", async () => {
    const scope = (name) => page.locator(".debug-variables .scope", { hasText: name });
    await scope("Locals").click();
    await scope("Globals").click();
    await page.locator(".debug-variables .monaco-list").press("End");
    await editor.choose("Show Lineage", () => variable("x").click({ button: "right" }));
    await editor.notified(/A local hides the global x/);
    await page.locator(".debug-variables .monaco-list").press("Home");
    await scope("Globals").click();
    await scope("Locals").click();
  });

  test("the language server comes back after it is killed", async () => {
    const [server] = editor.languageServers();
    process.kill(server.pid, "SIGKILL");
    await editor.evaluate("x.resize_(3)");
    await panel.shows(/^ +x +f32\[3\]/m);
    await editor.hover(FILE, "bro‸ken = ", /1 NaN/);
    await editor.sourceShows(/x +f32\[3\]/);
    assert.equal(editor.languageServers().length, 1);
  });

  test("while the language server hangs, the debugger's hover is back", async (t) => {
    const [server] = editor.languageServers();
    process.kill(server.pid, "SIGSTOP");
    t.after(() => process.kill(server.pid, "SIGCONT"));
    await editor.hover(FILE, "bro‸ken = ", /nan/i, "debug");
  });

  test("a wrong interpreter costs the hovers alone, and says how to mend it", async (t) => {
    t.after(() => editor.set("torchloupe.interpreter", undefined));
    await editor.set("torchloupe.interpreter", join(editor.root, "no-python"));
    await editor.notified(/not a working Python.*torchloupe\.interpreter/);
    await editor.hover(FILE, "bro‸ken = ", /nan/i, "debug");
    await editor.command("torchloupe.showHooks", "layer");
    await panel.takeAnswer(/No hooks/);
    await editor.set("torchloupe.interpreter", undefined);
    await editor.hover(FILE, "bro‸ken = ", /1 NaN/);
  });

  test("the panel follows the selected frame", async () => {
    await editor.command("workbench.action.debug.stepInto");
    await panel.shows(/· count/, /^ +x +f32\[9\]/m);
    await editor.command("workbench.action.debug.callStackDown");
    await panel.shows(/· main/, /broken +f32\[2\]/);
  });

  test("while the program runs the panel says so, and the hints are gone", async (t) => {
    await editor.command("workbench.action.debug.continue");
    await panel.shows(/The program is running/);
    assert.deepEqual(await panel.rows(), []);
    await until(async () => assert.doesNotMatch(await editor.sourceText(), /f32/));
    const signal = join(editor.workspace, "go");
    writeFileSync(signal, "");
    t.after(() => rmSync(signal));
    await panel.shows(/Start debugging/);
  });
}
