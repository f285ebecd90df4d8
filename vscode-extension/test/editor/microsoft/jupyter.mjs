// Debugs the second of two cells with the commands of the Jupyter extension.

import assert from "node:assert/strict";
import { python } from "../../../scripts/paths.mjs";
import { until } from "../until.mjs";

export async function debugNotebook(editor, path) {
  await editor.host(
    async (vscode, { path, python }) => {
      const uri = vscode.Uri.file(path);
      const { environments } = vscode.extensions.getExtension("ms-python.python").exports;
      const jupyter = await vscode.extensions.getExtension("ms-toolsai.jupyter").activate();
      await jupyter.openNotebook(uri, await environments.resolveEnvironment(python));
      await vscode.commands.executeCommand("notebook.cell.execute", { start: 0, end: 1 }, uri);
    },
    { path, python },
  );
  await aCellHasRun(editor, "jupyter-notebook");
  await editor.host((vscode) => {
    vscode.window.activeNotebookEditor.selection = new vscode.NotebookRange(1, 2);
  });
  await editor.host((vscode) => void vscode.commands.executeCommand("jupyter.runAndDebugCell"));
}

export async function debugSections(editor, path, { byProtocol }) {
  await editor.set("jupyter.forceIPyKernelDebugger", byProtocol);
  // The page does not hold the lenses in the order of their lines, so each is known by a neighbour.
  const lens = (title, beside) =>
    editor.page.locator(".codelens-decoration", { hasText: beside }).getByText(title);
  await lens("Run Cell", "Run Below").click();
  await aCellHasRun(editor, "interactive");
  await lens("Debug Cell", "Run Above").click();
}

function aCellHasRun(editor, type) {
  return until(async () => {
    const hasRun = await editor.host(
      (vscode, type) =>
        vscode.workspace.notebookDocuments
          .filter(({ notebookType }) => notebookType === type)
          .some((each) => each.getCells().some((cell) => cell.executionSummary?.success)),
      type,
    );
    assert.ok(hasRun, "no cell has run");
  });
}
