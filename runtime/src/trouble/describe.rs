//! Turns errors into text, and adds a remedy where a library's own message would not help the reader.

/// A remedy applies to an error whose text contains all of the phrases beside it.
const REMEDIES: [(&[&str], &str); 5] = [
    (
        &["prepared statement \"sqlx_", "exist"],
        "the URL leads through a pooler that does not keep prepared statements; give PgBouncer 1.21 or later a \
         max_prepared_statements above 0, or connect directly",
    ),
    (
        &["CaUsedAsEndEntity"],
        "the server shows a CA's certificate as its own; trust that very file, or make it again with \
         -addext basicConstraints=CA:FALSE",
    ),
    (
        &["UnsupportedCertVersion"],
        "the certificate is of X.509 version 1; sign it again with an extension, as with openssl x509 -req -extfile and a \
         file that has subjectAltName=DNS:HOST",
    ),
    (
        &["certificate not valid for name"],
        "a common name does not count; make the certificate with -addext subjectAltName=DNS:HOST, or IP:ADDRESS",
    ),
    (&["invalid peer certificate: UnknownIssuer"], "name the file of the CA that has signed the server's certificate"),
];

/// An error's text, with its remedy if one is known.
pub fn with_remedy(text: String) -> String {
    let fits =
        |(words, remedy): &&(&[&str], &str)| words.iter().all(|word| text.contains(word)) && !text.contains(remedy);
    match REMEDIES.iter().find(fits) {
        Some((_, remedy)) => format!("{text}; {remedy}"),
        None => text,
    }
}

/// An error followed by its chain of causes, without repeating a text that an outer error already includes.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |cause| cause.source()).take(16) {
        // sqlx adds a line number in PostgreSQL's own source, which readers take for a line of their SQL.
        let wrapped = cause.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>().map(AsRef::as_ref);
        let server = cause.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error).or(wrapped);
        let said = server.map_or_else(|| cause.to_string(), |error| error.message().to_owned());
        if !text.contains(&said) {
            text = if text.is_empty() { said } else { format!("{text}: {said}") };
        }
        if server.is_some() {
            break;
        }
    }
    with_remedy(text)
}
