/** Runs every test in one process, so that all share one set of servers. */

import { after } from "node:test";

import "./adapters.js";
import "./binary.js";
import "./handlers.js";
import "./payloads.js";
import "./producer.js";
import "./running.js";
import "./statements.js";
import "./webhooks.js";
import { stopServers } from "./world.js";

after(stopServers);
