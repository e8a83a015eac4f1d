//! The tenant that a message belongs to.

use jetbox_core::Envelope;
use sha2::{Digest, Sha256};

/// A hash of a tenant's name. It is stored with dead letters, so it must be the same in every build.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct TenantKey(pub u64);

/// The default is for a consumer that names no tenant header. All of its messages then have the same key.
#[derive(Default)]
pub(crate) struct Tenant {
    pub key: TenantKey,
    /// The header's value. It is empty for the tenant of all the messages that lack the header.
    pub name: Option<String>,
}

impl Tenant {
    pub fn of(envelope: Option<&Envelope>, header: Option<&str>) -> Self {
        let Some(header) = header else { return Self::default() };
        // Another publisher's value may have a NUL, which PostgreSQL's text cannot hold.
        let name = envelope.and_then(|envelope| envelope.header(header)).unwrap_or_default().replace('\0', "\u{fffd}");
        let key = u64::from_be_bytes(*Sha256::digest(&name).first_chunk().expect("a digest has 32 bytes"));
        Self { key: TenantKey(key), name: Some(name) }
    }
}

impl TenantKey {
    /// What `inbox.parked.failed_handler` has for a dead letter that waits until the handler works for this tenant.
    pub fn scope(self, handler: &str) -> String {
        format!("{handler}/{:016x}", self.0)
    }

    /// The handler's name and the tenant of a [`scope`](Self::scope).
    pub fn of_scope(scope: &str) -> Option<(&str, Self)> {
        let (handler, key) = scope.rsplit_once('/').filter(|(_, key)| key.len() == 16)?;
        Some((handler, Self(u64::from_str_radix(key, 16).ok()?)))
    }
}
