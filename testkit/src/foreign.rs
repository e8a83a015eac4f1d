//! Another team's stream and its publisher. It speaks NATS's protocol itself, because client libraries refuse to send
//! some of the subjects and headers that the server takes.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{Nats, in_time};

/// The stream `ORDERS`, with the subjects `orders.>`. Each call opens a connection, so the server may restart between two.
#[derive(Debug, Clone, Copy)]
pub struct ForeignStream {
    port: u16,
}

impl ForeignStream {
    /// Makes the stream. `settings` is a JSON object that adds to its configuration.
    pub async fn create(nats: &Nats, settings: Value) -> Self {
        let (stream, mut config) = (Self { port: nats.port() }, json!({ "name": "ORDERS", "subjects": ["orders.>"] }));
        config.as_object_mut().unwrap().extend(settings.as_object().cloned().unwrap_or_default());
        stream.call("STREAM.CREATE", config).await;
        stream
    }

    /// A call to JetStream's API about the stream, such as `STREAM.PURGE`.
    pub async fn call(self, api: &str, request: Value) -> Value {
        let body = if request.is_null() { String::new() } else { request.to_string() };
        self.request(format!("$JS.API.{api}.ORDERS").as_bytes(), b"", body.as_bytes()).await
    }

    /// Publishes each number as the body of a message on `subject`, with the key `k<number modulo 3>` in `Order-Id`.
    pub async fn publish(self, subject: &str, numbers: impl IntoIterator<Item = i32>) {
        for number in numbers {
            let headers = format!("NATS/1.0\r\nOrder-Id: k{}\r\n\r\n", number % 3);
            self.request(subject.as_bytes(), headers.as_bytes(), number.to_string().as_bytes()).await;
        }
    }

    /// Publishes one message. Each of `headers` is a whole line.
    pub async fn send(self, subject: impl AsRef<[u8]>, headers: &[&[u8]], body: impl AsRef<[u8]>) {
        let block = [b"NATS/1.0\r\n", &headers.join(&b"\r\n"[..])[..], b"\r\n\r\n"].concat();
        self.request(subject.as_ref(), if headers.is_empty() { b"" } else { &block }, body.as_ref()).await;
    }

    /// Sends any bytes, and returns JetStream's answer, which must be no error.
    pub async fn request(self, subject: &[u8], headers: &[u8], body: &[u8]) -> Value {
        let size = headers.len() + body.len();
        let (verb, sizes) = match headers.len() {
            0 => ("PUB", size.to_string()),
            length => ("HPUB", format!("{length} {size}")),
        };
        let start = format!("CONNECT {{\"headers\":true,\"verbose\":false}}\r\nSUB answer 1\r\n{verb} ");
        let all =
            [start.as_bytes(), subject, format!(" answer {sizes}\r\n").as_bytes(), headers, body, b"\r\n"].concat();
        let exchange = async {
            let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await?);
            socket.write_all(&all).await?;
            let mut line = String::new();
            while !line.starts_with("MSG") {
                line.clear();
                assert!(socket.read_line(&mut line).await? > 0 && !line.starts_with("-ERR"), "NATS said {line:?}");
            }
            let mut answer = vec![0; line.split_whitespace().last().unwrap().parse().unwrap()];
            socket.read_exact(&mut answer).await.map(|_| answer)
        };
        let answer: Value = serde_json::from_slice(&in_time(exchange).await.unwrap()).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }
}
