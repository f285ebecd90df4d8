import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { explanation } from "../explanation.mjs";
import * as microsoft from "../microsoft/jupyter.mjs";
import * as standIn from "../standInJupyter.mjs";
import { until } from "../until.mjs";
import { WITH_MICROSOFT } from "../variants.mjs";

const { debugNotebook, debugSections } = WITH_MICROSOFT ? microsoft : standIn;

/** The same two cells in a real ipykernel, whose line numbers differ from the editor's in both. */
export function notebook(editor) {
  describe("in a notebook whose cells start with blank lines", () =>
    cells(editor, { file: "cells.ipynb", label: "cell", debug: debugNotebook }));
  // Jupyter attaches to a local kernel by itself, and debugs a remote one by the kernel's protocol.
  for (const by of ["source map", "protocol"]) {
    const debug = (...args) => debugSections(...args, { byProtocol: by === "protocol" });
    describe(`in the Interactive Window, by ${by}`, () =>
      cells(editor, { file: "sections.py", label: "sections.py", debug }));
  }
}

function cells(editor, { file, label, debug }) {
  const { panel, page } = editor;
  const path = join(editor.workspace, file);
  const userUncaught = page
    .locator(".debug-breakpoints .monaco-list-row", { hasText: "User Uncaught Exceptions" })
    .getByRole("checkbox");
  // Jupyter allows for the blank line that starts a debugged cell, though the kernel keeps it. So a
  // breakpoint there stops one line early.
  const breaks = [debug === debugNotebook ? "model.flatten" : "# stop", "return scaled"];
  let lines;

  const lineOf = (mark) => lines.find(({ text }) => text.includes(mark));
  const placeOf = (mark) => `${label}:${lineOf(mark).line + 1}`;

  const cursorIsAt = (mark) =>
    until(async () => {
      const place = await editor.host(({ window: { activeTextEditor: active } }) => [
        active?.document.uri.toString(),
        active?.selection.active.line,
      ]);
      assert.deepEqual(place, [lineOf(mark).uri, lineOf(mark).line]);
    });

  const isMarked = (code, mark) =>
    until(async () => {
      const places = await editor.host(
        (vscode, code) =>
          vscode.languages
            .getDiagnostics()
            .flatMap(([uri, all]) =>
              all.filter((d) => d.code === code).map((d) => [uri.toString(), d.range.start.line]),
            ),
        code,
      );
      assert.deepEqual(places, [[lineOf(mark).uri, lineOf(mark).line]]);
    });

  const hoverShows = (name, expected) =>
    until(async () => {
      await page.mouse.move(5, 5);
      const word = page.locator(".view-line span span", { hasText: new RegExp(`^\\s*${name}`) });
      const { x, y, width, height } = await word.first().boundingBox();
      const text = await word.first().textContent();
      const inside = (width * (text.indexOf(name) + 1.5)) / text.length;
      await page.mouse.move(x + inside, y + height / 2, { steps: 3 });
      await page
        .locator(".monaco-hover:not(.hidden)", { hasText: expected })
        .waitFor({ timeout: 5000 });
    });

  before(async () => {
    await editor.stopDebugging();
    await editor.command("workbench.view.debug");
    lines = await editor.host(open, path);
    await editor.host((vscode, places) => {
      const at = ({ uri, line }) =>
        new vscode.Location(vscode.Uri.parse(uri), new vscode.Position(line, 0));
      vscode.debug.removeBreakpoints(vscode.debug.breakpoints);
      vscode.debug.addBreakpoints(places.map((each) => new vscode.SourceBreakpoint(at(each))));
    }, breaks.map(lineOf));
    await debug(editor, path);
    if (debug === debugNotebook) return;
    // The Interactive Window first stops at the top of the cell.
    await panel.shows(new RegExp(`^${placeOf("model = Net")} `));
    // ipykernel loses a stop that arrives during an `evaluate`, so the panel has to be done.
    await panel.shows(/offset +f32\[7\]/);
    await panel.lacks(/ …( |$)/m);
    await editor.command("workbench.action.debug.continue");
  });

  after(async () => {
    if (await userUncaught.count()) await userUncaught.uncheck();
    await editor.stopDebugging();
    await editor.host(restore, lineOf("return scaled"));
    await editor.command("workbench.action.files.saveAll");
    await editor.command("workbench.action.closeAllEditors");
  });

  test("the panel counts lines as the editor does", async () => {
    await panel.shows(
      new RegExp(`^${placeOf("# stop")} `),
      /hidden +f32\[2, 4\] .*σ/,
      new RegExp(`model +Net .*${placeOf("def forward")}$`, "m"),
    );
  });

  test("the stopped cell has hints, and both have hovers", async () => {
    await editor.sourceShows(/loss +f32\[\] *= hidden/, /offset = torch/);
    await hoverShows("loss", /f32\[\][^]*Lineage/);
    await hoverShows("offset", /f32\[7\]/);
  });

  test("a finding is on its line, and its view quotes and links that line", async () => {
    await isMarked("modified-in-place", "self.body(x)");
    await (await panel.find("Findings", /backward/)).element.click();
    const full = await explanation(editor, /modified-in-place/);
    const place = full.locator(".place", { hasText: "self.body(x)" }).locator("a").first();
    assert.equal(await place.innerText(), placeOf("self.body(x)"));
    await place.click();
    await cursorIsAt("self.body(x)");
  });

  test("Go to Source leads into the earlier cell", async () => {
    await panel.choose("Go to Source", "Modules", "model");
    await cursorIsAt("def forward");
  });

  test("a function of the earlier cell has hints and hovers", async () => {
    await editor.command("workbench.action.debug.continue");
    await panel.shows(new RegExp(`^${placeOf("return scaled")} .*flatten`));
    await editor.sourceShows(/scaled +f32\[2, 4\] *= features/);
    await hoverShows("scaled", /f32\[2, 4\][^]*Lineage/);
  });

  test("the Quick Fix for a crash edits the earlier cell", async () => {
    await userUncaught.check();
    await editor.command("workbench.action.debug.continue");
    const full = await explanation(editor, /view-not-contiguous/);
    assert.equal(await full.locator("mark").first().innerText(), "scaled.t().view(8)");
    await isMarked("view-not-contiguous", "return scaled");
    await full.locator(".place a").first().click();
    await cursorIsAt("return scaled");
    await editor.command("editor.action.quickFix");
    await page.locator(".action-widget .monaco-list-row", { hasText: "Use reshape" }).waitFor();
    await page.keyboard.press("Enter");
    await editor.sourceShows(/scaled\.t\(\)\.reshape\(8\)/);
  });
}

/** Runs in the extension host. Shows a notebook or a script, and gives all of its lines. */
async function open(vscode, path) {
  const { window, workspace } = vscode;
  const uri = vscode.Uri.file(path);
  const documents = path.endsWith(".ipynb")
    ? (await window.showNotebookDocument(await workspace.openNotebookDocument(uri))).notebook
        .getCells()
        .map(({ document }) => document)
    : [(await window.showTextDocument(uri)).document];
  return documents.flatMap((document) =>
    document
      .getText()
      .split("\n")
      .map((text, line) => ({ uri: document.uri.toString(), line, text })),
  );
}

/** Runs in the extension host. Gives a line its old text back. */
async function restore(vscode, { uri, line, text }) {
  const document = await vscode.workspace.openTextDocument(vscode.Uri.parse(uri));
  const edit = new vscode.WorkspaceEdit();
  edit.replace(document.uri, document.lineAt(line).range, text);
  await vscode.workspace.applyEdit(edit);
}
