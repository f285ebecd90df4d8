import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { log } from "../log";
import { messageOf } from "../protocol";
import { interpreterSetting } from "../settings";

/** The part of the Python extension's API that is used here. */
interface PythonApi {
  environments: {
    getActiveEnvironmentPath(): { path: string };
    resolveEnvironment(path: unknown): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
  };
}

const VERSION_CHECK = "import sys; sys.exit(sys.version_info < (3, 10))";

/** The Python for the language server: the setting's, else the Python extension's, else PATH's. */
export async function findInterpreter(): Promise<string> {
  const chosen = interpreterSetting();
  const onPath = process.platform === "win32" ? "python" : "python3";
  const candidates = chosen ? [chosen] : [await fromPythonExtension(), onPath];
  for (const candidate of candidates) {
    if (candidate && (await isUsable(candidate))) return candidate;
  }
  throw new Error(
    `"${chosen || onPath}" is not a working Python 3.10 or later. ` +
      "Name one in the setting torchloupe.interpreter.",
  );
}

async function fromPythonExtension(): Promise<string | undefined> {
  try {
    const api = await vscode.extensions.getExtension<PythonApi>("ms-python.python")?.activate();
    const active = api?.environments.getActiveEnvironmentPath();
    return (await api?.environments.resolveEnvironment(active))?.executable.uri?.fsPath;
  } catch (error) {
    log.warn(`The Python extension named no interpreter: ${messageOf(error)}`);
    return undefined;
  }
}

async function isUsable(python: string): Promise<boolean> {
  try {
    await promisify(execFile)(python, ["-I", "-S", "-c", VERSION_CHECK], { timeout: 30_000 });
    return true;
  } catch (error) {
    log.warn(`The language server cannot run on ${python}: ${messageOf(error)}`);
    return false;
  }
}
