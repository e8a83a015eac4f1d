/** Event types: their names on the wire, and their payloads as JSON and as JSON Schema. */

import { describe, InvalidEvent, JetboxError, Reject } from "./errors.js";
import { parse, stringify } from "./json.js";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Validated<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** What Jetbox needs of a Standard Schema, such as one of Zod, Valibot or ArkType. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly vendor: string;
    readonly validate: (value: unknown) => Validated<Output> | Promise<Validated<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly jsonSchema?: {
      readonly input: (options: { target: "draft-2020-12"; libraryOptions?: Record<string, unknown> }) => object;
    };
  };
}

/** One version of one type of event. A producer passes an `Input`, and a handler gets an `Output`. */
export interface EventType<Input = unknown, Output = Input> {
  /** The name on the wire: 1 to 128 of `A-Z a-z 0-9 _ -` and single inner dots. */
  readonly type: string;
  /** Raise it when the payload changes in a way that an old consumer could not read. By default 1. */
  readonly version: number;
  /** The kind of thing that the event is about, such as `Order`. Order is kept for each aggregate. */
  readonly aggregate: string;
  /** It checks the payload's JSON, both on the way into the outbox and on the way to a handler. */
  readonly schema: Schema<Input, Output>;
}

/** Declares an event type. */
export function event<Input, Output>(
  definition: Omit<EventType<Input, Output>, "version"> & { readonly version?: number },
): EventType<Input, Output> {
  const { type, version = 1, aggregate, schema } = definition;
  if (typeof type !== "string" || type.length > 128 || !/^[\w-]+(\.[\w-]+)*$/.test(type)) {
    throw new JetboxError(
      `an event's type is 1 to 128 of A-Z a-z 0-9 _ - and single inner dots, but got ${stringify(type)}`,
    );
  }
  if (!Number.isInteger(version) || version < 1 || version >= 2 ** 31) {
    throw new JetboxError(`the version of ${type} must be a whole number from 1, but is ${version}`);
  }
  if (typeof aggregate !== "string" || aggregate === "") {
    throw new JetboxError(`${type} needs an aggregate: the kind of thing that it is about, such as "Order"`);
  }
  if (!(schema as Partial<Schema> | undefined)?.["~standard"]) {
    throw new JetboxError(`the schema of ${type} must be a Standard Schema, such as Zod's z.object({ ... })`);
  }
  return Object.freeze({ type, version, aggregate, schema });
}

/** How reports name it. */
export function nameOf({ type, version }: Pick<EventType, "type" | "version">): string {
  return `${type} v${version}`;
}

/** Reads a payload as its type. One that does not fit will not fit next time either, so it is rejected. */
export async function readPayload<Output>(type: EventType<unknown, Output>, payload: unknown): Promise<Output> {
  // A missing payload also fits an object that requires no field.
  let result = await validate(type, payload ?? null);
  if (result.issues && payload === undefined) result = await validate(type, {});
  if (result.issues) throw new Reject(misfit(type, result.issues));
  return result.value;
}

/**
 * The JSON to enqueue, checked just as a consumer will check it.
 *
 * That is the schema's output, which has its defaults and lacks the fields that it strips. But a consumer runs the
 * schema again, so if that would change the output once more, as a transform does, the input is sent.
 */
export async function writePayload(type: EventType, payload: unknown): Promise<string> {
  let input: string;
  try {
    input = stringify(payload);
  } catch (error) {
    throw new InvalidEvent(`the payload of ${nameOf(type)} cannot be written as JSON: ${describe(error)}`);
  }
  const result = await validate(type, parse(input));
  if (result.issues) throw new InvalidEvent(misfit(type, result.issues));
  try {
    const output = stringify(result.value);
    if (output === input) return input;
    const again = await validate(type, parse(output));
    return !again.issues && stringify(again.value) === output ? output : input;
  } catch {
    // The output is no JSON, or a transform cannot take it.
    return input;
  }
}

/** JSON does not tell `5` from `5n`, so an integer that the schema refuses as a number is offered as a bigint. */
async function validate<Output>(type: EventType<unknown, Output>, json: unknown): Promise<Validated<Output>> {
  const standard = type.schema["~standard"];
  const result = await standard.validate(json);
  if (!result.issues) return result;
  const root = { value: structuredClone(json) };
  for (const issue of result.issues) {
    const keys = ["value", ...pathOf(issue)];
    const last = keys.pop() as PropertyKey;
    type Parent = Record<PropertyKey, unknown> | undefined;
    const parent = keys.reduce<Parent>((outer, key) => outer?.[key] as Parent, root);
    const value = parent?.[last];
    if (!parent || !Number.isInteger(value)) return result;
    parent[last] = BigInt(value as number);
  }
  const withBigints = await standard.validate(root.value);
  return withBigints.issues ? result : withBigints;
}

function pathOf(issue: Issue): PropertyKey[] {
  return Array.from(issue.path ?? [], (step) => (typeof step === "object" ? step.key : step));
}

function misfit(type: EventType, issues: readonly Issue[]): string {
  const reasons = issues.slice(0, 10).map((issue) => {
    const field = pathOf(issue).map(String).join(".");
    return field ? `${field}: ${issue.message}` : issue.message;
  });
  return `the payload does not fit ${nameOf(type)}: ${reasons.join("; ")}`;
}
