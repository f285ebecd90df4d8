import * as vscode from "vscode";
import type { Debuggees } from "../debug/debuggees";
import type { Focus } from "../debug/focus";
import type { BreakpointSpec } from "../protocol";
import { Matches } from "./matches";
import { BreakpointStore, titleOf } from "./store";

/** The Model Breakpoints view. Its elements are titles. */
export class Breakpoints implements vscode.TreeDataProvider<string>, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly store: BreakpointStore;
  private readonly matches = new Matches(
    () => this.armed,
    () => this.changed.fire(undefined),
  );
  private readonly view: vscode.TreeView<string>;

  /** `arm` hands the enabled breakpoints to the running programs. */
  constructor(
    state: vscode.Memento,
    private readonly arm: () => Promise<void>,
  ) {
    this.store = new BreakpointStore(state);
    this.view = vscode.window.createTreeView("torchloupe.breakpoints", { treeDataProvider: this });
    this.view.onDidChangeCheckboxState(async ({ items }) => {
      for (const [title, checkbox] of items) {
        const entry = this.find(title)?.entry;
        const enabled = checkbox === vscode.TreeItemCheckboxState.Checked;
        if (entry) await this.store.put({ entry, enabled });
      }
      await this.update();
    });
    void this.show();
  }

  get armed(): BreakpointSpec[] {
    return this.store.armed;
  }

  /** Keeps up with how many modules each pattern matches. */
  follow(debuggees: Debuggees, focus: Focus): vscode.Disposable {
    return this.matches.follow(debuggees, focus);
  }

  getChildren(): string[] {
    return this.store.all.map(({ entry }) => titleOf(entry));
  }

  getTreeItem(title: string): vscode.TreeItem {
    const { Checked, Unchecked } = vscode.TreeItemCheckboxState;
    const { enabled, entry } = this.find(title) ?? {};
    const matches = entry?.on === "module" && enabled ? this.matches.of(entry.pattern) : undefined;
    const state = !enabled ? "Disabled" : matches && !matches.isArmed ? "Unverified" : "";
    const icon = `debug-breakpoint-data${state === "Unverified" ? "-unverified" : ""}`;
    const colour = `debugIcon.breakpoint${state}Foreground`;
    return {
      id: title,
      label: title,
      description: matches?.text,
      tooltip: [title, matches?.text].filter(Boolean).join("\n"),
      checkboxState: enabled ? Checked : Unchecked,
      iconPath: new vscode.ThemeIcon(icon, new vscode.ThemeColor(colour)),
    };
  }

  async add(entry: BreakpointSpec): Promise<void> {
    await this.store.put({ entry, enabled: true });
    await this.update();
    await vscode.commands.executeCommand("torchloupe.breakpoints.focus", { preserveFocus: true });
  }

  async remove(title: string): Promise<void> {
    await this.store.remove(title);
    await this.update();
  }

  dispose(): void {
    this.view.dispose();
  }

  private find(title: string) {
    return this.store.all.find(({ entry }) => titleOf(entry) === title);
  }

  /** The list changes last, so that a breakpoint that the user can see is armed. */
  private async update(): Promise<void> {
    await this.arm();
    await this.show();
  }

  private async show(): Promise<void> {
    this.changed.fire(undefined);
    const any = this.store.all.length > 0;
    await vscode.commands.executeCommand("setContext", "torchloupe.hasBreakpoints", any);
  }
}
