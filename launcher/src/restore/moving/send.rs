//! Sends the source's snapshot to the seed. Under a fence it then vouches for it until the switch.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backup::BadSource;
use futures::StreamExt;
use membership::alarms::{Alarm, Call};
use membership::fence::{Breach, Fenced, SourceState};
use membership::{MemberId, Rules};
use ring::rand::SystemRandom;
use tokio::time::{sleep, timeout};
use transport::log::Repeats;

use super::{FRESH, Options, PATIENCE, check, read};
use crate::archive::source::{Search, Source};
use crate::etcd::api::set_alarm;
use crate::restore::seed::{MOST_UPLOADS, Payload, Seed, SeedOptions, Sent};

const BETWEEN_VOUCHES: Duration = Duration::from_millis(200);
/// The source's clients do not wait longer for a seed or a controller that is away.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// A pod is given 15 s to stop.
const LIFT_DEADLINE: Duration = Duration::from_secs(10);

pub struct Mover<'a> {
    options: &'a Options,
    search: &'a Search<'a>,
    seed: &'a SeedOptions,
    order: &'a str,
    source: Option<Source>,
    /// The fence that this pod may have raised, and whether its snapshot goes out whole. That is
    /// settled once, since an upload can go on in the background.
    attempt: Option<(Alarm, Arc<OnceLock<bool>>)>,
}

enum Turn {
    Done,
    Again,
    Waits(anyhow::Error),
    BrokeOff(anyhow::Error),
}

impl<'a> Mover<'a> {
    pub fn new(
        options: &'a Options,
        search: &'a Search<'a>,
        seed: &'a SeedOptions,
        order: &'a str,
    ) -> Self {
        Mover {
            options,
            search,
            seed,
            order,
            source: None,
            attempt: None,
        }
    }

    pub async fn run(&mut self) -> Result<String> {
        let (mut repeats, mut uploads, mut moved) = (Repeats::new(), 0, Instant::now());
        loop {
            let cause = match self.turn().await? {
                Turn::Done => {
                    return Ok(serde_json::json!({"deliveredTo": self.seed.to}).to_string());
                }
                Turn::Again => {
                    moved = Instant::now();
                    continue;
                }
                Turn::Waits(cause) => cause,
                Turn::BrokeOff(cause) => {
                    (uploads, moved, self.source) = (uploads + 1, Instant::now(), None);
                    ensure!(
                        uploads < MOST_UPLOADS,
                        "{MOST_UPLOADS} attempts broke off: {cause:#}"
                    );
                    self.give_up_attempt().await;
                    sleep(Duration::from_secs(1)).await;
                    cause
                }
            };
            let cause = format!("{cause:#}");
            ensure!(
                moved.elapsed() < LONGEST_WAIT,
                "gave up after {LONGEST_WAIT:?}: {cause}"
            );
            if repeats.admit(&cause) {
                tracing::info!(cause, "waiting");
            }
            sleep(BETWEEN_VOUCHES).await;
        }
    }

    async fn turn(&mut self) -> Result<Turn> {
        let seed = match Seed::find(self.seed).await {
            Ok(seed) => seed,
            Err(cause) => return Ok(Turn::Waits(cause)),
        };
        let Some(order) = seed.order(self.order) else {
            return Ok(Turn::Waits(anyhow!(
                "the seed's roster does not have the order"
            )));
        };
        let is_prepared = seed.prepared() == Some(self.order);
        if order.switched || (is_prepared && self.options.fence.is_none()) {
            return Ok(Turn::Done);
        }
        let source = match self.source.take() {
            Some(source) => source,
            None => check::find(self.search).await?,
        };
        let turn = match (seed.report.details.fenced, seed.prepared()) {
            (Some(fenced), _) if is_prepared => match self.vouch(&source, &seed, fenced).await {
                Err(error) if !error.is::<Breach>() => return Ok(Turn::Waits(error)),
                outcome => {
                    outcome.map(|()| Turn::Waits(anyhow!("the controller has not switched")))
                }
            },
            (_, Some(_)) => Ok(Turn::Waits(anyhow!(
                "the seed has the data of another order"
            ))),
            (_, None) if seed.report.details.is_preparing => Ok(Turn::Waits(anyhow!(
                "the seed is at work on an earlier delivery"
            ))),
            (_, None) => self.send(&source, &seed).await,
        };
        self.source = Some(source);
        match turn {
            Err(error) if error.is::<BadSource>() => Ok(Turn::BrokeOff(error)),
            turn => turn,
        }
    }

    async fn send(&mut self, source: &Source, seed: &Seed) -> Result<Turn> {
        let request = self.options.fence.as_deref();
        // It may have gone away since it was found.
        source.session.get(b"\0").await.context(BadSource)?;
        check::fits(source, seed, request).await?;
        let (ending, mut fenced) = (Arc::new(OnceLock::new()), None);
        if let Some(request) = request {
            let random = ring::rand::generate(&SystemRandom::new()).ok();
            let number = u16::from_le_bytes(random.context("no random numbers")?.expose());
            let fence = Alarm::fence(request, number.max(1));
            self.attempt = Some((fence, ending.clone()));
            (set_alarm(&source.session.client, Call::Raise(fence)).await).context(BadSource)?;
            let (_, revision, auth_revision) = read(source).await.context(BadSource)?;
            tracing::info!(fence = %fence.member, revision, "fenced the source");
            fenced = Some(Fenced {
                fence: fence.member,
                revision,
                auth_revision,
            });
        }
        let mut length = 0;
        let snapshot = source.snapshot(PATIENCE).map(move |chunk| {
            let chunk = chunk.context(BadSource)?;
            // etcd sends whole pages, and then their hash. The seed takes nothing without that.
            length += chunk.len();
            if length % 512 == 32 {
                ensure!(*ending.get_or_init(|| true), "the attempt was given up");
            }
            Ok(chunk)
        });
        let mut origin = format!("cluster {} at {}", source.cluster, source.endpoint);
        origin.extend(fenced.map(|it| format!(", revision {}", it.revision)));
        let payload = Payload {
            order: self.order,
            origin: &origin,
            fenced,
            timeout: self.options.timeout,
        };
        Ok(match seed.upload(&payload, snapshot).await? {
            Sent::Prepared => Turn::Again,
            Sent::Busy => Turn::BrokeOff(anyhow!("the seed is busy with another delivery")),
            Sent::Lost(cause) => Turn::BrokeOff(cause),
        })
    }

    async fn vouch(&self, source: &Source, seed: &Seed, then: Fenced) -> Result<()> {
        let (request, begun) = (
            self.options.fence.as_deref().unwrap_or_default(),
            Instant::now(),
        );
        let (alarms, revision, auth_revision) = read(source).await.context("the source")?;
        let now = SourceState {
            alarms: &alarms,
            revision,
            auth_revision,
        };
        if let Err(breach) = Rules::STRICT.vouch(request, then, &now) {
            // The word for no fence ends the last one at once.
            seed.vouch(MemberId(0)).await.ok();
            return Err(breach.into());
        }
        if begun.elapsed() > FRESH {
            bail!("the source is slow to answer");
        }
        seed.vouch(then.fence).await
    }

    /// Lets the source take writes again at once, if that is safe. Otherwise the controller decides.
    pub async fn give_up_attempt(&mut self) {
        let Some((fence, ending)) = self.attempt.take() else {
            return;
        };
        if Rules::STRICT.lifts_own_fence(*ending.get_or_init(|| false)) {
            let lift = async {
                let source = self.search.find(&[]).await?;
                set_alarm(&source.session.client, Call::Disarm(fence)).await
            };
            match timeout(LIFT_DEADLINE, lift)
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(()) => tracing::info!(fence = %fence.member, "lifted the fence"),
                Err(cause) => {
                    tracing::warn!(cause = format!("{cause:#}"), "did not lift the fence")
                }
            }
        }
    }
}
