import * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import type { Focus } from "../debug/focus";

const CLOSED = "panelClosed";
const CONTAINER = "workbench.view.extension.torchloupe";

/**
 * When the panel appears: not before a PyTorch program has stopped, and then at each run's first
 * stop, unless the user has closed it. VS Code remembers where they moved it.
 */
export function keepPanelInView(
  id: string,
  view: vscode.TreeView<unknown>,
  focus: Focus,
  state: vscode.Memento,
): vscode.Disposable {
  const seen = new WeakSet<Debuggee>();
  const open = async () => {
    await vscode.commands.executeCommand("setContext", "torchloupe.hasTorch", true);
    if (state.get(CLOSED) === true) return;
    if (state.get(CLOSED) === undefined)
      await leaveExplorer([id, "torchloupe.finding", "torchloupe.breakpoints"]);
    await state.update(CLOSED, false);
    await vscode.commands.executeCommand(`${id}.focus`, { preserveFocus: true });
  };
  return vscode.Disposable.from(
    focus.onDidChange(() => {
      const { debuggee, hasTorch } = focus;
      if (!hasTorch || !debuggee || seen.has(debuggee)) return;
      seen.add(debuggee);
      void open();
    }),
    view.onDidChangeVisibility(({ visible }) => {
      if (visible || focus.stop) void state.update(CLOSED, !visible);
    }),
  );
}

/** A VS Code that lets no extension into the secondary side bar puts its views in Explorer. */
async function leaveExplorer(viewIds: string[]): Promise<void> {
  if ((await vscode.commands.getCommands()).includes(CONTAINER)) return;
  const destinationId = "workbench.view.debug";
  await vscode.commands.executeCommand("vscode.moveViews", { viewIds, destinationId });
}
