import type { Stop } from "../debug/stop";
import type { Row } from "../protocol";
import type { Answer } from "./answers";

/** A row in its place in the tree. */
export class TreeNode {
  /** Identifies the row across steps. */
  readonly path: string;
  children: Promise<TreeNode[]> | undefined;
  /** Gives the rows below, for a row that the editor made and the sidecar has no handle for. */
  load: (() => Promise<TreeNode[]>) | undefined;
  /** Set for a row whose figures are read only once it is in view. */
  serial: number | undefined;
  pin: string | undefined;
  answer: Answer | undefined;

  constructor(
    public row: Row,
    readonly stop: Stop,
    readonly parent?: TreeNode,
    key = row.key,
  ) {
    this.path = `${parent?.path ?? ""}/${JSON.stringify(key)}`;
  }

  get depth(): number {
    return this.parent ? this.parent.depth + 1 : 0;
  }

  get name(): string | undefined {
    const { name } = this.row.data;
    return this.pin ?? (typeof name === "string" && name ? name : undefined);
  }

  /** The name, unless it holds only in another frame, where it may mean another object here. */
  get expression(): string | undefined {
    return this.pin ?? (this.row.data.frame ? undefined : this.name);
  }

  get objectId(): string | undefined {
    const { id } = this.row.data;
    return typeof id === "number" ? String(id) : undefined;
  }
}

/** A row that the editor makes itself. */
export function localRow(fields: Pick<Row, "kind" | "key" | "label"> & Partial<Row>): Row {
  return {
    detail: "",
    source: null,
    data: {},
    handle: "",
    expandable: false,
    open: false,
    pending: false,
    tone: null,
    actions: [],
    ...fields,
  };
}

export function errorRow(message: string): Row {
  return localRow({ kind: "error", key: "error", label: message, tone: "error" });
}
