// Builds dist/torchloupe.vsix: the extension, the sidecar's bootstrap and the language server.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { createVSIX } from "@vscode/vsce";
import { build } from "esbuild";
import { writeNotices } from "./notices.mjs";
import { extension, python, repository, vsix } from "./paths.mjs";

const bundled = join(extension, "bundled");
const server = join(repository, "server");

requireOneVersion();
fs.rmSync(bundled, { recursive: true, force: true });
fs.mkdirSync(bundled);
fs.mkdirSync(dirname(vsix), { recursive: true });

const { metafile } = await build({
  absWorkingDir: extension,
  entryPoints: ["src/extension.ts"],
  outfile: "out/extension.js",
  bundle: true,
  platform: "node",
  target: "node20",
  external: ["vscode"],
  metafile: true,
  logLevel: "warning",
});
const pages = await build({
  absWorkingDir: extension,
  entryPoints: [
    "webview/viewer.ts",
    "webview/graph.ts",
    "webview/layers.ts",
    "webview/style.css",
    "webview/finding.css",
  ],
  outdir: "out/pages",
  bundle: true,
  target: "chrome120",
  metafile: true,
  logLevel: "warning",
});
fs.writeFileSync(join(bundled, "bootstrap.txt"), runPython("-m", "torchloupe.client.payload"));
bundleLanguageServer(join(bundled, "lsp"));
for (const name of ["crash.py", "silent.py"])
  fs.cpSync(join(repository, "examples", name), join(bundled, "examples", name));
fs.copyFileSync(join(repository, "LICENSE"), join(extension, "LICENSE"));
const inputs = Object.keys({ ...metafile.inputs, ...pages.metafile.inputs });
writeNotices(inputs, join(bundled, "lsp"), runPython);

await createVSIX({
  cwd: extension,
  packagePath: vsix,
  dependencies: false,
  allowMissingRepository: true,
  readmePath: writeMarketplacePage(),
  rewriteRelativeLinks: false,
});

function requireOneVersion() {
  const read = (...path) => fs.readFileSync(join(...path), "utf8");
  const { version } = JSON.parse(read(extension, "package.json"));
  const [, wheel] = /^version = "(.*?)"/m.exec(read(repository, "pyproject.toml"));
  if (version !== wheel) {
    throw new Error(`pyproject.toml has version ${wheel}. Run "npm version ${wheel}" to match it.`);
  }
}

/** VS Code shows only pictures that are on the web, so without IMAGES_URL they are left out. */
function writeMarketplacePage() {
  const page = fs
    .readFileSync(join(extension, "README.md"), "utf8")
    .replace(/^(!\[.*\])\(\.\.\/docs\/images\/([\w-]+\.png)\)\s+/gm, (_, label, name) =>
      process.env.IMAGES_URL ? `${label}(${process.env.IMAGES_URL}/${name})\n\n` : "",
    );
  fs.writeFileSync(join(extension, "out", "README.md"), page);
  return "out/README.md";
}

/** Makes a directory that `python -I -S DIRECTORY` runs, with nothing else installed. */
function bundleLanguageServer(target) {
  const filter = (path) => basename(path) !== "__pycache__";
  const code = join(server, "torchloupe", "lsp");
  fs.cpSync(libraries(), target, { recursive: true, filter });
  fs.cpSync(code, join(target, "torchloupe", "lsp"), { recursive: true, filter });
  fs.writeFileSync(join(target, "torchloupe", "__init__.py"), "");
  const main = 'import runpy\n\nrunpy.run_module("torchloupe.lsp", run_name="__main__")\n';
  fs.writeFileSync(join(target, "__main__.py"), main);
}

/** Downloads the pinned libraries, unless the last build left the same ones. */
function libraries() {
  const requirements = join(extension, "requirements.txt");
  const directory = join(extension, "out", "libraries");
  const stamp = `${directory}.txt`;
  const wanted = fs.readFileSync(requirements, "utf8");
  if (!fs.existsSync(stamp) || fs.readFileSync(stamp, "utf8") !== wanted) {
    fs.rmSync(directory, { recursive: true, force: true });
    runPython(
      ...["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"],
      ...["--no-deps", "--require-hashes", "--only-binary=:all:", "--implementation=py"],
      ...["--python-version=3.10", "--target", directory, "--requirement", requirements],
    );
    fs.writeFileSync(stamp, wanted);
  }
  return directory;
}

function runPython(...args) {
  try {
    return execFileSync(python, args, {
      env: { ...process.env, PYTHONPATH: server },
      encoding: "utf8",
      maxBuffer: Infinity,
      stdio: ["ignore", "pipe", "inherit"],
    });
  } catch (error) {
    console.error(error.message);
    console.error("Set PYTHON to an interpreter that has pip and this project's dependencies.");
    process.exit(1);
  }
}
