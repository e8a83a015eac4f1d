//! Reads Protobuf with prost, from a queue or from a stream that Jetbox does not feed. The libraries' shared suite runs
//! it beside their workers, and conformance/README.md says what it does.

use clap::Parser;
use jetbox_consumer::{Binary, BinaryEvent, Consumer, Failure, Message, Outgoing, Start, Transaction};
use jetbox_runtime::program::{self, BrokerFlags, DatabaseFlags};
use prost::Message as _;

#[derive(Parser)]
struct Flags {
    #[arg(value_parser = ["consume"])]
    command: String,
    #[arg(long)]
    queue: String,
    #[arg(long)]
    stream: Option<String>,
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,
}

/// `google.protobuf.Any`
#[derive(prost::Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

struct Packed<const OF_STREAM: bool>(Any);

impl<const OF_STREAM: bool> BinaryEvent for Packed<OF_STREAM> {
    const TYPE: &str = if OF_STREAM { "*.*.packed" } else { "Packed" };
    const AGGREGATE: &str = "Counter";
    const CONTENT_TYPE: &str = "application/protobuf";

    fn to_bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        Ok(Self(Any::decode(bytes)?))
    }
}

async fn unpack<const OF_STREAM: bool>(
    queue: String,
    mut tx: Transaction,
    message: Message<Binary<Packed<OF_STREAM>>>,
) -> Result<(), Failure> {
    let Binary(Packed(Any { type_url, value })) = message.event;
    let (id, bytes) = (&message.envelope.aggregate_id, [type_url.into_bytes(), value].concat());
    tx.enqueue(Outgoing::of_bytes(&queue, "Unpacked", "Counter", id, "application/vnd.unpacked", bytes)).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Flags { queue, stream, database, broker, .. } = Flags::parse();
    let consumer = match stream {
        Some(stream) => Consumer::of_stream("counter", &stream, Start::Beginning)
            .subject(format!("{stream}.eu.*"))
            .key_header("Key")
            .on(move |tx, message| unpack::<true>(queue.clone(), tx, message)),
        None => Consumer::new("counter", &queue, Start::Beginning)
            .ignore("Unpacked")
            .on(move |tx, message| unpack::<false>(queue.clone(), tx, message)),
    };
    let shutdown = program::shutdown_on_signal()?;
    Ok(consumer.run(database.lazy_pool()?, broker.broker()?, shutdown.cancelled()).await?)
}
