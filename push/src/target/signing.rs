//! Signatures as Standard Webhooks specifies them, one for each secret, so that a secret can be replaced with no gap.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

const BETWEEN_READS: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 4096;
/// The specification's least.
const SHORTEST_SECRET: usize = 24;

type Key = Hmac<Sha256>;

pub struct Signer {
    path: PathBuf,
    /// And when the file was last read.
    keys: Mutex<(Vec<Key>, Instant)>,
}

impl Signer {
    pub fn new(path: &Path) -> Result<Self, String> {
        Ok(Self { path: path.to_owned(), keys: Mutex::new((read(path)?, Instant::now())) })
    }

    pub fn headers(&self, idempotency_key: &str, body: &[u8]) -> [(&'static str, String); 3] {
        // The id may have no dot, which separates the parts that are signed.
        let id = format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(idempotency_key)[..18]));
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        let sign = |key: Key| {
            let signature = key.chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
            format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
        };
        let signatures = Vec::from_iter(self.keys().into_iter().map(sign)).join(" ");
        [("webhook-id", id), ("webhook-timestamp", timestamp), ("webhook-signature", signatures)]
    }

    fn keys(&self) -> Vec<Key> {
        let (keys, read_at) = &mut *self.keys.lock().unwrap();
        if read_at.elapsed() > BETWEEN_READS {
            *read_at = Instant::now();
            match read(&self.path) {
                Ok(new) => *keys = new,
                Err(error) => tracing::warn!(error, "signing with the secrets that were read before"),
            }
        }
        keys.clone()
    }
}

/// No error repeats a secret.
fn read(path: &Path) -> Result<Vec<Key>, String> {
    let unusable = |why: &dyn std::fmt::Display| format!("cannot use --webhook-secret-file {path:?}: {why}");
    let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(MOST_BYTES)));
    let text = text.map_err(|error| unusable(&error))?;
    let key = |(number, secret): (u32, &str)| {
        let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
        let key =
            bytes.filter(|bytes| bytes.len() >= SHORTEST_SECRET).and_then(|bytes| Key::new_from_slice(&bytes).ok());
        key.ok_or_else(|| {
            unusable(&format!(
                "secret number {number} is not whsec_ and then {SHORTEST_SECRET} bytes or more in base64; make one with: \
                 echo whsec_$(openssl rand -base64 32)"
            ))
        })
    };
    let keys: Vec<_> =
        (1..).zip(text.trim_start_matches('\u{feff}').split_whitespace()).map(key).collect::<Result<_, _>>()?;
    if keys.is_empty() { Err(unusable(&"it holds no secret")) } else { Ok(keys) }
}
