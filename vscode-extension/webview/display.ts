/** What the viewer's three ways of drawing have in common. */

import type { Plan, Span, View } from "../src/protocol";
import type { Range, Scale } from "./colours";
import type { Viewport } from "./viewport";

export interface Display {
  readonly element: HTMLElement;
  /** Asks for what is in view, and draws it. */
  load(view: View, plan: Plan, viewport: Viewport): Promise<void>;
}

export interface Surroundings {
  /** The window changed. */
  reload(): void;
  /** Says what is under the cursor. */
  read(text: string): void;
  legend(...parts: (Node | string)[]): void;
  /** The values that the colours or the bins span. */
  range(range: Range, scale?: Scale): void;
}

/** The tensor's own index of an element of the slice. */
export function indexOn({ start, step }: Span, position: number): number {
  return start + position * step;
}

/** `[3, :, 10, 20:40]`, for the cell at these positions that covers so many rows and columns. */
export function indexText(plan: Plan, at: number[], extent = [1, 1]): string {
  const picks = [...plan.picks];
  [plan.panels, plan.rows, plan.columns].forEach((span, role) => {
    if (span.axis === null) return;
    const [first, count] = [at[role]!, [1, ...extent][role]!];
    const rest = `:${indexOn(span, first + count - 1) + 1}${span.step > 1 ? `:${span.step}` : ""}`;
    picks[span.axis] = `${indexOn(span, first)}${count > 1 ? rest : ""}`;
  });
  return `[${picks.join(", ")}]`;
}

/** Moves the cursor for an arrow, Home or End, by cells of this size. False for any other key. */
export function moveCursor(key: string, { rows, columns }: Viewport, cell = [1, 1]): boolean {
  const moves: Record<string, (() => void) | undefined> = {
    ArrowUp: () => rows.moveTo(rows.cursor - cell[0]!),
    ArrowDown: () => rows.moveTo(rows.cursor + cell[0]!),
    ArrowLeft: () => columns.moveTo(columns.cursor - cell[1]!),
    ArrowRight: () => columns.moveTo(columns.cursor + cell[1]!),
    Home: () => columns.moveTo(0),
    End: () => columns.moveTo(columns.count),
  };
  moves[key]?.();
  return key in moves;
}
