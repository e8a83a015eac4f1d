/** What the library reads from a handler's SQL. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { transactionControl, writeCommand } from "../src/statements.js";

test("a statement that ends a transaction is found wherever it stands", () => {
  for (const sql of [
    "COMMIT",
    " end;",
    "abort",
    "rollback and chain",
    "prepare  transaction 'x'",
    "start transaction",
    "select 1;rollback; insert into t values (1)",
    "/* a /* nested */ comment */ commit",
    "-- it's a comment\ncommit",
    "select 'a\\'; commit",
    "select E'a\\'', $a$ ' $a$, \"'\"; commit",
    "select a$b$c; commit; select a$b$c",
  ]) {
    assert(transactionControl(sql), sql);
  }
});

test("the same words elsewhere end nothing", () => {
  for (const sql of [
    "rollback to savepoint a",
    "ROLLBACK WORK TO a",
    "prepare a as select 1",
    "select case when true then 1 end",
    "insert into log values ('; commit', 'it''s; end')",
    "select E'it''s \\'; commit'",
    "do $$ begin perform 1; end $$",
    'select "; commit" from t -- ; commit',
    "/* /* */ ; commit */ select 1",
  ]) {
    assert.equal(transactionControl(sql), undefined, sql);
  }
});

test("a write is told from a read", () => {
  for (const sql of [
    'INSERT INTO "t" values (1)',
    'update"t" set a = 1',
    "select 1; delete from t",
    "with gone as (delete from t returning *) select * from gone",
    "with one as (select 1) insert into t table one",
    "select outbox.enqueue($1)",
  ]) {
    assert(writeCommand(sql), sql);
  }
  for (const sql of [
    "select * from t for update",
    "with a as (select 1) select from t where (true) for update of t",
    "select 'delete from t'",
    "select updated from t",
  ]) {
    assert.equal(writeCommand(sql), undefined, sql);
  }
});
