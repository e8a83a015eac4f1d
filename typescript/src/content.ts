/** An envelope's payload, which is either JSON or bytes with a content type. The rules are those of the Rust crates. */

import { parse, stringify } from "./json.js";

/** The fields of an envelope that hold its payload. */
export interface Content {
  readonly payload?: unknown;
  /** Only a binary payload has these two. */
  readonly contentType?: string;
  readonly payloadBase64?: string;
}

const JSON_TYPE = "application/json";
const UNKNOWN = "application/octet-stream";
const NAME = "[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*";
const CONTENT_TYPE = new RegExp(`^${NAME}/${NAME}( *;( *${NAME}=([!#-:<-~]+|"[ !#-~]*")| *$)?)*$`);
const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function isContentType(text: unknown): boolean {
  return typeof text === "string" && text.length <= 255 && CONTENT_TYPE.test(text);
}

function essence(contentType: string): string {
  return (contentType.split(";")[0] ?? "").trim().toLowerCase();
}

export function typeOf({ contentType, payloadBase64 }: Content): string {
  if (payloadBase64 == null) return JSON_TYPE;
  return typeof contentType === "string" ? contentType : UNKNOWN;
}

export function bytesOf({ payload, payloadBase64 }: Content): Uint8Array {
  // A copy, since a small Buffer shares its memory with others, which a decoder that uses `.buffer` would see.
  return new Uint8Array(payloadBase64 == null ? Buffer.from(stringify(payload)) : Buffer.from(payloadBase64, "base64"));
}

/** Throws for another content type, since many decoders make nonsense of the wrong bytes. */
export function bytesAs(content: Content, read: string): Uint8Array {
  // Many types began with `x-`, and are still written both ways.
  const both = new Set([typeOf(content), read].map((one) => essence(one).replaceAll("/x-", "/")));
  if (both.size > 1 && !both.has(UNKNOWN)) throw otherType(content, read);
  return bytesOf(content);
}

/** Bytes count too, if their content type is JSON. Throws for any others. */
export function jsonOf(content: Content): unknown {
  if (content.payloadBase64 == null) return content.payload;
  const written = essence(typeOf(content));
  if (written !== JSON_TYPE && !written.endsWith("+json")) throw otherType(content, "JSON");
  const text = UTF8.decode(bytesOf(content));
  // `parse` expects valid JSON: it would take a long number for an object's key, and is slow on an unclosed string.
  JSON.parse(text);
  return parse(text);
}

export function jsonOrBytes(content: Content): unknown {
  try {
    return jsonOf(content);
  } catch {
    return bytesOf(content);
  }
}

function otherType(content: Content, read: string): TypeError {
  return new TypeError(`its content type is ${JSON.stringify(typeOf(content))}, not ${read}`);
}
