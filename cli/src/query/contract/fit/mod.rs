//! Checks that every value which a producer's JSON Schema allows is also allowed by a consumer's.
//!
//! It understands the schemas that serde types produce. If the consumer's schema has any other rule, the answer is
//! "cannot tell". A producer is assumed to write no field that its schema does not name.

mod limits;

use std::collections::HashSet;

use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

/// Nested unions multiply the work, so a limit is needed for the comparison to end.
const MOST_STEPS: usize = 100_000;
const DEEPEST: usize = 64;
const NOT_KNOWN: &str = "the consumer does not know";
const UNSUPPORTED: [&str; 17] = [
    "$dynamicRef",
    "additionalItems",
    "allOf",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "maxProperties",
    "minProperties",
    "multipleOf",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Misfit {
    /// Such as `lines[].price`. Empty for the payload as a whole.
    pub field: String,
    pub why: String,
    /// True if it certainly breaks the consumer, and false if that cannot be told.
    pub breaks: bool,
}

pub(super) fn misfits(written: &Value, read: &Value) -> Vec<Misfit> {
    let mut comparison = Comparison { roots: [written, read], open: HashSet::new(), steps: 0 };
    let mut seen = HashSet::new();
    let mut misfits = comparison.compare(written, read, "");
    misfits.retain(|misfit| seen.insert((misfit.field.clone(), misfit.why.clone())));
    misfits
}

struct Comparison<'a> {
    roots: [&'a Value; 2],
    /// The pairs of schemas that are being compared further up the stack. Meeting one again means that the type is
    /// recursive, and adds nothing new.
    open: HashSet<String>,
    steps: usize,
}

pub(super) fn breaks(field: &str, why: impl Into<String>) -> Vec<Misfit> {
    vec![Misfit { field: field.to_owned(), why: why.into(), breaks: true }]
}

pub(super) fn unknown(field: &str, why: impl Into<String>) -> Vec<Misfit> {
    vec![Misfit { field: field.to_owned(), why: why.into(), breaks: false }]
}

fn list<'a>(schema: &'a Schema, key: &str) -> &'a [Value] {
    schema.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn type_of(schema: &Schema) -> Option<&str> {
    match schema.get("const") {
        Some(Value::Null) => Some("null"),
        Some(Value::Bool(_)) => Some("boolean"),
        Some(Value::Number(number)) => Some(if number.is_f64() { "number" } else { "integer" }),
        Some(Value::String(_)) => Some("string"),
        Some(Value::Array(_)) => Some("array"),
        Some(Value::Object(_)) => Some("object"),
        None => schema.get("type")?.as_str(),
    }
}

/// A schema with the rules of both. `None` if they have rules that conflict, or that this cannot combine.
fn merge(mut outer: Schema, inner: &Schema) -> Option<Schema> {
    for (key, value) in inner {
        match (key.as_str(), outer.get_mut(key), value) {
            (_, None, _) => drop(outer.insert(key.clone(), value.clone())),
            (_, Some(known), _) if known == value => {}
            ("title" | "description" | "default" | "examples" | "$schema" | "$defs" | "$comment", ..) => {}
            ("required", Some(Value::Array(known)), Value::Array(more)) => known.extend(more.iter().cloned()),
            ("properties", Some(Value::Object(known)), Value::Object(more))
                if more.keys().all(|name| !known.contains_key(name)) =>
            {
                known.extend(more.clone());
            }
            _ => return None,
        }
    }
    Some(outer)
}

/// Expands a schema into its alternatives, none of which has a reference, a union, or a list of types or values at its
/// top. Each also gets the rules in `inherited`. `None` if the schema is too complex.
fn choices(root: &Value, schema: &Value, inherited: Schema, budget: &mut usize, depth: usize) -> Option<Vec<Schema>> {
    *budget += 1;
    let mut schema = match schema {
        _ if *budget > MOST_STEPS || depth > DEEPEST => return None,
        Value::Bool(true) => inherited,
        Value::Bool(false) => return Some(Vec::new()),
        Value::Object(schema) => merge(inherited, schema)?,
        _ => return None,
    };
    schema.remove("$defs");
    let parts = if let Some(reference) = schema.remove("$ref") {
        vec![root.pointer(reference.as_str()?.strip_prefix('#')?)?.clone()]
    } else if let Some(union) = schema.remove("anyOf").or_else(|| schema.remove("oneOf")) {
        union.as_array()?.clone()
    } else if let Some(values) = schema.remove("enum") {
        schema.remove("type");
        values.as_array()?.iter().map(|value| json!({ "const": value })).collect()
    } else if schema.get("type").is_some_and(Value::is_array) {
        schema.remove("type")?.as_array()?.iter().map(|name| json!({ "type": name })).collect()
    } else {
        return Some(vec![schema]);
    };
    let parts = parts.iter().map(|part| choices(root, part, schema.clone(), budget, depth + 1));
    Some(parts.collect::<Option<Vec<_>>>()?.concat())
}

impl Comparison<'_> {
    fn compare(&mut self, written: &Value, read: &Value, field: &str) -> Vec<Misfit> {
        let pair = json!([written, read]).to_string();
        if !self.open.insert(pair.clone()) {
            return Vec::new();
        }
        let depth = self.open.len();
        let misfits = match [(self.roots[0], written), (self.roots[1], read)]
            .map(|(root, schema)| choices(root, schema, Schema::new(), &mut self.steps, depth))
        {
            [Some(written), Some(read)] => written.iter().flat_map(|one| self.best_of(one, &read, field)).collect(),
            _ => unknown(field, "a schema here is too involved, or refers to another file"),
        };
        self.open.remove(&pair);
        misfits
    }

    /// It is enough that one of the consumer's choices fits. If none does, the nearest says why.
    fn best_of(&mut self, written: &Schema, read: &[Schema], field: &str) -> Vec<Misfit> {
        let Some(name) = type_of(written) else {
            let takes_anything = read.iter().any(|one| one.keys().all(|key| limits::is_annotation(key)));
            return if takes_anything { Vec::new() } else { unknown(field, "the producer's schema gives it no type") };
        };
        // Enums are long, and mostly the same on both sides, so equal constants are matched cheaply, and cost only a
        // fraction of a step.
        self.steps += read.len() / 100;
        if self.steps > MOST_STEPS {
            return unknown(field, "the schemas are too involved");
        } else if written.contains_key("const") && read.iter().any(|one| one.get("const") == written.get("const")) {
            return Vec::new();
        }
        let takes_type = |one: &&Schema| match type_of(one) {
            Some("number") => matches!(name, "number" | "integer"),
            wanted => wanted.is_none_or(|wanted| wanted == name),
        };
        // To choose which alternative explains the failure, prefer one with the right tag, however many faults it has.
        let distance = |misfits: &Vec<Misfit>| {
            let broken = || misfits.iter().filter(|misfit| misfit.breaks);
            (broken().any(|misfit| misfit.why.contains(NOT_KNOWN)), broken().count(), misfits.len())
        };
        let nearest = read.iter().filter(takes_type).map(|one| self.compare_one(name, written, one, field));
        nearest.min_by_key(distance).unwrap_or_else(|| {
            let mut wanted: Vec<_> = read.iter().filter_map(type_of).collect();
            wanted.dedup();
            match wanted.join(" or ") {
                wanted if wanted.is_empty() => breaks(field, "is written, and the consumer refuses unknown fields"),
                wanted => breaks(field, format!("is written as {name}, and read as {wanted}")),
            }
        })
    }

    fn compare_one(&mut self, name: &str, written: &Schema, read: &Schema, field: &str) -> Vec<Misfit> {
        self.steps += 1;
        let mut misfits = match (written.get("const"), read.get("const")) {
            _ if self.steps > MOST_STEPS => return unknown(field, "the schemas are too involved"),
            (Some(value), Some(_)) => return breaks(field, format!("may be {value}, which {NOT_KNOWN}")),
            (None, Some(_)) if name == "null" => return Vec::new(),
            (None, Some(_)) => return breaks(field, format!("may be some {name} that {NOT_KNOWN}")),
            (Some(Value::Object(_) | Value::Array(_)), None) => unknown(field, "the producer's schema is a constant"),
            _ if name == "object" => self.compare_fields(written, read, field),
            _ if name == "array" => self.compare_items(written, read, field),
            _ => Vec::new(),
        };
        misfits.extend(limits::compare(name, written, read, field));
        for rule in UNSUPPORTED.iter().filter(|rule| read.contains_key(**rule)) {
            misfits.extend(unknown(field, format!("the consumer's schema uses {rule}")));
        }
        // A rule of the producer's that is not understood here may give the very guarantee that seems to be missing.
        if let Some(rule) = UNSUPPORTED.iter().find(|rule| written.contains_key(**rule)).filter(|_| !misfits.is_empty())
        {
            return unknown(field, format!("the producer's schema uses {rule}"));
        }
        misfits
    }

    fn compare_fields(&mut self, written: &Schema, read: &Schema, field: &str) -> Vec<Misfit> {
        let path = |name: &str| if field.is_empty() { name.to_owned() } else { format!("{field}.{name}") };
        let both =
            |key| [written, read].map(|one| one.get(key).and_then(Value::as_object).cloned().unwrap_or_default());
        let ([writes, reads], [written_patterns, read_patterns]) = (both("properties"), both("patternProperties"));
        // A map with numbers for keys has one pattern.
        if !read_patterns.is_empty() && (!writes.is_empty() || !read_patterns.keys().eq(written_patterns.keys())) {
            return unknown(field, "the consumer's schema has patterns for keys that the producer's has not");
        }
        let reads_others = read.get("additionalProperties").unwrap_or(&Value::Bool(true));

        let mut misfits = Vec::new();
        let missing = list(read, "required").iter().filter(|name| !list(written, "required").contains(name));
        for name in missing.filter_map(Value::as_str) {
            let how = if writes.contains_key(name) { "may be left out" } else { "is not written" };
            misfits.extend(breaks(&path(name), format!("{how}, and the consumer requires it")));
        }
        for (name, schema) in &writes {
            misfits.extend(self.compare(schema, reads.get(name).unwrap_or(reads_others), &path(name)));
        }
        let by_pattern = written_patterns.iter().map(|(pattern, schema)| (schema, read_patterns.get(pattern)));
        for (others, same) in
            written.get("additionalProperties").map(|schema| (schema, None)).into_iter().chain(by_pattern)
        {
            misfits.extend(self.compare(others, same.unwrap_or(reads_others), &path("*")));
            for (name, schema) in reads.iter().filter(|(name, _)| !writes.contains_key(*name)) {
                misfits.extend(self.compare(others, schema, &path(name)));
            }
        }
        misfits
    }

    fn compare_items(&mut self, written: &Schema, read: &Schema, field: &str) -> Vec<Misfit> {
        let item = |schema: &Schema, index: usize| {
            list(schema, "prefixItems").get(index).or(schema.get("items")).cloned().unwrap_or(Value::Bool(true))
        };
        let fixed = list(written, "prefixItems").len().max(list(read, "prefixItems").len());
        let most = written.get("maxItems").and_then(Value::as_u64).map_or(usize::MAX, |most| most as usize);
        let place = |index| if index < fixed { format!("{field}[{index}]") } else { format!("{field}[]") };
        let indexes = (0..=fixed).take(most);
        indexes.flat_map(|index| self.compare(&item(written, index), &item(read, index), &place(index))).collect()
    }
}

#[cfg(test)]
mod tests;
