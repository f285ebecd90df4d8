import assert from "node:assert/strict";
import { once } from "node:events";
import * as fs from "node:fs";
import { request } from "node:http";
import { join, resolve } from "node:path";
import { json } from "node:stream/consumers";
import { Panel } from "./panel.mjs";
import { descendants } from "./processes.mjs";
import { until } from "./until.mjs";

/** How long one try at a mouse gesture gets. A redraw under the pointer can swallow one. */
const GESTURE_MS = 5000;

/** A running editor, used by keyboard and mouse. `host` sets the scene where that proves nothing. */
export class Editor {
  constructor(parts) {
    Object.assign(this, parts);
    this.panel = new Panel(this);
  }

  /** Runs a self-contained function of `(vscode, argument)` in the extension host. */
  async host(action, argument) {
    const call = request({ socketPath: this.socket, method: "POST", agent: false });
    call.end(JSON.stringify({ source: String(action), argument }));
    const [response] = await once(call, "response");
    const { result, error } = await json(response);
    if (error) throw new Error(error);
    return result;
  }

  command(...args) {
    return this.host(
      async (vscode, all) => void (await vscode.commands.executeCommand(...all)),
      args,
    );
  }

  set(name, value) {
    return this.host(
      (vscode, to) => vscode.workspace.getConfiguration().update(to.name, to.value, true),
      { name, value },
    );
  }

  /** Where `marked`, a piece of the file with `‸` in it, puts the cursor. */
  locate(file, marked) {
    const path = resolve(this.workspace, file);
    const text = fs.readFileSync(path, "utf8");
    const start = text.indexOf(marked.replace("‸", ""));
    assert.ok(start >= 0, `${file} does not hold ${marked}`);
    const before = text.slice(0, start + Math.max(marked.indexOf("‸"), 0)).split("\n");
    return { path, line: before.length - 1, character: before.at(-1).length };
  }

  async moveCursor(file, marked) {
    const place = this.locate(file, marked);
    await this.host(async (vscode, { path, line, character }) => {
      const selection = new vscode.Range(line, character, line, character);
      await vscode.window.showTextDocument(vscode.Uri.file(path), { selection });
    }, place);
    return place;
  }

  /** Ends what is running, and leaves one breakpoint, on the line that holds `mark`. */
  async prepare(file, mark = "# stop") {
    await this.stopDebugging();
    await this.command("notifications.clearAll");
    return this.breakAt(file, mark);
  }

  async continueTo(file, mark = "# stop") {
    const line = await this.breakAt(file, mark);
    await this.command("workbench.action.debug.continue");
    await this.panel.shows(new RegExp(`${file}:${line} `));
  }

  async breakAt(file, mark) {
    const place = await this.moveCursor(file, mark);
    await this.host((vscode, { path, line }) => {
      vscode.debug.removeBreakpoints(vscode.debug.breakpoints);
      const location = new vscode.Location(vscode.Uri.file(path), new vscode.Position(line, 0));
      vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(location)]);
    }, place);
    await this.page.locator(".glyph-margin-widgets .codicon-debug-breakpoint").waitFor();
    return place.line + 1;
  }

  /** Presses F5 on a file, and gives the number of the line at which it stops. */
  async debug(file, mark) {
    const line = await this.prepare(file, mark);
    await this.page.keyboard.press("F5");
    await this.stopped();
    return line;
  }

  async startDebugging(configuration) {
    await this.host(
      (vscode, all) => vscode.debug.startDebugging(vscode.workspace.workspaceFolders[0], all),
      { name: "Test", type: "debugpy", ...configuration },
    );
  }

  stopped() {
    return this.page.locator(".debug-top-stack-frame-line").first().waitFor({ state: "attached" });
  }

  async step() {
    await this.command("workbench.action.focusActiveEditorGroup");
    await this.page.keyboard.press("F10");
  }

  /** Waits until Call Stack holds these functions, from the top, and no others. */
  stackIs(...names) {
    const labels = this.page.locator(".debug-call-stack .stack-frame .label");
    return until(async () => assert.deepEqual(await labels.allTextContents(), names));
  }

  stopDebugging() {
    return until(async () => {
      const isActive = await this.host(async (vscode) => {
        await vscode.debug.stopDebugging();
        return vscode.debug.activeDebugSession !== undefined;
      });
      assert.ok(!isActive, "the debug session goes on");
    });
  }

  async evaluate(expression) {
    await this.command("workbench.debug.action.focusRepl");
    await this.page.locator(".repl-input-wrapper .monaco-editor.focused").waitFor();
    await this.page.keyboard.insertText(expression);
    await this.command("repl.action.acceptInput");
  }

  /** Runs a command by its title in the palette. */
  async palette(title) {
    await this.page.keyboard.press("F1");
    await this.quickInput.fill(`>Torchloupe: ${title}`);
    await this.quickRow(`Torchloupe: ${title}`).click();
  }

  get modelBreakpoints() {
    return this.page.locator(".pane", { hasText: "Model Breakpoints" }).locator(".monaco-list-row");
  }

  get quickInput() {
    return this.page.locator(".quick-input-widget input.input");
  }

  quickRow(label) {
    const name = this.page.locator(".label-name").getByText(label, { exact: true });
    return this.page.locator(".quick-input-list .monaco-list-row", { has: name }).first();
  }

  /** Types into the prompt with this title, and presses Enter. */
  async answerPrompt(title, text) {
    await this.page.locator(".quick-input-title", { hasText: title }).waitFor();
    await this.quickInput.fill(text);
    await this.quickRow(text).waitFor();
    await this.page.keyboard.press("Enter");
  }

  /** Opens a context menu by `open`, and chooses an item. */
  async choose(item, open) {
    const entry = this.page.locator(".monaco-menu .action-item", {
      has: this.page.getByText(item, { exact: true }),
    });
    await until(async () => {
      await this.page.keyboard.press("Escape");
      await open();
      await entry.hover({ timeout: GESTURE_MS });
    });
    await this.page.keyboard.press("Enter");
  }

  /** The point on the screen that is just inside the character after `‸`. */
  async pointAt(file, marked) {
    await this.moveCursor(file, marked);
    await this.page.evaluate("new Promise((r) => requestAnimationFrame(() => setTimeout(r)))");
    const box = await this.page.locator(".editor-instance .cursor").first().boundingBox();
    return [box.x + 2, box.y + box.height / 2];
  }

  /** Rests the pointer on a place until a hover of this kind matches, and gives that hover. */
  hover(file, marked, expected, kind = "language") {
    const selector = kind === "language" ? ".monaco-hover:not(.hidden)" : ".debug-hover-widget";
    const hover = this.page.locator(`.editor-instance ${selector}`).filter({ visible: true });
    return until(async () => {
      await this.page.mouse.move(5, 5);
      await this.page.keyboard.press("Escape");
      const [x, y] = await this.pointAt(file, marked);
      // VS Code ignores a pointer that comes back to the character that it last rested on.
      await this.page.mouse.move(x - 10, y);
      await this.page.mouse.move(x, y);
      await until(
        async () => assert.match((await hover.allInnerTexts()).join(), expected),
        GESTURE_MS,
      );
      return hover;
    });
  }

  /** The source as it is drawn, inlay hints included. */
  async sourceText() {
    const lines = await this.page
      .locator(":is(.editor-instance, .notebookOverlay) .view-line")
      .allTextContents();
    return lines
      .join("\n")
      .replace(/[\u00a0\u200a]/g, " ")
      .replace(/\u200c/g, "");
  }

  sourceShows(...patterns) {
    return until(async () => {
      const text = await this.sourceText();
      for (const pattern of patterns) assert.match(text, pattern);
    });
  }

  cursorIsAt(file, marked, patience) {
    const { path, line } = this.locate(file, marked);
    return until(async () => {
      const place = await this.host(({ window: { activeTextEditor: active } }) => [
        active?.document.uri.fsPath,
        active?.selection.active.line,
      ]);
      assert.deepEqual(place, [path, line]);
    }, patience);
  }

  terminalShows(expected) {
    return until(async () => {
      await this.host((vscode) => vscode.window.activeTerminal?.show(true));
      const lines = await this.page.locator(".xterm-rows > div").allTextContents();
      const text = lines.join("\n").replaceAll("\u00a0", " ");
      assert.match(text, expected);
      return text;
    });
  }

  /** Ctrl+clicks the last place at which the terminal shows this text at the end of a line. */
  async followTerminalLink(text) {
    const span = this.page.locator(".xterm-rows span", { hasText: text }).last();
    await until(async () => {
      const { x, y, width, height } = await span.boundingBox();
      await this.page.mouse.move(5, 5);
      await this.page.mouse.move(x + width - 20, y + height / 2, { steps: 2 });
      await this.page
        .locator(".monaco-hover", { hasText: "Resolve id" })
        .waitFor({ timeout: GESTURE_MS });
    });
    await this.page.keyboard.down("ControlOrMeta");
    await this.page.mouse.down();
    await this.page.mouse.up();
    await this.page.keyboard.up("ControlOrMeta");
  }

  async statusShows(...patterns) {
    await until(async () => {
      await this.command("notifications.clearAll");
      await this.host((vscode) => void vscode.commands.executeCommand("torchloupe.showStatus"));
      const text = await this.page.locator(".notification-list-item-message").first().textContent();
      for (const pattern of patterns) assert.match(text, pattern);
    });
    await this.command("notifications.clearAll");
  }

  languageServers() {
    return descendants(this.pid).filter(({ command }) => command.endsWith("bundled/lsp"));
  }

  notified(expected) {
    const messages = this.page.locator(".notification-list-item-message");
    return until(async () => assert.match((await messages.allTextContents()).join("\n"), expected));
  }

  /** What the extension wrote to its output channel. */
  log() {
    const logs = join(this.root, "data", "logs");
    return fs
      .readdirSync(logs, { recursive: true })
      .filter((name) => name.endsWith("Torchloupe.log"))
      .map((name) => fs.readFileSync(join(logs, name), "utf8"))
      .join("");
  }
}
