/** What the editor and the language server say beyond LSP. See server/torchloupe/lsp/editor.py. */

import { NotificationType, RequestType } from "vscode-languageclient/node";
import type { TextDocumentPositionParams } from "vscode-languageclient/node";
import type { LocatedFinding } from "../findings/locatedFindings";

export interface StopInfo {
  id: number;
  /** The document of the selected frame. */
  uri: string | null;
  /** Whether that document was edited since the program started, so that lines may have moved. */
  edited: boolean;
}

export interface Question {
  stop: number;
  method: "scope" | "classify" | "hover" | "hints" | "diagnostics";
  params: object;
}

/** Server to editor: the current stop, if any. */
export const CurrentStop = new RequestType<object, StopInfo | null, void>("torchloupe/stop");

/** Server to editor: a sidecar request for that stop's frame. Any failure gives null. */
export const Ask = new RequestType<Question, unknown, void>("torchloupe/ask");

export interface StopChange {
  /** Whether the panel is finished, so that the rules may run. */
  filled: boolean;
  /** The findings of the latest crash, which outlive their stop. */
  crash: LocatedFinding[];
}

/** Editor to server: the stop is a new one or is over, or one of these fields has changed. */
export const StopChanged = new NotificationType<StopChange>("torchloupe/stopChanged");

type AtPosition<T> = RequestType<TextDocumentPositionParams, T, void>;

/** Editor to server: whether Torchloupe has a hover for this position. */
export const HasHover: AtPosition<boolean> = new RequestType("torchloupe/hasHover");

/** Editor to server: the expression at this position, if the selected frame sees the same one. */
export const Target: AtPosition<string | null> = new RequestType("torchloupe/target");
