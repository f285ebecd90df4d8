import * as vscode from "vscode";
import type { Focus } from "../debug/focus";
import type { SavedSubject } from "../debug/savedSubject";
import { Picture } from "./picture";
import type { PictureKind } from "./picture";

/** The open tensor viewers, lineage graphs and maps of layers: one of each for a subject. */
export class Pictures implements vscode.Disposable {
  private readonly open = new Set<Picture>();

  constructor(
    private readonly focus: Focus,
    private readonly pages: vscode.Uri,
  ) {}

  show(kind: PictureKind, name: string, subject: SavedSubject): void {
    const all = [...this.open];
    const same = all.find((each) => each.kind === kind && each.subject.isSameAs(subject));
    if (same) return same.reveal(subject);
    // Pictures share one editor group, so that each new one does not halve the window again.
    const column = all.at(-1)?.column ?? vscode.ViewColumn.Beside;
    const picture = new Picture(kind, name, subject, this.focus, this.pages, column);
    this.open.add(picture);
    picture.onDidDispose(() => this.open.delete(picture));
  }

  dispose(): void {
    for (const picture of this.open) picture.dispose();
  }
}
