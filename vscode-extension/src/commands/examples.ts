import * as vscode from "vscode";
import { rootOf } from "../debug/ranks";

const STOP = /# stop$/m;
const EXAMPLES = { crash: "crash.py", silent: "silent.py" };

/** A double click on the walkthrough's button runs the command twice. */
let isStarting = false;

/** Debugs a copy of one of the walkthrough's programs, which the user is free to edit. */
export async function debugExample(context: vscode.ExtensionContext, name: unknown): Promise<void> {
  if (isStarting) return;
  isStarting = true;
  try {
    if (await endSession(context))
      await start(context, name === "silent" ? EXAMPLES.silent : EXAMPLES.crash);
  } finally {
    isStarting = false;
  }
}

/** Another session would keep the focus. The user's own ends only if they agree. */
async function endSession(context: vscode.ExtensionContext): Promise<boolean> {
  const active = vscode.debug.activeDebugSession;
  if (!active) return true;
  const session = rootOf(active);
  const program: unknown = session.configuration.program;
  const isExample = Object.values(EXAMPLES).some(
    (file) => copyOf(context, file).fsPath === program,
  );
  const question = "Stop debugging your program, and debug the example?";
  if (!isExample && !(await vscode.window.showWarningMessage(question, { modal: true }, "Stop")))
    return false;
  // Without a session as its argument, this would also kill a program that was attached to.
  await vscode.debug.stopDebugging(session);
  return true;
}

function copyOf(context: vscode.ExtensionContext, file: string): vscode.Uri {
  return vscode.Uri.file(vscode.Uri.joinPath(context.globalStorageUri, file).fsPath);
}

async function start(context: vscode.ExtensionContext, file: string): Promise<void> {
  const original = vscode.Uri.joinPath(context.extensionUri, "bundled", "examples", file);
  const copy = copyOf(context, file);
  await vscode.workspace.fs.copy(original, copy, { overwrite: true });
  const { document } = await vscode.window.showTextDocument(copy, { preview: false });

  const stop = STOP.exec(document.getText());
  const isOwn = (each: vscode.Breakpoint) =>
    each instanceof vscode.SourceBreakpoint && each.location.uri.fsPath === copy.fsPath;
  if (stop && !vscode.debug.breakpoints.some(isOwn)) {
    const line = new vscode.Position(document.positionAt(stop.index).line, 0);
    vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(new vscode.Location(copy, line))]);
  }
  await vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], {
    name: file,
    type: "debugpy",
    request: "launch",
    program: copy.fsPath,
    console: "integratedTerminal",
    internalConsoleOptions: "neverOpen",
  });
}
