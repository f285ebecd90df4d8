import * as vscode from "vscode";
import type { RecordLevel, Settings } from "./protocol";

const section = () => vscode.workspace.getConfiguration("torchloupe");

export function sidecarSettings(): Omit<Settings, "breaks"> {
  return {
    record: section().get<RecordLevel>("record", "modules"),
    variables: section().get("safeVariables", true),
    silence: section().get("silencedFindings", []),
  };
}

export function inlayHintsEnabled(): boolean {
  return section().get("inlayHints", true);
}

export function interpreterSetting(): string {
  return section().get("interpreter", "");
}
