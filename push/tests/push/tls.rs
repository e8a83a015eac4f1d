//! A target behind HTTPS. Trouble with a certificate is an outage, and its files can be changed without a restart.

use std::net::SocketAddr;
use std::sync::Arc;

use jetbox_testkit::Sandbox;
use rcgen::{BasicConstraints, CertificateParams, CertifiedKey, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;

use crate::world::{App, Call, World};

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(socket).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

fn certified(names: &[&str], is_ca: IsCa) -> CertifiedKey<KeyPair> {
    let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(|name| (*name).to_owned()))).unwrap();
    params.is_ca = is_ca;
    let signing_key = KeyPair::generate().unwrap();
    CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key }
}

fn ordinary() -> CertifiedKey<KeyPair> {
    certified(&["127.0.0.1"], IsCa::NoCa)
}

#[allow(deprecated, reason = "ring is the one provider in the build")]
async fn serve(world: &World, own: &CertifiedKey<KeyPair>, client: Option<&CertifiedKey<KeyPair>>) -> (App, String) {
    let mut clients = RootCertStore::empty();
    clients.add_parsable_certificates(client.map(|client| client.cert.der().clone()));
    let verifier =
        WebPkiClientVerifier::builder(clients.into()).build().unwrap_or(WebPkiClientVerifier::no_client_auth());
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config =
        ServerConfig::builder().with_client_cert_verifier(verifier).with_single_cert(vec![own.cert.der().clone()], key);
    let listener = Tls(TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(config.unwrap()).into());
    let app = world.app_on(listener, Call::handle);
    let url = app.url.replace("http:", "https:");
    (app, url)
}

#[tokio::test]
async fn progress_a_certificate_is_trusted_once_the_file_has_it_even_if_openssl_has_marked_it_as_a_cas() {
    let (world, folder) = (World::start().await, Sandbox::new("tls"));
    let own = certified(&["127.0.0.1"], IsCa::Ca(BasicConstraints::Unconstrained));
    let ((app, url), ca) = (serve(&world, &own, None).await, folder.write("ca", ordinary().cert.pem()));
    world.enqueue(1..=1, "n").await;
    let push = world.push(&url, &format!("--attempts 1 --ca {}", ca.display()));
    push.wait_for_log("trust that very file").await;
    assert!(app.calls().is_empty());
    std::fs::write(&ca, ordinary().cert.pem() + &own.cert.pem()).unwrap();
    world.wait_for_each_once_in_order(1).await;
    assert!(app.calls()[0].is_first());
}

#[tokio::test]
async fn a_certificate_with_only_a_common_name_is_refused_with_what_to_do() {
    let (world, folder, own) = (World::start().await, Sandbox::new("tls"), certified(&[], IsCa::NoCa));
    let (app, url) = serve(&world, &own, None).await;
    world.enqueue(1..=1, "n").await;
    world
        .push(&url, &format!("--ca {}", folder.write("ca", own.cert.pem()).display()))
        .wait_for_log("subjectAltName=")
        .await;
    assert!(app.calls().is_empty());
}

#[tokio::test]
async fn progress_a_target_that_wants_a_client_certificate_spends_no_attempt_until_it_gets_the_right_one() {
    let (world, folder, [own, client, stranger]) =
        (World::start().await, Sandbox::new("tls"), [(); 3].map(|()| ordinary()));
    let ((app, url), ca) = (serve(&world, &own, Some(&client)).await, folder.write("ca", own.cert.pem()));
    world.enqueue(1..=1, "n").await;
    let flags = format!("--attempts 1 --ca {}", ca.display());
    let mut push = world.push(&url, &flags);
    world.wait_for_status(1, &["it asks for a client certificate; give --cert and --key"]).await;
    push.terminate().await;

    let write = |one: &CertifiedKey<KeyPair>| folder.write("both", one.cert.pem() + &one.signing_key.serialize_pem());
    let both = write(&stranger).display().to_string();
    let push = world.push(&url, &format!("{flags} --cert {both} --key {both}"));
    push.wait_for_log("has not accepted the certificate").await;
    write(&client);
    world.wait_for_each_once_in_order(1).await;
    assert!(app.calls()[0].is_first());
}
