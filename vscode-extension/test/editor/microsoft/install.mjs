import * as fs from "node:fs";
import { basename, join } from "node:path";
import { python } from "../../../scripts/paths.mjs";
import { buildMicrosoftExtensions } from "./build.mjs";

export const MICROSOFT_SETTINGS = {
  "jupyter.experiments.enabled": false,
  "python.defaultInterpreterPath": python,
  "python.experiments.enabled": false,
  "python.createEnvironment.trigger": "off",
  "python.terminal.activateEnvironment": false,
  // The builds have neither a language server nor the native finder of interpreters.
  "python.languageServer": "None",
  "python.locator": "js",
};

/** Puts the extensions in the place of the driver's debug types. Gives code-server's flags. */
export function installMicrosoftExtensions(extensions, driver) {
  const path = join(driver, "package.json");
  const manifest = JSON.parse(fs.readFileSync(path, "utf8"));
  // Jupyter reads this setting but does not declare it, and only a declared one can be written.
  const properties = { "jupyter.forceIPyKernelDebugger": { type: "boolean" } };
  const contributes = { configuration: { properties } };
  fs.writeFileSync(path, JSON.stringify({ ...manifest, contributes }));
  return buildMicrosoftExtensions().flatMap(({ id, directory }) => {
    fs.symlinkSync(directory, join(extensions, basename(directory)));
    return ["--enable-proposed-api", id];
  });
}

/** A choice that is made while the Python extension is still starting up gets overwritten. */
export function chooseInterpreter(editor) {
  return editor.host(async (vscode, path) => {
    const { environments } = await vscode.extensions.getExtension("ms-python.python").activate();
    await environments.refreshEnvironments();
    await environments.updateActiveEnvironmentPath(path, vscode.workspace.workspaceFolders[0]);
  }, python);
}
