import type { DebugProtocol } from "@vscode/debugprotocol";
import * as vscode from "vscode";
import type { ShownCell } from "../protocol";
import { linesAboveInCell, linesAboveInScript } from "./cellText";

const INTERACTIVE_TYPE = "Python Interactive Window Debug Adapter";
/** The debug types of the Jupyter extension. */
export const KERNEL_TYPES = ["Python Kernel Debug Adapter", INTERACTIVE_TYPE];

/** What the Jupyter extension notes on a cell that it copied to the Interactive Window. */
interface Origin {
  interactive?: { uristring: string; lineIndex: number };
  generatedCode?: { code: string; runtimeFile: string };
}

interface SourceMap {
  pydevdSourceMaps: { runtimeSource: { path: string } }[];
}

interface Found {
  document: vscode.TextDocument;
  above: number;
}

/**
 * Finds the cells of one debug session by their text, since Jupyter translates only the debugger's
 * own places. It asks the kernel for each cell's file with `dumpCell`. For an Interactive Window
 * with a local kernel it uses a plain debugpy session, and names the files in a source map.
 */
export class NotebookCells {
  private readonly asked = new Map<number, string>();
  private readonly codeByFile = new Map<string, string>();
  private readonly mappedFiles = new Set<string>();
  /** By the name under which the sidecar gives them, the scripts in which cells were found. */
  private readonly scripts = new Map<string, { uri: vscode.Uri; version: number }>();

  constructor(private readonly session: vscode.DebugSession) {}

  onRequest({ command, seq, arguments: given }: DebugProtocol.Request): void {
    if (command === "dumpCell") this.asked.set(seq, (given as { code: string }).code);
    if (command !== "setPydevdSourceMap") return;
    for (const { runtimeSource } of (given as SourceMap).pydevdSourceMaps)
      this.mappedFiles.add(runtimeSource.path);
  }

  onResponse({ request_seq, success, body }: DebugProtocol.Response): void {
    const code = this.asked.get(request_seq);
    this.asked.delete(request_seq);
    if (code && success) this.codeByFile.set((body as { sourcePath: string }).sourcePath, code);
  }

  /** Where the cells are now, without those that were edited. Undefined outside a kernel. */
  async place(): Promise<ShownCell[] | undefined> {
    const files = [...this.codeByFile.keys(), ...this.mappedFiles];
    if (files.length === 0) return undefined;
    const cells = [];
    for (const file of files) {
      const found = this.isInteractive ? await this.findInScript(file) : this.findCell(file);
      if (!found) continue;
      const { fileName, uri, version } = found.document;
      if (this.isInteractive) this.scripts.set(fileName, { uri, version });
      cells.push({ file, shownAs: this.isInteractive ? fileName : file, above: found.above });
    }
    return cells;
  }

  /** The document for a file that the sidecar names, if it is a cell or holds some. */
  locate(file: string): vscode.Uri | undefined {
    return this.isInteractive ? this.scripts.get(file)?.uri : this.findCell(file)?.document.uri;
  }

  /** Whether this very text was seen to hold cells that ran, even if it is not saved. */
  wereFoundIn({ fileName, version }: vscode.TextDocument): boolean {
    return this.scripts.get(fileName)?.version === version;
  }

  private get isInteractive(): boolean {
    return this.session.type === INTERACTIVE_TYPE || this.mappedFiles.size > 0;
  }

  private get cells(): vscode.NotebookCell[] {
    const own: unknown = this.session.configuration.__notebookUri;
    return vscode.workspace.notebookDocuments
      .filter(({ uri }) => own === undefined || uri.toString() === own)
      .flatMap((notebook) => notebook.getCells());
  }

  private findCell(file: string): Found | undefined {
    const code = this.codeByFile.get(file);
    if (!code) return undefined;
    const { cells } = this;
    // Of two cells with the same text, the one that is being debugged is meant.
    const debugged = cells.filter(({ index }) => index === this.session.configuration.__cellIndex);
    for (const { document } of [...debugged, ...cells]) {
      const above = linesAboveInCell(code, document.getText());
      if (above !== undefined) return { document, above };
    }
    return undefined;
  }

  private async findInScript(file: string): Promise<Found | undefined> {
    const dumped = this.codeByFile.get(file);
    const { interactive, generatedCode } =
      this.cells
        .map(({ metadata }) => metadata as Origin)
        .filter(
          ({ generatedCode: ran }) => ran && (ran.code === dumped || ran.runtimeFile === file),
        )
        .at(-1) ?? {};
    if (!interactive || !generatedCode) return undefined;
    const opening = vscode.workspace.openTextDocument(vscode.Uri.parse(interactive.uristring));
    const document = await opening.then(undefined, () => undefined);
    if (!document) return undefined;
    const above = linesAboveInScript(generatedCode.code, document.getText(), interactive.lineIndex);
    return above === undefined ? undefined : { document, above };
  }
}
