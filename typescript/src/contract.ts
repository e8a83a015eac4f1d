/** Contracts: what a producer writes or a consumer reads, in the JSON that `jetbox contract` takes. */

import { type EventType, isEncoding } from "./event.js";

export interface EventContract {
  eventType: string;
  eventVersion: number;
  /** Null if the schema's library gives no JSON Schema for it. `jetbox contract` then says that it cannot tell. */
  schema: object | null;
  /** Missing if the payload is JSON. */
  contentType?: string;
}

export interface Contract {
  queue: string;
  /** Missing for a producer. */
  consumer?: string;
  events: EventContract[];
  takesOtherTypes?: boolean;
  ignores?: string[];
  ignoresOtherTypes?: boolean;
}

/** A producer's contract. Save it with `JSON.stringify`, for `jetbox contract check`. */
export function producerContract(queue: string, ...events: EventType[]): Contract {
  return { queue, events: events.map(eventContract) };
}

/** Both sides use the schema's input, because both check the JSON on the wire against that. */
export function eventContract({ type, version, schema }: EventType): EventContract {
  if (isEncoding(schema))
    return { eventType: type, eventVersion: version, schema: null, contentType: schema.contentType };
  let jsonSchema: object | null = null;
  try {
    const standard = schema["~standard"];
    const libraryOptions = standard.vendor === "zod" ? { unrepresentable: zodOnTheWire } : {};
    jsonSchema = standard.jsonSchema?.input({ target: "draft-2020-12", libraryOptions }) ?? null;
  } catch {
    // The library cannot express this schema in JSON Schema.
  }
  return { eventType: type, eventVersion: version, schema: jsonSchema };
}

/** Zod asks this about each type that JSON lacks. Two of them have a form in a payload. */
function zodOnTheWire({ zodSchema }: { zodSchema: { _zod: { def: { type: string } } } }): object | undefined {
  const forms: Record<string, object> = { bigint: { type: "integer" }, date: { type: "string", format: "date-time" } };
  return forms[zodSchema._zod.def.type];
}
