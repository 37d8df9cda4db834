//! The way to the server: its proxy and its addresses.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ureq::Proxy;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;
use url::{Host, Url};

use crate::base::sync::locked;

/// As long as the JVM keeps a name's addresses.
const ADDRESSES_LAST: Duration = Duration::from_secs(30);

/// The environment's proxy for this URL. ureq alone would take any scheme's, even for this machine.
pub fn proxy(url: &Url) -> Result<Option<Proxy>> {
    let origin: Uri = url.origin().ascii_serialization().parse()?;
    let exempt = Proxy::try_from_env().is_some_and(|any| any.is_no_proxy(&origin));
    let is_set = |name: &String| std::env::var(name).is_ok_and(|value| !value.is_empty());
    let Some(name) = proxy_variables(url).into_iter().find(is_set).filter(|_| !exempt) else {
        return Ok(None);
    };
    let proxy = Proxy::new(&std::env::var(&name)?).ok();
    proxy.map(Some).with_context(|| format!("{name} is not the URL of a proxy: correct or unset it"))
}

/// In the order in which they apply.
fn proxy_variables(url: &Url) -> Vec<String> {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if is_loopback {
        return Vec::new();
    }
    let names = [url.scheme(), "all"].map(|scheme| format!("{scheme}_proxy"));
    names.into_iter().flat_map(|name| [name.clone(), name.to_uppercase()]).collect()
}

/// Keeps the last answer. ureq looks the name up for every request, on a new thread, even when it has
/// an open connection.
#[derive(Debug, Default)]
pub struct CachedResolver<R = DefaultResolver> {
    resolver: R,
    last: Mutex<Option<Answer>>,
}

#[derive(Debug)]
struct Answer {
    uri: Uri,
    addresses: ResolvedSocketAddrs,
    at: Instant,
}

impl<R: Resolver> Resolver for CachedResolver<R> {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let applies =
            |last: &&Answer| last.uri.authority() == uri.authority() && last.at.elapsed() < ADDRESSES_LAST;
        if let Some(last) = locked(&self.last).as_ref().filter(applies) {
            return Ok(last.addresses.clone());
        }
        let addresses = self.resolver.resolve(uri, config, timeout)?;
        *locked(&self.last) =
            Some(Answer { uri: uri.clone(), addresses: addresses.clone(), at: Instant::now() });
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_proxy_serves_only_its_scheme_and_never_this_machine() {
        let variables = |url: &str| proxy_variables(&url.parse().unwrap());
        assert_eq!(variables("http://api.example/"), ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]);
        assert_eq!(variables("https://api.example/")[..2], ["https_proxy", "HTTPS_PROXY"]);
        for url in ["http://localhost:8080/", "https://127.0.0.1/", "http://[::1]/"] {
            assert!(variables(url).is_empty(), "{url}");
        }
    }

    #[derive(Debug, Default)]
    struct Counting(AtomicUsize);

    impl Resolver for Counting {
        fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
            self.0.fetch_add(1, Relaxed);
            Ok(self.empty())
        }
    }

    #[test]
    fn a_name_is_looked_up_once_for_many_requests() {
        let cached = CachedResolver::<Counting>::default();
        let timeout = NextTimeout {
            after: Duration::from_secs(1).into(),
            reason: ureq::Timeout::Global,
            per_read: None,
            per_write: None,
        };
        for uri in ["http://a.example/1", "http://a.example/2", "http://b.example/1"] {
            cached.resolve(&uri.parse().unwrap(), &Config::default(), timeout).unwrap();
        }
        assert_eq!(cached.resolver.0.load(Relaxed), 2);
    }
}
