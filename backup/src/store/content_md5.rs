//! Adds `Content-MD5` to uploads. A bucket with Object Lock refuses one without a checksum, and this
//! is the only kind that all of S3's imitations take. The client can send only the newer kinds.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use md5::{Digest, Md5};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub struct Connector;

#[derive(Debug)]
struct Service(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let plain = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service(plain)))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.method() == "PUT" && !request.body().is_empty() {
            let (mut body, mut hash) = (request.body().clone(), Md5::new());
            while let Some(frame) = body.frame().await {
                frame?.data_ref().inspect(|bytes| hash.update(bytes));
            }
            let value = (BASE64_STANDARD.encode(hash.finalize()).try_into())
                .map_err(|error| HttpError::new(HttpErrorKind::Request, error))?;
            request.headers_mut().insert("content-md5", value);
        }
        self.0.execute(request).await
    }
}
