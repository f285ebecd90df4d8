import { join, resolve } from "node:path";

export const extension = resolve(import.meta.dirname, "..");
export const repository = resolve(extension, "..");
export const vsix = join(repository, "dist", "torchloupe.vsix");

const inVenv = process.platform === "win32" ? ["Scripts", "python.exe"] : ["bin", "python"];
const chosen = process.env.PYTHON || join(repository, ".venv", ...inVenv);
/** A bare name is left for PATH to find. */
export const python = /[\\/]/.test(chosen) ? resolve(chosen) : chosen;
