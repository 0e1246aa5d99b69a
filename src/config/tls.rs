//! The keys that name certificates, private keys and stores.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::address::{HostName, ListenAddress};
use super::units::OneOrMany;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTls {
    /// TLS addresses beside a plain `listen`. Without it, `listen` itself serves TLS.
    pub listen: OneOrMany<ListenAddress>,
    /// The PEM certificate chain.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub keystore: Option<Store>,
    /// Ask for client certificates, and trust these PEM certificates.
    pub client_ca_file: Option<PathBuf>,
    pub client_truststore: Option<Store>,
}

impl ServerTls {
    pub fn identity(&self) -> Result<KeyPairFiles, &'static str> {
        KeyPairFiles::of(&self.cert_file, &self.key_file, &self.keystore)?
            .ok_or("needs cert_file and key_file, or a keystore")
    }

    pub fn client_trust(&self) -> Result<Option<Trust>, &'static str> {
        Trust::of(&self.client_ca_file, &self.client_truststore)
    }

    pub fn asks_for_certificates(&self) -> bool {
        self.client_ca_file.is_some() || self.client_truststore.is_some()
    }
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
    fn of(pem: &Option<PathBuf>, store: &Option<Store>) -> Result<Option<Self>, &'static str> {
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
    fn of(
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
