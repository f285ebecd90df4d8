import * as vscode from "vscode";
import type { Focus } from "../debug/focus";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { withoutLinks } from "../plainText";
import { messageOf } from "../protocol";
import type { Answer } from "./answers";
import { keepPanelInView } from "./home";
import { StopTree } from "./stopTree";
import type { Contents } from "./stopTree";
import type { TreeNode } from "./treeNode";
import { Pins } from "./pins";
import { RowDecorations } from "./rowDecorations";
import { treeItem } from "./treeItem";

const VIEW = "torchloupe.panel";
const EMPTY = "This frame holds nothing of PyTorch's. Select another frame in Call Stack.";
/** A step usually ends sooner than this, and then the old rows give way directly to the new. */
const CLEAR_DELAY_MS = 600;
const MAX_ANSWERS = 5;

/** The rows' view: what outlasts a stop, and the `StopTree` of the current one. */
export class Panel implements vscode.TreeDataProvider<TreeNode>, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<TreeNode | undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly filled = new vscode.EventEmitter<Stop>();
  /** Fires once for a stop, when the rows in view are finished and slower work may begin. */
  readonly onDidFill = this.filled.event;

  private readonly selected = new vscode.EventEmitter<TreeNode>();
  readonly onDidSelectFinding = this.selected.event;
  private readonly view: vscode.TreeView<TreeNode>;
  private readonly pins: Pins;
  private readonly expanded = new Map<string, boolean>();
  private readonly emptyPaths = new Set<string>();
  private readonly decorations = new RowDecorations((serial) => this.tree?.onVisible(serial));
  private answers: Answer[] = [];
  private tree: StopTree | undefined;
  private clearTimer: NodeJS.Timeout | undefined;
  private readonly subscriptions: vscode.Disposable[];

  constructor(
    private readonly focus: Focus,
    state: vscode.Memento,
  ) {
    this.pins = new Pins(state);
    this.view = vscode.window.createTreeView(VIEW, {
      treeDataProvider: this,
      showCollapseAll: true,
    });
    this.subscriptions = [
      this.view,
      this.view.onDidExpandElement(({ element }) => this.expanded.set(element.path, true)),
      this.view.onDidCollapseElement(({ element }) => this.expanded.set(element.path, false)),
      this.view.onDidChangeSelection(({ selection }) => void this.onSelected(selection[0])),
      keepPanelInView(VIEW, this.view, focus, state),
      vscode.window.registerFileDecorationProvider(this.decorations),
      focus.onDidChange(() => this.follow()),
    ];
    this.follow();
  }

  getTreeItem(node: TreeNode): vscode.TreeItem {
    return treeItem(node, this.expanded.get(node.path) ?? node.row.open);
  }

  getParent(node: TreeNode): TreeNode | undefined {
    return node.parent;
  }

  async getChildren(parent?: TreeNode): Promise<TreeNode[]> {
    const { tree } = this;
    if (!tree || (parent && parent.stop !== tree.stop)) return [];
    const nodes = await tree.childrenOf(parent);
    if (parent) return nodes;
    if (tree !== this.tree) return this.getChildren();
    const message = nodes.length > 0 ? "" : EMPTY;
    if (!tree.stop.signal.aborted) this.describe(tree.title, message);
    return nodes;
  }

  /** Shows the answer at the top, and folds the earlier ones. Throws if there is none. */
  async ask(stop: Stop, answer: Answer): Promise<void> {
    await vscode.window.withProgress({ location: { viewId: VIEW } }, () => answer.ask(stop));
    if (answer.failure) throw new Error(answer.failure);
    const others = this.answers.filter((other) => !other.isSameAs(answer));
    const kept = others.filter(({ isTracking }, at) => isTracking || at < MAX_ANSWERS - 1);
    for (const other of kept) other.isLatest = false;
    this.answers = [answer, ...kept];
    this.update();
    await this.reveal((node) => node.answer === answer);
  }

  /** For answers that depend on more than the selected process. */
  askAgain(question: Answer["question"]): void {
    const outdated = this.answers.filter((answer) => answer.question === question);
    for (const answer of outdated) answer.forget();
    if (outdated.length > 0) this.update();
  }

  /** Dismisses one answer, or all of them. */
  dismiss(answer?: Answer): void {
    this.answers = answer ? this.answers.filter((other) => other !== answer) : [];
    this.update();
  }

  get pinned(): string[] {
    return this.pins.expressions;
  }

  async pin(expression: string): Promise<void> {
    await this.pins.add(expression);
    this.update();
    await this.reveal((node) => node.row.kind === "pins");
  }

  async unpin(expression: string): Promise<void> {
    await this.pins.remove(expression);
    this.update();
  }

  dispose(): void {
    clearTimeout(this.clearTimer);
    for (const subscription of this.subscriptions) subscription.dispose();
  }

  private follow(): void {
    clearTimeout(this.clearTimer);
    const { stop } = this.focus;
    if (stop) this.list(stop);
    else if (this.focus.isRunning && this.tree) {
      this.clearTimer = setTimeout(() => this.clear(), CLEAR_DELAY_MS);
    } else this.clear();
  }

  private list(stop: Stop): void {
    const inView = this.tree?.inView ?? new Set<string>();
    const tree = new StopTree(stop, this.contents(stop), inView, (node) => {
      if (this.tree === tree) this.changed.fire(node);
    });
    this.tree = tree;
    this.decorations.forget();
    for (const answer of this.answers.filter(({ isTracking }) => isTracking)) {
      // The answer's row shows the failure, if it is in view.
      answer.ask(stop).catch((error: unknown) => log.debug(messageOf(error)));
    }
    this.changed.fire(undefined);
    void (this.view.visible ? tree.childrenOf() : Promise.resolve()).then(() =>
      tree.requests.whenQuiet(() => Promise.resolve(this.filled.fire(stop))),
    );
  }

  private clear(): void {
    this.tree = undefined;
    this.changed.fire(undefined);
    this.describe("", this.focus.reason);
    if (!this.focus.debuggee) this.answers = [];
  }

  private contents(stop: Stop): Contents {
    const answers = this.answers.filter((answer) => answer.holdsAt(stop));
    void vscode.commands.executeCommand("setContext", "torchloupe.answered", answers.length > 0);
    return { answers, pins: this.pins.expressions, emptyPaths: this.emptyPaths };
  }

  private update(): void {
    this.tree?.setContents(this.contents(this.tree.stop));
    this.changed.fire(undefined);
  }

  private async onSelected(selected: TreeNode | undefined): Promise<void> {
    const { tree } = this;
    if (!tree || selected?.stop !== tree.stop) return;
    let node = selected.answer ? (await tree.childrenOf(selected))[0] : selected;
    while (node && node.row.kind !== "finding") node = node.parent;
    if (node) this.selected.fire(node);
  }

  private describe(title: string, message: string): void {
    this.view.description = title;
    // Setting the message delays the next redraw, even if the text is the same.
    if (this.view.message !== withoutLinks(message)) this.view.message = withoutLinks(message);
  }

  private async reveal(matches: (node: TreeNode) => boolean): Promise<void> {
    const node = (await this.getChildren()).find(matches);
    try {
      if (node) await this.view.reveal(node, { expand: true, select: true, focus: false });
    } catch (error) {
      // A step in the meantime replaces the node, and its successor is at the top anyway.
      log.debug(messageOf(error));
    }
  }
}
