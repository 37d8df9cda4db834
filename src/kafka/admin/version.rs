//! Tells a broker's release from the requests that it serves. Kafka has no request for its version.

use std::collections::BTreeMap;

const PRODUCE: u16 = 0;
const FETCH: u16 = 1;
const LIST_OFFSETS: u16 = 2;
const DESCRIBE_LOG_DIRS: u16 = 35;

/// Releases, newest first, each with a request and the version of it that the release brought.
const RELEASES: [((u32, u32), u16, u16); 16] = [
    ((4, 3), DESCRIBE_LOG_DIRS, 5),
    ((4, 2), LIST_OFFSETS, 11),
    ((4, 1), FETCH, 18),
    ((4, 0), LIST_OFFSETS, 10),
    ((3, 9), FETCH, 17),
    ((3, 8), PRODUCE, 11),
    ((3, 7), FETCH, 16),
    ((3, 5), FETCH, 15),
    ((3, 3), DESCRIBE_LOG_DIRS, 4),
    ((3, 2), DESCRIBE_LOG_DIRS, 3),
    ((3, 1), FETCH, 13),
    ((3, 0), LIST_OFFSETS, 7),
    ((2, 8), PRODUCE, 9),
    ((2, 7), FETCH, 12),
    ((2, 4), PRODUCE, 8),
    ((2, 3), FETCH, 11),
];

/// The highest version that a broker supports of each request, by API key.
#[derive(Default)]
pub struct ApiVersions(BTreeMap<u16, u16>);

impl ApiVersions {
    /// Takes a line of librdkafka's `debug=feature` log, the only place where it shows them.
    pub fn read(&mut self, line: &str) {
        self.0.extend(newest_version(line));
    }

    /// Major and minor. Another vendor's broker gets the Apache Kafka release whose API versions it has.
    pub fn release(&self) -> Option<(u32, u32)> {
        let serves = |request, version| self.0.get(request).is_some_and(|newest| newest >= version);
        let (release, ..) = RELEASES.iter().find(|(_, request, version)| serves(request, version))?;
        Some(*release)
    }
}

fn newest_version(line: &str) -> Option<(u16, u16)> {
    let (request, versions) = line.split_once("ApiKey ")?.1.split_once(") Versions ")?;
    Some((request.rsplit_once('(')?.1.parse().ok()?, versions.split_once("..")?.1.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_request_tells_the_release() {
        let mut versions = ApiVersions::default();
        versions.read("b:9092/1: Broker API support:");
        assert_eq!(versions.release(), None);
        versions.read("b:9092/1:   ApiKey Produce (0) Versions 0..11");
        versions.read("b:9092/1:   ApiKey Fetch (1) Versions 0..16");
        assert_eq!(versions.release(), Some((3, 8)));
    }
}
