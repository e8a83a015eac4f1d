/** Tells from SQL text whether it ends a transaction, or writes. It is there to catch mistakes, and parses no grammar. */

const QUOTED_OR_COMMENT =
  /--[^\n\r]*|\/\*|"[^"]*"|(?<![\w$])e'[^'\\]*(?:(?:\\.|'')[^'\\]*)*'|'[^']*'|(?<![\w$])(\$(?:[a-z_]\w*)?\$).*?\1/gis;

/** The text without its comments, strings and quoted names. */
function keywordsOf(sql: string): string {
  let keywords = "";
  let position = (QUOTED_OR_COMMENT.lastIndex = 0);
  for (let match; (match = QUOTED_OR_COMMENT.exec(sql)); position = QUOTED_OR_COMMENT.lastIndex) {
    const isBlockComment = match[0] === "/*";
    keywords += sql.slice(position, match.index) + (isBlockComment || match[0].startsWith("--") ? " " : " ? ");
    if (isBlockComment) QUOTED_OR_COMMENT.lastIndex = endOfComment(sql, match.index);
  }
  return keywords + sql.slice(position);
}

/** In PostgreSQL, block comments nest. */
function endOfComment(sql: string, start: number): number {
  let depth = 0;
  for (const match of sql.slice(start).matchAll(/\/\*|\*\//g)) {
    depth += match[0] === "/*" ? 1 : -1;
    if (depth === 0) return start + match.index + 2;
  }
  return sql.length;
}

const CONTROL_WORD = /\b(begin|start|commit|end|abort|rollback|prepare)\b/i;
const CONTROL =
  /(?:^|;)\s*(begin|start|commit|end|abort|rollback(?!(?:\s+(?:work|transaction))?\s+to\b)|prepare\s+transaction)\b/i;

/**
 * The command, if a statement of the text begins or ends a transaction. Savepoints do not count.
 *
 * Nothing else can end an open transaction, since PostgreSQL lets no procedure commit inside one.
 */
export function transactionControl(sql: string): string | undefined {
  return CONTROL_WORD.test(sql) ? CONTROL.exec(keywordsOf(sql))?.[1]?.toLowerCase() : undefined;
}

const WRITE =
  /(?:^|;)\s*(?:with\b[^;]*?[()]\s*)?(insert|update|delete|merge|truncate)\s|\b(outbox\.(?:enqueue|cancel))\b/i;

/** The command, if the text plainly writes. A write inside a function does not show. */
export function writeCommand(sql: string): string | undefined {
  const match = WRITE.exec(keywordsOf(sql));
  return (match?.[1] ?? match?.[2])?.toLowerCase();
}
