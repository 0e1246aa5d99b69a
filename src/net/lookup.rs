//! One blocking lookup through the system's resolver, so that a name means here what it means to curl.

use std::net::IpAddr;
use std::{fs, io};

use dns_lookup::{AddrFamily, AddrInfoHints, LookupErrorKind, SockType, getaddrinfo};

#[derive(Debug, PartialEq)]
pub enum Lookup {
    Found(Vec<IpAddr>),
    NoSuchName,
    /// A name server failed or was silent, or the process was out of descriptors. The name may well exist.
    Failed,
}

/// `own_suffix` is the domain of the gateway's own name server, which leads `{id}-rest.{namespace}` to the gateway.
pub fn look_up(host: &str, own_suffix: Option<&str>) -> Lookup {
    if own_suffix.is_none() || !host.contains("-rest.") {
        // glibc also says "no such name" when it has no descriptor, and when a search domain fails after the
        // bare name was not found. Each full name, asked on its own, tells the difference.
        match ask_system(host) {
            Lookup::NoSuchName => {}
            lookup => return lookup,
        }
    }
    let Ok(full_names) = full_names(host) else {
        return Lookup::Failed;
    };
    let is_own =
        |name: &str| own_suffix.is_some_and(|suffix| name.ends_with(&format!(".{suffix}.")));
    let mut outcome = Lookup::NoSuchName;
    for name in full_names.iter().filter(|name| !is_own(name)) {
        match ask_system(name) {
            Lookup::NoSuchName => {}
            Lookup::Failed => outcome = Lookup::Failed,
            found => return found,
        }
    }
    outcome
}

/// What the system's search list makes of a name, in the order in which it tries them.
fn full_names(host: &str) -> io::Result<Vec<String>> {
    if host.ends_with('.') {
        return Ok(vec![host.into()]);
    }
    let text = match fs::read("/etc/resolv.conf") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let (config, _) = resolv_conf::Config::parse_with_errors(&text);
    let domains = config
        .get_last_search_or_domain()
        .map(|domain| domain.trim_matches('.').to_lowercase());
    let mut names: Vec<_> = domains
        .filter(|domain| !domain.is_empty())
        .map(|domain| format!("{host}.{domain}."))
        .collect();
    let is_tried_first = host.matches('.').count() >= config.ndots as usize;
    names.insert(
        if is_tried_first { 0 } else { names.len() },
        format!("{host}."),
    );
    Ok(names)
}

/// IPv6 only for a name without IPv4 addresses: one JobManager must not count as two replicas.
fn ask_system(name: &str) -> Lookup {
    for family in [AddrFamily::Inet, AddrFamily::Inet6] {
        let hints = AddrInfoHints {
            address: family.into(),
            socktype: SockType::Stream.into(),
            ..Default::default()
        };
        match getaddrinfo(Some(name), None, Some(hints)) {
            Ok(found) => {
                return Lookup::Found(found.flatten().map(|info| info.sockaddr.ip()).collect());
            }
            Err(error)
                if matches!(
                    error.kind(),
                    LookupErrorKind::NoName | LookupErrorKind::NoData
                ) => {}
            Err(_) => return Lookup::Failed,
        }
    }
    Lookup::NoSuchName
}
