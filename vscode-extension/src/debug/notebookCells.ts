import * as vscode from "vscode";

/** The debug types of the Jupyter extension. */
export const KERNEL_TYPES = [
  "Python Kernel Debug Adapter",
  "Python Interactive Window Debug Adapter",
];

/** A kernel keeps the cell's text in the file by which its code is known. */
export function cellWithText(text: string, session: vscode.DebugSession): vscode.Uri | undefined {
  const plain = (code: string) => code.replaceAll("\r\n", "\n").trimEnd();
  const isOwn = ({ uri }: vscode.NotebookDocument) =>
    uri.toString() === session.configuration.__notebookUri;
  const notebooks = vscode.workspace.notebookDocuments;
  return (notebooks.some(isOwn) ? notebooks.filter(isOwn) : notebooks)
    .flatMap((notebook) => notebook.getCells())
    .find(({ document }) => plain(document.getText()) === plain(text))?.document.uri;
}
