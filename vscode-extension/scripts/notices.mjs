import * as fs from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { extension } from "./paths.mjs";

const LICENCE = /^(licen[cs]e|copying)/i;
const FIND_MSGPACK = `
from importlib.metadata import files
print(next(f.locate().parent for f in files("msgpack") if f.name == "METADATA"))`;

/** Gathers the licence of everything that the VSIX carries. A missing one fails the build. */
export function writeNotices(bundledInputs, pythonLibraries, runPython) {
  const npm = bundledInputs
    .map((input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0])
    .filter(Boolean);
  const wheels = fs.readdirSync(pythonLibraries).filter((name) => name.endsWith(".dist-info"));
  const sections = [
    ...withDependencies(npm.map((path) => join(extension, path))).map(npmSection),
    ...wheels.map((name) => wheelSection(join(pythonLibraries, name))),
    // The sidecar carries msgpack's pure-Python fallback.
    wheelSection(runPython("-c", FIND_MSGPACK).trim()),
  ];
  const text = ["Torchloupe includes the following software.", ...sections.sort()];
  fs.writeFileSync(join(extension, "THIRD-PARTY-NOTICES.txt"), `${text.join("\n\n")}\n`);
}

/** A package's own build may hold those that it depends on, as dagre's holds graphlib. */
function withDependencies(directories) {
  const found = new Set(directories);
  for (const directory of found) {
    const manifest = join(directory, "package.json");
    const { dependencies = {} } = JSON.parse(fs.readFileSync(manifest, "utf8"));
    for (const name of Object.keys(dependencies)) {
      const places = createRequire(manifest).resolve.paths(name);
      found.add(places.map((place) => join(place, name)).find(fs.existsSync));
    }
  }
  return [...found];
}

function npmSection(directory) {
  const { name, version } = JSON.parse(fs.readFileSync(join(directory, "package.json"), "utf8"));
  return section(`${name} ${version}`, directory, fs.readdirSync(directory));
}

function wheelSection(directory) {
  const title = basename(directory, ".dist-info").replace("-", " ");
  return section(title, directory, fs.readdirSync(directory, { recursive: true }));
}

function section(title, directory, names) {
  const texts = names
    .map((name) => join(directory, name))
    .filter((path) => LICENCE.test(basename(path)) && fs.statSync(path).isFile())
    .map((path) => fs.readFileSync(path, "utf8").trim());
  if (texts.length === 0) throw new Error(`${title} has no licence file in ${directory}.`);
  return [`===== ${title} =====`, ...texts].join("\n\n");
}
