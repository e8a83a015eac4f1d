/** JSON that keeps every digit of an integer. `JSON.parse` rounds those past 2^53, such as another language's ids. */

import { randomUUID } from "node:crypto";

/** A string that starts with this stands in for a number while the built-in functions run. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const LONG_NUMBER = /[:,[\s-]\d{16}|^\d{16}/;

/** Like `JSON.parse`, but an integer that a number cannot hold becomes a bigint. */
export function parse(text: string): unknown {
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  // A reviver would recurse, and a payload can be nested deeper than the stack allows.
  const root = { value: JSON.parse(marked) as unknown };
  const unvisited: Record<string, unknown>[] = [root];
  for (let parent; (parent = unvisited.pop());) {
    for (const [key, value] of Object.entries(parent)) {
      if (typeof value === "string" && value.startsWith(MARK)) parent[key] = BigInt(value.slice(MARK.length));
      else if (typeof value === "object" && value !== null) unvisited.push(value as Record<string, unknown>);
    }
  }
  return root.value;
}

/** Like `JSON.stringify`, but it writes a bigint as an integer, and refuses a value that JSON would silently lose. */
export function stringify(payload: unknown): string {
  const text = JSON.stringify(payload ?? null, (key, value: unknown) => {
    if (typeof value === "bigint") return MARK + value.toString();
    if (value instanceof Map || value instanceof Set || (typeof value === "number" && !Number.isFinite(value))) {
      const what = typeof value === "number" ? String(value) : `a ${value.constructor.name}`;
      throw new TypeError(`${key || "it"} is ${what}, which JSON cannot hold`);
    }
    // With an exponent, a huge number is read back as a number, and not as a bigint.
    const isHuge = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isHuge ? MARK + value.toExponential() : value;
  });
  return text.replace(MARKED, "$1");
}
