import { execFileSync } from "node:child_process";

/** The processes below one, each as `{ pid, command }`. */
export function descendants(root) {
  const table = execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,args="], { encoding: "utf8" });
  const all = [...table.matchAll(/^\s*(\d+)\s+(\d+) (.*)$/gm)].map(([, pid, parent, command]) => ({
    pid: Number(pid),
    parent: Number(parent),
    command,
  }));
  const below = (pid) => all.filter((p) => p.parent === pid).flatMap((p) => [p, ...below(p.pid)]);
  return below(root);
}

/** Terminals and debugpy start process groups of their own, so a group's signal would miss them. */
export function killTree(root) {
  for (const pid of [root, ...descendants(root).map((child) => child.pid)]) {
    try {
      process.kill(pid, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
}
