/** A consumer's settings, and the engine's flags that they become. */

import { JetboxError, refuseUnknown } from "./errors.js";
import type { Envelope } from "./message.js";
import type { Policy } from "./routes.js";

/** A JetStream stream that Jetbox does not feed. A message's type is its subject, and the first matching handler gets it. */
export interface Stream {
  stream: string;
  /** Reads only the subjects that match this, such as "orders.*.paid". */
  subject?: string;
  /** Keeps order within each value of this header. By default the whole stream is in order. */
  keyHeader?: string;
}

export interface Settings extends Policy {
  /** Records these types as ignored. A message that is neither handled nor ignored waits, and holds its aggregate. */
  ignore?: readonly string[];
  /** Ignores every type that has no handler at all. A new version of a handled type still waits. */
  ignoreOtherTypes?: boolean;
  /** Where a new consumer begins. It is stored at the first start. By default "beginning". */
  start?: "beginning" | "now" | Date;
  /** What a failing message does to the later ones of its aggregate. By default "strict". */
  order?: "strict" | "past-dead-letters" | "none";
  /** Turns go round this header's values, so a slow or failing tenant holds back only itself. */
  tenantHeader?: string;
  /** How many handlers run at once. By default 8. It is never more than the size of the pool. */
  concurrency?: number;
  /** Lets up to this many messages share a transaction, each with its own call of the handler. 32 suits most. */
  groupCommit?: number;
  /** The most outside calls in a period, for each instance, such as "50/s" or "100/5m". */
  rateLimit?: string;
  /** How long after an instance dies the others take its partitions. By default 10. */
  leaseSeconds?: number;
  /** How long running handlers get to finish after the signal to stop. By default 25. */
  shutdownTimeoutSeconds?: number;
  /** How long a message may take from enqueue to effect before reports call it late. */
  latencyObjectiveSeconds?: number;
  /** Whom to call about this consumer. Reports show it. */
  owner?: string;
  /** Where to serve /healthz, /readyz and /metrics, such as "0.0.0.0:9465". */
  httpAddr?: string;
  /** The engine's own login to the pool's database. By default DATABASE_URL, or else the pool's URL. */
  databaseUrl?: string;
  /** By default the variable NATS_URL. */
  natsUrl?: string;
  /** Any other flags of `jetbox-push`, such as "--retention=90d". */
  flags?: readonly string[];
  /** Gets what a handler has thrown, with its stack, which is otherwise printed to stderr. */
  onError?: (error: unknown, envelopes: Envelope[]) => unknown;
}

export const POLICY: (keyof Policy)[] = ["timeoutSeconds", "attempts", "backoffSeconds", "maxBackoffSeconds"];
export const SETTINGS: (keyof Settings)[] = [
  ...POLICY,
  "ignore",
  "ignoreOtherTypes",
  "start",
  "order",
  "tenantHeader",
  "concurrency",
  "groupCommit",
  "rateLimit",
  "leaseSeconds",
  "shutdownTimeoutSeconds",
  "latencyObjectiveSeconds",
  "owner",
  "httpAddr",
  "databaseUrl",
  "natsUrl",
  "flags",
  "onError",
];

const MOST = {
  concurrency: 1000,
  groupCommit: 1000,
  size: 50_000,
  attempts: 2 ** 31 - 1,
  timeoutSeconds: 86_400,
  backoffSeconds: 365 * 86_400,
  maxBackoffSeconds: 365 * 86_400,
  latencyObjectiveSeconds: 365 * 86_400,
  leaseSeconds: 86_400,
  shutdownTimeoutSeconds: 86_400,
};

/** Checked here, and not only by the engine, so that the error comes from the line that has the mistake. */
export function checkNumbers(settings: Partial<Record<keyof typeof MOST, number>>): void {
  for (const [name, most] of Object.entries(MOST)) {
    const value = settings[name as keyof typeof MOST];
    const [isKind, kind, least] = name.endsWith("Seconds")
      ? [Number.isFinite, "a number", 0.001]
      : [Number.isInteger, "a whole number", 1];
    if (value !== undefined && !(isKind(value) && value >= least && value <= most)) {
      throw new JetboxError(`${name} must be ${kind} from ${least} to ${most}, but is ${String(value)}`);
    }
  }
}

export function checkName(what: string, name: unknown): void {
  if (typeof name !== "string" || !/^[a-z0-9_-]{1,64}$/.test(name)) {
    throw new JetboxError(`${what} must be 1 to 64 of a-z 0-9 _ -, but is ${JSON.stringify(name)}`);
  }
}

/** The name that reports and commands have for what a consumer reads. */
export function queueOf(source: string | Stream): string {
  if (typeof source !== "object") {
    checkName("a queue's name", source);
    return source;
  }
  refuseUnknown(source, ["stream", "subject", "keyHeader"]);
  if (typeof source.stream !== "string") throw new JetboxError('name the stream, as in { stream: "ORDERS" }');
  return `stream:${source.stream}`;
}

export function flagsOf(consumer: string, source: string | Stream, settings: Settings): string[] {
  const span = (seconds: number | undefined) => seconds && `${Math.round(seconds * 1000)}ms`;
  const flags = {
    consumer,
    ...(typeof source === "string"
      ? { queue: source }
      : { stream: source.stream, subject: source.subject, "key-header": source.keyHeader }),
    start: settings.start instanceof Date ? settings.start.toISOString() : settings.start,
    order: settings.order,
    "tenant-header": settings.tenantHeader,
    concurrency: settings.concurrency,
    timeout: span(settings.timeoutSeconds),
    attempts: settings.attempts,
    backoff: span(settings.backoffSeconds),
    "max-backoff": span(settings.maxBackoffSeconds),
    "rate-limit": settings.rateLimit,
    lease: span(settings.leaseSeconds),
    "shutdown-timeout": span(settings.shutdownTimeoutSeconds),
    "latency-objective": span(settings.latencyObjectiveSeconds),
    owner: settings.owner,
    "http-addr": settings.httpAddr,
  };
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  return ["--pipe", ...given.map(([name, value]) => `--${name}=${String(value)}`), ...(settings.flags ?? [])];
}

/** The URLs have passwords, so they go in the environment and not on the command line. */
export function environmentOf(settings: Settings, poolUrl: string | undefined): NodeJS.ProcessEnv {
  const { databaseUrl = process.env.DATABASE_URL || poolUrl, natsUrl = process.env.NATS_URL } = settings;
  if (!databaseUrl)
    throw new JetboxError("set DATABASE_URL, or the consumer's databaseUrl, to the consumer's database");
  if (!natsUrl) throw new JetboxError("set NATS_URL, or the consumer's natsUrl");
  // Those with this prefix are for a sidecar's HTTP target.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("JETBOX_PUSH_"));
  return { ...Object.fromEntries(inherited), DATABASE_URL: databaseUrl, NATS_URL: natsUrl };
}
