//! A store's error in one line. A server's answer is cut down to its code and message, because
//! the rest can echo the request, with its session token or signature.

use std::error::Error as _;

use anyhow::anyhow;
use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};

fn causes(error: &Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

fn http_kind(error: &Error) -> Option<HttpErrorKind> {
    causes(error).find_map(|cause| cause.downcast_ref().map(HttpError::kind))
}

pub fn is_interrupted(error: &Error) -> bool {
    http_kind(error) == Some(HttpErrorKind::Interrupted)
}

pub fn explain(error: Error) -> anyhow::Error {
    let root = (causes(&error).last()).map_or_else(|| error.to_string(), ToString::to_string);
    let server = origin(&error.to_string()).map_or(String::new(), |it| format!(" (asking {it})"));
    if let Some(fault) = transport::certificate_fault(&error) {
        return anyhow!("cannot connect to the store: {fault}{server}");
    }
    match (http_kind(&error), root.split_once("status code: ")) {
        (Some(HttpErrorKind::Timeout), _) => anyhow!("the store did not answer in time{server}"),
        (Some(HttpErrorKind::Connect), _) => anyhow!("cannot connect to the store: {root}{server}"),
        (Some(_), _) => anyhow!("the connection to the store failed: {root}{server}"),
        (None, Some((_, answer))) => anyhow!("the store answered {}{server}", condense(answer)),
        (None, None) => anyhow!(condense(&root)),
    }
}

/// The request that failed may have been one for credentials, to quite another server.
fn origin(error: &str) -> Option<String> {
    let (_, request) = error.rsplit_once("Error performing ")?;
    let url = reqwest::Url::parse(request.split(' ').nth(1)?).ok()?;
    Some(url.origin().ascii_serialization())
}

fn condense(answer: &str) -> String {
    let element = |name: &str| {
        let (_, rest) = answer.split_once(&format!("<{name}>"))?;
        rest.split(['<', '\n']).next()
    };
    let lead = answer.split(['<', '\n']).next().unwrap_or_default();
    let lead = lead.trim_end_matches([':', ' ']);
    let parts = [Some(lead), element("Code"), element("Message")];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    parts.join(": ").chars().take(400).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_of_the_request_is_left_out() {
        let answer = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>SignatureDoesNotMatch</Code>\
            <Message>Check your key.</Message>\
            <CanonicalRequest>x-amz-security-token:secret</CanonicalRequest></Error>";
        assert_eq!(
            condense(answer),
            "403 Forbidden: SignatureDoesNotMatch: Check your key."
        );
    }
}
