import type { DebugProtocol } from "@vscode/debugprotocol";

type Scope = "Locals" | "Globals";

/**
 * Follows what the Variables pane was sent. Its menu gives only an expression, and for a global
 * that a local hides, that expression names another object.
 */
export class VariableScopes {
  private readonly asked = new Map<number, number>();
  private readonly roots = new Map<number, Scope>();
  private readonly below = { Locals: new Set<number>(), Globals: new Set<number>() };
  private readonly names = {
    Locals: new Map<string, string>(),
    Globals: new Map<string, string>(),
  };

  onRequest({ command, seq, arguments: given }: DebugProtocol.Request): void {
    if (command !== "variables") return;
    this.asked.set(seq, (given as DebugProtocol.VariablesArguments).variablesReference);
  }

  onResponse(response: DebugProtocol.Response): void {
    const parent = this.asked.get(response.request_seq);
    this.asked.delete(response.request_seq);
    if (!response.success) return;
    if (response.command === "scopes") this.begin(response as DebugProtocol.ScopesResponse);
    if (parent === undefined) return;
    const root = this.roots.get(parent);
    for (const variable of (response as DebugProtocol.VariablesResponse).body.variables) {
      const { name, value, variablesReference } = variable;
      if (root) this.names[root].set(name, `${variablesReference} ${value}`);
      for (const below of Object.values(this.below)) {
        if (below.has(parent)) below.add(variablesReference);
      }
    }
  }

  /** The name that the expression starts with, if it was listed as a global that a local hides. */
  hiddenGlobal(expression: string, container: number): string | undefined {
    if (!this.below.Globals.has(container) || this.below.Locals.has(container)) return undefined;
    const name = /^[\p{L}\p{N}_]+/u.exec(expression)?.[0] ?? "";
    const local = this.names.Locals.get(name);
    return local === undefined || local === this.names.Globals.get(name) ? undefined : name;
  }

  private begin({ body }: DebugProtocol.ScopesResponse): void {
    const held = [this.roots, ...Object.values(this.below), ...Object.values(this.names)];
    for (const each of held) each.clear();
    for (const { name, variablesReference } of body.scopes) {
      if (name !== "Locals" && name !== "Globals") continue;
      this.roots.set(variablesReference, name);
      this.below[name].add(variablesReference);
    }
  }
}
