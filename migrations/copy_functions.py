#!/usr/bin/env python3
"""Copies the functions, views, rules and triggers in schema/ that differ from the release into the open migration.

The open migration is the one that no release has yet. The script rewrites the lines between its two markers, and says
what must be written by hand around them. docs/contributing.md has the steps of a schema change.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCHEMAS = ("outbox", "inbox")
RELEASE = re.findall(r"JETBOX_RELEASE=(\S+)", (ROOT / "scripts/common.sh").read_text())[0]
BEGIN = "-- BEGIN functions, generated from schema/ by migrations/copy_functions.py\n"
END = "-- END functions\n"

# Any text short of the next `create`, so that a definition with an unexpected end cannot swallow the one after it.
TEXT = r"(?:(?!^create ).)*?"
# In each, `head` is the part that `create or replace` cannot change.
PATTERNS = {
    "function": rf"^create (?P<head>function (?P<name>[\w.]+)\({TEXT})\s+language\s{TEXT}^\$\$;\n",
    "view": rf"^create (?P<head>view (?P<name>[\w.]+)) as\s{TEXT};\n",
    "rule": rf"^create (?P<head>rule (?P<name>\w+)) as\s{TEXT};\n",
    "trigger": rf"^create (?P<head>(?:constraint )?trigger (?P<name>\w+) {TEXT});\n",
}
# The first line of anything that one of the patterns must match.
FIRST_LINE = r"^ *create\s+(?:or\s+replace\s+)?(?:function|view|rule|(?:constraint\s+)?trigger)\s.*"
# The `do` block that follows the copies. Whoever applies a migration would otherwise own what it creates.
OWNERSHIP = """\
-- What is new belongs to the schema's owner, whoever applies this.
do $$
declare
    added text;
begin
    foreach added in array array[
{objects}
    ] loop
        execute format('alter %s owner to %s', added,
            (select relowner::regrole from pg_class where oid = '{schema}.schema_version'::regclass));
    end loop;
end
$$;
"""
NEW_MIGRATION = """\
-- Changes to tables go here, and so does the `drop` of each function, view or trigger that cannot be replaced in place.

alter table {schema}.schema_version alter version set default {version};

{markers}
-- Changes to rows go here.

-- Each role that has the privilege `held` on `object` has the job that needs the new `privilege`, and so gets it.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = '{schema}.schema_version'::regclass);
    needed record;
begin
    for needed in
        select n.privilege, case a.grantee when 0 then 'public' else a.grantee::regrole::text end as role
        from (values
            -- For example: ('{schema}.older_function', 'EXECUTE', 'execute on function {schema}.new_function'),
            (null, null, null)
        ) n (object, held, privilege),
        aclexplode(coalesce((select relacl from pg_class where oid = to_regclass(n.object)),
            (select proacl from pg_proc where oid = to_regproc(n.object)))) a
        where a.privilege_type = n.held and a.grantee <> owner
    loop
        execute format('grant %s to %s', needed.privilege, needed.role);
    end loop;
end
$$;

update {schema}.schema_version set version = {version};
"""


@dataclass(frozen=True)
class Definition:
    kind: str
    name: str
    head: str
    sql: str
    # What 10_access.sql does to everybody's right to call it: a statement with {} for the signature, or nothing.
    access: str

    def signature(self) -> str:
        """How `alter`, `drop` and `revoke` name it."""
        if self.kind == "trigger":
            return f"trigger {self.name} on {self.head.split(' on ')[1].split()[0]}"
        return re.sub(r" default [^,)]+| returns .*", "", self.head)


def git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)  # noqa: S603, S607
    if done.returncode != 0:
        sys.exit(f"{done.stderr}This needs the history back to release {RELEASE}. Try `git fetch --unshallow`.")
    return done.stdout


def released_files(folder: str) -> list[str]:
    return [path for path in git("ls-tree", "--name-only", RELEASE, f"{folder}/").split() if path.endswith(".sql")]


def without_comments(sql: str) -> str:
    return re.sub(r"^ *--.*\n", "", sql, flags=re.M)


def is_template(sql: str, start: int) -> bool:
    """The overloads of outbox.enqueue that a `do` block makes from a template cannot be copied."""
    return sql.endswith("$function$\n", 0, start)


def definitions(sql: str) -> dict[str, Definition]:
    """The definitions in a schema's files, by their heads, in the order in which they are written."""
    revoked_at = sql.index("\nrevoke execute on all functions")
    public = re.findall(r"\w+\.\w+", "".join(re.findall(r"^grant execute on function ([^;]*) to public;", sql, re.M)))
    matches = [(kind, match) for kind, pattern in PATTERNS.items() for match in re.finditer(pattern, sql, re.M | re.S)]
    starts = {match.start() for _, match in matches}
    for line in re.finditer(FIRST_LINE, sql, re.M | re.I):
        if line.start() not in starts and not is_template(sql, line.start()):
            sys.exit(
                f"Cannot copy this from schema/:\n    {line[0]}\nBegin it with a lower-case `create` at the start of a "
                "line, without `or replace`. Put a function's `language` before its body, and end it with a line of "
                "only `$$;`."
            )
    found = {}
    for kind, match in sorted(matches, key=lambda one: one[1].start()):
        if not is_template(sql, match.start()):
            head = re.sub(r"(?<=\() | (?=\))", "", " ".join(match["head"].split()))
            access = ""
            if match["name"] in public:
                access = "grant execute on {} to public;\n"
            elif kind == "function" and match.start() < revoked_at:
                access = "revoke execute on {} from public;\n"
            found[head] = Definition(kind, match["name"], head, match[0], access)
    return found


def tables(sql: str) -> set[str]:
    return set(re.findall(r"^create (?:unlogged )?(table [\w.]+)", sql, re.M))


def names_in(statement: str, sql: str) -> set[str]:
    """The names in each statement that matches a pattern."""
    return set(re.findall(r"[\w.]+", " ".join(re.findall(statement, without_comments(sql)))))


def generate(schema: str, above: str) -> tuple[str, list[str]]:
    """What goes between the markers, and the statements that are missing from the hand-written SQL `above` them."""
    released_sql = "".join(git("show", f"{RELEASE}:{path}") for path in released_files(f"schema/{schema}"))
    sql = "".join(file.read_text() for file in sorted((ROOT / "schema" / schema).glob("*.sql")))
    released, today = definitions(released_sql), definitions(sql)
    dropped = names_in(r"drop (?:function|view|trigger) [^;]*|alter function [^;]* rename ", above)
    replaced = names_in(r"create or replace view [\w.]+", above)

    gone = [old for head, old in released.items() if head not in today]
    missing = [f"drop {old.signature()};" for old in gone if old.name not in dropped]
    # What is dropped though schema/ still has it, such as a view on a column whose type changes, is created again.
    recreated = dropped - {old.name for old in gone}
    added = [new for head, new in today.items() if head not in released or new.name in recreated]
    copied = [
        one for one in today.values() if one in added or one.name in replaced or one.sql != released[one.head].sql
    ]

    parts = [one.sql if one.kind == "trigger" else one.sql.replace("create", "create or replace", 1) for one in copied]
    owned = sorted(tables(sql) - tables(released_sql))
    owned += [new.signature() for new in added if new.kind in ("function", "view")]
    if owned:
        parts.append(OWNERSHIP.format(schema=schema, objects=",\n".join(f"        '{one}'" for one in owned)))
    access = "".join(new.access.format(new.signature()) for new in added)
    return "\n".join(filter(None, [*parts, access])), missing


def update(schema: str, only_check: bool) -> list[str]:
    """Brings a schema's open migration up to date, and returns what is still wrong."""
    released = released_files(f"migrations/{schema}")
    edited = git("diff", "--name-only", RELEASE, "--", *released).split()
    problems = [f"{path} is released, and must not change: git checkout {RELEASE} -- {path}" for path in edited]
    latest = max((ROOT / "migrations" / schema).glob("*.sql"))
    path = latest.relative_to(ROOT).as_posix()
    if path in released:
        if any(generate(schema, "")):
            problems.append(f"schema/{schema} has changed, and {path} is released. Run this with --new NAME.")
        return problems

    text = latest.read_text()
    if text.count(BEGIN) != 1 or text.count(END) != 1:
        return [*problems, f"{path} must have each of these lines once:\n{BEGIN}{END}"]
    above, below = text.split(BEGIN)[0], text.split(END)[1]
    generated, missing = generate(schema, above)
    wanted = above + "\n".join(filter(None, [BEGIN, generated, END])) + below
    if wanted != text and only_check:
        problems.append(f"{path} is out of date. Run migrations/copy_functions.py.")
    elif wanted != text:
        latest.write_text(wanted)
        print(f"updated {path}")
    if missing:
        problems.append(
            f"These are gone from schema/{schema}, or have another signature. Add above the BEGIN line of {path}:\n"
            + "".join(f"    {statement}\n" for statement in missing)
            + "A dropped function loses its grants, so add a row for its successor to the grants below the END line."
        )
    return problems


def start_version(name: str) -> None:
    """Adds a migration to both schemas, which share one version."""
    version = len(released_files("migrations/outbox")) + 1
    if not re.fullmatch(r"[a-z0-9_]+", name):
        sys.exit(f"The name must consist of a-z, 0-9 and _, but is {name!r}.")
    if any((ROOT / "migrations").glob(f"*/{version:04}_*.sql")):
        sys.exit(f"Version {version} is still open. Put the change into its migration, and run this without --new.")
    for schema in SCHEMAS:
        path = f"migrations/{schema}/{version:04}_{name}.sql"
        (ROOT / path).write_text(NEW_MIGRATION.format(schema=schema, version=version, markers=f"{BEGIN}\n{END}"))
        stated = ROOT / "schema" / schema / "01_version.sql"
        stated.write_text(re.sub(r"(default |values \()\d+", rf"\g<1>{version}", stated.read_text()))
        print(f"started {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing, and fail if a migration is out of date")
    mode.add_argument("--new", metavar="NAME", help="first start the next version, in files such as 0006_NAME.sql")
    flags = parser.parse_args()
    if flags.new is not None:
        start_version(flags.new)
    sys.exit("\n".join(problem for schema in SCHEMAS for problem in update(schema, flags.check)) or None)


if __name__ == "__main__":
    main()
