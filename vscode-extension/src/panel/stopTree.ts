import { setTimeout as delay } from "node:timers/promises";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { isOutdated, messageOf } from "../protocol";
import type { Row } from "../protocol";
import { failureOf } from "./answers";
import type { Answer } from "./answers";
import { RequestQueue } from "./requestQueue";
import { errorRow, localRow, TreeNode } from "./treeNode";

/** Figures that arrive this soon are drawn with their row, so that a step does not blink. */
const GRACE_MS = 40;

let nextSerial = 1;

export interface Contents {
  answers: Answer[];
  pins: string[];
  /** Paths of the rows that came to nothing last time. They stay hidden while they are pending. */
  emptyPaths: Set<string>;
}

/** The tree of one stop. It asks for rows as VS Code shows them, and refines the pending ones. */
export class StopTree {
  readonly requests: RequestQueue;
  title = "";
  private frameRows: Promise<TreeNode[]> | undefined;
  private allRoots: Promise<TreeNode[]> | undefined;
  private listed: Set<Answer | undefined> | undefined;
  private readonly drawn = new WeakSet<TreeNode>();
  private readonly bySerial = new Map<number, TreeNode>();
  private readonly scheduled = new WeakSet<TreeNode>();
  private readonly visible = new Set<string>();

  constructor(
    readonly stop: Stop,
    private contents: Contents,
    /** Paths of the rows that were in view at the last stop, and most likely are again. */
    private readonly expected: Set<string>,
    private readonly redraw: (node: TreeNode | undefined) => void,
  ) {
    this.requests = new RequestQueue(stop.signal);
  }

  get inView(): Set<string> {
    return this.visible.size > 0 ? this.visible : this.expected;
  }

  onVisible(serial: number): void {
    const node = this.bySerial.get(serial);
    if (!node) return;
    this.visible.add(node.path);
    void this.schedule(node);
  }

  setContents(contents: Contents): void {
    this.contents = contents;
    this.allRoots = this.listed = undefined;
  }

  async childrenOf(parent?: TreeNode): Promise<TreeNode[]> {
    const nodes = await (parent
      ? (parent.children ??= this.fetch(parent))
      : (this.allRoots ??= this.roots()));
    for (const node of nodes) this.drawn.add(node);
    return nodes.filter((node) => !this.isHidden(node));
  }

  private isHidden({ row, path }: TreeNode): boolean {
    return row.pending ? this.contents.emptyPaths.has(path) : row.kind === "nothing";
  }

  private async roots(): Promise<TreeNode[]> {
    const { answers, pins } = this.contents;
    this.frameRows ??= this.fetch();
    await Promise.race([Promise.all(answers.map((each) => this.askAgain(each))), delay(GRACE_MS)]);
    const own = answers.filter(({ failure }) => !failure).map((each) => this.answerNode(each));
    this.listed = new Set(own.map(({ answer }) => answer));
    if (pins.length > 0) own.push(this.pinsNode(pins));
    return [...own, ...(await this.frameRows)];
  }

  /** An answer is listed only in the frames where it applies. */
  private async askAgain(answer: Answer): Promise<void> {
    // Its row shows any other failure, if it is in view.
    await answer.ask(this.stop).catch((error: unknown) => log.debug(messageOf(error)));
    if (!this.listed || this.listed.has(answer) === !answer.failure) return;
    this.setContents(this.contents);
    this.redraw(undefined);
  }

  private async fetch(parent?: TreeNode): Promise<TreeNode[]> {
    let nodes: TreeNode[];
    try {
      nodes = await this.requests.now(parent?.load ?? (() => this.ask(parent)));
    } catch (error) {
      if (this.stop.signal.aborted) return [];
      log.warn(messageOf(error));
      return [new TreeNode(errorRow(messageOf(error)), this.stop, parent)];
    }
    const pending = nodes.filter((node) => node.row.pending);
    for (const node of pending.filter(({ row }) => row.kind !== "section")) {
      this.bySerial.set((node.serial = nextSerial++), node);
    }
    // A hidden row is never in view, but may have something to say this time.
    const due = pending.filter(
      (node) => node.serial === undefined || this.expected.has(node.path) || this.isHidden(node),
    );
    await Promise.race([Promise.all(due.map((node) => this.schedule(node))), delay(GRACE_MS)]);
    return nodes;
  }

  private async ask(parent?: TreeNode): Promise<TreeNode[]> {
    if (parent) {
      return this.place(await this.stop.request("children", { handle: parent.row.handle }), parent);
    }
    const { title, rows } = await this.stop.request("panel", { frame: this.stop.frame });
    this.title = title;
    return this.place(rows);
  }

  private place(rows: Row[], parent?: TreeNode): TreeNode[] {
    return rows.map((row) => new TreeNode(row, this.stop, parent));
  }

  /** Resolves once there is no more reason to keep the row from being drawn. */
  private schedule(node: TreeNode): Promise<void> {
    if (this.scheduled.has(node)) return Promise.resolve();
    this.scheduled.add(node);
    return new Promise((resolve) => {
      if (node.row.kind !== "section") {
        return this.requests.whenFree(() => this.refine(node).then(resolve));
      }
      // A section's figures cover the whole program, so they wait for the rows that are in view.
      this.requests.whenQuiet(() => this.refine(node));
      resolve();
    });
  }

  private async refine(node: TreeNode): Promise<void> {
    const before = node.row;
    const wasHidden = this.isHidden(node);
    try {
      node.row = await this.stop.request("refine", { handle: before.handle });
    } catch (error) {
      if (this.stop.signal.aborted) return;
      if (!isOutdated(error)) log.warn(messageOf(error));
      const detail = `${before.detail}  ${messageOf(error)}`.trim();
      node.row = { ...before, pending: false, detail };
    }
    node.children = undefined;
    const isHidden = this.isHidden(node);
    if (isHidden) this.contents.emptyPaths.add(node.path);
    else this.contents.emptyPaths.delete(node.path);

    if (!this.drawn.has(node) || (wasHidden && isHidden)) return;
    const { expandable, open } = node.row;
    const keepsPlace =
      !wasHidden && !isHidden && expandable === before.expandable && open === before.open;
    this.redraw(keepsPlace ? node : node.parent);
  }

  private answerNode(answer: Answer): TreeNode {
    const node = this.heading("answer", answer.key, answer.title);
    node.answer = answer;
    node.row.open = answer.isLatest;
    node.load = async () => {
      const { title, rows } = await answer.ask(this.stop);
      if (title !== node.row.label) {
        node.row = { ...node.row, label: title };
        this.redraw(node);
      }
      return this.place(rows, node);
    };
    return node;
  }

  private pinsNode(pins: string[]): TreeNode {
    const node = this.heading("pins", "editor:pins", "Pinned");
    node.load = async () => {
      const found = await Promise.all(pins.map((pin) => this.rowsOf(pin)));
      const nodes = (parent: TreeNode, fails: boolean) =>
        pins.flatMap((pin, at) =>
          !!failureOf(found[at]!) === fails ? [this.pinNode(pin, found[at]!, parent)] : [],
        );
      const failed = found.filter(failureOf).length;
      const label = `${failed} not available here`;
      const row = localRow({ kind: "note", key: "failed", label, expandable: true, tone: "muted" });
      const rest = new TreeNode(row, this.stop, node);
      rest.load = () => Promise.resolve(nodes(rest, true));
      return [...nodes(node, false), ...(failed > 0 ? [rest] : [])];
    };
    return node;
  }

  private rowsOf(target: string): Promise<Row[]> {
    return this.stop.request("query", { frame: this.stop.frame, query: "show", target }).then(
      (result) => result.rows,
      (error: unknown) => [errorRow(messageOf(error))],
    );
  }

  private pinNode(target: string, rows: Row[], parent: TreeNode): TreeNode {
    const only = rows.length === 1 ? rows[0] : undefined;
    const group = localRow({ kind: "container", key: target, label: target, expandable: true });
    const node = new TreeNode(only ?? group, this.stop, parent, target);
    node.pin = target;
    if (!only) node.load = () => Promise.resolve(this.place(rows, node));
    return node;
  }

  private heading(kind: string, key: string, label: string): TreeNode {
    return new TreeNode(localRow({ kind, key, label, expandable: true, open: true }), this.stop);
  }
}
