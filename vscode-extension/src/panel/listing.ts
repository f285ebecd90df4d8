import { setTimeout as delay } from "node:timers/promises";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { isOvertaken, messageOf } from "../protocol";
import type { Row } from "../protocol";
import type { Answer } from "./answers";
import { Backlog } from "./backlog";
import { errorRow, localRow, Node } from "./node";

/** Figures that arrive this soon are drawn with their row, so that a step does not blink. */
const GRACE_MS = 40;

let nextSerial = 1;

export interface Contents {
  answers: Answer[];
  pins: string[];
  /** Paths of the rows that came to nothing last time. They stay hidden while they are pending. */
  vanished: Set<string>;
}

/** The tree of one stop. It asks for rows as VS Code shows them, and refines the pending ones. */
export class Listing {
  readonly backlog: Backlog;
  title = "";
  /** The whole text of the selected finding. */
  spelledOut = "";
  private frameRows: Promise<Node[]> | undefined;
  private allRoots: Promise<Node[]> | undefined;
  private readonly drawn = new WeakSet<Node>();
  private readonly bySerial = new Map<number, Node>();
  private readonly scheduled = new WeakSet<Node>();
  private readonly sightings = new Set<string>();

  constructor(
    readonly stop: Stop,
    private contents: Contents,
    /** Paths of the rows that were in view at the last stop, and most likely are again. */
    private readonly expected: Set<string>,
    private readonly redraw: (node: Node | undefined) => void,
  ) {
    this.backlog = new Backlog(stop.signal);
  }

  get inView(): Set<string> {
    return this.sightings.size > 0 ? this.sightings : this.expected;
  }

  sighted(serial: number): void {
    const node = this.bySerial.get(serial);
    if (!node) return;
    this.sightings.add(node.path);
    void this.schedule(node);
  }

  setContents(contents: Contents): void {
    this.contents = contents;
    this.allRoots = undefined;
  }

  async childrenOf(parent?: Node): Promise<Node[]> {
    const nodes = await (parent
      ? (parent.children ??= this.fetch(parent))
      : (this.allRoots ??= this.roots()));
    for (const node of nodes) this.drawn.add(node);
    return nodes.filter((node) => !this.isHidden(node));
  }

  private isHidden({ row, path }: Node): boolean {
    return row.pending ? this.contents.vanished.has(path) : row.kind === "nothing";
  }

  private async roots(): Promise<Node[]> {
    const { answers, pins } = this.contents;
    const own = answers.map((answer) => this.answerNode(answer));
    if (pins.length > 0) own.push(this.pinsNode(pins));
    return [...own, ...(await (this.frameRows ??= this.fetch()))];
  }

  private async fetch(parent?: Node): Promise<Node[]> {
    let nodes: Node[];
    try {
      nodes = await this.backlog.now(parent?.load ?? (() => this.ask(parent)));
    } catch (error) {
      if (this.stop.signal.aborted) return [];
      log.warn(messageOf(error));
      return [new Node(errorRow(messageOf(error)), this.stop, parent)];
    }
    const pending = nodes.filter((node) => node.row.pending);
    for (const node of pending.filter(({ row }) => row.kind !== "section")) {
      this.bySerial.set((node.serial = nextSerial++), node);
    }
    // A hidden row is never sighted, but may have something to say this time.
    const due = pending.filter(
      (node) => node.serial === undefined || this.expected.has(node.path) || this.isHidden(node),
    );
    await Promise.race([Promise.all(due.map((node) => this.schedule(node))), delay(GRACE_MS)]);
    return nodes;
  }

  private async ask(parent?: Node): Promise<Node[]> {
    if (parent) {
      return this.place(await this.stop.request("children", { handle: parent.row.handle }), parent);
    }
    const { title, rows } = await this.stop.request("panel", { frame: this.stop.frame });
    this.title = title;
    return this.place(rows);
  }

  private place(rows: Row[], parent?: Node): Node[] {
    return rows.map((row) => new Node(row, this.stop, parent));
  }

  /** Resolves once there is no more reason to keep the row from being drawn. */
  private schedule(node: Node): Promise<void> {
    if (this.scheduled.has(node)) return Promise.resolve();
    this.scheduled.add(node);
    return new Promise((resolve) => {
      if (node.row.kind !== "section") {
        return this.backlog.whenFree(() => this.refine(node).then(resolve));
      }
      // A section's figures cover the whole program, so they wait for the rows that are in view.
      this.backlog.whenQuiet(() => this.refine(node));
      resolve();
    });
  }

  private async refine(node: Node): Promise<void> {
    const before = node.row;
    const wasHidden = this.isHidden(node);
    try {
      node.row = await this.stop.request("refine", { handle: before.handle });
    } catch (error) {
      if (this.stop.signal.aborted) return;
      if (!isOvertaken(error)) log.warn(messageOf(error));
      const detail = `${before.detail}  ${messageOf(error)}`.trim();
      node.row = { ...before, pending: false, detail };
    }
    node.children = undefined;
    const isHidden = this.isHidden(node);
    if (isHidden) this.contents.vanished.add(node.path);
    else this.contents.vanished.delete(node.path);

    if (!this.drawn.has(node) || (wasHidden && isHidden)) return;
    const { expandable, open } = node.row;
    const keepsPlace =
      !wasHidden && !isHidden && expandable === before.expandable && open === before.open;
    this.redraw(keepsPlace ? node : node.parent);
  }

  private answerNode(answer: Answer): Node {
    const node = this.heading("answer", answer.key, answer.title);
    node.answer = answer;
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

  private pinsNode(pins: string[]): Node {
    const node = this.heading("pins", "editor:pins", "Pinned");
    node.load = () => Promise.all(pins.map((expression) => this.pinNode(expression, node)));
    return node;
  }

  private async pinNode(target: string, parent: Node): Promise<Node> {
    const rows = await this.stop
      .request("query", { frame: this.stop.frame, query: "show", target })
      .then(
        (result) => result.rows,
        (error: unknown) => [errorRow(messageOf(error))],
      );
    const only = rows.length === 1 ? rows[0] : undefined;
    const group = localRow({ kind: "container", key: target, label: target, expandable: true });
    const node = new Node(only ?? group, this.stop, parent, target);
    node.pin = target;
    if (!only) node.load = () => Promise.resolve(this.place(rows, node));
    return node;
  }

  private heading(kind: string, key: string, label: string): Node {
    return new Node(localRow({ kind, key, label, expandable: true, open: true }), this.stop);
  }
}
