//! A setting in the database's URL lets `jetbox` in exactly where it lets psql in, or is refused with the cause.

use std::path::Path;

use jetbox_testkit::{Database, Postgres, Sandbox};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};

use crate::world::{Ran, bare, run};

/// The certificate and the key.
fn certified(subject: &str, names: &[&str], is_ca: IsCa) -> (String, String) {
    let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(|name| (*name).to_owned()))).unwrap();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.is_ca = is_ca;
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

async fn serve((certificate, key): &(String, String)) -> (Postgres, Database) {
    let postgres = Postgres::start().await;
    let database = postgres.outbox("shop").await;
    postgres.private_file("data/server.crt", certificate);
    postgres.private_file("data/server.key", key);
    database.run("alter system set ssl = on").await;
    database.run("select pg_reload_conf()").await;
    database.wait_for("show ssl", "on").await;
    (postgres, database)
}

/// On a system that trusts `system`.
async fn connect(database: &Database, query: &str, system: &Path) -> Ran {
    let mut command = bare("queue list");
    command.env("DATABASE_URL", format!("{}?{query}", database.url())).env("SSL_CERT_FILE", system);
    run(command).await
}

#[tokio::test]
async fn only_the_named_ca_is_trusted_whatever_the_system_trusts() {
    let (own, files) = (certified("db", &["127.0.0.1"], IsCa::NoCa), Sandbox::new("tls"));
    let (_postgres, database) = serve(&own).await;
    let (right, wrong) = (files.write("right", &own.0), files.write("wrong", certified("other", &[], IsCa::NoCa).0));
    for mode in ["require", "verify-ca", "verify-full"] {
        let query = |roots: &Path| format!("sslmode={mode}&sslrootcert={}", roots.display());
        connect(&database, &query(&right), &wrong).await.says(0, &["no queues"]);
        connect(&database, &query(&wrong), &right)
            .await
            .says(2, &["invalid peer certificate", "name the file of the CA"]);
    }
    connect(&database, "sslrootcert=system", &right).await.says(0, &[]);
    connect(&database, "sslrootcert=system", &wrong).await.says(2, &["invalid peer certificate"]);
    connect(&database, "sslmode=require", &wrong).await.says(0, &[]);
    connect(&database, "sslmode=require&sslrootcert=nowhere", &right).await.says(2, &["cannot use \"nowhere\""]);
    connect(&database, "sslmode=require&channel_binding=require", &right)
        .await
        .says(2, &["channel_binding is not supported"]);
}

#[tokio::test]
async fn a_certificate_as_plain_openssl_makes_it_works_or_says_what_to_do() {
    let (own, files) = (certified("127.0.0.1", &[], IsCa::Ca(BasicConstraints::Unconstrained)), Sandbox::new("tls"));
    let ((_postgres, database), roots) = (serve(&own).await, files.write("own", &own.0));
    let query = |mode| format!("sslmode={mode}&sslrootcert={}", roots.display());
    connect(&database, &query("verify-ca"), &roots).await.says(0, &[]);
    connect(&database, &query("verify-full"), &roots).await.says(2, &["-addext subjectAltName="]);

    // A request that is signed with no extension gives version 1. Newer releases of OpenSSL must be told so.
    let script = "openssl req -new -nodes -newkey rsa:2048 -subj /CN=db -keyout key -out request &&
        { openssl req -x509v1 -in request -key key -out old || openssl x509 -req -in request -signkey key -out old; }";
    let mut openssl = std::process::Command::new("sh");
    openssl.args(["-c", script]).current_dir(files.path());
    run(openssl).await.says(0, &[]);
    let [certificate, key] = ["old", "key"].map(|name| std::fs::read_to_string(files.path().join(name)).unwrap());
    let (_postgres, database) = serve(&(certificate, key)).await;
    connect(&database, "sslmode=require", &roots).await.says(2, &["X.509 version 1; sign it again"]);
}
