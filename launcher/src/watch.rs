//! Tells the controller when the report has changed, so that it need not poll a cluster at rest.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use membership::{MemberList, Report};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use crate::local::Local;

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
/// The controller may have vanished without a word.
const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
pub struct Known {
    digest: String,
}

/// The answer is empty, and ends once the digest is another.
pub async fn route(State(local): State<Arc<Local>>, Query(known): Query<Known>) -> Body {
    let change = async move {
        loop {
            sleep(BETWEEN_LOOKS).await;
            let health = local.recent_health().await;
            if digest(local.report_of(&health), health.list.as_ref()) != known.digest {
                return;
            }
        }
    };
    Body::from_stream(futures::stream::once(async {
        let _ = timeout(LONGEST, change).await;
        Ok::<_, Infallible>("")
    }))
}

/// Every field counts, but for the figures that move with each write.
pub fn digest(mut report: Report, list: Option<&MemberList>) -> String {
    let details = &mut report.details;
    (details.revision, details.data_bytes) = (None, 0);
    if let Some(store) = &mut details.store {
        (store.size, store.in_use, store.disk_free) = (0, 0, 0);
    }
    transport::digest(serde_json::json!([report, list]).to_string().as_bytes())
}
