import type { ExtensionContext } from "vscode";
import type { Breakpoints } from "../breakpoints/breakpoints";
import type { Debuggees } from "../debug/debuggees";
import type { Focus } from "../debug/focus";
import type { Stop } from "../debug/stop";
import type { LanguageServer } from "../language/languageServer";
import type { Panel } from "../panel/panel";
import type { Pictures } from "../pictures/pictures";

/** What a command works with. */
export interface CommandContext {
  extension: ExtensionContext;
  debuggees: Debuggees;
  focus: Focus;
  panel: Panel;
  pictures: Pictures;
  breakpoints: Breakpoints;
  server: LanguageServer;
}

export function stopOf(focus: Focus): Stop {
  if (!focus.stop) throw new Error(focus.reason);
  return focus.stop;
}
