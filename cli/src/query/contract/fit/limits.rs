//! Whether the producer's bounds and formats lie within the consumer's, for one value of one type.

use serde_json::Value;

use super::{Misfit, Schema, breaks, unknown};

/// The least and the most that a schema allows.
type Range = fn(&Schema) -> (f64, f64);

pub(super) fn is_annotation(key: &str) -> bool {
    matches!(key, "title" | "description" | "default" | "examples" | "deprecated" | "$schema" | "$comment" | "$id")
}

/// A misfit for each of the consumer's limits that a value of the type `name` may exceed.
pub(super) fn compare(name: &str, written: &Schema, read: &Schema, field: &str) -> Vec<Misfit> {
    let (what, range): (_, Range) = match name {
        "integer" | "number" => ("be", values),
        "string" => ("have a length", lengths),
        "array" => ("have a length", |schema| (number(schema, "minItems", 0.0), number(schema, "maxItems", f64::MAX))),
        _ => return Vec::new(),
    };
    let ((least, most), (lowest, highest)) = (range(written), range(read));
    let mut passed = Vec::new();
    if least < lowest {
        passed.extend(breaks(field, format!("may {what} under {lowest}, the least that the consumer reads")));
    }
    if most > highest {
        passed.extend(breaks(field, format!("may {what} over {highest}, the most that the consumer reads")));
    }
    for rule in ["format", "pattern"].into_iter().filter(|_| name == "string") {
        let Some(wanted) = read.get(rule).filter(|wanted| written.get(rule) != Some(wanted)) else { continue };
        let why = match written.get(rule) {
            Some(given) => format!("is written with the {rule} {given}, and read with {wanted}"),
            None => format!("must fit the {rule} {wanted}, which is not promised"),
        };
        passed.extend(if rule == "format" && written.contains_key(rule) {
            breaks(field, why)
        } else {
            unknown(field, why)
        });
    }
    passed
}

fn number(schema: &Schema, key: &str, otherwise: f64) -> f64 {
    schema.get(key).and_then(Value::as_f64).unwrap_or(otherwise)
}

fn lengths(schema: &Schema) -> (f64, f64) {
    match schema.get("const").and_then(Value::as_str).map(|text| text.chars().count() as f64) {
        Some(length) => (length, length),
        None => (number(schema, "minLength", 0.0), number(schema, "maxLength", f64::MAX)),
    }
}

/// The range of a number. For a Rust integer, the schema mostly gives it as a format, such as `uint32`.
fn values(schema: &Schema) -> (f64, f64) {
    if let Some(value) = schema.get("const").and_then(Value::as_f64) {
        return (value, value);
    }
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
    let size = |bits: &str| 2f64.powi(bits.parse().unwrap_or(64));
    let (least, most) = match (format.strip_prefix("uint"), format.strip_prefix("int")) {
        (Some(bits), _) => (0.0, size(bits) - 1.0),
        (_, Some(bits)) => (-size(bits) / 2.0, size(bits) / 2.0 - 1.0),
        _ => (f64::MIN, f64::MAX),
    };
    let mut above = number(schema, "exclusiveMinimum", -f64::INFINITY).next_up();
    let mut below = number(schema, "exclusiveMaximum", f64::INFINITY).next_down();
    if super::type_of(schema) == Some("integer") {
        (above, below) = (above.ceil(), below.floor());
    }
    (number(schema, "minimum", least).max(least).max(above), number(schema, "maximum", most).min(most).min(below))
}
