//! One handler for an enum of events, or for any, with the application's state.

use jetbox_consumer::{AnyEvent, Event, Events, Failure, Handler, Message, Transaction, Variants, WithState};
use jetbox_testkit::message;

use crate::world::{Counted, Log, World, apply, points, record};

#[derive(serde::Deserialize)]
struct UndoneV1(i32);

#[derive(Debug, serde::Deserialize)]
struct Undone(i32);

impl Event for UndoneV1 {
    const TYPE: &str = "Undone";
    const AGGREGATE: &str = "Order";
}

impl Event for Undone {
    const TYPE: &str = "Undone";
    const VERSION: i32 = 2;
    const AGGREGATE: &str = "Order";
}

#[derive(Debug)]
enum Change {
    Counted(Counted),
    Undone(Undone),
}

impl Events for Change {
    fn variants() -> Variants<Self> {
        Variants::of(Self::Counted).or(Self::Undone)
    }
}

async fn note_changes(seen: Log<i32>, _: Transaction, batch: Vec<Message<Change>>) -> Result<(), Failure> {
    batch.iter().for_each(|message| match message.event {
        Change::Counted(Counted(number)) => seen.push(number),
        Change::Undone(Undone(number)) => seen.push(-number),
    });
    Ok(())
}

#[tokio::test]
async fn an_enums_handler_gets_each_of_its_types_and_their_upgrades_in_order() {
    let (world, seen) = (World::start().await, Log::new());
    world.enqueue_as("(array['Counted', 'Undone'])[n % 2 + 1]", 1, 1..=4, "1").await;
    world.enqueue_as("'Undone'", 2, 5..=5, "1").await;
    world.enqueue_as("'Undone'", 3, 6..=6, "1").await;
    let handler = WithState::new(seen.clone()).batch_ack_after_commit(10, note_changes);
    let consumer = points().handler(handler).upgrade(|old: UndoneV1| Undone(old.0 * 100));
    assert_eq!(consumer.contract().events.len(), 3);
    let _consumer = world.run(consumer);
    world.wait_for("processed 5, retrying 1").await;
    assert_eq!(seen.all(), [-100, 2, -300, 4, -5]);
}

#[tokio::test]
async fn a_handler_of_any_event_gets_what_has_no_other_and_is_not_ignored() {
    let (world, seen) = (World::start().await, Log::new());
    world.enqueue_as("(array['Counted', 'Viewed', 'Unheard'])[n]", 1, 1..=3, "1").await;
    world.enqueue_as("(array['Unheard', 'Counted'])[n - 3]", 9, 4..=5, "1").await;
    let any = async |seen: Log<String>, mut tx: Transaction, message: Message<AnyEvent>| {
        seen.push(format!("{} v{}", message.envelope.event_type, message.envelope.event_version));
        record(&mut tx, &message).await
    };
    let consumer = points().handler(WithState::new(seen.clone()).ack_after_commit(any)).on(apply).ignore("Viewed");
    assert!(consumer.contract().takes_other_types);
    let _consumer = world.run(consumer);
    // A new version of a type that has a handler waits for one that knows it.
    world.wait_for_each("m1 processed, m2 ignored, m3 processed, m4 processed, m5 retrying").await;
    assert_eq!((seen.all(), world.effects().await), (vec!["Unheard v1".into(), "Unheard v9".into()], "1 3 4".into()));

    let any = || Handler::ack_after_call(async |_: Message<AnyEvent>| Ok(()));
    for (consumer, why) in [
        (points().handler(any()).handler(any()), "AnyEvent has two handlers"),
        (points().handler(any()).ignore_other_types(), "cannot both"),
        (points().on(apply).on(async |_, _: Message<Change>| Ok(())), "Counted v1 has two handlers"),
    ] {
        assert!(world.run(consumer).error().await.contains(why));
    }
}

#[test]
fn a_unit_test_can_build_a_message_of_any_kind() {
    let [one, other] = [1, 2].map(|number| Message::new("ord-1", Counted(number)));
    assert_eq!((&*one.envelope.aggregate_id, &*one.envelope.event_type, one.attempt), ("ord-1", "Counted", 1));
    assert_ne!(one.idempotency_key(), other.idempotency_key());
    let change = Message::<Change>::from_envelope(message::<Undone>("ord-1", 7)).unwrap();
    assert!(matches!(change.event, Change::Undone(Undone(7))));
    let refusal = Message::<Change>::from_envelope(message::<UndoneV1>("ord-1", 7)).unwrap_err();
    assert_eq!(refusal.to_string(), "the handler does not take Undone v1");
}
