//! The content type of a binary payload. It is for Jetbox's own crates, and is no public interface.

/// The type of a JSON payload.
pub const JSON: &str = "application/json";
/// The type of bytes about which nothing is known.
pub const UNKNOWN: &str = "application/octet-stream";

/// `type/subtype` in lower case, without the parameters.
fn essence(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether it is `application/json` or ends in `+json`, in any letter case and with any parameters.
pub fn is_json(content_type: &str) -> bool {
    let essence = essence(content_type);
    essence == JSON || essence.ends_with("+json")
}

/// Whether a decoder for the type `read` may be given bytes of the type `written`.
pub fn fits(written: &str, read: &str) -> bool {
    // Many types began with `x-`, and are still written both ways.
    let [written, read] = [written, read].map(|one| essence(one).replace("/x-", "/"));
    written == read || written == UNKNOWN || read == UNKNOWN
}

/// Whether it is `type/subtype`, with any `; name=value` after it, in at most 255 ASCII characters. `outbox.add_typed`
/// has the same rules.
pub fn is_valid(content_type: &str) -> bool {
    let parameters = after_name(content_type).and_then(|rest| after_name(rest.strip_prefix('/')?));
    content_type.len() <= 255
        && content_type.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && std::iter::successors(parameters, |rest| after_parameter(rest)).any(str::is_empty)
}

/// What follows the name at the start of the text, if there is one.
fn after_name(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(|first: char| first.is_ascii_alphanumeric())?;
    Some(rest.trim_start_matches(|one: char| one.is_ascii_alphanumeric() || "!#$&^_.+-".contains(one)))
}

/// What follows the `; name=value`, or the lone semicolon, at the start of the text.
fn after_parameter(text: &str) -> Option<&str> {
    let text = text.trim_start().strip_prefix(';')?.trim_start();
    let Some(value) = after_name(text).and_then(|rest| rest.strip_prefix('=')) else { return Some(text) };
    match value.strip_prefix('"') {
        Some(quoted) => Some(quoted.split_once('"')?.1),
        None => Some(value.trim_start_matches(|one| !" \";".contains(one))).filter(|rest| rest.len() < value.len()),
    }
}
