import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { until } from "../until.mjs";

/** Debugs the second cell of a notebook, in a real ipykernel. */
export function notebook(editor) {
  const { panel, page } = editor;

  before(async () => {
    await editor.stopDebugging();
    const cells = await editor.host(
      async (vscode, path) => {
        const document = await vscode.workspace.openNotebookDocument(vscode.Uri.file(path));
        await vscode.window.showNotebookDocument(document);
        const location = new vscode.Location(
          document.cellAt(1).document.uri,
          new vscode.Position(4, 0),
        );
        vscode.debug.removeBreakpoints(vscode.debug.breakpoints);
        vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(location)]);
        return document
          .getCells()
          .map(({ document: cell }) => [cell.uri.toString(), cell.getText()]);
      },
      join(editor.workspace, "cells.ipynb"),
    );
    await editor.startDebugging({
      type: "Python Kernel Debug Adapter",
      request: "attach",
      cells: Object.fromEntries(cells),
    });
    await editor.stopped();
  });

  after(async () => {
    await editor.stopDebugging();
    await editor.command("workbench.action.closeAllEditors");
  });

  test("a cell has the panel, hints and hovers", async () => {
    await panel.shows(/hidden +f32\[2, 4\] .*σ/, /model +Net .*cell:10/);
    await editor.sourceShows(/loss +f32\[\] *= hidden/);
    await page
      .locator(".view-line span", { hasText: /^loss/ })
      .first()
      .hover({ position: { x: 9, y: 5 } });
    await page.locator(".monaco-hover:not(.hidden)", { hasText: "Lineage" }).waitFor();
  });

  test("a finding is on its cell's line, and source links lead to cells", async () => {
    await until(async () => {
      const schemes = await editor.host((vscode) =>
        vscode.languages.getDiagnostics().flatMap(([uri, all]) => all.map(() => uri.scheme)),
      );
      assert.deepEqual(schemes, ["vscode-notebook-cell"]);
    });
    await panel.choose("Go to Source", "Modules", "model");
    await until(async () => {
      const line = await editor.host(({ window: { activeTextEditor: active } }) => [
        active?.document.uri.scheme,
        active?.document.lineAt(active.selection.active).text.trim(),
      ]);
      assert.deepEqual(line, ["vscode-notebook-cell", "def forward(self, x):"]);
    });
  });
}
