import type { Memento } from "vscode";
import type { BreakpointSpec } from "../protocol";

const KEY = "modelBreakpoints";
const FORMAT = 1;
/** The most that the sidecar arms. */
const MAX_BREAKPOINTS = 256;

export interface ModelBreakpoint {
  entry: BreakpointSpec;
  enabled: boolean;
}

/** The model breakpoints of a workspace. */
export class BreakpointStore {
  constructor(private readonly state: Pick<Memento, "get" | "update">) {}

  get all(): ModelBreakpoint[] {
    const stored = this.state.get<{ format?: unknown; all?: unknown } | null>(KEY);
    if (stored?.format !== FORMAT || !Array.isArray(stored.all)) return [];
    return (stored.all as (ModelBreakpoint | null)[]).filter(
      (each): each is ModelBreakpoint => typeof each?.entry?.on === "string",
    );
  }

  get armed(): BreakpointSpec[] {
    return this.all.filter(({ enabled }) => enabled).map(({ entry }) => entry);
  }

  /** Adds the breakpoint, or replaces the one that reads the same. */
  async put(breakpoint: ModelBreakpoint): Promise<void> {
    const { all } = this;
    const at = all.findIndex(({ entry }) => titleOf(entry) === titleOf(breakpoint.entry));
    if (at < 0 && all.length >= MAX_BREAKPOINTS) {
      throw new Error(`There are ${MAX_BREAKPOINTS} model breakpoints already. Remove one first.`);
    }
    all[at < 0 ? all.length : at] = breakpoint;
    await this.state.update(KEY, { format: FORMAT, all });
  }

  async remove(title: string): Promise<void> {
    const all = this.all.filter(({ entry }) => titleOf(entry) !== title);
    await this.state.update(KEY, { format: FORMAT, all });
  }
}

export function titleOf(entry: BreakpointSpec): string {
  if (entry.on === "nan") return "first NaN or Inf";
  if (entry.on === "warning") return "first warning";
  if (entry.on === "difference") return `first difference from ${entry.file.split(/[\\/]/).at(-1)}`;
  return `${entry.when === "backward" ? "backward of" : entry.when} ${entry.pattern}`;
}
