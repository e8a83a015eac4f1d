//! What this service tells others. The order's id travels in the envelope, so no payload repeats it.

use jetbox_core::Event;
use serde::Serialize;

/// Chosen fields: what was true at the moment of payment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OrderPaid<'a> {
    pub customer_id: &'a str,
    pub amount: i64,
}

impl Event for OrderPaid<'_> {
    const TYPE: &'static str = "OrderPaid";
    const AGGREGATE: &'static str = "Order";
}

/// Ids only: a consumer undoes whatever it did for the order.
#[derive(Serialize)]
pub struct OrderRefunded {}

impl Event for OrderRefunded {
    const TYPE: &str = "OrderRefunded";
    const AGGREGATE: &str = "Order";
}
