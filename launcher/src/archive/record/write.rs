//! Stores each segment, however long the store takes to come back.

use anyhow::Result;
use backup::{Segment, SegmentName, Store};
use jiff::Timestamp;
use membership::ClusterId;
use tokio::sync::mpsc::Receiver;

use super::{Part, Recorder};
use crate::sync::lock;

pub struct Ended {
    pub segment: Segment,
    pub time: Timestamp,
    pub is_current: bool,
}

pub async fn run(recorder: &Recorder, cluster: ClusterId, mut segments: Receiver<Ended>) {
    let mut open: Option<Store> = None;
    let (mut last, mut heartbeat): (Option<SegmentName>, Option<SegmentName>) = (None, None);
    while let Some(Ended {
        segment,
        time,
        is_current,
    }) = segments.recv().await
    {
        let is_outdated = |it: &mut Store| !it.has_key_of(&recorder.options.store);
        let has_new_key = open.take_if(is_outdated).is_some();
        let put = async || -> Result<SegmentName> {
            let store = open.take().map_or_else(|| recorder.store(), Ok)?;
            let name = store
                .put_segment(cluster, &segment, time, is_current)
                .await?;
            open = Some(store);
            Ok(name)
        };
        let name = recorder.persist(Part::Write, put).await;
        let spent = heartbeat.take().filter(|_| is_current && !has_new_key);
        {
            let mut state = lock(&recorder.state);
            if has_new_key {
                (state.fresh, state.is_whole, last) = (Vec::new(), false, None);
            }
            state.fresh.push(name);
            if let Some(timeline) = &mut state.timeline {
                timeline.add(name);
                spent.inspect(|spent| timeline.remove(*spent));
            }
        }
        // The first of a run also says when that run began.
        let goes_on = last
            .replace(name)
            .is_some_and(|last| last.end == name.start);
        heartbeat = Some(name).filter(|_| goes_on && name.is_empty());
        if !goes_on {
            recorder.look_at_bases.notify_one();
        }
        // One that cannot be deleted does no harm.
        if let Some((store, spent)) = open.as_ref().zip(spent) {
            let _ = store.delete_segments(cluster, &[spent]).await;
        }
    }
}
