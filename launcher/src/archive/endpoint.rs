//! A member's URL, as a flag gives it.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Endpoint, Self::Err> {
        let parse = || {
            let uri: http::Uri = text.parse().ok()?;
            let (host, authority) = (uri.host()?, uri.authority()?.as_str());
            let port = match authority.strip_prefix(host)? {
                "" => transport::CLIENT_PORT,
                port => port.strip_prefix(':')?.parse().ok()?,
            };
            let is_bare = !host.is_empty() && uri.path() == "/" && uri.query().is_none();
            let tls = uri.scheme_str()? == "https";
            (is_bare && (tls || uri.scheme_str()? == "http")).then(|| Endpoint {
                tls,
                host: host.to_owned(),
                port,
            })
        };
        parse().ok_or("expected a URL such as https://etcd-0.example.com:2379")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_scheme_a_host_and_a_port() {
        let read = |text: &str| text.parse::<Endpoint>().map(|it| it.to_string()).ok();
        assert_eq!(read("https://a.b/").unwrap(), "https://a.b:2379");
        assert_eq!(read("http://[::1]:7").unwrap(), "http://[::1]:7");
        for bad in [
            "a:2379",
            "unix://a",
            "http://a:99999",
            "http://u:p@a",
            "http://a/v3",
            "",
        ] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
