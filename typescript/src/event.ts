/** Event types: their names on the wire, and their payloads as JSON or as bytes. */

import { isUint8Array } from "node:util/types";

import { bytesAs, type Content, isContentType, jsonOf } from "./content.js";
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

/** How an event travels as bytes, such as Protobuf's. */
export interface Encoding<Input = unknown, Output = Input> {
  /**
   * Such as `application/protobuf`. A message of another content type is a dead letter. Letter case, parameters and
   * `x-` before the subtype make no difference, and `application/octet-stream` fits every type.
   */
  readonly contentType: string;
  encode(event: Input): Uint8Array | Promise<Uint8Array>;
  /** If it throws, the message is a dead letter. */
  decode(bytes: Uint8Array): Output | Promise<Output>;
}

/** One version of one type of event. A producer passes an `Input`, and a handler gets an `Output`. */
export interface EventType<Input = unknown, Output = Input> {
  /** The name on the wire: 1 to 128 of `A-Z a-z 0-9 _ -` and single inner dots. For a stream, a subject or filter. */
  readonly type: string;
  /** Raise it when the payload changes in a way that an old consumer could not read. By default 1. */
  readonly version: number;
  /** The kind of thing that the event is about, such as `Order`. Order is kept for each aggregate. */
  readonly aggregate: string;
  /** A schema checks the payload's JSON, both on the way into the outbox and on the way to a handler. */
  readonly schema: Schema<Input, Output> | Encoding<Input, Output>;
}

type Names = Pick<EventType, "type" | "aggregate"> & { readonly version?: number };

/** Declares an event type whose payload is raw bytes. */
export function event(
  definition: Names & { readonly contentType: string; readonly encode?: never; readonly decode?: never },
): EventType<Uint8Array>;
/** Declares an event type whose payload is JSON, or has an encoding of its own. */
export function event<Input, Output>(
  definition: Names & ({ readonly schema: Schema<Input, Output> } | Encoding<Input, Output>),
): EventType<Input, Output>;
export function event(definition: Names & Partial<Encoding> & { readonly schema?: Schema }): EventType {
  const { type, version = 1, aggregate, schema } = definition;
  if (typeof type !== "string" || type.length > 128 || !/^(([\w-]+|\*)\.)*([\w-]+|[*>])$/.test(type)) {
    throw new JetboxError(
      `an event's type is 1 to 128 of A-Z a-z 0-9 _ - and single inner dots, but got ${stringify(type)}; ` +
        "for a stream's subjects, * stands for any word, and > for the rest",
    );
  }
  if (!Number.isInteger(version) || version < 1 || version >= 2 ** 31) {
    throw new JetboxError(`the version of ${type} must be a whole number from 1, but is ${version}`);
  }
  if (typeof aggregate !== "string" || aggregate === "") {
    throw new JetboxError(`${type} needs an aggregate: the kind of thing that it is about, such as "Order"`);
  }
  if (definition.contentType !== undefined || definition.encode || definition.decode) {
    if (schema) throw new JetboxError(`${type} takes either a schema or a contentType, with encode and decode`);
    return Object.freeze({ type, version, aggregate, schema: encodingOf(type, definition) });
  }
  if (!schema || !(schema as Partial<Schema>)["~standard"]) {
    throw new JetboxError(`the schema of ${type} must be a Standard Schema, such as Zod's z.object({ ... })`);
  }
  return Object.freeze({ type, version, aggregate, schema });
}

function encodingOf(type: string, { contentType, encode, decode }: Partial<Encoding>): Encoding {
  if (contentType === undefined || !isContentType(contentType)) {
    throw new JetboxError(
      `the contentType of ${type} must be like type/subtype or type/subtype; name=value, ` +
        `in at most 255 ASCII characters, but is ${stringify(contentType)}`,
    );
  }
  if (!encode && !decode) return { contentType, encode: (bytes) => bytes as Uint8Array, decode: (bytes) => bytes };
  if (typeof encode === "function" && typeof decode === "function") return { contentType, encode, decode };
  throw new JetboxError(`${type} needs both of the functions encode and decode, or neither for raw bytes`);
}

export function isEncoding<Input, Output>(
  schema: EventType<Input, Output>["schema"],
): schema is Encoding<Input, Output> {
  return !("~standard" in schema);
}

/** How reports name it. */
export function nameOf({ type, version }: Pick<EventType, "type" | "version">): string {
  return `${type} v${version}`;
}

/** Reads a payload as its type. One that does not fit will not fit next time either, so it is rejected. */
export async function readPayload<Output>(type: EventType<unknown, Output>, content: Content): Promise<Output> {
  const { schema } = type;
  let payload: unknown;
  try {
    if (isEncoding(schema)) return await schema.decode(bytesAs(content, schema.contentType));
    payload = jsonOf(content);
  } catch (error) {
    throw new Reject(misfit(type, [{ message: describe(error) }]));
  }
  // A missing payload also fits an object that requires no field.
  let result = await validate(schema, payload ?? null);
  if (result.issues && payload === undefined) result = await validate(schema, {});
  if (result.issues) throw new Reject(misfit(type, result.issues));
  return result.value;
}

/** The text to enqueue: JSON, or base64 if there is a content type. */
export async function writePayload(type: EventType, payload: unknown): Promise<{ text: string; contentType?: string }> {
  const { schema } = type;
  if (!isEncoding(schema)) return { text: await writeJson(type, schema, payload) };
  try {
    const bytes = await schema.encode(payload);
    // `Buffer.from` would make bytes of a string or an array too.
    if (!isUint8Array(bytes)) throw new TypeError("the result is no Uint8Array or Buffer");
    return { text: Buffer.from(bytes).toString("base64"), contentType: schema.contentType };
  } catch (cause) {
    throw new InvalidEvent(`the payload of ${nameOf(type)} cannot be encoded as bytes: ${describe(cause)}`);
  }
}

/**
 * The JSON to enqueue, checked just as a consumer will check it.
 *
 * That is the schema's output, which has its defaults and lacks the fields that it strips. But a consumer runs the
 * schema again, so if that would change the output once more, as a transform does, the input is sent.
 */
async function writeJson(type: EventType, schema: Schema, payload: unknown): Promise<string> {
  let input: string;
  try {
    input = stringify(payload);
  } catch (error) {
    throw new InvalidEvent(`the payload of ${nameOf(type)} cannot be written as JSON: ${describe(error)}`);
  }
  const result = await validate(schema, parse(input));
  if (result.issues) throw new InvalidEvent(misfit(type, result.issues));
  try {
    const output = stringify(result.value);
    if (output === input) return input;
    const again = await validate(schema, parse(output));
    return !again.issues && stringify(again.value) === output ? output : input;
  } catch {
    // The output is no JSON, or a transform cannot take it.
    return input;
  }
}

/** JSON does not tell `5` from `5n`, so an integer that the schema refuses as a number is offered as a bigint. */
async function validate<Output>(schema: Schema<unknown, Output>, json: unknown): Promise<Validated<Output>> {
  const standard = schema["~standard"];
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
