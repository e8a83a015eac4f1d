//! TLS that behaves as in psql and curl: only the named certificates are trusted, and a server's own certificate may be
//! one of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Which servers a client trusts, and which certificate it presents.
#[derive(Debug, Clone, PartialEq)]
pub struct Tls {
    /// A PEM file, or `None` for the system's certificates.
    pub roots: Option<PathBuf>,
    pub checks_name: bool,
    /// The files of a certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(format!("cannot use {path:?}: it holds no certificate in PEM")),
        all => all.map_err(|error| format!("cannot use {path:?}: {error}")),
    }
}

impl Tls {
    /// Reads the files again at each call, so that certificates can be renewed without a restart.
    pub fn config(&self) -> Result<ClientConfig, String> {
        let trusted = match &self.roots {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(trusted.iter().cloned()).0 == 0 {
            return Err(match &self.roots {
                Some(path) => format!("cannot use {path:?}: none of its certificates can be read"),
                None => "this system trusts no certificate; install ca-certificates, or name a file of your own".into(),
            });
        }
        #[allow(deprecated, reason = "the clients of both servers use ring too")]
        let provider = rustls::crypto::ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, trusted, checks_name: self.checks_name, algorithms });
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder =
            builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
        let Some((certificate, key_file)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key_file)
            .map_err(|error| format!("cannot use {key_file:?} as a key in PEM with no passphrase: {error}"))?;
        builder
            .with_client_auth_cert(certificates(certificate)?, key)
            .map_err(|error| format!("cannot use {certificate:?} with {key_file:?}: {error}"))
    }
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all) {
            // `openssl req -x509` marks a server's own certificate as a CA's, which rustls refuses. Accept it if it is
            // trusted itself. rustls has checked its dates before it raises this error.
            Err(error) if error.to_string().contains("CaUsedAsEndEntity") && self.trusted.contains(shown) => {}
            signed => signed?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
