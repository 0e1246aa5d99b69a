//! The settings of one cluster, and the one place that derives them from their layers.

use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::{Count, Freeze, OneOrMany, Size, Span};
use super::{ClusterUrl, Config, ForwardedHeader, HostName, Scheme, SiteEntry};
use crate::flink::ClusterName;

/// Lists each limit once, for all the places where it can be set.
macro_rules! limits {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Limits { $(pub $key: $type,)* }

        /// The limits alone: what a tenant may tune.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Tuning { $($(#[$doc])* pub $key: Option<$type>,)* }

        /// Settings for many clusters.
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Layer {
            $($(#[$doc])* pub $key: Option<$type>,)*
            /// For discovered clusters, and URLs that name no scheme.
            pub scheme: Option<Scheme>,
            /// Request headers to pass on, beyond those that Flink reads.
            pub forward_headers: Option<OneOrMany<ForwardedHeader>>,
            /// Refuse deploys, cancels, stops and rescales, and give this reason. false lifts a wider freeze.
            pub frozen: Option<Freeze>,
            pub tls: UpstreamTls,
        }

        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct ClusterEntry {
            /// A URL, which may have a path prefix, or a list of replicas.
            pub url: OneOrMany<ClusterUrl>,
            /// Host names that lead to this cluster.
            pub hosts: OneOrMany<HostName>,
            /// The port on which the operator calls this cluster, if not the URL's.
            pub service_port: Option<NonZeroU16>,
            $($(#[$doc])* pub $key: Option<$type>,)*
            /// For URLs that name no scheme.
            pub scheme: Option<Scheme>,
            /// Request headers to pass on, beyond those that Flink reads.
            pub forward_headers: Option<OneOrMany<ForwardedHeader>>,
            /// Refuse deploys, cancels, stops and rescales, and give this reason. false lifts a wider freeze.
            pub frozen: Option<Freeze>,
            pub tls: UpstreamTls,
        }

        impl ClusterEntry {
            fn layer(&self) -> Layer {
                let scheme = self.url.iter().find_map(|url| url.scheme).or(self.scheme);
                let (forward_headers, frozen) = (self.forward_headers.clone(), self.frozen.clone());
                Layer { $($key: self.$key,)* scheme, forward_headers, frozen, tls: self.tls.clone() }
            }
        }

        impl Tuning {
            /// Sets the limit with this key, or gives `None` if there is no such limit.
            pub fn set(&mut self, key: &str, text: &str) -> Option<Result<(), &'static str>> {
                match key {
                    $(stringify!($key) => Some(text.parse().map(|value| self.$key = Some(value))),)*
                    _ => None,
                }
            }
        }

        impl Limits {
            const BUILT_IN: Self = Self { $($key: $default,)* };

            fn values(&self) -> Vec<(&'static str, String)> {
                vec![$((stringify!($key), self.$key.to_string()),)*]
            }
        }

        impl Effective {
            fn apply_limits(&mut self, layer: &Layer, layer_name: SetBy) {
                $(if let Some(value) = layer.$key {
                    self.limits.$key = value;
                    self.set_by.push((stringify!($key), layer_name));
                })*
            }

            fn tune(&mut self, wanted: &Tuning, ceilings: &Tuning) {
                $(if let Some(value) = wanted.$key {
                    let ceiling = ceilings.$key.unwrap_or(self.limits.$key);
                    self.limits.$key = value.min(ceiling);
                    let layer_name = if value > ceiling { SetBy::Ceiling } else { SetBy::Annotation };
                    self.set_by.push((stringify!($key), layer_name));
                })*
            }
        }
    };
}

limits! {
    /// Open sockets to one cluster, over all threads.
    max_connections: Count = Count(16),
    /// Calls that may wait for a connection.
    max_queue: Count = Count(1024),
    /// How long a call waits for a connection.
    queue_timeout: Span = Span::seconds(10),
    /// For a name lookup, and for connecting to one address.
    connect_timeout: Span = Span::seconds(3),
    /// For the start of a response, and for silence within a body.
    read_timeout: Span = Span::seconds(60),
    /// For the start of a response to an upload, a jar run or a submission.
    deploy_timeout: Span = Span::seconds(15 * 60),
    /// An unused connection is closed after this.
    idle_timeout: Span = Span::seconds(60),
    /// A connection is not reused after this.
    max_connection_age: Span = Span::seconds(10 * 60),
    /// The largest request body.
    max_upload_size: Size = Size(2 << 30),
}

/// How to dial an https:// cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTls {
    /// PEM certificates to trust.
    pub ca_file: Option<PathBuf>,
    pub truststore: Option<Store>,
    /// The gateway's PEM certificate chain, for mutual TLS.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub keystore: Option<Store>,
    /// The name that the cluster's certificate must carry.
    pub server_name: Option<HostName>,
}

impl UpstreamTls {
    pub fn files(&self) -> Result<TlsFiles, &'static str> {
        Ok(TlsFiles {
            trust: Trust::of(&self.ca_file, &self.truststore)?,
            identity: KeyPairFiles::of(&self.cert_file, &self.key_file, &self.keystore)?,
        })
    }
}

/// A PKCS12 or JKS store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub file: PathBuf,
    pub password_file: PathBuf,
    /// For a JKS key whose password is not the store's.
    pub key_password_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    Pem(PathBuf),
    Store(Store),
}

impl Trust {
    pub(super) fn of(
        pem: &Option<PathBuf>,
        store: &Option<Store>,
    ) -> Result<Option<Self>, &'static str> {
        match (pem.clone(), store.clone()) {
            (Some(_), Some(_)) => Err("names both a CA file and a truststore; keep one"),
            (pem, store) => Ok(pem.map(Self::Pem).or(store.map(Self::Store))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyPairFiles {
    Pem { chain: PathBuf, key: PathBuf },
    Store(Store),
}

impl KeyPairFiles {
    pub(super) fn of(
        chain: &Option<PathBuf>,
        key: &Option<PathBuf>,
        store: &Option<Store>,
    ) -> Result<Option<Self>, &'static str> {
        match (chain.clone(), key.clone(), store.clone()) {
            (Some(chain), Some(key), None) => Ok(Some(Self::Pem { chain, key })),
            (None, None, store) => Ok(store.map(Self::Store)),
            _ => Err("needs either both cert_file and key_file, or a keystore"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TlsFiles {
    pub trust: Option<Trust>,
    pub identity: Option<KeyPairFiles>,
}

/// A cluster's own layer.
#[derive(Clone, Copy)]
pub enum Own<'a> {
    Entry(&'a ClusterEntry),
    Annotations {
        tuning: &'a Tuning,
        scheme: Option<Scheme>,
        server_name: Option<&'a HostName>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SetBy {
    Defaults,
    Namespace,
    Cluster,
    Annotation,
    Ceiling,
}

/// The settings in force for one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Effective {
    pub limits: Limits,
    pub scheme: Scheme,
    pub forward_headers: Vec<ForwardedHeader>,
    /// The reason.
    pub frozen: Option<String>,
    pub tls: TlsFiles,
    pub server_name: Option<HostName>,
    /// Each time a layer set a key; the last one counts.
    set_by: Vec<(&'static str, SetBy)>,
}

impl Effective {
    pub fn derive(config: &Config, name: &ClusterName, own: Own<'_>) -> Self {
        let mut this = Self::inherited(config, name.namespace());
        match own {
            Own::Entry(entry) => this.apply(&entry.layer(), SetBy::Cluster),
            Own::Annotations {
                tuning,
                scheme,
                server_name,
            } => {
                let tls = UpstreamTls {
                    server_name: server_name.cloned(),
                    ..UpstreamTls::default()
                };
                this.apply(
                    &Layer {
                        scheme,
                        tls,
                        ..Layer::default()
                    },
                    SetBy::Annotation,
                );
                let ceilings = config
                    .kubernetes
                    .as_ref()
                    .map(|section| section.annotation_limits.clone());
                this.tune(tuning, &ceilings.unwrap_or_default());
            }
        }
        this
    }

    /// For a site's cluster, by its namespace there. The file's TLS settings are for JobManagers, so they do not apply.
    pub fn at_site(config: &Config, site: &SiteEntry, namespace: Option<&str>) -> Self {
        let mut this = Self {
            tls: TlsFiles::default(),
            server_name: None,
            ..Self::inherited(config, namespace)
        };
        let (frozen, tls) = (site.frozen.clone(), site.tls.clone());
        this.apply(
            &Layer {
                scheme: site.url.scheme,
                frozen,
                tls,
                ..Layer::default()
            },
            SetBy::Cluster,
        );
        this
    }

    /// What a cluster in this namespace has before its own layer.
    pub fn inherited(config: &Config, namespace: Option<&str>) -> Self {
        let mut this = Self {
            limits: Limits::BUILT_IN,
            scheme: Scheme::Http,
            forward_headers: Vec::new(),
            frozen: None,
            tls: TlsFiles::default(),
            server_name: None,
            set_by: Vec::new(),
        };
        this.apply(&config.defaults, SetBy::Defaults);
        if let Some(layer) = namespace.and_then(|namespace| config.namespaces.get(namespace)) {
            this.apply(layer, SetBy::Namespace);
        }
        this
    }

    fn apply(&mut self, layer: &Layer, layer_name: SetBy) {
        self.apply_limits(layer, layer_name);
        // Validation has reported a layer whose files do not fit together.
        let files = layer.tls.files().unwrap_or_default();
        let set = [
            ("scheme", layer.scheme.is_some()),
            ("forward_headers", layer.forward_headers.is_some()),
            ("frozen", layer.frozen.is_some()),
            (TRUST, files.trust.is_some()),
            (IDENTITY, files.identity.is_some()),
            (SERVER_NAME, layer.tls.server_name.is_some()),
        ];
        self.set_by.extend(
            set.iter()
                .filter(|(_, set)| *set)
                .map(|(key, _)| (*key, layer_name)),
        );
        self.scheme = layer.scheme.unwrap_or(self.scheme);
        if let Some(headers) = &layer.forward_headers {
            self.forward_headers = headers.to_vec();
        }
        if let Some(Freeze(reason)) = &layer.frozen {
            self.frozen.clone_from(reason);
        }
        self.tls.trust = files.trust.or(self.tls.trust.take());
        self.tls.identity = files.identity.or(self.tls.identity.take());
        self.server_name = layer.tls.server_name.clone().or(self.server_name.take());
    }

    /// The keys for which an annotation asked more than the file allows.
    pub fn lowered(&self) -> impl Iterator<Item = &'static str> {
        self.set_by
            .iter()
            .filter(|(_, layer_name)| *layer_name == SetBy::Ceiling)
            .map(|(key, _)| *key)
    }

    /// Key, value, and the layer that the value came from.
    pub fn explain(&self) -> Vec<(&'static str, String, &'static str)> {
        let mut values = self.limits.values();
        values.push(("scheme", self.scheme.to_string()));
        if !self.forward_headers.is_empty() {
            let names: Vec<_> = self
                .forward_headers
                .iter()
                .map(|header| header.0.as_str())
                .collect();
            values.push(("forward_headers", names.join(",")));
        }
        values.extend(self.frozen.clone().map(|reason| ("frozen", reason)));
        if self.scheme == Scheme::Https {
            let trust = match &self.tls.trust {
                Some(Trust::Pem(file) | Trust::Store(Store { file, .. })) => {
                    file.display().to_string()
                }
                None => "the system's roots".into(),
            };
            values.push((TRUST, trust));
            if let Some(
                KeyPairFiles::Pem { chain: file, .. } | KeyPairFiles::Store(Store { file, .. }),
            ) = &self.tls.identity
            {
                values.push((IDENTITY, file.display().to_string()));
            }
            values.extend(
                self.server_name
                    .as_ref()
                    .map(|name| (SERVER_NAME, name.as_str().into())),
            );
        }
        let origin_of = |key| match self.set_by.iter().rfind(|(set, _)| *set == key) {
            None => "built in",
            Some((_, SetBy::Defaults)) => "defaults",
            Some((_, SetBy::Namespace)) => "namespaces",
            Some((_, SetBy::Cluster)) => "cluster",
            Some((_, SetBy::Annotation)) => "annotation",
            Some((_, SetBy::Ceiling)) => "annotation, lowered to the file's limit",
        };
        values
            .into_iter()
            .map(|(key, value)| (key, value, origin_of(key)))
            .collect()
    }
}

const TRUST: &str = "tls trust";
const IDENTITY: &str = "tls certificate";
const SERVER_NAME: &str = "tls.server_name";
