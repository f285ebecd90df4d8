import * as vscode from "vscode";

const STOP = /# stop$/m;

/** Debugs a copy of one of the walkthrough's programs, which the user is free to edit. */
export async function debugExample(context: vscode.ExtensionContext, name: unknown): Promise<void> {
  const file = name === "silent" ? "silent.py" : "crash.py";
  const original = vscode.Uri.joinPath(context.extensionUri, "bundled", "examples", file);
  const copy = vscode.Uri.file(vscode.Uri.joinPath(context.globalStorageUri, file).fsPath);
  await vscode.workspace.fs.copy(original, copy, { overwrite: true });
  const { document } = await vscode.window.showTextDocument(copy, { preview: false });

  const stop = STOP.exec(document.getText());
  const isOwn = (each: vscode.Breakpoint) =>
    each instanceof vscode.SourceBreakpoint && each.location.uri.fsPath === copy.fsPath;
  if (stop && !vscode.debug.breakpoints.some(isOwn)) {
    const line = new vscode.Position(document.positionAt(stop.index).line, 0);
    vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(new vscode.Location(copy, line))]);
  }
  await vscode.debug.stopDebugging();
  await vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], {
    name: file,
    type: "debugpy",
    request: "launch",
    program: copy.fsPath,
    console: "integratedTerminal",
    internalConsoleOptions: "neverOpen",
  });
}
