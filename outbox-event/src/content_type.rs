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
