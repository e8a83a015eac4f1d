//! An application behind `jetbox-push`. It uses nothing of Jetbox but one SQL call, as one in any language would.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use jetbox_testkit::Database;
use serde_json::Value;
use sqlx::PgPool;

/// For this customer's orders, the warehouse is busy at first.
pub const BUSY: &str = "cus-busy";

/// Returns the URL that takes the messages.
pub(crate) async fn serve(database: &Database) -> String {
    database.run("create table parcels (order_id text not null)").await;
    crate::serve(Router::new().route("/", routing::post(pack)).with_state(database.pool().clone())).await
}

async fn pack(
    State(pool): State<PgPool>,
    headers: HeaderMap,
    Json(paid): Json<Value>,
) -> Result<StatusCode, (StatusCode, String)> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if paid["payload"]["customerId"] == BUSY && header("Jetbox-Attempt") == Some("1") {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "no packer is free".into()));
    }
    let transaction = async {
        let mut tx = pool.begin().await?;
        let claim = sqlx::query_scalar("select inbox.claim_delivery($1, $2)").bind(header("Jetbox-Delivery"));
        if claim.bind(paid["messageId"].as_str()).fetch_one(&mut *tx).await? {
            sqlx::query("insert into parcels values ($1)").bind(paid["aggregateId"].as_str()).execute(&mut *tx).await?;
        }
        tx.commit().await
    };
    transaction.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(StatusCode::NO_CONTENT)
}
