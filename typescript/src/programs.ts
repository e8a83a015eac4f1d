/** Finds the programs that come with the package. */

import { accessSync, constants } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

import { JetboxError } from "./errors.js";

/** `JETBOX_PUSH` names an engine to use in place of the packaged one. The command line is then looked for beside it. */
export function program(name: "jetbox" | "jetbox-push"): string {
  const engine = process.env.JETBOX_PUSH;
  // This file runs from build/src.
  const packaged = fileURLToPath(new URL(`../../bin/${name}`, import.meta.url));
  const path = !engine ? packaged : name === "jetbox-push" ? engine : join(dirname(engine), name);
  try {
    accessSync(path, constants.X_OK);
    return path;
  } catch (cause) {
    const remedy = engine
      ? "check JETBOX_PUSH"
      : "install a release of this package, or set JETBOX_PUSH to a jetbox-push";
    throw new JetboxError(`cannot run ${name} at ${path}; ${remedy}`, { cause });
  }
}
