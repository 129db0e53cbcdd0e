//! Writes the roster's ConfigMap, which also holds the pods' addresses and the list of users.

use membership::Roster;
use membership::users::{self, Users};

use crate::observed::Observed;
use crate::render;
use crate::runtime::{Outcome, Scope};

pub async fn write(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    roster: &Roster,
    out: &mut Outcome,
) -> bool {
    write_text(scope, cluster, &roster.render(), out).await
}

/// Leaves the roster's text as it is.
pub async fn publish_addresses(scope: Scope<'_>, cluster: &mut Observed<'_>, out: &mut Outcome) {
    if let Some(text) = cluster
        .view
        .roster_file(render::ROSTER_KEY)
        .map(str::to_owned)
    {
        write_text(scope, cluster, &text, out).await;
    }
}

async fn write_text(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    text: &str,
    out: &mut Outcome,
) -> bool {
    let mut desired = render::roster(scope.names, text, &cluster.view.hints().render());
    // An empty list has the steward delete the users that a backup brings back.
    let has_none = !(scope.cache.users).names(&scope.names.namespace, &scope.names.cluster);
    let listed = cluster.view.roster_file(users::FILE).map(String::from);
    if let Some(list) = listed.or_else(|| has_none.then(|| Users::default().render())) {
        desired["data"][users::FILE] = list.into();
    }
    let (live, owner) = (cluster.view.roster_map(), cluster.owner());
    let written = scope
        .calls
        .ensure(&scope.cache.config_maps, live, desired, owner.as_ref());
    let written = out.check(written.await);
    written
        .map(|map| cluster.view.set_roster_map(map))
        .is_some()
}
