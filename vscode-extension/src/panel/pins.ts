import type { Memento } from "vscode";

const KEY = "pins";
const FORMAT = 1;

/** The pinned expressions of a workspace. */
export class Pins {
  constructor(private readonly state: Pick<Memento, "get" | "update">) {}

  get expressions(): string[] {
    const stored = this.state.get<{ format?: unknown; expressions?: unknown } | null>(KEY);
    if (stored?.format !== FORMAT || !Array.isArray(stored.expressions)) return [];
    return stored.expressions.filter((entry): entry is string => typeof entry === "string");
  }

  async add(expression: string): Promise<void> {
    await this.store([...new Set([...this.expressions, expression])]);
  }

  async remove(expression: string): Promise<void> {
    await this.store(this.expressions.filter((other) => other !== expression));
  }

  private async store(expressions: string[]): Promise<void> {
    await this.state.update(KEY, { format: FORMAT, expressions });
  }
}
