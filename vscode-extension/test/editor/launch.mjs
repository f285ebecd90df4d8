import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { chromium } from "playwright-core";
import { python, repository, vsix } from "../../scripts/paths.mjs";
import { Editor } from "./editor.mjs";
import {
  chooseInterpreter,
  installMicrosoftExtensions,
  MICROSOFT_SETTINGS,
} from "./microsoft/install.mjs";
import { killTree } from "./processes.mjs";
import { PATIENCE_MS, until } from "./until.mjs";
import { WITH_MICROSOFT } from "./variants.mjs";

const SETTINGS = {
  "chat.disableAIFeatures": true,
  "debug.showInStatusBar": "never",
  "debug.toolBarLocation": "docked",
  "editor.cursorBlinking": "solid",
  "editor.minimap.enabled": false,
  "editor.stickyScroll.enabled": false,
  "extensions.autoCheckUpdates": false,
  "extensions.ignoreRecommendations": true,
  "git.enabled": false,
  "remote.autoForwardPorts": false,
  "terminal.integrated.enablePersistentSessions": false,
  // The terminal's text is in the page only with this renderer.
  "terminal.integrated.gpuAcceleration": "off",
  "terminal.integrated.shellIntegration.enabled": false,
  "terminal.integrated.automationProfile.linux": { path: "/bin/sh" },
  "workbench.colorTheme": "Default Dark Modern",
  "workbench.reduceMotion": "on",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none",
  "workbench.tree.enableStickyScroll": false,
};

const SILENT_CASE = "softmax_before_cross_entropy.py";
const CASES = /^(core_\w+|nan_in_backward_where)\.py$/;

/** Starts code-server with the built VSIX, on a copy of the test programs, and opens it. */
export async function launchEditor(tools, { viewport, scale = 1, install = true }) {
  assert.ok(fs.existsSync(vsix), `${vsix} is missing. Build it with "npm run package".`);
  const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "torchloupe-")));
  let server, browser;
  const cleanUp = () => {
    if (server) killTree(server.pid);
    server = undefined;
    fs.rmSync(root, { recursive: true, force: true, maxRetries: 5 });
  };
  const close = async () => {
    cleanUp();
    await browser?.close();
  };
  process.once("exit", cleanUp);
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

  try {
    const workspace = writeFiles(root);
    const flags = addExtensions(join(root, "extensions"));
    const socket = join(root, "driver.sock");
    const env = {
      ...process.env,
      // code-server runs on the node beside it, and the language server on `python3`.
      PATH: [dirname(tools.codeServer), dirname(python), process.env.PATH].join(delimiter),
      DRIVER_PYTHON: python,
      DRIVER_SOCKET: socket,
      EXTENSIONS_GALLERY: "{}",
      OMP_NUM_THREADS: "1",
    };
    // Left set, this would make code-server hand its work to the editor that runs the tests.
    delete env.VSCODE_IPC_HOOK_CLI;
    const directories = [
      ...["--config", join(root, "config.yaml"), "--user-data-dir", join(root, "data")],
      ...["--extensions-dir", join(root, "extensions")],
    ];
    if (install)
      execFileSync(tools.codeServer, [...directories, "--install-extension", vsix], { env });
    server = spawn(
      tools.codeServer,
      [
        ...directories,
        ...["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-telemetry"],
        ...["--disable-update-check", "--disable-workspace-trust"],
        ...flags,
      ],
      { env },
    );
    const address = addressOf(server);

    browser = await chromium.launch({ executablePath: tools.chromium, args: ["--disable-gpu"] });
    const page = await browser.newPage({
      viewport,
      deviceScaleFactor: scale,
      permissions: ["clipboard-read", "clipboard-write"],
    });
    page.setDefaultTimeout(PATIENCE_MS);
    await page.goto(`${await address}?folder=${encodeURIComponent(workspace)}`);
    const editor = new Editor({ page, root, workspace, socket, pid: server.pid, close });
    await until(() => editor.command("workbench.view.debug"));
    if (WITH_MICROSOFT) await chooseInterpreter(editor);
    return editor;
  } catch (error) {
    await close();
    throw error;
  }
}

function writeFiles(root) {
  const here = import.meta.dirname;
  const workspace = join(root, "project");
  fs.cpSync(join(here, "programs"), workspace, { recursive: true });
  fs.cpSync(join(repository, "examples"), workspace, { recursive: true });
  const cases = join(repository, "tests", "cases");
  for (const name of fs.readdirSync(cases).filter((each) => CASES.test(each)))
    fs.cpSync(join(cases, name), join(workspace, name));
  fs.cpSync(join(cases, "silent", SILENT_CASE), join(workspace, SILENT_CASE));
  const settings = { ...SETTINGS, ...(WITH_MICROSOFT && MICROSOFT_SETTINGS) };
  writeJson(join(root, "data", "User", "settings.json"), settings);
  return workspace;
}

/** Gives the flags that code-server needs for them. */
function addExtensions(directory) {
  const driver = join(directory, "torchloupe-tests.driver-1.0.0");
  fs.cpSync(join(import.meta.dirname, "driver"), driver, { recursive: true });
  return WITH_MICROSOFT ? installMicrosoftExtensions(directory, driver) : [];
}

function writeJson(path, value) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, JSON.stringify(value, null, 2));
}

function addressOf(server) {
  let output = "";
  for (const stream of [server.stdout, server.stderr]) stream.on("data", (s) => (output += s));
  return until(() => {
    const address = /listening on (http:\S+)/.exec(output)?.[1];
    assert.ok(address, `code-server did not start:\n${output}`);
    return address;
  });
}
