//! The calls that etcd-client 0.21 lacks: a linearizable member list, the auth status, a token for
//! a channel of our own, a hashed password, and snapshots, reads and watches whose bytes are not copied.

use backup::{AuthState, KeyValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use etcd_client::Channel;
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::{Request, Status};

#[derive(Clone, Message)]
struct MemberListRequest {
    #[prost(bool, tag = "1")]
    linearizable: bool,
}

#[derive(Clone, Message)]
pub struct MemberListResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
}

#[derive(Clone, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(Clone, Message)]
struct AuthStatusResponse {
    #[prost(bool, tag = "2")]
    enabled: bool,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

#[derive(Clone, Message)]
pub struct RangeRequest {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, Message)]
struct WatchRequest {
    #[prost(message, required, tag = "1")]
    create: WatchCreateRequest,
}

#[derive(Clone, Message)]
struct WatchCreateRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Clone, Message)]
pub struct WatchResponse {
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(int64, tag = "5")]
    pub compact_revision: i64,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
    /// The next response goes on with this one's last revision.
    #[prost(bool, tag = "7")]
    pub fragment: bool,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Clone, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
struct AuthenticateRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    password: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    token: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
struct ChangePasswordRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    hashed_password: String,
}

#[derive(Clone, Message)]
pub struct SnapshotResponse {
    #[prost(bytes = "bytes", tag = "3")]
    pub blob: Bytes,
}

pub type Snapshot = tonic::Streaming<SnapshotResponse>;

pub async fn linearizable_members(channel: Channel) -> Result<MemberListResponse, Status> {
    call(
        channel,
        "/etcdserverpb.Cluster/MemberList",
        MemberListRequest { linearizable: true },
    )
    .await
}

pub async fn auth_enabled(channel: Channel) -> Result<bool, Status> {
    Ok(auth_state(channel).await?.enabled)
}

/// It goes through the raft log.
pub async fn auth_state(channel: Channel) -> Result<AuthState, Status> {
    let response = call(channel, "/etcdserverpb.Auth/AuthStatus", ()).await?;
    let AuthStatusResponse { enabled, revision } = response;
    Ok(AuthState { enabled, revision })
}

pub async fn range(channel: Channel, request: RangeRequest) -> Result<RangeResponse, Status> {
    call(channel, "/etcdserverpb.KV/Range", request).await
}

/// Of all keys. `largest` is the size of the largest response that is taken.
pub async fn watch(
    channel: Channel,
    start_revision: i64,
    fragment: bool,
    largest: usize,
) -> Result<tonic::Streaming<WatchResponse>, Status> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(largest);
    grpc.ready().await.map_err(Status::from_error)?;
    let create = WatchCreateRequest {
        key: vec![0],
        range_end: vec![0],
        start_revision,
        fragment,
    };
    let requests = stream::iter([WatchRequest { create }]).chain(stream::pending());
    let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
    let codec = tonic_prost::ProstCodec::default();
    let response = grpc.streaming(Request::new(requests), path, codec).await?;
    Ok(response.into_inner())
}

pub async fn authenticate(channel: Channel, name: &str, password: &str) -> Result<String, Status> {
    let request = AuthenticateRequest {
        name: name.to_owned(),
        password: password.to_owned(),
    };
    let response: AuthenticateResponse =
        call(channel, "/etcdserverpb.Auth/Authenticate", request).await?;
    Ok(response.token)
}

/// Only this call takes a hash. UserAdd replaces one with that of the password beside it, even an empty one.
pub async fn set_password_hash(
    channel: Channel,
    name: &str,
    password_hash: &[u8],
) -> Result<(), Status> {
    let request = ChangePasswordRequest {
        name: name.to_owned(),
        hashed_password: BASE64_STANDARD.encode(password_hash),
    };
    call(channel, "/etcdserverpb.Auth/UserChangePassword", request).await
}

pub async fn snapshot(channel: Channel) -> Result<Snapshot, Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(Status::from_error)?;
    let path = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
    let codec = tonic_prost::ProstCodec::default();
    let response = grpc.server_streaming(Request::new(()), path, codec).await?;
    Ok(response.into_inner())
}

async fn call<In, Out>(channel: Channel, path: &'static str, request: In) -> Result<Out, Status>
where
    In: Message + 'static,
    Out: Message + Default + 'static,
{
    let mut grpc = Grpc::new(channel).max_decoding_message_size(64 << 20);
    grpc.ready().await.map_err(Status::from_error)?;
    let codec = tonic_prost::ProstCodec::default();
    Ok(grpc
        .unary(
            Request::new(request),
            PathAndQuery::from_static(path),
            codec,
        )
        .await?
        .into_inner())
}
